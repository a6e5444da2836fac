"""The user's own reward and termination functions, called with flat arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from serving.common.errors import SettingError, wrap_errors
from serving.common.imports import import_user_object
from serving.contract.interface import PolicyInterface
from serving.contract.spaces import Array, deserialize_space
from tf_eddpg.envs.reference_transitions import (
    EvaluatedTransition,
    FunctionChange,
    ReferenceTransitions,
    TaskResult,
)

# (observation, action, next_observation), each in the environment's own form and units.
type StepFunction = Callable[[Any, Array, Any], Any]


class TaskFunctions(NamedTuple):
    """Either may be None, and is then learned from data."""

    reward_function: StepFunction | None = None
    termination_function: StepFunction | None = None

    @classmethod
    def load(cls, *sources: StepFunction | str | None) -> Self:
        """Imports those of the two functions that are given as `module:function`."""
        return cls(*map(load_function, cls._fields, sources, strict=True))


def load_function(
    setting: str, source: Callable[..., Any] | str | None
) -> Callable[..., Any] | None:
    """Imports `source` if it is a `module:function`. Returns None if it is empty."""
    if not source:
        return None
    with wrap_errors(f"--{setting} cannot be imported"):
        function: Callable[..., Any] = (
            import_user_object(source) if isinstance(source, str) else source
        )
    return function


class TaskEvaluator:
    """Converts flat arrays for `TaskFunctions`, and validates their results.

    Attributes:
        references: A selection of the calls of `evaluate`, which checkpoints store.
    """

    def __init__(self, functions: TaskFunctions, interface: PolicyInterface) -> None:
        self.references = ReferenceTransitions()
        self._functions = functions
        self._space = deserialize_space(interface.observation_space)
        self._observation_size = interface.observation_size
        self._convert_action = interface.create_action_converter()

    def evaluate(self, observation: Array, action: Array, next_observation: Array) -> TaskResult:
        """Returns the reward and whether the step terminates; None where there is no function."""
        if not any(self._functions):
            return TaskResult(None, None)
        result = self._call_functions(observation, action, next_observation)
        size = self._observation_size
        arguments = observation[:size].copy(), action.copy(), next_observation[:size].copy()
        self.references.add(EvaluatedTransition(*arguments, result))
        return result

    def find_function_change(self) -> FunctionChange | None:
        """Compares the functions' results with those in `references`."""
        return self.references.find_change(self._call_functions)

    def _call_functions(
        self, observation: Array, action: Array, next_observation: Array
    ) -> TaskResult:
        observations = self._unflatten(observation), self._unflatten(next_observation)
        arguments = observations[0], self._convert_action(action), observations[1]
        reward, terminated = (
            _call(name, function, arguments) if function else None
            for name, function in self._functions._asdict().items()
        )
        return TaskResult(reward, None if terminated is None else bool(terminated))

    def _unflatten(self, observation: Array) -> Any:
        values = observation[: self._observation_size].copy()
        if isinstance(self._space, spaces.Box):
            return values.reshape(self._space.shape)
        return spaces.unflatten(self._space, values)


def _call(setting: str, function: StepFunction, arguments: tuple[Any, Array, Any]) -> float:
    with wrap_errors(f"--{setting}(observation, action, next_observation) failed"):
        value = float(np.asarray(function(*arguments)).item())
    if not np.isfinite(value):
        raise SettingError(setting, f"returned {value} for the observation {arguments[0]!s:.80}")
    return value
