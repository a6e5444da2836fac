"""The tolerance within which an exported policy must reproduce its reference."""

import numpy as np

from serving.common.errors import UserError
from serving.contract.interface import PolicyInterface
from serving.contract.spaces import Array

ACTION_TOLERANCE = 1e-5  # of the action range


def get_action_spans(interface: PolicyInterface) -> Array:
    """Returns the range of each action, to which `ACTION_TOLERANCE` is relative."""
    low, high = interface.get_action_bounds()
    # Far from zero, float32 itself is coarser than the tolerance.
    spans: Array = np.maximum(high - low, np.spacing(np.maximum(-low, high)) / ACTION_TOLERANCE)
    return spans


def compare_actions(
    actual: Array, expected: Array, interface: PolicyInterface, reference_name: str
) -> float:
    """Returns the largest difference as a fraction of the range. Raises above the tolerance."""
    error = float((np.abs(actual - expected) / get_action_spans(interface)).max(initial=0))
    if not error <= ACTION_TOLERANCE:
        raise UserError(
            f"export failed: actions differ from {reference_name} by {error:.1e} of their range"
        )
    return error
