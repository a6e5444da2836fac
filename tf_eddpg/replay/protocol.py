"""What the training loop requires of a replay buffer."""

from typing import Protocol

import tensorflow as tf

from serving.contract.spaces import Array
from tf_eddpg.ddpg.normalization import Normalization
from tf_eddpg.replay.ring_buffer import RingBuffer
from tf_eddpg.types import ReplaySample, StateDict


class ReplayBuffer(Protocol):
    storage: RingBuffer

    def refresh(self, episode_count: int, normalization: Normalization) -> None:
        """Does the periodic work that is due. Called before each block is sampled."""

    def as_dataset(self) -> tf.data.Dataset:
        """Returns an endless dataset of `ReplaySample`, each sampled when it is requested."""

    def update_td_errors(self, sample: ReplaySample, td_errors: Array) -> None:
        """Receives the TD errors of `sample`, `[update, batch]`, in reward units."""

    def get_statistics(self) -> dict[str, float]: ...
    def state_dict(self) -> StateDict: ...
    def load_state_dict(self, state: StateDict) -> None: ...
