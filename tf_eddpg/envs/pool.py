"""Opens the instances that training and evaluation use, as many as the environment allows."""

import itertools
import logging
import textwrap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from serving.common.errors import SettingError, UserError
from serving.contract.adapter import Env, EnvAdapter
from serving.contract.environments import EnvSource, make_env
from serving.contract.interface import LOG_PERIOD_SOURCE, PolicyInterface, Signal, encode_bounds
from serving.contract.spaces import (
    UNBOUNDED,
    Array,
    broadcast_setting,
    get_flat_bounds,
    serialize_space,
)
from tf_eddpg.config.views import EnvConfig, PerturbationConfig
from tf_eddpg.envs import PAPER_TASKS
from tf_eddpg.envs.batched import BatchedVectorEnv
from tf_eddpg.envs.check import (
    EnvTraits,
    Instances,
    are_independent,
    check_env,
    create_unprobed_traits,
)
from tf_eddpg.envs.fingerprint import get_user_classes
from tf_eddpg.envs.labels import apply_labels, read_env_labels
from tf_eddpg.envs.layer_monitor import ControlPeriod
from tf_eddpg.envs.probe import record_trajectory
from tf_eddpg.envs.real_plant.env import RealPlantEnv
from tf_eddpg.envs.subprocess_vector import SubprocessVectorEnv
from tf_eddpg.envs.vector import SyncVectorEnv, VectorEnv
from tf_eddpg.envs.wrappers import apply_wrappers

MAX_EVALUATION_ENVS = 25

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EnvPool:
    """The environments of one run. `evaluation` is `training` where one instance serves both."""

    interface: PolicyInterface
    traits: EnvTraits
    training: VectorEnv
    evaluation: VectorEnv
    user_classes: list[type]
    description: str
    time_limit: int | None
    real_plant: RealPlantEnv | None = None

    @property
    def is_real_time(self) -> bool:
        """Whether the only instance runs on its own clock, so an episode cannot be paused."""
        return self.real_plant is not None

    @property
    def is_shared(self) -> bool:
        return self.evaluation is self.training


@contextmanager
def open_env_pool(
    source: EnvSource, config: EnvConfig, perturbation: PerturbationConfig, episode_count: int
) -> Iterator[EnvPool]:
    """Checks the environment, and opens instances for evaluations of `episode_count` episodes."""
    create_env = partial(make_env, source, config.env_kwargs, config.max_episode_steps)
    needs_several = episode_count > 0 or config.num_envs > 1
    traits, instances = check_env(create_env, partial(_get_action_bounds, config), needs_several)
    with ExitStack() as stack:
        stack.callback(SyncVectorEnv(instances).close)  # those that no VectorEnv owns
        plant = instances[0].unwrapped
        real_plant = plant if isinstance(plant, RealPlantEnv) else None
        if real_plant:
            _check_real_plant_settings(real_plant, config)
        interface = _create_interface(instances[0], config, traits.control_period)
        if real_plant:
            real_plant.set_labels(interface)
        description = _describe_env(instances[0].env, interface, traits, config)
        user_classes = [] if real_plant else get_user_classes(instances[0])
        time_limit = instances[0].time_limit
        wrap = partial(apply_wrappers, interface=interface, config=perturbation)
        constructor_seeds = itertools.count(0, config.num_envs)

        def open_envs(count: int, min_count: int) -> VectorEnv:
            if config.subprocess_envs:
                while instances:
                    instances.pop().close()
                # Constructors may pick a random port or file name, so each gets another seed.
                first_seed = next(constructor_seeds)
                envs: VectorEnv = SubprocessVectorEnv(
                    lambda index: wrap(create_env(constructor_seed=first_seed + index)), count
                )
            else:
                envs = open_instances(instances, create_env, wrap, count, min_count)
            return stack.enter_context(closing(envs))

        is_limited = traits.instances in (Instances.SHARED, Instances.LIMITED)
        if config.num_envs > 1 and is_limited and not config.subprocess_envs:
            raise SettingError(
                "num_envs", f"must be 1 for these instances: {traits.instances.value}"
            )
        training = evaluation = open_envs(config.num_envs, config.num_envs)
        is_testable = config.num_envs > 1 and traits.repeats_from_seed
        if is_testable and not are_independent(
            training, record_trajectory(training, traits.probe.seed, traits.probe.actions)
        ):
            raise SettingError("num_envs", "must be 1, because the instances share state")

        # An environment that does not repeat cannot be tested, so `num_envs` is taken as evidence.
        is_independent = traits.instances is Instances.INDEPENDENT or config.num_envs > 1
        # A wrapper could change the physics that `step_batch` repeats.
        if source in PAPER_TASKS and perturbation.is_nominal and not config.action_history:
            evaluation = stack.enter_context(closing(BatchedVectorEnv(create_env(), episode_count)))
        elif episode_count and is_independent:
            max_count = config.num_envs if config.subprocess_envs else MAX_EVALUATION_ENVS
            try:
                evaluation = open_envs(min(episode_count, max_count), 1)
            except UserError as error:
                logger.info("Evaluation shares the training instances: %s", error)
        yield EnvPool(
            interface,
            traits,
            training,
            evaluation,
            user_classes,
            description,
            time_limit,
            real_plant,
        )


