import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from training_helpers import TRAINING_CONFIG, build_residual_actor, create_random_transitions

from tf_eddpg.config.views import LearnerConfig, NetworkConfig
from tf_eddpg.ddpg import losses
from tf_eddpg.ddpg.learner import LearnerInput
from tf_eddpg.ddpg.learner_cache import acquire_learner
from tf_eddpg.ddpg.networks import build_networks
from tf_eddpg.ddpg.policy import NumpyMlp
from tf_eddpg.ddpg.runtime import CPU_DEVICE
from tf_eddpg.types import Dimensions, flatten_weights

DIMENSIONS = Dimensions(3, 2)
CONFIG = TRAINING_CONFIG.replace(block_size=4, hidden_sizes=(8,), tau=0.2, saturation_cost=0.1)
VALUE_BOUNDS = np.float32([-0.5, 0.5])
HIGH_ERROR_COUNT = 5
ADDITIONS = {
    "huber_delta": 0.5,
    "value_scale": 3.0,
    "clip_targets": True,
    "lr_half_life": 2,
    "actor_uses_high_error": False,
    "policy_delay": 2,
}
TD3 = {"twin_critics": True, "policy_delay": 2, "target_noise": 0.5}


def create_networks(config, seed=0, **factories):
    return build_networks(config.select(NetworkConfig), DIMENSIONS, seed, **factories)


def open_learner(config, networks):
    return acquire_learner(config.select(LearnerConfig), networks, CPU_DEVICE)


class ReferenceNetwork:
    """A Keras model with a target model and Keras's Adam."""

    def __init__(self, model, target_model, learning_rate, tau):
        self.online, self.target, self.tau = model, target_model, tau
        self.target.set_weights(model.get_weights())
        self.learning_rate = learning_rate
        self.optimizer = keras.optimizers.Adam(learning_rate, epsilon=1e-8)

    def minimize(self, tape, loss, rate_factor):
        self.optimizer.learning_rate = rate_factor * self.learning_rate
        weights = self.online.trainable_weights
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        for target, online in zip(self.target.weights, self.online.weights, strict=True):
            target.assign((1 - self.tau) * target + self.tau * online)


def run_reference_updates(config, actor, critics, block, noise):
    """DDPG or TD3 in plain Keras. Returns the first critic's TD errors and the mean actor loss."""
    td_errors, actor_losses, scale = [], [], config.value_scale
    for index, batch in enumerate(zip(*block, strict=True)):
        observations, actions, rewards, discounts, next_observations = batch
        next_actions = np.tanh(actor.target(next_observations))
        if config.target_noise:
            next_actions += config.target_noise * noise[index].clip(-2.5, 2.5)
        next_inputs = np.hstack([next_observations, next_actions.clip(-1, 1)])
        next_values = np.min([critic.target(next_inputs)[:, 0] for critic in critics], axis=0)
        next_values = np.clip(
            scale * next_values, *VALUE_BOUNDS * (1 if config.clip_targets else np.inf)
        )
        targets, inputs = rewards + discounts * next_values, np.hstack([observations, actions])
        td_errors.append(targets - scale * critics[0].online(inputs)[:, 0])
        for critic in critics:
            with tf.GradientTape() as tape:
                values = scale * critic.online(inputs)[:, 0]
                loss = 2 * keras.losses.huber(targets, values, config.huber_delta or 1e6)
            critic.minimize(tape, loss, 1 / (1 + index / (config.lr_half_life or np.inf)))
        if (index + 1) % config.policy_delay:
            continue
        with tf.GradientTape() as tape:
            outputs = actor.online(observations)
            values = scale * critics[0].online(tf.concat([observations, tf.tanh(outputs)], 1))
            used_values = values[0 if config.actor_uses_high_error else HIGH_ERROR_COUNT :]
            changes = tf.tanh(actor.online(next_observations)) - tf.tanh(outputs)
            loss = -tf.reduce_sum(used_values) / len(values)
            loss += config.saturation_cost * tf.reduce_mean(outputs**2)
            loss += config.smoothness_cost * tf.reduce_mean(changes**2)
        first_index = index + 1 - config.policy_delay
        actor.minimize(tape, loss, 1 / (1 + first_index / (config.lr_half_life or np.inf)))
        actor_losses.append(loss)
    return td_errors, np.mean(actor_losses)


