"""Gymnasium spaces as JSON, and conversions between their values and flat vectors."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import DTypeLike, NDArray

from serving.common.errors import ObservationShapeError, SettingError, UserError

Array = NDArray[Any]
type Json = dict[str, Any]

MAX_OBSERVATION_SIZE = 10_000
MIN_IMAGE_SIDE = 32
UNBOUNDED = 1e30  # many environments declare the largest float32 in place of infinity
SUPPORTED_SPACES = "Box, Discrete, MultiDiscrete, MultiBinary, and Dict or Tuple of these"


def serialize_space(space: spaces.Space[Any]) -> Json:
    """Describes the structure of an observation space, without the bounds of a Box."""
    match space:
        case spaces.Box() if _is_image(space):
            raise UserError(
                f"image observations ({space}) are not supported; use {SUPPORTED_SPACES}"
            )
        case spaces.Box():
            return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype)}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {
                "type": "MultiDiscrete",
                "n": space.nvec.tolist(),
                "start": space.start.tolist(),
            }
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "shape": list(space.shape)}
        case spaces.Tuple():
            return {"type": "Tuple", "items": [serialize_space(item) for item in space.spaces]}
        case spaces.Dict():
            items = [[key, serialize_space(item)] for key, item in space.spaces.items()]
            return {"type": "Dict", "items": items}
    raise UserError(
        f"the observation space {space} of type {get_type_name(space)} is not supported; "
        f"use gymnasium.spaces: {SUPPORTED_SPACES}"
    )


def _is_image(space: spaces.Box) -> bool:
    if space.dtype == np.uint8:
        return len(space.shape) >= 2 and math.prod(space.shape) >= 64
    return len(space.shape) >= 3 and sorted(space.shape)[-2] >= MIN_IMAGE_SIDE


def get_type_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")


def deserialize_space(description: Json) -> spaces.Space[Any]:
    """Builds a space that flattens as the described one does. A Box is unbounded float32."""
    space: spaces.Space[Any]
    if np.prod(description.get("shape", ()), dtype=float) > MAX_OBSERVATION_SIZE:
        raise UserError(f"observations are limited to {MAX_OBSERVATION_SIZE:,} numbers")
    match description["type"]:
        case "Box":
            space = spaces.Box(-np.inf, np.inf, tuple(description["shape"]))
        case "Discrete":
            space = spaces.Discrete(description["n"], start=description["start"])
        case "MultiDiscrete":
            space = spaces.MultiDiscrete(description["n"], start=description["start"])
        case "MultiBinary":
            space = spaces.MultiBinary(description["shape"])
        case "Tuple":
            space = spaces.Tuple([deserialize_space(item) for item in description["items"]])
        case "Dict":
            items = description["items"]
            space = spaces.Dict([(key, deserialize_space(item)) for key, item in items])
        case unknown:
            raise ValueError(f"unknown space {unknown!r}")
    if not 0 < spaces.flatdim(space) <= MAX_OBSERVATION_SIZE:
        raise UserError(f"observations must have 1 to {MAX_OBSERVATION_SIZE:,} numbers")
    return space


def get_space_structure(description: Json) -> object:
    """Returns a value that is equal for spaces that differ only in dtype or Dict key order."""
    match description["type"]:
        case "Dict":
            return {key: get_space_structure(item) for key, item in description["items"]}
        case "Tuple":
            return [get_space_structure(item) for item in description["items"]]
    return {key: value for key, value in description.items() if key != "dtype"}


def flatten_observation(
    space: spaces.Space[Any], observation: Any, field: str = "observation"
) -> Array:
    """Flattens as `gymnasium.spaces.flatten` does, and validates each part.

    Raises:
        ObservationShapeError: A part does not match `space`. The message names it, from `field`.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        subspaces = space.spaces if isinstance(space, spaces.Dict) else dict(enumerate(space))
        if isinstance(space, spaces.Tuple) and _get_length(observation) != len(space):
            raise ObservationShapeError(
                f"{field} must be a tuple of length {len(space)}, not {observation!r:.60}"
            )
        parts = [
            flatten_observation(subspace, _get_item(observation, key, field), f"{field}[{key!r}]")
            for key, subspace in subspaces.items()
        ]
        return np.concatenate(parts)

    values = _to_numeric_array(observation, field)
    shape = space.shape or ()
    is_flat_form = values.ndim <= 1 and values.size == math.prod(shape)
    if not is_flat_form and values.squeeze().shape != tuple(n for n in shape if n != 1):
        raise ObservationShapeError(f"{field} must have shape {shape}, not {values.shape}")
    if isinstance(space, spaces.Box):
        return values.ravel()
    with np.errstate(invalid="ignore"):
        integers = values.astype(space.dtype).reshape(shape)
    if (integers.ravel() != values.ravel()).any() or not space.contains(integers):
        raise ObservationShapeError(f"{field} must be in {space}, not {observation!r:.60}")
    return np.asarray(spaces.flatten(space, integers))


def _get_length(value: Any) -> int | None:
    try:
        return len(value)
    except TypeError:
        return None


def _get_item(container: Any, key: str | int, field: str) -> Any:
    try:
        return container[key]
    except KeyError, IndexError, TypeError, ValueError:
        actual = f"keys {list(container)}" if isinstance(container, Mapping) else repr(container)
        raise ObservationShapeError(
            f"{field} must have the key {key!r}; got {actual:.80}"
        ) from None


def _to_numeric_array(value: Any, field: str) -> Array:
    try:
        array = np.asarray(value)
        if array.dtype == object:  # for example a pandas row with mixed column types
            array = np.array([float(np.asarray(item).item()) for item in array.flat]).reshape(
                array.shape
            )
        if array.dtype.kind in "biuf":
            return array
    except TypeError, ValueError, OverflowError:
        pass
    raise ObservationShapeError(f"{field} must be an array of numbers, not {value!r:.60}")


def get_flat_bounds(space: spaces.Space[Any]) -> Array:
    """Returns `[2, n]`: the declared low and high of the flattened space, infinite if none."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        subspaces = space.values() if isinstance(space, spaces.Dict) else space
        return np.hstack([get_flat_bounds(subspace) for subspace in subspaces])
    if not isinstance(space, spaces.Box):  # one-hot or binary
        return np.repeat([[0.0], [1.0]], spaces.flatdim(space), axis=1)
    bounds = np.array([space.low.ravel(), space.high.ravel()], float)
    return np.where(np.abs(bounds) < UNBOUNDED, bounds, np.copysign(np.inf, bounds))


def broadcast_setting(name: str, values: Sequence[float], size: int, noun: str) -> Array:
    """Expands a setting that has one value, or one for each of `size` actions or observations."""
    if len(values) not in (1, size):
        raise SettingError(
            name, f"needs one value, or one for each of the {size} {noun}s, not {len(values)}"
        )
    return np.broadcast_to(np.array(values), size)


class ActionConverter:
    """Converts a flat action to a new array of an action space's shape and dtype."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike, bounds: Array) -> None:
        self._shape = tuple(shape)
        self._dtype = np.dtype(dtype)
        self._low, self._high = bounds.reshape(2, *shape).astype(dtype)
        # A float64 interval such as [0.3, 0.3] may contain no float32.
        self._needs_clipping = self._dtype != np.float32

    def __call__(self, action: Array) -> Array:
        converted = action.reshape(self._shape).astype(self._dtype)
        if self._needs_clipping:
            np.clip(converted, self._low, self._high, out=converted)
        return converted
