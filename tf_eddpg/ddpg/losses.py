"""The targets and losses of DDPG (Lillicrap et al., 2016), as pure functions of tensors."""

import tensorflow as tf

TARGET_NOISE_CLIP = 2.5  # standard deviations


def compute_td_targets(
    rewards: tf.Tensor, discounts: tf.Tensor, next_values: tf.Tensor
) -> tf.Tensor:
    """Returns `r + gamma * Q'(s', mu'(s'))`. All tensors are `[batch]`."""
    return rewards + discounts * next_values


def smooth_target_actions(actions: tf.Tensor, noise: tf.Tensor, noise_scale: float) -> tf.Tensor:
    """Applies TD3's target policy smoothing. Both tensors are `[batch, action_size]`."""
    clipped_noise = tf.clip_by_value(noise, -TARGET_NOISE_CLIP, TARGET_NOISE_CLIP)
    return tf.clip_by_value(actions + noise_scale * clipped_noise, -1, 1)


def compute_critic_loss(td_errors: tf.Tensor, huber_delta: float | None = None) -> tf.Tensor:
    """Returns the mean square of `td_errors` `[batch]`, continued linearly beyond `huber_delta`."""
    if huber_delta is None:
        return tf.reduce_mean(tf.square(td_errors))
    clipped = tf.stop_gradient(tf.clip_by_value(td_errors, -huber_delta, huber_delta))
    return tf.reduce_mean(clipped * (2 * td_errors - clipped))


def compute_actor_loss(
    values: tf.Tensor, pre_tanh_actions: tf.Tensor, saturation_cost: float
) -> tf.Tensor:
    """Returns `-Q(s, mu(s))`, plus a penalty that keeps the tanh's gradient from vanishing."""
    return saturation_cost * tf.reduce_mean(tf.square(pre_tanh_actions)) - tf.reduce_mean(values)


def compute_smoothness_loss(actions: tf.Tensor, next_actions: tf.Tensor) -> tf.Tensor:
    """Returns the mean of `(mu(s') - mu(s))^2`. Both tensors are `[batch, action_size]`."""
    return tf.reduce_mean(tf.square(next_actions - actions))
