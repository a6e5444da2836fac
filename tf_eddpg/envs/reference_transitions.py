"""Arguments and results of the reward and termination functions, for comparison on resume."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from serving.contract.spaces import Array
from tf_eddpg.envs.probe import RELATIVE_TOLERANCE
from tf_eddpg.types import StateDict

MAX_TRACKED_VALUES = 32  # limits the checkpoint's size for large observations
REWARD_SCALE_TOLERANCE = 1e-6  # of the largest reward; covers float32 cancellation near zero


class TaskResult(NamedTuple):
    """A field is None where there is no function."""

    reward: float | None
    terminated: bool | None


class EvaluatedTransition(NamedTuple):
    """The flat arguments keep their dtype, on which a comparison with a threshold can depend."""

    observation: Array
    action: Array
    next_observation: Array
    result: TaskResult

    def state_dict(self) -> StateDict:
        return {
            "observations": np.array([self.observation, self.next_observation]),
            "action": self.action,
            "reward": self.result.reward,
            "terminated": self.result.terminated,
        }

    @classmethod
    def from_state_dict(cls, state: StateDict) -> Self:
        observation, next_observation = state["observations"]
        result = TaskResult(state["reward"], state["terminated"])
        return cls(observation, state["action"], next_observation, result)


class FunctionChange(NamedTuple):
    setting: str
    old_value: str
    new_value: str


class ReferenceTransitions:
    """Keeps the evaluated transitions that are most likely to reveal an edited function.

    They are those with the lowest and highest reward, action and next observation, some
    terminations with their predecessors, and each whose ordinal is a power of two.
    """

    def __init__(self) -> None:
        self._transitions: dict[str, EvaluatedTransition] = {}
        self._maxima = np.array(-np.inf)  # of the tracked values, then of their negatives
        self._previous: EvaluatedTransition | None = None
        self._count = 0

    def add(self, transition: EvaluatedTransition) -> None:
        """The caller must not modify the arrays of `transition` later."""
        _, action, next_observation, result = transition
        self._count += 1
        if self._count.bit_count() == 1:
            self._transitions[f"transition {self._count}"] = transition
        if result.terminated and self._previous and not self._previous.result.terminated:
            # The pair brackets the threshold. One is kept for each doubling of the count.
            self._transitions[f"termination {self._count.bit_length()}"] = transition
            self._transitions[f"before termination {self._count.bit_length()}"] = self._previous
        self._previous = transition

        values = np.concatenate([[result.reward or 0.0], action, next_observation])
        values = values[:MAX_TRACKED_VALUES]
        signed_values = np.concatenate([values, -values])
        for index in (signed_values > self._maxima).nonzero()[0]:
            self._transitions[f"extreme {index}"] = transition
            self._maxima = np.fmax(self._maxima, signed_values)

    def find_change(
        self, evaluate: Callable[[Array, Array, Array], TaskResult]
    ) -> FunctionChange | None:
        """Returns the first result of `evaluate` that differs by more than rounding, if any."""
        transitions = list(self._transitions.values())
        expected = [transition.result for transition in transitions]
        actual = [evaluate(*transition[:3]) for transition in transitions]
        # A function whose results depend on the call order is random or stateful, not changed.
        repeated = [evaluate(*transition[:3]) for transition in transitions[::-1]][::-1]

        if [result.reward for result in actual] == [result.reward for result in repeated]:
            old_rewards = [result.reward or 0.0 for result in expected]
            tolerance = REWARD_SCALE_TOLERANCE * max(map(abs, old_rewards), default=0.0)
            for old_reward, result in zip(old_rewards, actual, strict=True):
                reward = result.reward or 0.0
                if not math.isclose(
                    old_reward, reward, rel_tol=RELATIVE_TOLERANCE, abs_tol=tolerance
                ):
                    return FunctionChange("reward_function", f"{old_reward:.6g}", f"{reward:.6g}")
        if [result.terminated for result in actual] == [result.terminated for result in repeated]:
            for old_result, result in zip(expected, actual, strict=True):
                old_value, new_value = bool(old_result.terminated), bool(result.terminated)
                if old_value != new_value:
                    return FunctionChange("termination_function", str(old_value), str(new_value))
        return None

    def state_dict(self) -> StateDict:
        return {
            "transitions": {name: item.state_dict() for name, item in self._transitions.items()},
            "maxima": self._maxima,
            "count": self._count,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._transitions = {
            name: EvaluatedTransition.from_state_dict(item)
            for name, item in state["transitions"].items()
        }
        self._maxima, self._count, self._previous = state["maxima"], state["count"], None
