"""An online Keras model, its target network and its optimizer."""

import math

import keras
import numpy as np
import tensorflow as tf

from serving.contract.global_rng import GlobalRngIsolation
from tf_eddpg.ddpg.architecture import deserialize_architecture, serialize_architecture
from tf_eddpg.types import StateDict, Weights, flatten_weights

ADAM_EPSILON = 1e-8
MIN_RATE_FACTOR = 0.04

type LearningRate = float | keras.optimizers.schedules.LearningRateSchedule


class _BoundedDecay(keras.optimizers.schedules.InverseTimeDecay):  # type: ignore[misc]
    """Has a floor, so that a long run keeps learning."""

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        return tf.maximum(super().__call__(step), MIN_RATE_FACTOR * self.initial_learning_rate)


def create_learning_rate(rate: float, half_life: int | None, update_interval: int) -> LearningRate:
    """Returns the rate of an optimizer that steps once in `update_interval` updates."""
    return rate if half_life is None else _BoundedDecay(rate, half_life, update_interval)


class TrainableNetwork:
    def __init__(self, model: keras.Model, learning_rate: LearningRate, tau: float) -> None:
        """Copies the architecture of `model`. `reset` sets the weights."""
        architecture = serialize_architecture(model)
        with GlobalRngIsolation().activate():  # initializers draw seeds from Python's `random`
            self.online = deserialize_architecture(architecture)
            self.target = deserialize_architecture(architecture)
        self._tau = tau
        self._optimizer = keras.optimizers.Adam(learning_rate, epsilon=ADAM_EPSILON)
        self._optimizer.build(self.online.trainable_weights)

    def minimize(self, loss: tf.Tensor, tape: tf.GradientTape) -> None:
        """Applies one Adam step to the online weights, then a Polyak update to the target's."""
        weights = self.online.trainable_weights
        gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
        self._optimizer.apply(gradients, weights)
        for target, online in zip(self.target.trainable_weights, weights, strict=True):
            target.assign(target + self._tau * (online - target))

    def reset(self, weights: Weights) -> None:
        """Sets the online and target networks to `weights`, and clears the optimizer."""
        self.online.set_weights(weights)
        self.target.set_weights(weights)
        variables = self._get_variables()
        for variable in (*variables["adam_m"], *variables["adam_v"], self._optimizer.iterations):
            variable.assign(np.zeros(variable.shape))

    def state_dict(self) -> StateDict:
        state = {key: flatten_weights(group) for key, group in self._get_variables().items()}
        return state | {"adam_step": int(self._optimizer.iterations.numpy())}

    def load_state_dict(self, state: StateDict) -> None:
        for key, variables in self._get_variables().items():
            sizes = [math.prod(variable.shape) for variable in variables]
            parts = np.split(state[key], np.cumsum(sizes)[:-1])
            for variable, values in zip(variables, parts, strict=True):
                variable.assign(values.reshape(variable.shape))
        self._optimizer.iterations.assign(int(state["adam_step"]))

    def _get_variables(self) -> dict[str, list[keras.Variable]]:
        variables = self._optimizer.variables
        return {
            "online": self.online.weights,
            "target": self.target.weights,
            "adam_m": [variable for variable in variables if variable.name.endswith("momentum")],
            "adam_v": [variable for variable in variables if variable.name.endswith("velocity")],
        }
