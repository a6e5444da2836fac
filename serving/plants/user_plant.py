"""Creates and validates a plant class that the user wrote."""

import numpy as np
from gymnasium import spaces

from serving.common.errors import UserError, wrap_errors
from serving.common.imports import import_user_object
from serving.contract.environments import check_spaces_match
from serving.contract.interface import PolicyInterface
from serving.contract.spaces import deserialize_space
from serving.plants import Plant


def create_user_plant(reference: str) -> Plant:
    """Calls the class or function named by `module:name` or `path/file.py:name`.

    Raises:
        UserError: The import or the call failed.
    """
    with wrap_errors(f"cannot create the plant {reference}"):
        plant: Plant = import_user_object(reference)()
    return plant


def check_plant(plant: object, interface: PolicyInterface) -> None:
    """Validates the methods of `plant`, and each space that it declares.

    Raises:
        UserError: A method is missing, or a space does not match `interface`.
    """
    for name in ("read", "write", "close"):
        if not callable(getattr(plant, name, None)):
            raise UserError(f"the plant {type(plant).__name__} has no {name}() method")
    observation_space = getattr(plant, "observation_space", None)
    if observation_space is None:
        observation_space = deserialize_space(interface.observation_space)
    action_space = getattr(plant, "action_space", None)
    if action_space is None:
        action_space = spaces.Box(-np.inf, np.inf, interface.action_shape)
    check_spaces_match(interface, observation_space, action_space)
