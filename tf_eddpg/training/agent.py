"""The learning side of a run: replay buffer, normalizer, input pipeline and learner.

A block trains asynchronously while the caller collects. Its result takes effect when the next block
is submitted, however early it is ready, so thread timing cannot change a run.
"""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from serving.common.errors import UserError
from serving.contract.spaces import Array
from tf_eddpg.config.views import AgentConfig
from tf_eddpg.ddpg.dataset import TrainingBlock, create_training_dataset
from tf_eddpg.ddpg.learner import Learner, LearnerInput, UpdateResult
from tf_eddpg.ddpg.normalization import Normalization, RunningNormalizer
from tf_eddpg.ddpg.policy import ActorFunction, ActorPolicy
from tf_eddpg.evaluation.snapshot import PolicySnapshot
from tf_eddpg.replay.protocol import ReplayBuffer
from tf_eddpg.seeding import Stream, create_rng
from tf_eddpg.types import ReplaySample, StateDict, TransitionBatch, Weights

MAX_VISITED_OBSERVATIONS = 1_000


class _SubmittedBlock(NamedTuple):
    sample: ReplaySample
    normalization: Normalization
    result: UpdateResult


class Agent:
    def __init__(
        self,
        learner: Learner,
        replay_buffer: ReplayBuffer,
        normalizer: RunningNormalizer,
        create_actor: Callable[[Weights], ActorFunction],
        config: AgentConfig,
    ) -> None:
        self.learner = learner
        self.replay_buffer = replay_buffer
        self.update_count = 0
        self.losses: dict[str, float] = {}
        self.replay_seconds = 0.0
        self._normalizer = normalizer
        self._create_actor = create_actor
        self._noise_rng = create_rng(config.seed, Stream.TARGET_NOISE)
        self._averaging_rate = config.actor_averaging
        self._normalized_count = 0
        self._is_pretrained = False
        # TensorFlow's asynchronous mode, which is set per thread, queues calls in C++. One block
        # then follows another without waiting for the GIL, which the collector holds.
        self._dispatcher = ThreadPoolExecutor(
            1, "dispatcher", tf.config.experimental.set_synchronous_execution, (False,)
        )
        self._last_block: _SubmittedBlock | None = None
        # TensorFlow drops the Python callbacks of a dataset that has been garbage collected.
        self._dataset = create_training_dataset(
            replay_buffer.as_dataset(), normalizer.get_normalization
        )
        self._blocks = iter(self._dataset)
        self._averaged_weights: Weights = learner.actor.online.get_weights()
        self._set_behavior_policy(self._averaged_weights, normalizer.get_normalization())

    @property
    def is_trained(self) -> bool:
        return self._is_pretrained or self.update_count > 0

    def sample(self, episode_count: int) -> TrainingBlock:
        """Brings the statistics and pools up to date, and returns the dataset's next block."""
        storage = self.replay_buffer.storage
        self._normalizer.update_statistics(storage.get_transitions_since(self._normalized_count))
        self._normalized_count = storage.insert_count
        with self._time_replay():
            self.replay_buffer.refresh(episode_count, self._normalizer.get_normalization())
            block: TrainingBlock = next(self._blocks)
        return block

    def update(self, block: TrainingBlock) -> None:
        """Submits `block` to the learner, then applies the result of the previous block."""
        transitions = block.normalized_transitions
        noise = self.learner.sample_target_noise(self._noise_rng, transitions.actions.shape)
        noise, value_bounds = map(tf.constant, (noise, self._normalizer.get_value_bounds()))
        inputs = LearnerInput(transitions, noise, value_bounds, block.sample.high_error_count)
        pending_result = self._dispatcher.submit(self.learner.update, inputs).result()
        sample, normalization = tf.nest.map_structure(np.asarray, block[:2])
        previous = self._last_block
        self._last_block = _SubmittedBlock(sample, normalization, pending_result)
        if previous:
            result = self._wait_for_result(previous)
            self.losses = result.losses
            self._averaged_weights = self._average_with(result.actor_weights)
            self._set_behavior_policy(result.actor_weights, previous.normalization)
            with self._time_replay():
                td_errors = result.td_errors / previous.normalization.reward_scale
                self.replay_buffer.update_td_errors(previous.sample, td_errors)
        self.update_count += len(sample.ids)

    def wait_for_policy(self) -> ActorPolicy:
        """Returns the averaged policy. `behavior_policy` is unaveraged, and one block older."""
        if not self._last_block:
            return self.behavior_policy
        weights = self._wait_for_averaged_weights()
        return ActorPolicy(self._create_actor(weights), self._last_block.normalization)

    def create_policy(self, snapshot: PolicySnapshot) -> ActorPolicy:
        return ActorPolicy(self._create_actor(snapshot.actor_weights), snapshot.normalization)

    def predict_returns(self, observations: Array) -> Array:
        """Returns Q(s, mu(s)) of the newest networks, in the units of the stored rewards."""
        policy = self.wait_for_policy()
        normalized = policy.normalization.normalize_observations(observations)
        values = self.learner.predict_values(normalized, policy(observations))
        return values / policy.normalization.reward_scale

    def create_snapshot(self, step_count: int, observed_range: Array) -> PolicySnapshot:
        normalization, storage = self.wait_for_policy().normalization, self.replay_buffer.storage
        count = min(len(storage), MAX_VISITED_OBSERVATIONS)
        ids = np.linspace(storage.oldest_id, storage.insert_count - 1, count, dtype=int)
        return PolicySnapshot(
            actor_weights=self._wait_for_averaged_weights(),
            critic_weights=[critic.online.get_weights() for critic in self.learner.critics],
            normalization=normalization,
            normalizer_state=self._normalizer.state_dict(),
            visited_observations=storage.get_transitions(ids).observations,
            observed_range=observed_range,
            steps=step_count,
            is_trained=self.is_trained,
        )

    def load_snapshot(self, snapshot: PolicySnapshot) -> None:
        """Starts fine-tuning from another run's networks and normalization."""
        self.learner.reset(snapshot.actor_weights, snapshot.critic_weights)
        self._normalizer.load_state_dict(snapshot.normalizer_state)
        self._set_behavior_policy(snapshot.actor_weights, self._normalizer.get_normalization())
        self._averaged_weights = snapshot.actor_weights
        self._is_pretrained = snapshot.is_trained

    def close(self) -> None:
        self._dispatcher.submit(tf.config.experimental.set_synchronous_execution, True)
        self._dispatcher.shutdown()

    def _wait_for_averaged_weights(self) -> Weights:
        if not self._last_block:
            return self._averaged_weights
        return self._average_with(self._wait_for_result(self._last_block).actor_weights)

    def _average_with(self, new_weights: Weights) -> Weights:
        rate, pairs = self._averaging_rate, zip(self._averaged_weights, new_weights, strict=True)
        return [(1 - rate) * average + rate * new for average, new in pairs]

    def _set_behavior_policy(self, weights: Weights, normalization: Normalization) -> None:
        self._behavior_weights = weights
        self.behavior_policy = ActorPolicy(self._create_actor(weights), normalization)

    def _wait_for_result(self, block: _SubmittedBlock) -> UpdateResult:
        result = block.result.to_numpy()
        for name, loss in result.losses.items():
            if not math.isfinite(loss):
                raise UserError(
                    f"the {name} loss is {loss} by update {self.update_count}; lower "
                    "--actor_lr and --critic_lr, or keep normalization on"
                )
        return result

    @contextmanager
    def _time_replay(self) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self.replay_seconds += time.perf_counter() - start_time

    def state_dict(self) -> StateDict:
        last_block = self._last_block and self._serialize_block(self._last_block)
        return {
            "last_block": last_block,  # first, because it waits for the learner
            "learner": self.learner.state_dict(),
            "replay_buffer": self.replay_buffer.state_dict(),
            "normalizer": self._normalizer.state_dict(),
            "normalized_count": self._normalized_count,
            "averaged_actor": self._averaged_weights,
            "behavior_actor": self._behavior_weights,
            "behavior_normalization": self.behavior_policy.normalization.state_dict(),
            "noise_rng": self._noise_rng.bit_generator.state,
            "updates": self.update_count,
            "is_pretrained": self._is_pretrained,
            "losses": self.losses,
            "replay_seconds": self.replay_seconds,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._last_block = state["last_block"] and _deserialize_block(state["last_block"])
        self.learner.load_state_dict(state["learner"])
        self.replay_buffer.load_state_dict(state["replay_buffer"])
        self._normalizer.load_state_dict(state["normalizer"])
        self._normalized_count = state["normalized_count"]
        normalization = Normalization.from_state_dict(state["behavior_normalization"])
        self._set_behavior_policy(state["behavior_actor"], normalization)
        self._averaged_weights = state["averaged_actor"]
        self._noise_rng.bit_generator.state = state["noise_rng"]
        self.update_count = state["updates"]
        self._is_pretrained = state["is_pretrained"]
        self.losses = state["losses"]
        self.replay_seconds = state["replay_seconds"]

    def _serialize_block(self, block: _SubmittedBlock) -> StateDict:
        result = self._wait_for_result(block)
        return {
            "transitions": block.sample.transitions.state_dict(),
            "ids": block.sample.ids,
            "high_error_count": int(block.sample.high_error_count),
            "normalization": block.normalization.state_dict(),
            "td_errors": result.td_errors,
            "actor_loss": result.actor_loss,
            "actor": result.actor_weights,
        }


def _deserialize_block(state: StateDict) -> _SubmittedBlock:
    transitions = TransitionBatch.from_state_dict(state["transitions"])
    sample = ReplaySample(transitions, state["ids"], state["high_error_count"])
    result = UpdateResult(state["td_errors"], state["actor_loss"], state["actor"])
    return _SubmittedBlock(sample, Normalization.from_state_dict(state["normalization"]), result)