def create_empty_pool(env: EnvAdapter, config: EnvConfig, period: float | None) -> EnvPool:
    """Returns a pool with the spaces of `env` and no instances, for training from logs alone."""
    control_period = ControlPeriod(
        period, LOG_PERIOD_SOURCE if period else "the logs have no times"
    )
    interface = _create_interface(env, config, control_period)
    traits = create_unprobed_traits(env, control_period)
    description = _describe_env(env.env, interface, traits, config).rpartition("\n")[0]
    no_envs = SyncVectorEnv([])
    return EnvPool(interface, traits, no_envs, no_envs, [], description, env.time_limit)


def _check_real_plant_settings(plant: RealPlantEnv, config: EnvConfig) -> None:
    if config.num_envs > 1:
        raise SettingError("num_envs", "must be 1 for a real plant")
    if config.subprocess_envs:
        raise SettingError("subprocess_envs", "cannot be used with a real plant")
    if config.control_period not in (None, plant.dt):
        raise SettingError("control_period", f"differs from the plant's period of {plant.dt:g} s")


def open_instances(
    unused_envs: list[EnvAdapter],
    create_env: Callable[[], EnvAdapter],
    wrap: Callable[[Env], Env],
    count: int,
    min_count: int = 1,
) -> SyncVectorEnv:
    """Takes `count` instances from `unused_envs`, then from `create_env` until that fails."""
    envs: list[Env] = []
    try:
        while len(envs) < count:
            if not unused_envs:
                unused_envs.append(create_env())
            envs.append(wrap(unused_envs[-1]))
            unused_envs.pop()
    except UserError:
        if len(envs) < min_count:
            SyncVectorEnv(envs).close()
            raise
    return SyncVectorEnv(envs)


def _get_action_bounds(config: EnvConfig, env: EnvAdapter) -> Array:
    """Returns `[2, action_size]`: the plant's bounds, narrowed by the user's."""
    space = env.env.action_space
    plant_bounds = get_flat_bounds(space)
    bounds = plant_bounds.copy()
    for side, name in zip(bounds, ("action_low", "action_high"), strict=True):
        if values := getattr(config, name):
            side[:] = broadcast_setting(name, values, len(side), "action").astype(space.dtype)
    if not (np.abs(bounds) < UNBOUNDED).all():
        raise UserError(f"the actions {space} are unbounded; give --action_low and --action_high")
    if (np.diff([plant_bounds[0], *bounds, plant_bounds[1]], axis=0) < 0).any():
        raise SettingError("action_low", f"and --action_high must be in order and within {space}")
    return bounds


def _create_interface(env: EnvAdapter, config: EnvConfig, period: ControlPeriod) -> PolicyInterface:
    observation_space, action_space = env.env.observation_space, env.env.action_space
    low, high = _get_action_bounds(config, env)
    if config.control_period and not isinstance(env.unwrapped, RealPlantEnv):
        period = ControlPeriod(config.control_period, "--control_period")
    interface = PolicyInterface(
        observation_space=serialize_space(observation_space),
        action_shape=list(action_space.shape or ()),
        action_dtype=str(action_space.dtype),
        action_low=low.tolist(),
        action_high=high.tolist(),
        action_history=config.action_history,
        control_period=period.seconds,
        env=config.env,
        env_kwargs=config.env_kwargs,
        max_episode_steps=config.max_episode_steps,
        observation_bounds=encode_bounds(get_flat_bounds(observation_space)),
        plant_action_bounds=encode_bounds(get_flat_bounds(action_space)),
        control_period_source=period.source,
    )
    return apply_labels(interface, read_env_labels(env.env), config)


def _describe_signals(signals: list[Signal], interface: PolicyInterface) -> list[str]:
    return [f"- {', '.join(map(str, signals))}"] if interface.has_labels else []


def _describe_env(
    env: Env, interface: PolicyInterface, traits: EnvTraits, config: EnvConfig
) -> str:
    is_assumed = config.num_envs > 1 and traits.instances is not Instances.INDEPENDENT
    lines = (
        f"Observations: {env.observation_space}",
        *_describe_signals(interface.get_observation_signals(), interface),
        f"Actions: {env.action_space}",
        *_describe_signals(interface.get_action_signals(), interface),
        interface.describe_control_period(),
        f"Instances: {config.num_envs if is_assumed else traits.instances.value}",
    )
    return "\n".join(textwrap.shorten(line, 200) for line in lines)
