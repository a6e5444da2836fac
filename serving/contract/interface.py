"""What a policy observes and commands. Run directories and ONNX models store it as JSON."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from serving.common.label_rules import find_label_error
from serving.contract.labels import LABEL_KEYS
from serving.contract.spaces import UNBOUNDED, ActionConverter, Array, Json, deserialize_space

MAX_ACTION_HISTORY = 64
REAL_PLANT_PERIOD_SOURCE = "the real plant's clock"
LOG_PERIOD_SOURCE = "the logs' times"

type JsonBounds = list[list[float | None]]  # [low, high]; JSON has no infinity, so it is None


def encode_bounds(bounds: Array) -> JsonBounds:
    return [[value if math.isfinite(value) else None for value in side] for side in bounds.tolist()]


def decode_bounds(bounds: JsonBounds | None, size: int) -> Array:
    """Returns `[2, size]`, infinite where a bound is absent."""
    values = np.full((2, size), np.nan) if bounds is None else np.array(bounds, float)
    if values.shape != (2, size):
        raise ValueError(f"bounds have shape {values.shape}, expected {(2, size)}")
    return np.where(np.isnan(values), [[-np.inf], [np.inf]], values)


class Signal(NamedTuple):
    """One entry of the flat observation or action. `unit` is "" where none was given."""

    name: str
    unit: str

    def __str__(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name


def describe_entry(role: str, index: int, signals: Sequence[Signal]) -> str:
    """Returns "speed (observation[2])", or "observation[2]" if `signals` gives it no name."""
    if not signals or signals[index].name == f"{role}_{index}":
        return f"{role}[{index}]"
    return f"{signals[index].name} ({role}[{index}])"


def get_unit_suffix(index: int, signals: Sequence[Signal]) -> str:
    """Returns the text that follows a value, such as " rad/s", or "" if there is no unit."""
    return f" {signals[index].unit}" if signals and signals[index].unit else ""


def _list_signals(
    prefix: str, size: int, names: list[str] | None, units: list[str] | None
) -> list[Signal]:
    names = names or [f"{prefix}_{index}" for index in range(size)]
    return list(map(Signal, names, units or [""] * size, strict=True))


@dataclass(frozen=True)
class PolicyInterface:
    """The spaces, period and environment of a policy.

    Attributes:
        action_low, action_high: The flat bounds of the policy's actions. `--action_low` and
            `--action_high` can make them narrower than `plant_action_bounds`.
        env: The environment's id, or "" for a Python function.
        observation_bounds: The declared bounds of the flat observation. None in format 1.
        plant_action_bounds: The bounds of the environment's action space. None in format 1.
        control_period_source: Where `control_period` was read from. "" in format 1.
        observation_names, observation_units, action_names, action_units: One string for each entry
            of the flat vector, or None if none were given.
    """

    observation_space: Json
    action_shape: list[int]
    action_dtype: str
    action_low: list[float]
    action_high: list[float]
    action_history: int
    control_period: float | None
    env: str
    env_kwargs: dict[str, Any]
    max_episode_steps: int | None
    observation_bounds: JsonBounds | None = None
    plant_action_bounds: JsonBounds | None = None
    control_period_source: str = ""
    observation_names: list[str] | None = None
    observation_units: list[str] | None = None
    action_names: list[str] | None = None
    action_units: list[str] | None = None

    @classmethod
    def from_json(cls, fields: Any) -> Self:
        """Builds an interface from untrusted data. Raises an exception if a field is invalid."""
        interface = cls(**fields)
        low, high = np.array([interface.action_low, interface.action_high], dtype=float)
        period, time_limit = interface.control_period, interface.max_episode_steps
        history, shape = interface.action_history, interface.action_shape
        source = interface.control_period_source
        is_valid = {
            "action_shape": all(type(n) is int and n > 0 for n in shape)
            and low.shape == (math.prod(shape),),
            "action_dtype": interface.action_dtype in ("float16", "float32", "float64"),
            "action bounds": (np.abs([low, high]) < UNBOUNDED).all() and (low <= high).all(),
            "action_history": type(history) is int and 0 <= history <= MAX_ACTION_HISTORY,
            "control_period": period is None or 0 < period < math.inf,
            "control_period_source": isinstance(source, str) and source.isprintable(),
            "env": isinstance(interface.env, str) and isinstance(interface.env_kwargs, dict),
            "max_episode_steps": time_limit is None or (type(time_limit) is int and time_limit > 0),
            "observation_bounds": np.less_equal(*interface.get_observation_bounds()).all(),
            "plant_action_bounds": np.less_equal(*interface.get_plant_action_bounds()).all(),
        }
        for name, valid in is_valid.items():
            if not valid:
                raise ValueError(f"invalid {name}")
        for key in LABEL_KEYS:
            labels, size = getattr(interface, key), interface.get_label_count(key)
            if labels is not None and (error := find_label_error(key, labels, size)):
                raise ValueError(f"{key} {error}")
        return interface

    @cached_property
    def observation_size(self) -> int:
        return int(spaces.flatdim(deserialize_space(self.observation_space)))

    @property
    def action_size(self) -> int:
        return len(self.action_low)

    @property
    def input_size(self) -> int:
        """The size of the actor's input: the observation, then the action history."""
        return self.observation_size + self.action_history * self.action_size

    @property
    def is_from_real_plant(self) -> bool:
        """Whether training ran on a real plant. `env` then supplied at most spaces and a period."""
        return self.control_period_source == REAL_PLANT_PERIOD_SOURCE

    @property
    def has_labels(self) -> bool:
        """Whether any name or unit was given."""
        return any(any(getattr(self, key) or ()) for key in LABEL_KEYS)

    def get_label_count(self, key: str) -> int:
        """Returns the number of entries that the field `key`, one of `LABEL_KEYS`, must have."""
        return self.observation_size if key.startswith("observation") else self.action_size

    def get_observation_signals(self) -> list[Signal]:
        names, units = self.observation_names, self.observation_units
        return _list_signals("observation", self.observation_size, names, units)

    def get_action_signals(self) -> list[Signal]:
        return _list_signals("action", self.action_size, self.action_names, self.action_units)

    def get_observation_bounds(self) -> Array:
        """Returns `[2, observation_size]`, infinite where none is declared."""
        return decode_bounds(self.observation_bounds, self.observation_size)

    def get_plant_action_bounds(self) -> Array:
        """Returns `[2, action_size]`, infinite where none is declared or recorded."""
        return decode_bounds(self.plant_action_bounds, self.action_size)

    def get_action_bounds(self) -> tuple[Array, Array]:
        """Returns the policy's bounds as float32, rounded inwards to lie inside a float64 Box."""
        exact = np.array([self.action_low, self.action_high], dtype=float)
        low, high = exact.astype(np.float32)
        low = np.where(low < exact[0], np.nextafter(low, high), low)
        return low, np.where(high > exact[1], np.nextafter(high, low), high)

    def get_neutral_action(self) -> Array:
        """Returns zero clipped into the policy's bounds: the action history after a reset."""
        return np.clip(np.zeros(self.action_size, np.float32), *self.get_action_bounds())

    def create_action_converter(self) -> ActionConverter:
        bounds = np.array([self.action_low, self.action_high])
        return ActionConverter(self.action_shape, self.action_dtype, bounds)

    def describe_control_period(self) -> str:
        if self.control_period is None:
            reason = f" ({self.control_period_source})" if self.control_period_source else ""
            return f"Control period: unknown{reason}"
        source = self.control_period_source or "a format 1 record, which ignores action repeats"
        return f"Control period: {self.control_period:g} s, from {source}"
