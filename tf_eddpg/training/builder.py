"""Builds the components of a run from its `Config`. TensorFlow is imported here, on first use."""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from serving.common.errors import SettingError, wrap_errors
from serving.common.imports import import_user_object
from serving.contract.environments import EnvSource
from serving.contract.interface import PolicyInterface
from serving.contract.spaces import Json
from tf_eddpg.config import Config, views
from tf_eddpg.ddpg import runtime
from tf_eddpg.ddpg.normalization import RunningNormalizer
from tf_eddpg.ddpg.policy import NumpyMlp
from tf_eddpg.envs.pool import EnvPool, open_env_pool
from tf_eddpg.evaluation.evaluator import Evaluator
from tf_eddpg.evaluation.schedule import MAX_AUTO_EPISODES, choose_episode_count
from tf_eddpg.evaluation.snapshot import PolicySnapshot
from tf_eddpg.training.collector import Collector
from tf_eddpg.training.trainer import Trainer
from tf_eddpg.types import Dimensions

if TYPE_CHECKING:
    import keras

    from tf_eddpg.ddpg.networks import Networks
    from tf_eddpg.replay.protocol import ReplayBuffer

# A user's network, by role ("actor" or "critic"): a function, its module:function, or stored JSON.
type NetworkSources = dict[str, Callable[[int, int], Any] | str | Json]


class InitialNetworks(NamedTuple):
    """`architectures` has the JSON of each network that is the user's own, by role."""

    networks: Networks
    architectures: dict[str, Json]


def get_dimensions(interface: PolicyInterface) -> Dimensions:
    return Dimensions(interface.input_size, interface.action_size)


def get_network_sources(
    config: Config, actor_factory: object = None, critic_factory: object = None
) -> NetworkSources:
    """Returns the factories that the user gave, as arguments or as settings."""
    sources: dict[str, Any] = {
        "actor": actor_factory or config.actor_factory,
        "critic": critic_factory or config.critic_factory,
    }
    return {role: source for role, source in sources.items() if source}


def open_envs(config: Config, source: EnvSource) -> AbstractContextManager[EnvPool]:
    episode_count = config.eval_episodes or MAX_AUTO_EPISODES
    if config.eval_every == 0 or config.model_based:
        episode_count = 0
    perturbation = config.select(views.PerturbationConfig)
    return open_env_pool(source, config.select(views.EnvConfig), perturbation, episode_count)


def create_networks(
    config: Config, interface: PolicyInterface, sources: NetworkSources
) -> InitialNetworks:
    """Builds the built-in networks, or the user's from `sources`. Needs `runtime.initialize`."""
    import keras

    from tf_eddpg.ddpg import architecture
    from tf_eddpg.ddpg.networks import build_networks

    # Imports come first: one that draws random numbers must not change the initial weights.
    resolved = {role: _import_factory(role, source) for role, source in sources.items()}
    architectures: dict[str, Json] = {}
    user_models: list[keras.Model] = []

    def build_user_network(role: str, observation_size: int, action_size: int) -> keras.Model:
        source, setting = resolved[role], f"{role}_factory"
        input_size = observation_size if role == "actor" else observation_size + action_size
        output_size = action_size if role == "actor" else 1
        if isinstance(source, dict):
            architectures[role] = source
            return _load_architecture(role, source, input_size, output_size)

        if isinstance(source, keras.Model):
            raise SettingError(setting, "must be a function that builds a model, not the model")
        # A custom initializer may use Keras's or TensorFlow's global generator.
        keras.utils.set_random_seed(random.getrandbits(32))
        with wrap_errors(f"--{setting} failed"):
            model = source(observation_size, action_size)
        architecture.validate_network(setting, model, input_size, output_size)
        copy, model_json = architecture.copy_network(setting, model, input_size)
        first_json = architectures.setdefault(role, model_json)
        if len({architecture.get_architecture_key(item) for item in (first_json, model_json)}) > 1:
            raise SettingError(setting, "must return the same architecture on each call")
        _check_weights_independent(setting, model, user_models)
        user_models.append(model)
        return copy

    factories = {f"{role}_factory": partial(build_user_network, role) for role in sources}
    network_config, dimensions = config.select(views.NetworkConfig), get_dimensions(interface)
    networks = build_networks(network_config, dimensions, config.seed, **factories)
    return InitialNetworks(networks, architectures)


