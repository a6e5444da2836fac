"""E-DDPG's replay buffer: each batch mixes the diversity, high-error and raw pools."""

from typing import NamedTuple

import tensorflow as tf

from serving.contract.spaces import Array
from tf_eddpg.config.views import EddpgConfig, ReplayConfig
from tf_eddpg.ddpg.dataset import apply_stage, create_source_dataset, get_sample_spec
from tf_eddpg.ddpg.normalization import Normalization
from tf_eddpg.replay.eddpg.diversity_pool import DiversityPool
from tf_eddpg.replay.eddpg.high_error_pool import HighErrorPool
from tf_eddpg.replay.reward_model import RewardModel
from tf_eddpg.replay.ring_buffer import RingBuffer
from tf_eddpg.replay.schedule import RefreshSchedule
from tf_eddpg.seeding import Stream, create_rng
from tf_eddpg.types import Dimensions, ReplaySample, StateDict, TransitionBatch

# Automatic shares of (diversity, high-error). With `--expected_rewards=kept`, only the pools'
# transitions carry estimated rewards, so they take nearly the whole batch.
WINDOWED_SHARES = (0.3, 0.03)
UNWINDOWED_SHARES = (0.2, 0.2)
ESTIMATED_REWARD_SHARES = (0.7, 0.25)


class ByPool[T](NamedTuple):
    """One value for each pool, in the order of a batch."""

    high_error: T
    diversity: T
    raw: T


class EddpgReplayBuffer:
    def __init__(self, config: ReplayConfig, pools: EddpgConfig, dimensions: Dimensions) -> None:
        self._config = config
        self._pools = pools
        self._rng = create_rng(config.seed, Stream.REPLAY)
        self._schedule = RefreshSchedule(config)
        self._reward_model = RewardModel(dimensions, config.seed)
        self._pools_use_estimates = config.expected_rewards in ("kept", "target")
        self.storage = RingBuffer(
            config.replay_capacity, dimensions, config.n_step * config.num_envs
        )
        self.diversity = DiversityPool(
            pools.diversity_size, pools.diversity_window, pools.gamma**config.n_step, dimensions
        )
        self.high_error = HighErrorPool(pools.error_size, pools.error_threshold, dimensions)

    def refresh(self, episode_count: int, normalization: Normalization) -> None:
        if not self._schedule.advance(self.storage, episode_count):
            return
        has_diversity_pool = self._pools.diversity_share != 0
        if self._config.expected_rewards != "none":
            self._reward_model.fit(self.storage, normalization, self._rng)
        if has_diversity_pool:
            pool = self.diversity
            pool.update_members(self.storage, self._reward_model, normalization, self._rng)
            if self._pools_use_estimates:
                # Pool transitions are sampled many times, so reward noise would bias the critic.
                pool.transitions = self._reward_model.replace_rewards(pool.transitions)

    def get_batch_counts(self) -> ByPool[int]:
        """Returns each pool's part of a batch. An empty pool's part goes to the raw pool."""
        pools, batch_size = self._pools, self._config.batch_size
        has_estimates = self._pools_use_estimates and self._reward_model.is_fitted
        shares = WINDOWED_SHARES if pools.diversity_window else UNWINDOWED_SHARES
        diversity_share, error_share = ESTIMATED_REWARD_SHARES if has_estimates else shares
        if pools.error_share is not None:
            error_share = pools.error_share
            diversity_share = min(diversity_share, 1 - error_share)
        if pools.diversity_share is not None:
            diversity_share = pools.diversity_share
        diversity_count = round(diversity_share * batch_size)
        error_count = min(round(error_share * batch_size), batch_size - diversity_count)
        diversity_count *= bool(len(self.diversity.ids))
        error_count *= bool(len(self.high_error.ids))
        return ByPool(error_count, diversity_count, batch_size - diversity_count - error_count)

    def sample_pools(self) -> ByPool[ReplaySample]:
        counts, update_count = self.get_batch_counts(), self._config.updates_per_block

        def sample_members(pool: DiversityPool | HighErrorPool, count: int) -> ReplaySample:
            indices = self._rng.integers(len(pool.ids) or 1, size=(update_count, count))
            return ReplaySample(pool.transitions.take(indices), pool.ids[indices])

        def estimate_rewards(sample: ReplaySample) -> ReplaySample:
            return ReplaySample(self._reward_model.replace_rewards(sample.transitions), sample.ids)

        diversity = sample_members(self.diversity, counts.diversity)
        high_error = sample_members(self.high_error, counts.high_error)
        raw_ids = self.storage.sample_ids(self._rng, (update_count, counts.raw))
        raw = ReplaySample(self.storage.get_transitions(raw_ids), raw_ids)
        if self._pools_use_estimates:
            # Otherwise the pool fills with outlier rewards, whose TD errors never fall.
            high_error = estimate_rewards(high_error)
        if self._config.expected_rewards == "target":
            raw = estimate_rewards(raw)
        return ByPool(high_error._replace(high_error_count=counts.high_error), diversity, raw)

    def as_dataset(self) -> tf.data.Dataset:
        update_count, dimensions = self._config.updates_per_block, self.storage.dimensions
        pool_spec = get_sample_spec(update_count, None, dimensions)
        batch_spec = get_sample_spec(update_count, self._config.batch_size, dimensions)

        def mix_batches(*samples: ReplaySample) -> ReplaySample:
            def concatenate(spec: tf.TensorSpec, *parts: tf.Tensor) -> tf.Tensor:
                return tf.ensure_shape(tf.concat(parts, axis=1), spec.shape)

            transitions = [sample.transitions for sample in samples]
            fields = map(concatenate, batch_spec.transitions, *transitions, strict=True)
            ids = concatenate(batch_spec.ids, *(sample.ids for sample in samples))
            return ReplaySample(TransitionBatch(*fields), ids, samples[0].high_error_count)

        pool_samples = create_source_dataset(self.sample_pools, (pool_spec,) * len(ByPool._fields))
        return apply_stage(pool_samples, mix_batches)

    def update_td_errors(self, sample: ReplaySample, td_errors: Array) -> None:
        if self._pools.error_share != 0:
            self.high_error.update_members(sample, td_errors)

    def get_statistics(self) -> dict[str, float]:
        counts = self.get_batch_counts()
        statistics = {"raw_size": len(self.storage), "raw_age": len(self.storage) / 2}
        for name, ids, count in (
            ("diversity", self.diversity.ids, counts.diversity),
            ("high_error", self.high_error.ids, counts.high_error),
        ):
            statistics[f"{name}_size"] = len(ids)
            statistics[f"{name}_age"] = self.storage.insert_count - ids.mean() if len(ids) else 0.0
            statistics[f"{name}_share"] = count / self._config.batch_size
        return statistics | {"threshold": self.high_error.threshold}

    def state_dict(self) -> StateDict:
        return {
            "storage": self.storage.state_dict(),
            "diversity": self.diversity.state_dict(),
            "high_error": self.high_error.state_dict(),
            "reward_model": self._reward_model.state_dict(),
            "rng": self._rng.bit_generator.state,
            "next_refresh": self._schedule.next_refresh,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self.storage.load_state_dict(state["storage"])
        self.diversity.load_state_dict(state["diversity"])
        self.high_error.load_state_dict(state["high_error"])
        self._reward_model.load_state_dict(state["reward_model"])
        self._rng.bit_generator.state = state["rng"]
        self._schedule.next_refresh = state["next_refresh"]
