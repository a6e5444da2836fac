"""Settings, data and users' network factories for the learner, replay and training tests."""

from contextlib import contextmanager

import keras
import numpy as np
from helpers import TINY_CONFIG
from keras import layers

from tf_eddpg.config.views import NormalizationConfig
from tf_eddpg.ddpg.normalization import RunningNormalizer
from tf_eddpg.replay.ring_buffer import RingBuffer
from tf_eddpg.training import builder
from tf_eddpg.types import Dimensions, TransitionBatch

TRAINING_CONFIG = TINY_CONFIG.replace(
    max_episode_steps=50,
    total_steps=300,
    eval_every=100,
    gamma=0.9,
    diversity_share=0.25,
    error_size=100,
    error_share=0.25,
)
SCALAR_DIMENSIONS = Dimensions(1, 1)


def create_normalizer(observation_size=1, **settings):
    config = TRAINING_CONFIG.replace(**settings).select(NormalizationConfig)
    return RunningNormalizer(config, observation_size)


IDENTITY_NORMALIZATION = create_normalizer(normalize_observations=False).get_normalization()


def create_transitions(observations, rewards=0.0, discounts=0.9):
    transitions = TransitionBatch.zeros(np.shape(observations), SCALAR_DIMENSIONS)
    transitions.observations[..., 0] = observations
    transitions.rewards[:], transitions.discounts[:] = rewards, discounts
    return transitions


def create_random_transitions(shape, dimensions):
    rng, zeros = np.random.default_rng(0), TransitionBatch.zeros(shape, dimensions)
    return TransitionBatch(*(rng.random(field.shape, np.float32) for field in zeros))


def insert_transitions(storage, observations, rewards=0.0):
    storage.insert(create_transitions(observations, rewards), np.zeros(len(observations), bool))


def create_storage(transitions, episode_ends=None):
    count = len(transitions.rewards)
    dimensions = Dimensions(transitions.observations.shape[1], transitions.actions.shape[1])
    storage = RingBuffer(count, dimensions, successor_offset=1)
    storage.insert(transitions, np.array(episode_ends or [False] * count, bool))
    return storage


def create_replay_buffer(**settings):
    config = TRAINING_CONFIG.replace(total_steps=10_000, **settings)
    return builder.create_replay_buffer(config, SCALAR_DIMENSIONS)


@contextmanager
def open_trainer(config, env=None):
    with (
        builder.open_envs(config, env or config.env) as pool,
        builder.open_trainer(config, pool) as trainer,
    ):
        yield trainer


def train_actor_vector(config):
    with open_trainer(config) as trainer:
        trainer.train()
        return trainer.agent.state_dict()["learner"]["actor"]["online"]


def build_residual_actor(observation_size, action_size):
    observations = keras.Input((observation_size,))
    features = keras.ops.concatenate([observations, keras.ops.sin(observations[:, -1:])], axis=1)
    hidden = layers.Dense(8, activation="elu", trainable=False)(features)
    hidden += layers.Dense(8, activation="tanh")(layers.LayerNormalization()(hidden))
    output_layer = layers.Dense(
        action_size,
        kernel_initializer=lambda shape, dtype=None: 0.1 * keras.random.normal(shape, dtype=dtype),
    )
    model = keras.Model(observations, output_layer(keras.ops.silu(hidden)))
    model.compile("adam", loss=lambda targets, outputs: outputs)
    return model


def build_sequential_critic(observation_size, action_size):
    return keras.Sequential([layers.Dense(8, activation="silu"), layers.Dense(1)])
