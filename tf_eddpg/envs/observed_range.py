"""The range of each observation seen in training, which the controller uses to detect faults."""

from collections.abc import Sequence

import numpy as np

from serving.common.errors import UserError
from serving.contract.interface import Signal, describe_entry, get_unit_suffix
from serving.contract.spaces import Array
from tf_eddpg.types import StateDict

MIN_FLOAT32_LEVELS = 100
# Below these, a feature that float32 cannot resolve is a constant with numerical noise.
MIN_OFFSET, MIN_SPAN = 10.0, 1e-6


class ObservedRange:
    def __init__(self, observation_size: int, signals: Sequence[Signal] = ()) -> None:
        self._signals = signals
        self.bounds = np.repeat([[np.inf], [-np.inf]], observation_size, axis=1)
        self._is_rounded = np.zeros(observation_size, bool)

    def update(self, observations: Array) -> None:
        """Takes float64 `[count, input_size]`, and ignores the action history."""
        observations = observations[:, : self.bounds.shape[1]]
        low = np.minimum(self.bounds[0], observations.min(axis=0))
        self.bounds = np.array([low, np.maximum(self.bounds[1], observations.max(axis=0))])
        is_rounded = (observations != observations.astype(np.float32)).any(axis=0)
        self._is_rounded = self._is_rounded | is_rounded

    def check_float32_precision(self) -> None:
        """Raises UserError if rounding to float32 would erase most of a feature's variation."""
        offsets, spans = np.abs(self.bounds).max(axis=0), self.bounds[1] - self.bounds[0]
        resolutions = np.spacing(offsets.astype(np.float32))
        is_coarse = (spans > MIN_SPAN) & (spans < MIN_FLOAT32_LEVELS * resolutions)
        for index in np.flatnonzero(self._is_rounded & is_coarse & (offsets > MIN_OFFSET)).tolist():
            entry = describe_entry("observation", index, self._signals)
            unit = get_unit_suffix(index, self._signals)
            raise UserError(
                f"{entry} varies by {spans[index]:.3g}{unit} near {offsets[index]:.6g}{unit}, "
                f"where float32 has a precision of {resolutions[index]:.3g}; subtract the offset "
                "in the environment"
            )

    def state_dict(self) -> StateDict:
        return {"bounds": self.bounds, "is_rounded": self._is_rounded}

    def load_state_dict(self, state: StateDict) -> None:
        self.bounds, self._is_rounded = state["bounds"], state["is_rounded"]
