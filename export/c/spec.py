"""What the C code does around the network: the controller's limits, resolved for one model."""

from dataclasses import dataclass

import numpy as np

from serving.contract.interface import PolicyInterface
from serving.contract.metadata import ModelMetadata
from serving.contract.spaces import Array, broadcast_setting
from serving.control.action_limiter import resolve_safe_action
from serving.control.observation_limits import (
    MAX_FLOAT32,
    OUTWARD,
    ObservationLimits,
    compute_automatic_limits,
    parse_hard_limits,
)
from serving.control.plant_bounds import PlantBounds, get_plant_bounds
from serving.control.settings import ControlSettings


@dataclass(frozen=True)
class ControllerSpec:
    """The constants of a generated controller.

    Attributes:
        metadata: The model's interface and training range.
        plant_bounds: The declared bounds of the plant.
        hard_limits: `[2, observation_size]`, NaN where the automatic limit applies.
        safe_action: `[action_size]`.
        max_change: One value for each action, or empty for no rate limit.
    """

    metadata: ModelMetadata
    plant_bounds: PlantBounds
    hard_limits: Array
    safe_action: Array
    max_change: tuple[float, ...]

    @property
    def interface(self) -> PolicyInterface:
        return self.metadata.interface

    def create_observation_limits(self) -> ObservationLimits:
        """Returns the guard that `serving` would use, in its initial state."""
        return ObservationLimits(
            self.hard_limits, self.plant_bounds.observation, self.metadata.observed_range
        )

    def compute_float32_limits(self) -> tuple[Array, Array]:
        """Returns the initial limits and their drift margins, each `[2, observation_size]`.

        The limits accept exactly the float32 readings that the guard of `serving` accepts.
        """
        exact, margins = compute_automatic_limits(
            self.plant_bounds.observation, self.metadata.observed_range
        )
        rounded = exact.astype(np.float32)
        next_inward = np.nextafter(rounded, (-OUTWARD * np.inf).astype(np.float32))
        automatic = np.where(OUTWARD * rounded > OUTWARD * exact, next_inward, rounded)
        hard = np.clip(self.hard_limits, -MAX_FLOAT32, MAX_FLOAT32).astype(np.float32)
        is_automatic = np.isnan(hard)
        drift_margins = np.where(is_automatic, margins, 0).astype(np.float32)
        return np.where(is_automatic, automatic, hard), drift_margins


def create_spec(metadata: ModelMetadata, settings: ControlSettings) -> ControllerSpec:
    """Resolves the limits as `serving` does for a real plant.

    Args:
        metadata: The model's interface and training range.
        settings: Supplies `safe_action`, `max_change`, `observation_low` and `observation_high`.

    Returns:
        The validated constants.

    Raises:
        SettingError: A setting does not fit the model, or `safe_action` is required and missing.
    """
    interface = metadata.interface
    bounds = get_plant_bounds(interface)
    hard_limits = parse_hard_limits(
        settings.observation_low, settings.observation_high, interface.observation_size
    )
    safe_action = resolve_safe_action(
        settings.safe_action, interface, bounds.action, is_simulation=False
    )
    max_change = settings.max_change
    if max_change:
        changes = broadcast_setting("max_change", max_change, interface.action_size, "action")
        max_change = tuple(np.minimum(changes, MAX_FLOAT32).tolist())
    spec = ControllerSpec(metadata, bounds, hard_limits, safe_action, max_change)
    spec.create_observation_limits()  # rejects limits that leave no valid reading
    return spec
