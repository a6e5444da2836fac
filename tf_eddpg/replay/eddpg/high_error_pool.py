"""The high-error pool: transitions whose last absolute TD error exceeded a threshold."""

import numpy as np

from serving.contract.spaces import Array
from tf_eddpg.types import Dimensions, ReplaySample, StateDict, TransitionBatch

THRESHOLD_QUANTILE = 0.9
THRESHOLD_UPDATE_RATE = 0.2


class HighErrorPool:
    """Bounded and free of duplicates. When it is full, the earliest admitted are evicted."""

    def __init__(
        self, capacity: int, fixed_threshold: float | None, dimensions: Dimensions
    ) -> None:
        self._capacity = capacity
        self._is_threshold_fixed = fixed_threshold is not None
        self.threshold = fixed_threshold or 0.0
        self.ids = np.empty(0, np.int64)
        self.transitions = TransitionBatch.zeros((0,), dimensions)

    def update_members(self, sample: ReplaySample, td_errors: Array) -> None:
        """Evicts sampled members below the threshold, and admits other transitions above it."""
        members, others = np.s_[:, : sample.high_error_count], np.s_[:, sample.high_error_count :]
        errors = np.abs(td_errors)
        self._update_threshold(errors[others])  # the members' errors would only ever raise it

        evicted_ids = sample.ids[members][errors[members] <= self.threshold]
        keep_mask = np.isin(self.ids, evicted_ids, invert=True)
        admit_mask = errors[others] > self.threshold
        ids = np.concatenate([self.ids[keep_mask], sample.ids[others][admit_mask]])
        admitted = sample.transitions.select(others).select(admit_mask)
        transitions = TransitionBatch.concatenate([self.transitions.select(keep_mask), admitted])
        indices = np.sort(np.unique(ids, return_index=True)[1])[-self._capacity :]
        self.ids, self.transitions = ids[indices], transitions.take(indices)

    def _update_threshold(self, errors: Array) -> None:
        if errors.size and not self._is_threshold_fixed:
            rank = int(THRESHOLD_QUANTILE * errors.size)
            quantile = float(np.partition(errors, rank, axis=None)[rank])
            rate = THRESHOLD_UPDATE_RATE if self.threshold else 1.0
            self.threshold += rate * (quantile - self.threshold)

    def state_dict(self) -> StateDict:
        transitions = self.transitions.state_dict()
        return {"ids": self.ids, "transitions": transitions, "threshold": self.threshold}

    def load_state_dict(self, state: StateDict) -> None:
        self.ids = state["ids"]
        self.transitions = TransitionBatch.from_state_dict(state["transitions"])
        self.threshold = state["threshold"]
