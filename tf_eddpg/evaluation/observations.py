"""Converts flat observations back to the form in which the environment returned them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from serving.contract.spaces import Array, Json


def unflatten_observation(space: Json, values: Array) -> Any:
    """Inverts `flatten_observation`, also for values with sensor noise.

    Args:
        space: The serialized observation space.
        values: `[size]`. Values beyond the space's size, such as an action history, are ignored.

    Returns:
        A new observation. A noisy discrete value becomes the nearest valid one.
    """
    return _read_value(space, iter(values.tolist()))


def _read_value(space: Json, values: Iterator[float]) -> Any:
    match space["type"]:
        case "Dict":
            return {key: _read_value(item, values) for key, item in space["items"]}
        case "Tuple":
            return tuple(_read_value(item, values) for item in space["items"])
        case "Discrete":
            return space["start"] + _read_one_hot(values, space["n"])
        case "MultiDiscrete":
            indices = [_read_one_hot(values, size) for size in np.ravel(space["n"])]
            return np.reshape(indices, np.shape(space["n"])) + space["start"]
    array = np.fromiter(values, float, math.prod(space["shape"])).reshape(space["shape"])
    if space["type"] == "MultiBinary":
        return (array > 0.5).astype(np.int8)
    is_representable = np.dtype(space["dtype"]).kind == "f" or (array == array.round()).all()
    return array.astype(space["dtype"]) if is_representable else array


def _read_one_hot(values: Iterator[float], size: int) -> int:
    return int(np.fromiter(values, float, size).argmax())
