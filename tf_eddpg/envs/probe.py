"""Short recorded episodes, and whether an environment reproduces them."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from serving.contract.spaces import Array
from tf_eddpg.envs.vector import VectorEnv
from tf_eddpg.types import StateDict

# Another CPU rounds differently, and a chaotic plant amplifies that. A comparison therefore ends
# a few steps after the first difference, while rounding is still below the tolerance.
RELATIVE_TOLERANCE = 1e-4
STEPS_AFTER_FIRST_DIFFERENCE = 5


class Trajectory(NamedTuple):
    """An episode, or its beginning.

    Attributes:
        actions: `[time, action_size]`, in the environment's units.
        observations: `[time + 1, observation_size]`, starting with that of the reset.
        rewards: `[time]`.
    """

    seed: int
    actions: Array
    observations: Array
    rewards: Array

    def truncate(self, step_count: int) -> Trajectory:
        observations = self.observations[: step_count + 1]
        return Trajectory(
            self.seed, self.actions[:step_count], observations, self.rewards[:step_count]
        )

    def is_identical(self, other: Trajectory) -> bool:
        """Compares the steps that both have, exactly."""
        expected, actual = _align_trajectories(self, other)
        return np.array_equal(expected, actual, equal_nan=True)

    def find_difference(self, other: Trajectory) -> str | None:
        """Describes the first difference that rounding cannot explain, if there is one."""
        expected, actual = _align_trajectories(self, other)
        differing_steps = np.flatnonzero((expected != actual).any(axis=1))
        if not len(differing_steps):
            is_same_length = len(self.rewards) == len(other.rewards)
            return None if is_same_length else f"an episode ends at step {len(other.rewards)}"
        stop = differing_steps[0] + STEPS_AFTER_FIRST_DIFFERENCE
        tolerance = RELATIVE_TOLERANCE * np.abs(expected).max(axis=0) + 1e-9
        for step, column in np.argwhere(np.abs(actual - expected)[:stop] > tolerance):
            field = f"observation[{column - 1}]" if column else "the reward"
            return (
                f"{field} at step {step} of a recorded episode was {expected[step, column]:.6g}, "
                f"and is now {actual[step, column]:.6g}"
            )
        return None

    def state_dict(self) -> StateDict:
        return {
            "seed": self.seed,
            "actions": self.actions,
            "observations": self.observations,
            "rewards": self.rewards,
        }

    @staticmethod
    def from_state_dict(state: StateDict) -> Trajectory:
        return Trajectory(state["seed"], state["actions"], state["observations"], state["rewards"])


def _align_trajectories(*trajectories: Trajectory) -> list[Array]:
    """Returns rows of reward and observation, truncated to the shortest trajectory."""
    length = min(len(trajectory.observations) for trajectory in trajectories)
    return [
        np.column_stack([np.append(0.0, trajectory.rewards), trajectory.observations])[:length]
        for trajectory in trajectories
    ]


def record_trajectory(
    envs: VectorEnv,
    seed: int,
    actions: Array,
    env_indices: Sequence[int] = (0,),
    timeout_seconds: float = np.inf,
) -> Trajectory:
    """Applies `actions` to the first of `env_indices`, until an episode ends or times out.

    Any other environments get other seeds and the actions in reverse order. They are reset
    after it and stepped before it, so that shared state is visible in its first step.
    """
    deadline = time.perf_counter() + timeout_seconds
    seeds = [seed + offset for offset in range(len(env_indices))]
    observations, rewards = [envs.reset(env_indices, seeds)[0]], []
    for action, other_action in zip(actions, actions[::-1], strict=True):
        step_actions = np.array([other_action, action][-len(env_indices) :])
        batch = envs.step(env_indices[::-1], step_actions)
        observations.append(batch.observations[-1])
        rewards.append(batch.rewards[-1])
        if batch.done.any() or time.perf_counter() > deadline:
            break
    return Trajectory(seed, actions[: len(rewards)], np.array(observations), np.array(rewards))
