"""Detects a sparse reward that exploration has not found yet."""

import math

import numpy as np

from serving.contract.spaces import Array
from tf_eddpg.envs.vector import StepBatch
from tf_eddpg.types import StateDict

MIN_SIGNAL_COUNT = 40
MIN_EFFORT_DIFFERENCE = 0.1  # of the larger effort, so that rounding does not distort the slope
RELATIVE_TOLERANCE = 1e-4


class RewardSignalDetector:
    """Counts the steps that terminate, or whose reward is not a constant minus an action cost.

    The cost is taken to be proportional to the *effort*, which is the action's sum of squares.
    Without such steps, all that can be learned is to do nothing.
    """

    def __init__(self, required_count: int) -> None:
        self._remaining_count = required_count
        self._references: list[list[float]] = []  # two (effort, reward) pairs define the cost

    @property
    def is_signal_missing(self) -> bool:
        return self._remaining_count > 0

    def update(self, actions: Array, batch: StepBatch) -> None:
        """`actions` is `[env, action_size]`, in the environment's units."""
        efforts = np.square(actions, dtype=float).sum(axis=1)
        pairs = zip(efforts.tolist(), batch.rewards.tolist(), strict=True)
        is_unexplained = np.array([self._is_unexplained(*pair) for pair in pairs])
        self._remaining_count -= int((batch.terminated | is_unexplained).sum())

    def _is_unexplained(self, effort: float, reward: float) -> bool:
        match self._references:
            case [[first_effort, first_reward], [second_effort, second_reward]]:
                slope = (second_reward - first_reward) / (second_effort - first_effort)
                cost_change = slope * (effort - first_effort)
                tolerance = RELATIVE_TOLERANCE * abs(second_reward - first_reward)
                return abs(reward - first_reward - cost_change) > tolerance
            case [[first_effort, first_reward]] if math.isclose(
                effort, first_effort, rel_tol=MIN_EFFORT_DIFFERENCE
            ):
                return reward != first_reward
        self._references.append([effort, reward])
        return False

    def state_dict(self) -> StateDict:
        return {"remaining_count": self._remaining_count, "references": list(self._references)}

    def load_state_dict(self, state: StateDict) -> None:
        self._remaining_count, self._references = state["remaining_count"], state["references"]
