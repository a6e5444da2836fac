"""The safe action, and the limit on the action's rate of change."""

from collections.abc import Sequence

import numpy as np

from serving.common.errors import SettingError
from serving.contract.interface import PolicyInterface, describe_entry
from serving.contract.spaces import ActionConverter, Array, broadcast_setting


def resolve_safe_action(
    values: Sequence[float],
    interface: PolicyInterface,
    plant_bounds: Array | None,
    is_simulation: bool,
) -> Array:
    """Validates `--safe_action` against the plant's bounds, or selects the default.

    Args:
        values: The setting: empty, one value, or one for each action.
        interface: The policy's interface. Its action bounds may be narrower than the plant's.
        plant_bounds: `[2, action_size]`, or None if unknown.
        is_simulation: Whether zero may be clipped into bounds that exclude it.

    Returns:
        The flat safe action.

    Raises:
        SettingError: `values` are outside the plant's bounds, or are required and missing.
    """
    signals = interface.get_action_signals()
    if values:
        safe_action = broadcast_setting("safe_action", values, interface.action_size, "action")
        if plant_bounds is not None:
            low, high = plant_bounds.astype(np.float32)  # a float32 Box holds rounded bounds
            rounded_action = safe_action.astype(np.float32)
            for index in np.flatnonzero((rounded_action < low) | (rounded_action > high)):
                raise SettingError(
                    "safe_action",
                    f"must lie between the plant's bounds {low[index]:g} and {high[index]:g} "
                    f"for {describe_entry('action', int(index), signals)}, "
                    f"not {safe_action[index]:g}",
                )
        return safe_action

    policy_bounds = np.array([interface.action_low, interface.action_high])
    bounds = policy_bounds if plant_bounds is None else plant_bounds
    # A model that was trained on logs alone records infinite bounds for the plant.
    is_unknown = np.isinf(bounds).all(axis=0) | (plant_bounds is None)
    low, high = bounds if is_simulation else np.where(is_unknown, policy_bounds, bounds)
    default_action: Array = np.clip(np.zeros(interface.action_size), low, high)
    if not is_simulation:
        is_fixed = low == high  # there is only one valid value to select
        for index in np.flatnonzero((default_action != 0) & ~is_fixed):
            owner = "policy" if is_unknown[index] else "plant"
            raise SettingError(
                "safe_action",
                f"is required: the {owner}'s bounds [{low[index]:g}, {high[index]:g}] for "
                f"{describe_entry('action', int(index), signals)} exclude zero, so no default is "
                "known to be safe",
            )
    return default_action


class ActionLimiter:
    """Limits each action relative to the previous one, which initially is the safe action.

    Args:
        interface: Gives the shape and dtype of the results.
        plant_bounds: `[2, action_size]`, or None if unknown.
        safe_action: The result of `resolve_safe_action`.
        max_change: The limit per tick: empty for none, one value, or one for each action.

    Raises:
        SettingError: `max_change` has the wrong length.
    """

    def __init__(
        self,
        interface: PolicyInterface,
        plant_bounds: Array | None,
        safe_action: Array,
        max_change: Sequence[float],
    ) -> None:
        bounds = interface.get_plant_action_bounds() if plant_bounds is None else plant_bounds
        self._convert_action = ActionConverter(
            interface.action_shape, interface.action_dtype, bounds
        )
        self._safe_action = self._previous_action = safe_action
        self._max_change = None
        if max_change:
            size = interface.action_size
            self._max_change = broadcast_setting("max_change", max_change, size, "action")

    def limit_action(self, action: Array) -> Array:
        """Returns a new array: `action`, clipped to within `max_change` of the previous action."""
        if self._max_change is not None:
            low = self._previous_action - self._max_change
            high = self._previous_action + self._max_change
            self._previous_action = action = np.clip(action.ravel(), low, high)
        return self._convert_action(action)

    def reset_to_safe_action(self) -> Array:
        """Returns a new array with the safe action, which `max_change` never delays."""
        self._previous_action = self._safe_action
        return self._convert_action(self._safe_action)
