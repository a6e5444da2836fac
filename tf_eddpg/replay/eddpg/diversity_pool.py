"""The diversity pool: transitions that are far apart in the bisimulation distance."""

import numpy as np

from tf_eddpg.ddpg.normalization import Normalization
from tf_eddpg.replay.eddpg.bisimulation import (
    WINDOW_LENGTH,
    compute_embeddings,
    compute_reward_windows,
)
from tf_eddpg.replay.eddpg.selection import select_farthest_points
from tf_eddpg.replay.reward_model import RewardModel
from tf_eddpg.replay.ring_buffer import RingBuffer
from tf_eddpg.types import Dimensions, StateDict, TransitionBatch

MAX_DISCOUNT = 0.999  # at 1 the windows' weights would vanish


class DiversityPool:
    """Owns copies of its transitions, so they outlive those in the ring buffer."""

    def __init__(
        self, capacity: int, window: int | None, discount: float, dimensions: Dimensions
    ) -> None:
        self._window = window
        self._capacity = capacity
        self._discount = min(discount, MAX_DISCOUNT)
        self.ids = np.empty(0, np.int64)
        self.transitions = TransitionBatch.zeros((0,), dimensions)
        self._reward_windows = np.empty((0, WINDOW_LENGTH), np.float32)
        self._first_unseen_id = 0

    def update_members(
        self,
        storage: RingBuffer,
        reward_model: RewardModel,
        normalization: Normalization,
        rng: np.random.Generator,
    ) -> None:
        """Selects among the members and a bounded sample of the transitions inserted since.

        With a window, the candidates are instead a sample of that many of the newest transitions.
        Otherwise the failures of early episodes, which are far from everything, are kept for ever.
        """
        if self._window:
            self.ids, self.transitions = self.ids[:0], self.transitions.select(np.s_[:0])
            self._reward_windows = self._reward_windows[:0]
            self._first_unseen_id = storage.insert_count - self._window
        new_ids = storage.sample_unique_ids(rng, 2 * self._capacity, self._first_unseen_id)
        self._first_unseen_id = storage.insert_count
        new_windows = compute_reward_windows(storage, new_ids, reward_model, self._discount)
        windows = np.concatenate([self._reward_windows, new_windows])
        candidates = TransitionBatch.concatenate(
            [self.transitions, storage.get_transitions(new_ids)]
        )
        observations = normalization.normalize_observations(candidates.observations)
        embeddings = compute_embeddings(windows, np.hstack([observations, candidates.actions]))
        selected = select_farthest_points(embeddings, self._capacity)
        self.ids = np.concatenate([self.ids, new_ids])[selected]
        self.transitions, self._reward_windows = candidates.take(selected), windows[selected]

    def state_dict(self) -> StateDict:
        return {
            "ids": self.ids,
            "transitions": self.transitions.state_dict(),
            "reward_windows": self._reward_windows,
            "first_unseen_id": self._first_unseen_id,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self.ids = state["ids"]
        self.transitions = TransitionBatch.from_state_dict(state["transitions"])
        self._reward_windows = state["reward_windows"]
        self._first_unseen_id = state["first_unseen_id"]
