"""The observation guard: limits outside which a reading is a fault."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from serving.common.errors import ObservationError, SettingError
from serving.contract.interface import Signal, describe_entry, get_unit_suffix
from serving.contract.spaces import Array, broadcast_setting
from serving.control.settings import LimitValues, parse_limits

DECLARED_MARGIN_FACTOR = 0.5  # of the width of the declared bounds and the training range together
UNDECLARED_MARGIN_FACTOR = 100.0  # of the scale of the training range
MAX_MAGNITUDE = 1e18  # training rejects larger values too
MAX_FLOAT32 = float(np.finfo(np.float32).max)
MAX_LIST_CHECK_SIZE = 24  # up to this size, comparing Python floats is faster than NumPy
OUTWARD = np.array([[-1.0], [1.0]])  # the outward direction of the rows [low, high]

MISSING_RANGE_MESSAGE = (
    "This model records no training range (format 1), so its observation limits are partial; "
    "export it again for the full observation guard."
)


class AutomaticLimits(NamedTuple):
    """Both fields have shape `[2, observation_size]`.

    Attributes:
        limits: The lowest and highest valid reading.
        drift_margins: The distance that a limit keeps from a drifting reading; 0 if it is fixed.
    """

    limits: Array
    drift_margins: Array


def compute_automatic_limits(declared_bounds: Array, observed_range: Array) -> AutomaticLimits:
    """Derives limits that lie far outside both the declared bounds and the training range.

    Args:
        declared_bounds: `[2, n]`, infinite where a side is undeclared.
        observed_range: `[2, n]`, the extremes seen in training, or infinite if not recorded.

    Returns:
        Finite limits, and their drift margins.
    """
    declared = np.where(np.isfinite(declared_bounds), declared_bounds, np.nan)
    observed = np.where(np.isfinite(observed_range), observed_range, np.nan)
    # A bound that training exceeded by more than the declared width is a placeholder.
    declared[OUTWARD * (observed - declared) > declared[1] - declared[0]] = np.nan
    is_declared = ~np.isnan(declared)
    envelope = OUTWARD * np.fmax(OUTWARD * declared, OUTWARD * observed)

    width = envelope[1] - envelope[0]
    scale = np.maximum(np.maximum(width, np.abs(envelope).max(axis=0)), 1.0)
    has_declared_width = is_declared.all(axis=0) & (width > 0)
    declared_margin = DECLARED_MARGIN_FACTOR * np.where(has_declared_width, width, scale)
    # A feature that was constant in training has no known scale.
    is_varying = observed[1] > observed[0]
    undeclared_margin = np.where(is_varying, UNDECLARED_MARGIN_FACTOR * scale, np.nan)

    limits = envelope + OUTWARD * np.where(is_declared, declared_margin, undeclared_margin)
    drift_margins = np.nan_to_num(np.where(is_declared, 0.0, undeclared_margin))
    return AutomaticLimits(OUTWARD * np.fmin(OUTWARD * limits, MAX_MAGNITUDE), drift_margins)


def parse_hard_limits(low: LimitValues, high: LimitValues, observation_size: int) -> Array:
    """Expands `observation_low` and `observation_high`.

    Returns:
        `[2, observation_size]`, NaN where the automatic limit applies.

    Raises:
        SettingError: An entry is invalid, or the number of entries is wrong.
    """
    rows = []
    for name, values in (("observation_low", low), ("observation_high", high)):
        limits = [math.nan if limit is None else limit for limit in parse_limits(name, values)]
        rows.append(broadcast_setting(name, limits, observation_size, "observation"))
    return np.array(rows)


class ObservationLimits:
    """Validates flat observations against hard limits, or automatic ones where none is given.

    An automatic limit on an undeclared side moves outward as valid readings approach it. A
    position or a counter can therefore grow indefinitely, while a jump is still a fault.

    Args:
        hard_limits: The result of `parse_hard_limits`.
        declared_bounds: `[2, n]`, infinite where a side is undeclared.
        observed_range: `[2, n]`, the extremes seen in training, or infinite if not recorded.
        signals: The names and units for error messages. The attribute may be replaced.

    Raises:
        SettingError: A lower limit exceeds its upper limit.
    """

    def __init__(
        self,
        hard_limits: Array,
        declared_bounds: Array,
        observed_range: Array,
        signals: Sequence[Signal] = (),
    ) -> None:
        self.signals = signals
        automatic = compute_automatic_limits(declared_bounds, observed_range)
        is_automatic = np.isnan(hard_limits)
        hard_limits = np.clip(hard_limits, -MAX_FLOAT32, MAX_FLOAT32)
        # A float32 reading of 0.1 is slightly above a float64 limit of 0.1, and is still valid.
        rounded_limits = hard_limits.astype(np.float32)
        hard_limits = OUTWARD * np.maximum(OUTWARD * hard_limits, OUTWARD * rounded_limits)
        limits = np.where(is_automatic, automatic.limits, hard_limits)
        for index in np.flatnonzero(limits[0] > limits[1]).tolist():
            entry = describe_entry("observation", index, signals)
            raise SettingError(
                "observation_high" if is_automatic[0, index] else "observation_low",
                f"leaves no valid reading for {entry}: the lower limit "
                f"{limits[0, index]:g} exceeds the upper limit {limits[1, index]:g}",
            )
        self._drift_margins = np.where(is_automatic, automatic.drift_margins, 0.0)
        self._uses_lists = limits.shape[1] <= MAX_LIST_CHECK_SIZE
        self._set_limits(limits)

    def check_observation(self, observation: Array) -> None:
        """Validates a flat observation.

        Raises:
            ObservationError: A value is not finite or is outside its limits.
        """
        if self._uses_lists:
            values = observation.tolist()
            for index, inner_low, inner_high in self._inner_limits_by_index:
                if not inner_low <= values[index] <= inner_high:
                    break
            else:
                return
        elif ((self._inner_low <= observation) & (observation <= self._inner_high)).all():
            return
        self._check_outer_limits(observation)

    def _check_outer_limits(self, observation: Array) -> None:
        low, high = self._limits
        for index in np.flatnonzero(~((low <= observation) & (observation <= high))).tolist():
            value = float(observation[index])
            entry = describe_entry("observation", index, self.signals)
            if not math.isfinite(value):
                raise ObservationError(f"{entry} is {value}, which is not finite")
            raise ObservationError(
                f"{entry} is {value:.9g}{get_unit_suffix(index, self.signals)}, outside its limits "
                f"[{low[index]:.7g}, {high[index]:.7g}] (see --observation_low, --observation_high)"
            )
        moved_limits = np.minimum(OUTWARD * observation + self._drift_margins, MAX_MAGNITUDE)
        self._set_limits(OUTWARD * np.maximum(OUTWARD * self._limits, moved_limits))

    def _set_limits(self, limits: Array) -> None:
        self._limits = limits
        # A reading between the inner limits is valid and moves no limit: the fast path.
        self._inner_low, self._inner_high = limits - OUTWARD * self._drift_margins / 2
        self._inner_limits_by_index = [
            (index, float(self._inner_low[index]), float(self._inner_high[index]))
            for index in range(limits.shape[1] if self._uses_lists else 0)
        ]