def _import_factory(role: str, source: object) -> Any:
    with wrap_errors(f"--{role}_factory cannot be imported"):
        return import_user_object(source) if isinstance(source, str) else source


def _load_architecture(role: str, stored: Json, input_size: int, output_size: int) -> keras.Model:
    from tf_eddpg.ddpg.architecture import deserialize_architecture

    with wrap_errors(f"the {role} architecture in run.json is invalid"):
        model = deserialize_architecture(stored)
        shapes, expected = (model.input_shape, model.output_shape), (input_size, output_size)
        if [shape[1:] for shape in shapes] != [(size,) for size in expected]:
            raise ValueError(f"its input and output shapes are {shapes}; expected sizes {expected}")
    return model


def _check_weights_independent(setting: str, model: keras.Model, others: list[keras.Model]) -> None:
    """Each network has its own optimizer, and equal twin critics would stay equal."""
    weights = model.trainable_weights
    for other in others:
        other_weights = other.trainable_weights
        if set(map(id, weights)) & set(map(id, other_weights)):
            raise SettingError(
                setting,
                "must build new layers on each call: the actor and the critics cannot share "
                "trainable weights",
            )
        is_equal = map(np.array_equal, weights, other_weights, strict=False)
        if len(weights) == len(other_weights) and all(is_equal):
            raise SettingError(
                setting,
                "returned equal initial weights on two calls, so --twin_critics would have no "
                "effect; initialize at least one layer randomly, without a seed",
            )


@contextmanager
def open_trainer(
    config: Config,
    pool: EnvPool,
    initial_networks: InitialNetworks | None = None,
    initial_policy: PolicySnapshot | None = None,
) -> Iterator[Trainer]:
    """Yields a trainer at step 0. `initial_policy` is the snapshot to fine-tune, if any."""
    device = runtime.initialize(config.select(views.RuntimeConfig))
    from tf_eddpg.ddpg.architecture import CompiledActor
    from tf_eddpg.ddpg.learner_cache import acquire_learner
    from tf_eddpg.training.agent import Agent

    dimensions = get_dimensions(pool.interface)
    networks, architectures = initial_networks or create_networks(config, pool.interface, {})
    create_actor = (
        CompiledActor(networks.actor, dimensions.observation_size)
        if "actor" in architectures
        else NumpyMlp
    )
    normalizer = RunningNormalizer(
        config.select(views.NormalizationConfig), dimensions.observation_size
    )
    replay_buffer = create_replay_buffer(config, dimensions)
    agent_config = config.select(views.AgentConfig)
    collector = Collector(config.select(views.CollectorConfig), pool)
    evaluator = create_evaluator(config, pool)
    with (
        acquire_learner(config.select(views.LearnerConfig), networks, device) as learner,
        closing(Agent(learner, replay_buffer, normalizer, create_actor, agent_config)) as agent,
    ):
        if initial_policy:
            agent.load_snapshot(initial_policy)
            collector.observed_range.bounds = initial_policy.observed_range
        yield Trainer(config.select(views.ScheduleConfig), pool, collector, agent, evaluator)


def create_evaluator(config: Config, pool: EnvPool) -> Evaluator:
    config = config.replace(
        eval_episodes=config.eval_episodes or choose_episode_count(pool.time_limit)
    )
    action_bounds = np.array(pool.interface.get_action_bounds(), float)
    return Evaluator(config.select(views.EvaluationConfig), pool.evaluation, action_bounds)


def create_replay_buffer(config: Config, dimensions: Dimensions) -> ReplayBuffer:
    replay_config = config.select(views.ReplayConfig)
    if config.algorithm == "ddpg":
        from tf_eddpg.replay.uniform import UniformReplayBuffer

        return UniformReplayBuffer(replay_config, dimensions)
    from tf_eddpg.replay.eddpg.buffer import EddpgReplayBuffer

    return EddpgReplayBuffer(replay_config, config.select(views.EddpgConfig), dimensions)
