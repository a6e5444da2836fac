"""A fitted ensemble on NumPy arrays: the fast path for rollouts. `ensemble` fits it in Keras."""

from typing import NamedTuple, Self

import numpy as np

from serving.contract.spaces import Array
from tf_eddpg.types import TransitionBatch, Weights

MEMBER_COUNT = 3
INPUT_CLIP = 6.0  # standard deviations


class Standardizer(NamedTuple):
    """`std` is 0 for a constant column, which `restore` then reproduces exactly."""

    mean: Array
    std: Array
    inverse_std: Array

    @classmethod
    def fit(cls, values: Array) -> Self:
        mean, std = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
        is_variable = std > 1e-6 * np.abs(mean)
        inverse_std = np.divide(1, std, out=np.zeros_like(std), where=is_variable)
        return cls(*np.array([mean, std * is_variable, inverse_std], np.float32))

    def standardize(self, values: Array) -> Array:
        standardized: Array = (values - self.mean) * self.inverse_std
        return standardized

    def restore(self, values: Array) -> Array:
        restored: Array = values * self.std + self.mean
        return restored


class ModelScales(NamedTuple):
    """The statistics of the networks' inputs and targets.

    Attributes:
        observations: Of the actor's input, which includes any action history.
        changes: Of the change per step of the plant's own observation.
    """

    observations: Standardizer
    changes: Standardizer
    rewards: Standardizer

    @classmethod
    def fit(cls, transitions: TransitionBatch, observation_size: int) -> Self:
        observations = np.concatenate([transitions.observations, transitions.next_observations])
        changes = get_changes(transitions, observation_size)
        return cls(*map(Standardizer.fit, (observations, changes, transitions.rewards[:, None])))

    def encode_inputs(self, actions: Array, *observations: Array) -> Array:
        inputs = np.concatenate([actions, *map(self.observations.standardize, observations)], -1)
        clipped: Array = np.minimum(np.maximum(inputs, -INPUT_CLIP), INPUT_CLIP)
        return clipped


def get_changes(transitions: TransitionBatch, observation_size: int) -> Array:
    changes: Array = (transitions.next_observations - transitions.observations)[
        :, :observation_size
    ]
    return changes


def call_ensemble(weights: Weights, inputs: Array) -> Array:
    """Maps `[batch, n]` to `[member, batch, m]`, as `ensemble.EnsembleNetwork` does."""
    *hidden_weights, output_kernel, output_bias, skip_kernel = weights
    values = inputs
    for kernel, bias in zip(hidden_weights[::2], hidden_weights[1::2], strict=True):
        half = 0.5 * (values @ kernel + bias)
        values = half + half * np.tanh(half)  # SiLU, in a form that cannot overflow
    outputs: Array = values @ output_kernel + output_bias + inputs @ skip_kernel
    return outputs


class PlantModel(NamedTuple):
    """Observations are float32 `[batch, input_size]`, and actions lie between -1 and 1."""

    scales: ModelScales
    dynamics_weights: Weights
    outcome_weights: Weights

    def predict_standardized_changes(self, observations: Array, actions: Array) -> Array:
        """Returns each member's prediction, `[member, batch, observation_size]`."""
        return call_ensemble(
            self.dynamics_weights, self.scales.encode_inputs(actions, observations)
        )

    def predict_outcomes(
        self, observations: Array, actions: Array, next_observations: Array
    ) -> tuple[Array, Array]:
        """Returns each member's rewards and termination logits, both `[member, batch]`."""
        inputs = self.scales.encode_inputs(actions, observations, next_observations)
        outputs = call_ensemble(self.outcome_weights, inputs)
        return self.scales.rewards.restore(outputs[..., 0]), outputs[..., 1]