@pytest.mark.parametrize(
    ("settings", "factories"),
    [
        pytest.param({}, {}, id="ddpg"),
        pytest.param({"twin_critics": True, "smoothness_cost": 5.0}, {}, id="twin_smoothness"),
        pytest.param({"policy_delay": 2, "target_noise": 0.5}, {}, id="delay_noise"),
        pytest.param(TD3 | {"layer_norm": True, "critic_activation": "silu"}, {}, id="td3"),
        pytest.param(ADDITIONS, {}, id="default_learner"),
        pytest.param({}, {"actor_factory": build_residual_actor}, id="user_actor"),
    ],
)
def test_update_matches_plain_keras(settings, factories):
    config = CONFIG.replace(**settings)
    networks, rng = create_networks(config, **factories), np.random.default_rng(1)
    for model in (networks.actor, *networks.critics):  # outputs near zero would hide errors
        model.set_weights([rng.normal(0, 0.5, weight.shape) for weight in model.weights])
    block = create_random_transitions((4, 16), DIMENSIONS)
    with open_learner(config, networks) as learner:
        noise = learner.sample_target_noise(rng, block.actions.shape)
        inputs = LearnerInput(block, noise, VALUE_BOUNDS, np.int64(HIGH_ERROR_COUNT))
        result, state = learner.update(inputs).to_numpy(), learner.state_dict()

    targets = create_networks(config, **factories)
    actor = ReferenceNetwork(networks.actor, targets.actor, config.actor_lr, config.tau)
    critics = [
        ReferenceNetwork(model, target_model, config.critic_lr, config.tau)
        for model, target_model in zip(networks.critics, targets.critics, strict=True)
    ]
    td_errors, actor_loss = run_reference_updates(config, actor, critics, block, noise)
    assert_allclose(result.td_errors, td_errors, atol=1e-4)
    assert result.losses["actor"] == pytest.approx(actor_loss, abs=1e-4)
    assert result.losses["critic"] == pytest.approx(np.mean(np.square(td_errors)), rel=1e-4)
    assert_array_equal(flatten_weights(result.actor_weights), state["actor"]["online"])
    for actual, expected in zip(
        [state["actor"], *state["critics"]], [actor, *critics], strict=True
    ):
        assert_allclose(actual["online"], flatten_weights(expected.online.get_weights()), atol=2e-5)
        assert_allclose(actual["target"], flatten_weights(expected.target.get_weights()), atol=2e-5)


@pytest.mark.parametrize(
    ("function", "tensors", "scalars", "expected"),
    [
        (losses.compute_td_targets, [[1, 2], [0.9, 0], [10, 10]], [], [10, 2]),
        (losses.compute_critic_loss, [[1, -3]], [], 5),
        (losses.compute_actor_loss, [[1, 3], [2, 0]], [0.25], -1.5),
        (losses.compute_smoothness_loss, [[0, 1], [1, -1]], [], 2.5),
        (losses.smooth_target_actions, [[0, 0, 0.9], [1, -9, 1]], [0.2], [0.2, -0.5, 1]),
    ],
)
def test_losses_match_literal_values(function, tensors, scalars, expected):
    assert_allclose(function(*tf.constant(tensors, tf.float32), *scalars), expected, rtol=1e-6)


def test_acquire_learner_reuses_and_resets_learner_for_new_seed():
    with open_learner(CONFIG, create_networks(CONFIG)) as first:
        state = first.state_dict()
        first.load_state_dict(tf.nest.map_structure(np.ones_like, state))
    networks = create_networks(CONFIG, seed=1)
    with open_learner(CONFIG, networks) as second:
        state = second.state_dict()["actor"]
    assert second is first
    assert_array_equal(state["target"], flatten_weights(networks.actor.get_weights()))
    assert not (state["adam_step"] or state["adam_m"].any() or state["adam_v"].any())


@pytest.mark.parametrize(
    "settings",
    [{"critic_activation": "elu"}, {"hidden_sizes": (9,)}, {"twin_critics": True}, {"tau": 0.5}],
    ids=str,
)
def test_acquire_learner_creates_learner_for_different_settings(settings):
    with open_learner(CONFIG, create_networks(CONFIG)) as first:
        pass
    config = CONFIG.replace(**settings)
    with open_learner(config, create_networks(config)) as second:
        assert second is not first


def test_acquire_learner_never_shares_learner_in_use():
    networks = create_networks(CONFIG)
    with open_learner(CONFIG, networks) as first, open_learner(CONFIG, networks) as second:
        assert second is not first


def test_build_networks_applies_critic_settings_to_critics_only():
    config = CONFIG.replace(
        critic_hidden_sizes=(5,), critic_activation="tanh", layer_norm=True, twin_critics=True
    )
    actor, (critic, twin) = create_networks(config)
    assert [weight.shape for weight in actor.weights] == [(3, 8), (8,), (8, 2), (2,)]
    assert [weight.shape for weight in critic.weights] == [(5, 5), (5,), (5,), (5,), (5, 1), (1,)]
    assert critic.get_layer("activation_0").activation is keras.activations.tanh
    assert not np.array_equal(critic.weights[0], twin.weights[0])


def test_numpy_mlp_matches_keras_actor():
    actor = create_networks(TRAINING_CONFIG).actor
    inputs = np.random.default_rng(0).standard_normal((20, 3), np.float32)
    assert_allclose(NumpyMlp(actor.get_weights())(inputs), actor(inputs), atol=1e-7)
