"""Fixed-capacity storage of the most recent transitions. The paper calls it the raw pool."""

import numpy as np

from serving.contract.spaces import Array
from tf_eddpg.types import Dimensions, StateDict, TransitionBatch


class RingBuffer:
    """Addresses a transition by its id: the number of transitions inserted before it."""

    def __init__(self, capacity: int, dimensions: Dimensions, successor_offset: int) -> None:
        """A transition's next observation starts the one `successor_offset` ids later."""
        self.dimensions = dimensions
        self.insert_count = 0
        self._capacity = capacity
        self._successor_offset = successor_offset
        self._prefill_count = 0
        self._prefill_successor_offset = 0
        self._transitions = TransitionBatch.zeros((capacity,), dimensions)
        self._episode_ends = np.zeros(capacity, bool)

    def __len__(self) -> int:
        return min(self.insert_count, self._capacity)

    @property
    def oldest_id(self) -> int:
        return self.insert_count - len(self)

    def insert(self, transitions: TransitionBatch, episode_ends: Array) -> None:
        """`episode_ends` marks the transitions whose next observation ends an episode."""
        self.insert_count += len(episode_ends)
        kept_count = min(len(episode_ends), self._capacity)
        indices = np.arange(self.insert_count - kept_count, self.insert_count) % self._capacity
        stored_fields = (*self._transitions, self._episode_ends)
        for stored, new in zip(stored_fields, (*transitions, episode_ends), strict=True):
            stored[indices] = new[len(new) - kept_count :]

    def prefill(
        self, transitions: TransitionBatch, episode_ends: Array, successor_offset: int
    ) -> None:
        """Inserts complete trajectories into an empty buffer, with their own `successor_offset`."""
        assert self.insert_count == 0
        self.insert(transitions, episode_ends)
        self._prefill_count, self._prefill_successor_offset = self.insert_count, successor_offset

    def get_transitions(self, ids: Array) -> TransitionBatch:
        return self._transitions.take(self._get_indices(ids))

    def get_transitions_since(self, first_id: int) -> TransitionBatch:
        return self.get_transitions(np.arange(max(first_id, self.oldest_id), self.insert_count))

    def sample_ids(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.integers(self.oldest_id, self.insert_count, shape)

    def sample_unique_ids(
        self, rng: np.random.Generator, max_count: int, first_id: int = 0
    ) -> Array:
        """Returns up to `max_count` sorted ids, none below `first_id`."""
        first_id = max(first_id, self.oldest_id)
        count = self.insert_count - first_id
        offsets = rng.choice(count, min(max_count, count), replace=False, shuffle=False)
        return first_id + np.sort(offsets)

    def get_successor_ids(self, ids: Array) -> Array:
        """Returns the id of each transition's successor, or its own where none is stored."""
        successor_ids = ids + np.where(
            ids < self._prefill_count, self._prefill_successor_offset, self._successor_offset
        )
        exists = (successor_ids < self.insert_count) & ~self._episode_ends[self._get_indices(ids)]
        return np.where(exists, successor_ids, ids)

    def _get_indices(self, ids: Array) -> Array:
        return ids if self.insert_count <= self._capacity else ids % self._capacity

    def state_dict(self) -> StateDict:
        return {
            "insert_count": self.insert_count,
            "transitions": self._transitions.select(slice(len(self))).state_dict(),
            "episode_ends": self._episode_ends[: len(self)],
            "prefill": [self._prefill_count, self._prefill_successor_offset],
        }

    def load_state_dict(self, state: StateDict) -> None:
        self.insert_count = state["insert_count"]
        self._prefill_count, self._prefill_successor_offset = state.get("prefill", (0, 0))
        loaded = TransitionBatch.from_state_dict(state["transitions"])
        for stored, values in zip(self._transitions, loaded, strict=True):
            stored[: len(self)] = values
        self._episode_ends[: len(self)] = state["episode_ends"]
