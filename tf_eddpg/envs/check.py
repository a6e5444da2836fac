"""The check before an environment is used: its period, repeatability and instance limits.

It takes 4 to 20 small steps: no more than one episode's time limit, if that is at least 4. A real
plant is only connected to, and takes no step.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from serving.common.errors import UserError
from serving.contract.adapter import EnvAdapter
from serving.contract.interface import REAL_PLANT_PERIOD_SOURCE
from serving.contract.spaces import Array
from tf_eddpg.envs.layer_monitor import ControlPeriod, LayerMonitor
from tf_eddpg.envs.probe import Trajectory, record_trajectory
from tf_eddpg.envs.real_plant.env import RealPlantEnv
from tf_eddpg.envs.vector import StepBatch, SyncVectorEnv, VectorEnv

PROBE_SEED = 999_000  # below the seeds of training episodes, and above those of evaluations
PROBE_STEPS = 5
PROBE_COUNT = 4  # twice alone, then once on each of two instances
PROBE_AMPLITUDE = 0.1  # of the action range
SLOW_SECONDS = 2.0


class Instances(Enum):
    """Whether several instances can be used at once. The value is shown to the user."""

    INDEPENDENT = "independent"
    SHARED = "they share state, so one is used in turn"
    LIMITED = "a second cannot be created, so one is used in turn"
    SLOW = "slow to run, so one is used in turn"
    UNKNOWN = "independence cannot be tested, so one is used in turn"
    SINGLE = "only one is needed"
    REAL_TIME = "one real plant"


@dataclass(frozen=True)
class EnvTraits:
    """What the check found.

    Attributes:
        repeats_from_seed: The same seed and actions give the same episode.
        has_random_start: Two resets with one seed gave different observations.
        probe: The first steps of a new instance.
        step_count: The number of steps that the check took, on all instances together.
    """

    control_period: ControlPeriod
    repeats_from_seed: bool
    has_random_start: bool
    instances: Instances
    probe: Trajectory
    step_count: int


class CheckResult(NamedTuple):
    """`envs` are open instances that can be used together. The caller closes them."""

    traits: EnvTraits
    envs: list[EnvAdapter]


class _CountingVectorEnv(SyncVectorEnv):
    step_count = 0

    def step(self, env_indices: Sequence[int], actions: Array) -> StepBatch:
        self.step_count += len(env_indices)
        return super().step(env_indices, actions)


def check_env(
    create_env: Callable[[], EnvAdapter],
    get_action_bounds: Callable[[EnvAdapter], Array],
    tests_independence: bool = True,
) -> CheckResult:
    """Probes new instances of an environment.

    Args:
        create_env: Returns a new instance.
        get_action_bounds: Returns the `[2, action_size]` bounds of the probe's actions.
        tests_independence: Whether a second instance may be created, to compare it with the first.

    Returns:
        The traits, and the instances that are still open.

    Raises:
        UserError: The environment failed, or is not supported.
    """
    start_time = time.perf_counter()
    envs = [create_env()]
    try:
        if isinstance(envs[0].unwrapped, RealPlantEnv):
            return _check_real_plant(envs[0])
        actions = _create_probe_actions(get_action_bounds(envs[0]), envs[0].time_limit)
        monitor = LayerMonitor(envs[0])
        with monitor.record_episode():
            probe = record_trajectory(
                SyncVectorEnv([monitor]), PROBE_SEED, actions, timeout_seconds=SLOW_SECONDS
            )
        is_slow = time.perf_counter() - start_time > SLOW_SECONDS
        with monitor.record_episode():
            repeat = record_trajectory(SyncVectorEnv([monitor]), PROBE_SEED, probe.actions)
        repeats_from_seed = probe.is_identical(repeat)
        monitor.check_running_statistics(repeats_from_seed)

        step_count = len(probe.actions) + len(repeat.actions)
        if not repeats_from_seed:  # possibly a real device, which must not be opened twice
            instances = Instances.UNKNOWN
        elif is_slow:
            instances = Instances.SLOW
        elif not tests_independence:
            instances = Instances.SINGLE
        else:
            instances, extra_step_count = _add_second_instance(envs, create_env, probe)
            step_count += extra_step_count
    except BaseException:
        SyncVectorEnv(envs).close()
        raise
    has_random_start = not np.array_equal(probe.observations[0], repeat.observations[0])
    period = monitor.get_control_period()
    traits = EnvTraits(period, repeats_from_seed, has_random_start, instances, probe, step_count)
    return CheckResult(traits, envs)


def _check_real_plant(env: EnvAdapter) -> CheckResult:
    plant = env.env
    if not isinstance(plant, RealPlantEnv):
        raise UserError(
            f"a RealPlantEnv cannot have the wrapper {type(plant).__name__}, which the controller "
            "would lack; convert values in the plant's read() and write()"
        )
    # The plant must know its last step, to apply the safe action there.
    plant.max_episode_steps = env.time_limit or plant.max_episode_steps
    plant.connect()
    traits = create_unprobed_traits(env, ControlPeriod(plant.dt, REAL_PLANT_PERIOD_SOURCE))
    return CheckResult(traits, [EnvAdapter(plant, plant.max_episode_steps)])


def create_unprobed_traits(env: EnvAdapter, period: ControlPeriod) -> EnvTraits:
    """Returns the traits of an environment that must not be stepped for a check."""
    observation_size, action_size = map(spaces.flatdim, (env.observation_space, env.action_space))
    probe = Trajectory(
        PROBE_SEED, np.zeros((0, action_size)), np.zeros((1, observation_size)), np.zeros(0)
    )
    return EnvTraits(
        period,
        repeats_from_seed=False,
        has_random_start=False,
        instances=Instances.REAL_TIME,
        probe=probe,
        step_count=0,
    )


def _create_probe_actions(bounds: Array, time_limit: int | None) -> Array:
    low, high = bounds
    step_count = min(PROBE_STEPS, max((time_limit or np.inf) // PROBE_COUNT, 1))
    pattern = np.cos(1 + np.arange(step_count)[:, None] + 2 * np.arange(len(low)))
    actions = np.clip(0, low, high) + PROBE_AMPLITUDE * (high - low) * pattern
    return np.asarray(np.clip(actions, low, high), np.float32)


def _add_second_instance(
    envs: list[EnvAdapter], create_env: Callable[[], EnvAdapter], probe: Trajectory
) -> tuple[Instances, int]:
    """Leaves two instances in `envs` if they are independent, else one. Also counts its steps."""
    try:
        second = create_env()
    except UserError:
        return Instances.LIMITED, 0
    if second.unwrapped is envs[0].unwrapped:
        return Instances.SHARED, 0
    envs.append(second)
    both_envs = _CountingVectorEnv(envs)
    if are_independent(both_envs, probe):
        return Instances.INDEPENDENT, both_envs.step_count
    while envs:  # closing one may disconnect both
        envs.pop().close()
    envs.append(create_env())
    return Instances.SHARED, both_envs.step_count


def are_independent(envs: VectorEnv, probe: Trajectory) -> bool:
    """Returns whether environment 0 reproduces `probe` while environment 1 is driven too."""
    try:
        return probe.is_identical(record_trajectory(envs, probe.seed, probe.actions, (0, 1)))
    except UserError:  # for example, a connection that only one instance can hold
        return False
