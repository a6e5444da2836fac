"""DDPG's replay buffer: every stored transition is equally likely."""

import tensorflow as tf

from serving.contract.spaces import Array
from tf_eddpg.config.views import ReplayConfig
from tf_eddpg.ddpg.dataset import create_source_dataset, get_sample_spec
from tf_eddpg.ddpg.normalization import Normalization
from tf_eddpg.replay.reward_model import RewardModel
from tf_eddpg.replay.ring_buffer import RingBuffer
from tf_eddpg.replay.schedule import RefreshSchedule
from tf_eddpg.seeding import Stream, create_rng
from tf_eddpg.types import Dimensions, ReplaySample, StateDict


class UniformReplayBuffer:
    def __init__(self, config: ReplayConfig, dimensions: Dimensions) -> None:
        self._config = config
        self._rng = create_rng(config.seed, Stream.REPLAY)
        self._schedule = RefreshSchedule(config)
        self._reward_model = RewardModel(dimensions, config.seed)
        self.storage = RingBuffer(
            config.replay_capacity, dimensions, config.n_step * config.num_envs
        )

    def refresh(self, episode_count: int, normalization: Normalization) -> None:
        is_due = self._schedule.advance(self.storage, episode_count)
        if is_due and self._config.expected_rewards == "target":
            self._reward_model.fit(self.storage, normalization, self._rng)

    def sample(self) -> ReplaySample:
        shape = self._config.updates_per_block, self._config.batch_size
        ids = self.storage.sample_ids(self._rng, shape)
        transitions = self.storage.get_transitions(ids)
        if self._config.expected_rewards == "target":
            transitions = self._reward_model.replace_rewards(transitions)
        return ReplaySample(transitions, ids)

    def as_dataset(self) -> tf.data.Dataset:
        config = self._config
        spec = get_sample_spec(config.updates_per_block, config.batch_size, self.storage.dimensions)
        return create_source_dataset(self.sample, spec)

    def update_td_errors(self, sample: ReplaySample, td_errors: Array) -> None:
        """Uniform sampling does not depend on TD errors."""

    def get_statistics(self) -> dict[str, float]:
        return {"raw_size": len(self.storage), "raw_age": len(self.storage) / 2}

    def state_dict(self) -> StateDict:
        return {
            "storage": self.storage.state_dict(),
            "reward_model": self._reward_model.state_dict(),
            "rng": self._rng.bit_generator.state,
            "next_refresh": self._schedule.next_refresh,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self.storage.load_state_dict(state["storage"])
        self._reward_model.load_state_dict(state["reward_model"])
        self._rng.bit_generator.state = state["rng"]
        self._schedule.next_refresh = state["next_refresh"]
