"""Observes the wrappers of an environment while it is probed."""

import numbers
import random
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from serving.common.errors import UserError
from serving.contract.adapter import Env, iterate_layers

RNG_TYPES = (np.random.Generator, np.random.RandomState, random.Random)


class ControlPeriod(NamedTuple):
    """`source` says where `seconds` comes from, or why it is unknown."""

    seconds: float | None
    source: str


class _CallRecorder:
    """Records the results of a bound method, except those of its recursive calls."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.outputs: list[Any] = []
        self.__wrapped__ = method  # Gymnasium's environment checker inspects the signature
        self._depth = 0

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        self._depth += 1
        try:
            result = self.__wrapped__(*arguments, **keywords)
        finally:
            self._depth -= 1
        if not self._depth:  # omits `info`, which may hold wall-clock times
            self.outputs.append(
                _copy_numeric_state(result[:-1] if isinstance(result, tuple) else result)
            )
        return result


@contextmanager
def _record_calls(layer: Env, method_name: str) -> Iterator[_CallRecorder]:
    """Shadows a method on the instance, so that wrappers still see their real inner layer."""
    instance_method = vars(layer).get(method_name)
    recorder = vars(layer)[method_name] = _CallRecorder(getattr(layer, method_name))
    try:
        yield recorder
    finally:
        if vars(layer).get(method_name) is recorder:
            del vars(layer)[method_name]
            if instance_method:
                vars(layer)[method_name] = instance_method


class LayerMonitor(gym.Wrapper[Any, Any, Any, Any]):
    """Measures the control period, and finds wrappers that carry statistics between episodes."""

    def __init__(self, env: Env) -> None:
        """`env` is an `EnvAdapter`."""
        super().__init__(env)
        self._periods: set[ControlPeriod] = set()
        self._episode_outputs: list[list[Any]] = []
        self._wrapper_states: list[list[Any]] = []

    @contextmanager
    def record_episode(self) -> Iterator[None]:
        self._episode_outputs.append([])
        yield
        wrappers = self._get_layers()[:-1]
        self._wrapper_states.append([_copy_numeric_state(vars(wrapper)) for wrapper in wrappers])

    def reset(self, **arguments: Any) -> Any:
        with _record_calls(self._get_layers()[-1], "reset") as recorder:
            result = self.env.reset(**arguments)
        self._episode_outputs[-1] += recorder.outputs
        return result

    def step(self, action: Any) -> Any:
        layers = self._get_layers()
        with ExitStack() as stack:
            recorders = [stack.enter_context(_record_calls(layer, "step")) for layer in layers]
            result = self.env.step(action)
        self._episode_outputs[-1] += recorders[-1].outputs
        is_done = result[2] or result[3]  # an action repeat stops where the episode ends
        if not (is_done and self._periods):
            step_counts = [len(recorder.outputs) for recorder in recorders]
            self._periods.add(_measure_period(layers, step_counts))
        return result

    def _get_layers(self) -> list[Env]:
        """Not cached, because a wrapper may replace its inner environment in `reset`."""
        return list(iterate_layers(self.env))[1:]

    def get_control_period(self) -> ControlPeriod:
        if len(self._periods) > 1:
            return ControlPeriod(None, "dt or the number of action repeats varies")
        return next(iter(self._periods))

    def check_running_statistics(self, repeats_from_seed: bool) -> None:
        """Raises UserError if a wrapper's output depends on earlier episodes."""
        matches = [a == b for a, b in zip(*self._episode_outputs, strict=False)]
        inner_repeats = bool(matches) and all(matches)
        states = zip(self._get_layers(), *self._wrapper_states, strict=False)
        # Innermost first: the state of an outer wrapper may only reflect the outputs of an inner.
        for wrapper, first_state, second_state in reversed(list(states)):
            if isinstance(wrapper, NormalizeObservation | NormalizeReward):
                has_statistics = wrapper.update_running_mean
            elif any(isinstance(value, RNG_TYPES) for value in vars(wrapper).values()):
                has_statistics = inner_repeats = False
            else:
                is_cause = inner_repeats and not repeats_from_seed
                has_statistics = is_cause and first_state != second_state
            if has_statistics:
                raise UserError(
                    f"the wrapper {type(wrapper).__name__} keeps running statistics, which an "
                    "exported policy would lack. Remove it: --normalize_observations and "
                    "--normalize_rewards are built in, and on by default"
                )


def _measure_period(layers: list[Env], step_counts: list[int]) -> ControlPeriod:
    """`step_counts` are the calls of each layer's `step` during one step of the outermost."""
    period, inner_dt = ControlPeriod(None, "the environment has no dt"), None
    for layer, repeats in reversed(list(zip(layers, step_counts, strict=True))):
        dt = _get_dt(layer)
        if dt is not None and dt != inner_dt:  # an equal value is only forwarded
            inner_dt, source = dt, f"{type(layer).__name__}.dt"
            if not repeats:
                source = f"a wrapper bypasses {type(layer).__name__}.step"
            elif repeats > 1:
                source += f" = {dt:g} s times {repeats} action repeats"
            period = ControlPeriod(float(f"{dt * repeats:.12g}") or None, source)
    return period


def _get_dt(layer: Env) -> float | None:
    dt = getattr(layer, "dt", None)
    if isinstance(dt, timedelta | np.timedelta64):
        dt = dt / np.timedelta64(1, "s") if isinstance(dt, np.timedelta64) else dt.total_seconds()
    elif isinstance(dt, np.ndarray) and dt.size == 1:
        dt = dt.item()
    return float(dt) if isinstance(dt, numbers.Real) and 0 < float(dt) < np.inf else None


def _copy_numeric_state(value: Any, depth: int = 4) -> Any:
    """Returns a comparable copy of the numbers and arrays in `value`."""
    if isinstance(value, numbers.Number | np.ndarray):
        return np.asarray(value).tobytes() if np.asarray(value).dtype != object else repr(value)
    if not depth or isinstance(value, gym.Env | gym.Space | str) or callable(value):
        return None
    if isinstance(value, dict):
        value = list(value.values())
    elif not isinstance(value, list | tuple | deque):
        value = list(getattr(value, "__dict__", {}).values())
    return [_copy_numeric_state(item, depth - 1) for item in value]
