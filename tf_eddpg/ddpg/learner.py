"""The DDPG update, repeated over a block of batches in one XLA-compiled `tf.function` call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from serving.contract.spaces import Array
from tf_eddpg.config.views import LearnerConfig
from tf_eddpg.ddpg import losses
from tf_eddpg.ddpg.networks import Networks
from tf_eddpg.ddpg.trainable_network import TrainableNetwork, create_learning_rate
from tf_eddpg.types import StateDict, TransitionBatch, Weights

type _CriticState = tuple[tf.Tensor, tf.TensorArray]  # the next batch index, and the TD errors


class LearnerInput(NamedTuple):
    """A block of batches. The first two fields have the leading axes `[update, batch]`.

    Attributes:
        transitions: With normalized observations and rewards.
        target_noise: From `Learner.sample_target_noise`.
        value_bounds: `[2]`, the lowest and highest possible return, in normalized reward units.
        high_error_count: How many transitions at the start of each batch have high TD errors.
    """

    transitions: TransitionBatch
    target_noise: Array
    value_bounds: Array
    high_error_count: Any


class UpdateResult(NamedTuple):
    """The outcome of one block.

    Attributes:
        td_errors: `[update, batch]`, of the first critic, in normalized reward units.
        actor_loss: The mean over the block.
        actor_weights: The online actor after the block.
    """

    td_errors: Array
    actor_loss: float
    actor_weights: Weights

    def to_numpy(self) -> UpdateResult:
        """Converts a result of tensors, and waits for them if they are still being computed."""
        actor_loss = float(self.actor_loss)
        weights = [np.array(weight) for weight in self.actor_weights]
        return UpdateResult(np.array(self.td_errors), actor_loss, weights)

    @property
    def losses(self) -> dict[str, float]:
        critic_loss = float(np.vdot(self.td_errors, self.td_errors)) / self.td_errors.size
        return {"critic": critic_loss, "actor": self.actor_loss}


class Learner:
    """Trains an actor and one or two critics, each with a target network."""

    def __init__(self, config: LearnerConfig, networks: Networks, device: str) -> None:
        self._config = config
        self.device = device
        with tf.device(device):
            actor_lr = create_learning_rate(
                config.actor_lr, config.lr_half_life, config.policy_delay
            )
            critic_lr = create_learning_rate(config.critic_lr, config.lr_half_life, 1)
            self.actor = TrainableNetwork(networks.actor, actor_lr, config.tau)
            self.critics = [
                TrainableNetwork(model, critic_lr, config.tau) for model in networks.critics
            ]
        self.compiled_update = tf.function(self._update_block, jit_compile=True, autograph=False)

    def sample_target_noise(self, rng: np.random.Generator, action_shape: Sequence[int]) -> Array:
        """Returns standard normal samples for target smoothing, or none if that is off."""
        shape = action_shape if self._config.target_noise else (*action_shape[:-1], 0)
        return rng.standard_normal(tuple(shape), np.float32)

    def update(self, block: LearnerInput) -> UpdateResult:
        """Runs one update for each batch of `block`. The result holds tensors."""
        with tf.device(self.device):
            result: UpdateResult = self.compiled_update(block)
        return result

    def _update_block(self, block: LearnerInput) -> UpdateResult:
        config = self._config

        def get_batch(index: tf.Tensor) -> TransitionBatch:
            return TransitionBatch(*(tf.gather(field, index) for field in block.transitions))

        def run_critic_update(index: tf.Tensor, td_errors: tf.TensorArray) -> _CriticState:
            target_noise = tf.gather(block.target_noise, index)
            batch_errors = self._update_critics(get_batch(index), target_noise, block.value_bounds)
            return index + 1, td_errors.write(index, batch_errors)

        def run_iteration(state: _CriticState, loss_sum: tf.Tensor) -> tuple[_CriticState, Any]:
            # An inner loop, because unrolling it would compile the critic's update several times.
            end_index = state[0] + config.policy_delay
            state = tf.while_loop(lambda index, _: index < end_index, run_critic_update, state)
            actor_loss = self._update_actor(get_batch(end_index - 1), block.high_error_count)
            return state, loss_sum + actor_loss

        update_count = config.updates_per_block
        td_errors = tf.TensorArray(tf.float32, update_count, element_shape=[config.batch_size])
        (_, td_errors), loss_sum = tf.while_loop(
            lambda state, _: state[0] < update_count, run_iteration, ((0, td_errors), 0.0)
        )
        actor_loss = loss_sum * config.policy_delay / update_count
        actor_weights = [tf.convert_to_tensor(weight) for weight in self.actor.online.weights]
        return UpdateResult(td_errors.stack(), actor_loss, actor_weights)

    def _update_critics(
        self, batch: TransitionBatch, target_noise: tf.Tensor, value_bounds: tf.Tensor
    ) -> tf.Tensor:
        """Returns the first critic's TD errors, `[batch]`."""
        config = self._config
        next_actions = tf.tanh(self.actor.target(batch.next_observations))
        if noise_scale := config.target_noise:
            next_actions = losses.smooth_target_actions(next_actions, target_noise, noise_scale)
        next_values_by_critic = [
            self._compute_values(critic.target, batch.next_observations, next_actions)
            for critic in self.critics
        ]
        next_values = tf.reduce_min(next_values_by_critic, 0)
        if config.clip_targets:
            next_values = tf.clip_by_value(next_values, value_bounds[0], value_bounds[1])
        targets = losses.compute_td_targets(batch.rewards, batch.discounts, next_values)

        td_errors = []
        for critic in self.critics:
            with tf.GradientTape() as tape:
                values = self._compute_values(critic.online, batch.observations, batch.actions)
                td_errors.append(targets - values)
                loss = losses.compute_critic_loss(td_errors[-1], config.huber_delta)
            critic.minimize(loss, tape)
        return td_errors[0]

    def _update_actor(self, batch: TransitionBatch, high_error_count: tf.Tensor) -> tf.Tensor:
        config = self._config
        with tf.GradientTape() as tape:
            pre_tanh_actions = self.actor.online(batch.observations)
            actions = tf.tanh(pre_tanh_actions)
            values = self._compute_values(self.critics[0].online, batch.observations, actions)
            if not config.actor_uses_high_error:  # the critic's gradient is unreliable there
                is_used = tf.range(config.batch_size, dtype=tf.int64) >= high_error_count
                values *= tf.cast(is_used, tf.float32)
            loss = losses.compute_actor_loss(values, pre_tanh_actions, config.saturation_cost)
            if config.smoothness_cost:
                next_actions = tf.tanh(self.actor.online(batch.next_observations))
                smoothness_loss = losses.compute_smoothness_loss(actions, next_actions)
                loss += config.smoothness_cost * smoothness_loss
        self.actor.minimize(loss, tape)
        return loss

    def _compute_values(self, critic: keras.Model, observations: Any, actions: Any) -> tf.Tensor:
        return self._config.value_scale * critic(tf.concat([observations, actions], 1))[:, 0]

    def predict_values(self, observations: Array, actions: Array) -> Array:
        """Returns the first critic's values, `[batch]`, for normalized observations."""
        with tf.device(self.device):
            return np.asarray(self._compute_values(self.critics[0].online, observations, actions))

    def reset(self, actor_weights: Weights, critic_weights: list[Weights]) -> None:
        """Starts training from these weights, with cleared optimizers."""
        self.actor.reset(actor_weights)
        for critic, weights in zip(self.critics, critic_weights, strict=True):
            critic.reset(weights)

    def state_dict(self) -> StateDict:
        critics = [critic.state_dict() for critic in self.critics]
        return {"actor": self.actor.state_dict(), "critics": critics}

    def load_state_dict(self, state: StateDict) -> None:
        self.actor.load_state_dict(state["actor"])
        for critic, critic_state in zip(self.critics, state["critics"], strict=True):
            critic.load_state_dict(critic_state)
