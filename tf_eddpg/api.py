"""The public functions. The commands are thin layers over them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from serving.common.errors import SettingError, UserError
from serving.contract.environments import EnvSource
from serving.contract.spaces import Json
from tf_eddpg.config import Config
from tf_eddpg.config.views import PlantConfig
from tf_eddpg.envs.task import StepFunction, TaskFunctions
from tf_eddpg.evaluation.baseline import BaselineSource, load_baseline
from tf_eddpg.evaluation.rollout import SCORE_EPISODES, SCORE_SEED, Score
from tf_eddpg.runs.real_plant import select_env_source
from tf_eddpg.runs.resume import insert_factory_placeholders, remove_factory_placeholders
from tf_eddpg.runs.saved_policy import SavedPolicy
from tf_eddpg.runs.session import run_session
from tf_eddpg.training.builder import get_network_sources
from tf_eddpg.training.callbacks import ProgressFunction

if TYPE_CHECKING:
    import keras

FUNCTION_PLACEHOLDER = "<a Python function>"  # the stored setting of a function without a reference


@dataclass(frozen=True)
class Run:
    """A trained run, usable wherever a path is.

    Attributes:
        path: The run directory.
        summary: The contents of its `summary.json`.
        env: The environment, so that later calls need not name it again. "" for a real plant.
        config: The settings, including those taken from a resumed run.
    """

    path: Path
    summary: Json
    env: EnvSource
    config: Config

    def __fspath__(self) -> str:
        return str(self.path)


type RunSource = Run | str | os.PathLike[str]
type NetworkFactory = Callable[[int, int], keras.Model] | str


def train_policy(
    config: Config | None = None,
    *,
    env: EnvSource | None = None,
    actor_factory: NetworkFactory | None = None,
    critic_factory: NetworkFactory | None = None,
    reward_function: StepFunction | str | None = None,
    termination_function: StepFunction | str | None = None,
    callback: ProgressFunction | None = None,
    **settings: Any,
) -> Run:
    """Trains a policy, or resumes the run in `run_dir`.

    Args:
        config: The settings. A resumed run takes those that are not given from its directory.
        env: An environment id, or a function that returns a new `gymnasium.Env`.
        actor_factory: Given `(observation_size, action_size)`, returns a `keras.Model` that maps
            normalized observations to pre-tanh actions.
        critic_factory: The same for a model that maps a normalized observation and an action,
            concatenated, to one value.
        reward_function: For logs, a real plant or a learned model. Given `(observation, action,
            next_observation)`, returns the reward.
        termination_function: The same, returning whether the episode terminates.
        callback: Receives a `Progress` every 500 steps and after each evaluation. Returning True
            stops the run.
        **settings: Fields of `Config`, which override `config`.

    Returns:
        The run.

    Raises:
        UserError: A setting, the environment or the run directory is invalid.
    """
    if not isinstance(config, Config | None):
        raise UserError("the first argument must be a Config; give the environment as env=")
    objects = {"env": env, "actor_factory": actor_factory, "critic_factory": critic_factory}
    for name, value in objects.items():
        if value is not None:
            settings[name] = value if isinstance(value, str) else ""
    callables = {"reward_function": reward_function, "termination_function": termination_function}
    for name, function in callables.items():
        if function is not None:
            settings[name] = function if isinstance(function, str) else FUNCTION_PLACEHOLDER
    if isinstance(settings.get("logs"), list | tuple):
        settings["logs"] = ",".join(map(os.fspath, settings["logs"]))
    config = remove_factory_placeholders((config or Config()).replace(**settings))
    for name, function in callables.items():
        if function is None and getattr(config, name) == FUNCTION_PLACEHOLDER:
            raise SettingError(name, f"was a Python function; give it again as {name}=")
    functions = TaskFunctions.load(
        *(callables[name] or getattr(config, name) for name in callables)
    )
    factories = get_network_sources(config, actor_factory, critic_factory)
    config, env = select_env_source(config, env, functions)
    directory, config, summary = run_session(config, env, factories, functions, callback)
    config = insert_factory_placeholders(config, factories, directory)
    is_real_plant = directory.read_interface().is_from_real_plant
    return Run(directory.path, summary, "" if is_real_plant else env or config.env, config)


def evaluate_policy(
    run: RunSource,
    env: EnvSource | None = None,
    *,
    episodes: int = SCORE_EPISODES,
    seed: int = SCORE_SEED,
    baseline: BaselineSource | None = None,
    **plant: Any,
) -> Score:
    """Scores a run's best policy without exploration noise.

    Args:
        run: A `Run`, or its directory.
        env: The environment, if not the run's own.
        episodes: The number of episodes.
        seed: Episode i is reset with `seed + i`.
        baseline: A controller to score instead of the policy, on the same starts: a class with
            `reset()` and `act(observation)`, an instance, or `module:Class`.
        **plant: Any of `env_kwargs`, `max_episode_steps`, `action_delay`, `sensor_noise` and
            `randomize`. Without the last three, the plant is the nominal one.

    Returns:
        The results of each episode, and their means in `diagnostics`.

    Raises:
        UserError: The run, the environment or the baseline is invalid, or a keyword is unknown.
    """
    plant_names = [field.name for field in fields(PlantConfig)]
    for name in plant.keys() - plant_names:
        raise SettingError(name, f"does not apply to evaluation; use {', '.join(plant_names)}")
    config = Config().replace(eval_episodes=episodes, eval_seed=seed, **plant)
    seeds = range(config.eval_seed, config.eval_seed + (config.eval_episodes or SCORE_EPISODES))
    policy = load_policy(run, env)
    controller = None if baseline is None else load_baseline(baseline, policy.interface)
    return policy.score(seeds, config.select(PlantConfig), controller)


def load_actor(run: RunSource) -> keras.Model:
    """Loads a run's best policy as a Keras model.

    Args:
        run: A `Run`, or its directory.

    Returns:
        A model from raw flattened observations `[batch, n]`, followed by any action history, to
        actions `[batch, m]` in the environment's units.

    Raises:
        UserError: `run` is not a run, or has no policy yet.
    """
    return load_policy(run).load_actor()


def load_critic(run: RunSource) -> keras.Model:
    """Loads the critic of a run's best policy as a Keras model.

    Args:
        run: A `Run`, or its directory.

    Returns:
        A model from `[observations, actions]`, as `load_actor` takes and returns them, to the
        expected discounted return `[batch, 1]` in the environment's reward units.

    Raises:
        UserError: `run` is not a run, or has no policy yet.
    """
    return load_policy(run).load_critic()


def load_policy(run: RunSource, env: EnvSource | None = None) -> SavedPolicy:
    return SavedPolicy.load(os.fspath(run), env or (run.env if isinstance(run, Run) else None))
