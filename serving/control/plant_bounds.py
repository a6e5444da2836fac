"""The bounds that a plant declares, from the model's metadata and the plant's own spaces."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from serving.contract.interface import PolicyInterface
from serving.contract.spaces import Array, deserialize_space, get_flat_bounds

# These environments need no optional package, and their spaces depend on no argument.
CLASSIC_CONTROL_PACKAGE = "gymnasium.envs.classic_control."


class PlantBounds(NamedTuple):
    """Declared lower and upper bounds, infinite where a side is undeclared.

    Attributes:
        observation: Shape `[2, observation_size]`.
        action: Shape `[2, action_size]`, or None if unknown, as in a format 1 model.
    """

    observation: Array
    action: Array | None


def get_plant_bounds(interface: PolicyInterface, plant: object = None) -> PlantBounds:
    """Collects the declared bounds of the plant that a policy drives.

    Args:
        interface: The policy's interface.
        plant: An object whose optional `observation_space` and `action_space` match `interface`.
            Its action bounds replace the model's. Its observation bounds fill the sides that the
            model leaves undeclared.

    Returns:
        The bounds of the flat observation and action.
    """
    observation_bounds, action_bounds = _get_recorded_bounds(interface)
    if (action_space := getattr(plant, "action_space", None)) is not None:
        action_bounds = get_flat_bounds(action_space)
    if (observation_space := getattr(plant, "observation_space", None)) is not None:
        model_space = deserialize_space(interface.observation_space)
        own_bounds = _get_bounds_in_model_order(observation_space, model_space)
        observation_bounds = np.where(np.isinf(observation_bounds), own_bounds, observation_bounds)
    return PlantBounds(observation_bounds, action_bounds)


def _get_recorded_bounds(interface: PolicyInterface) -> PlantBounds:
    has_action_bounds = interface.plant_action_bounds is not None
    recorded = PlantBounds(
        interface.get_observation_bounds(),
        interface.get_plant_action_bounds() if has_action_bounds else None,
    )
    spec = gym.registry.get(interface.env)
    is_classic_control = spec and str(spec.entry_point).startswith(CLASSIC_CONTROL_PACKAGE)
    if interface.observation_bounds is not None or not is_classic_control:
        return recorded

    env = gym.make(interface.env, disable_env_checker=True)
    env.close()
    shapes = env.observation_space.shape, env.action_space.shape
    if shapes != ((interface.observation_size,), (interface.action_size,)):
        return recorded
    return PlantBounds(get_flat_bounds(env.observation_space), get_flat_bounds(env.action_space))


def _get_bounds_in_model_order(space: Any, model_space: Any) -> Array:
    """Returns the flat bounds of `space`, with Dict keys ordered as in `model_space`."""
    if not isinstance(model_space, spaces.Dict | spaces.Tuple):
        return get_flat_bounds(space)
    items = model_space.items() if isinstance(model_space, spaces.Dict) else enumerate(model_space)
    return np.hstack([_get_bounds_in_model_order(space[key], item) for key, item in items])
