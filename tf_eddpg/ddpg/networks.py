"""The built-in Keras actor and critic, and seeded construction of any networks."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from serving.contract.global_rng import GlobalRngIsolation
from tf_eddpg.config.views import NetworkConfig
from tf_eddpg.ddpg.runtime import CPU_DEVICE
from tf_eddpg.seeding import Stream, create_rng
from tf_eddpg.types import Dimensions

OUTPUT_INIT_LIMIT = 3e-3  # as in the DDPG paper: actions and values start near zero

type NetworkFactory = Callable[[int, int], keras.Model]  # (observation_size, action_size)


class Networks(NamedTuple):
    """The models that the learner trains.

    Attributes:
        actor: Maps normalized observations to pre-tanh actions.
        critics: One or two. Each maps a normalized observation and an action between -1 and 1,
            concatenated, to one value.
    """

    actor: keras.Model
    critics: list[keras.Model]


def build_networks(
    config: NetworkConfig,
    dimensions: Dimensions,
    seed: int,
    actor_factory: NetworkFactory | None = None,
    critic_factory: NetworkFactory | None = None,
) -> Networks:
    """Calls the user's factories, or builds the built-in networks, with seeded initial weights."""
    rng = create_rng(seed, Stream.WEIGHTS)
    actor_factory = actor_factory or partial(_build_actor, config, rng)
    critic_factory = critic_factory or partial(_build_critic, config, rng)
    # A user's initializers take their seeds from Python's global generator. Ours do not, because
    # other threads, such as a Dask worker's, draw from it too.
    global_rng = GlobalRngIsolation(int(rng.integers(2**32)))
    with global_rng.activate(), tf.device(CPU_DEVICE):
        actor = actor_factory(*dimensions)
        critics = [critic_factory(*dimensions) for _ in range(1 + config.twin_critics)]
    return Networks(actor, critics)


def _build_actor(
    config: NetworkConfig, rng: np.random.Generator, observation_size: int, action_size: int
) -> keras.Model:
    return _build_mlp("actor", (observation_size, *config.hidden_sizes, action_size), rng)


def _build_critic(
    config: NetworkConfig, rng: np.random.Generator, observation_size: int, action_size: int
) -> keras.Model:
    sizes = (
        observation_size + action_size,
        *(config.critic_hidden_sizes or config.hidden_sizes),
        1,
    )
    return _build_mlp("critic", sizes, rng, config.critic_activation, config.layer_norm)


def _build_mlp(
    name: str,
    sizes: Sequence[int],
    rng: np.random.Generator,
    activation: str = "relu",
    layer_norm: bool = False,
) -> keras.Model:
    # Explicit dtypes override a global mixed-precision policy.
    layers = [keras.Input((sizes[0],), dtype="float32", name=f"{name}_input")]
    for index, (fan_in, size) in enumerate(pairwise(sizes[:-1])):
        layers.append(_build_dense(size, fan_in**-0.5, f"dense_{index}", rng))
        if layer_norm:
            layers.append(keras.layers.LayerNormalization(name=f"norm_{index}", dtype="float32"))
        layers.append(
            keras.layers.Activation(activation, name=f"activation_{index}", dtype="float32")
        )
    layers.append(_build_dense(sizes[-1], OUTPUT_INIT_LIMIT, "output", rng))
    return keras.Sequential(layers, name=name)


def _build_dense(size: int, limit: float, name: str, rng: np.random.Generator) -> keras.Layer:
    kernel_seed, bias_seed = rng.integers(2**31, size=2).tolist()
    return keras.layers.Dense(
        size,
        kernel_initializer=keras.initializers.RandomUniform(-limit, limit, kernel_seed),
        bias_initializer=keras.initializers.RandomUniform(-limit, limit, bias_seed),
        name=name,
        dtype="float32",
    )
