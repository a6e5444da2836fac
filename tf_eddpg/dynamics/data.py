"""The steps that the real plant has made, from training episodes and from logs."""

from typing import NamedTuple, Self

import numpy as np

from serving.contract.spaces import Array
from tf_eddpg.types import Dimensions, StateDict, TransitionBatch

SEGMENT_LENGTH = 20
FOLD_COUNT = 10


class PlantData(NamedTuple):
    """One-step transitions in time order.

    Attributes:
        transitions: Rewards are unscaled, and a discount is 0 after a termination and otherwise 1.
        episode_ends: Marks the last transition of each uninterrupted trajectory.
    """

    transitions: TransitionBatch
    episode_ends: Array

    @classmethod
    def create_empty(cls, dimensions: Dimensions) -> Self:
        return cls(TransitionBatch.zeros((0,), dimensions), np.zeros(0, bool))

    @property
    def step_count(self) -> int:
        return len(self.episode_ends)

    def append(self, other: PlantData) -> PlantData:
        transitions = TransitionBatch.concatenate([self.transitions, other.transitions])
        return PlantData(transitions, np.concatenate([self.episode_ends, other.episode_ends]))

    def select(self, rows: slice) -> PlantData:
        return PlantData(self.transitions.select(rows), self.episode_ends[rows])

    def get_initial_observations(self) -> Array:
        return self.transitions.select(np.append(True, self.episode_ends[:-1])).observations

    def get_folds(self) -> Array:
        """Assigns whole segments to folds, because adjacent steps are nearly identical."""
        return (np.arange(self.step_count) // SEGMENT_LENGTH - 1) % FOLD_COUNT

    def state_dict(self) -> StateDict:
        return {"transitions": self.transitions.state_dict(), "episode_ends": self.episode_ends}

    @classmethod
    def from_state_dict(cls, state: StateDict) -> Self:
        return cls(TransitionBatch.from_state_dict(state["transitions"]), state["episode_ends"])
