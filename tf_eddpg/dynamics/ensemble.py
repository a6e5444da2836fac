"""Fits Keras ensembles that predict the change of observation, the reward and termination."""

import math

import keras
import numpy as np
import tensorflow as tf

from serving.contract.global_rng import GlobalRngIsolation
from serving.contract.spaces import Array
from tf_eddpg.ddpg.runtime import CPU_DEVICE
from tf_eddpg.dynamics.data import PlantData
from tf_eddpg.dynamics.model import MEMBER_COUNT, ModelScales, PlantModel, get_changes
from tf_eddpg.seeding import Stream, create_rng
from tf_eddpg.types import Dimensions, StateDict, TransitionBatch, Weights

BATCH_SIZE = 64
BLOCK_SIZE = 250
MAX_LEARNING_RATE = 8e-3
WEIGHT_DECAY = 0.02
HUBER_DELTA = 0.2  # standard deviations; impacts and set-point changes are outliers
TERMINATION_WEIGHT = 0.1
TERMINATION_PRIOR_LOGIT = -4.0
OUTCOME_HIDDEN_SIZES = (32, 32)


class EnsembleNetwork(keras.Model):  # type: ignore[misc]
    """Independent MLPs on `[member, batch, features]`, with their weights stacked by member.

    A linear skip connection lets a nearly linear plant extrapolate.
    """

    def __init__(self, input_size: int, hidden_sizes: tuple[int, ...], output_size: int) -> None:
        values = inputs = keras.Input(batch_shape=(MEMBER_COUNT, None, input_size), dtype="float32")
        for size in hidden_sizes:
            limit = math.sqrt(6 / (values.shape[-1] + size))  # Glorot's, for one member
            initializer = keras.initializers.RandomUniform(-limit, limit)
            values = _create_layer(size, initializer, activation="silu", bias_axes="mo")(values)
        outputs = _create_layer(output_size, "zeros", name="output", bias_axes="mo")(values)
        skip = _create_layer(output_size, "zeros", name="skip")(inputs)
        super().__init__(inputs, outputs + skip)

    def get_ordered_weights(self) -> Weights:
        """Returns the weights in the order of `model.call_ensemble`."""
        layers = sorted(self.layers, key=lambda layer: layer.name == "skip")
        return [weight for layer in layers for weight in layer.get_weights()]


def _create_layer(size: int, initializer: object, **options: str) -> keras.Layer:
    return keras.layers.EinsumDense(
        "mbi,mio->mbo", (None, size), kernel_initializer=initializer, dtype="float32", **options
    )


class EnsembleTrainer:
    """Each fit continues from the last one's weights. Member i never trains on fold i."""

    def __init__(
        self, dimensions: Dimensions, plant_size: int, hidden_sizes: tuple[int, ...], seed: int
    ) -> None:
        """`plant_size` is the size of the observation without the action history."""
        self._plant_size = plant_size
        self._rng = create_rng(seed, Stream.DYNAMICS)
        input_size = 1 + sum(dimensions)  # the first input marks prior data
        outcome_input_size = input_size + dimensions.observation_size
        with GlobalRngIsolation(int(self._rng.integers(2**32))).activate(), tf.device(CPU_DEVICE):
            self._dynamics = EnsembleNetwork(input_size, hidden_sizes, plant_size)
            self._outcomes = EnsembleNetwork(outcome_input_size, OUTCOME_HIDDEN_SIZES, 2)
            self._weights = self._dynamics.weights + self._outcomes.weights
            self._optimizer = keras.optimizers.AdamW(0.0, WEIGHT_DECAY, beta_2=0.99)
            self._optimizer.build(self._weights)
        self._input_size = input_size
        self._compiled_update = tf.function(self._update_block, jit_compile=True, autograph=False)

    def fit(
        self, data: PlantData, update_count: int, prior_data: PlantData | None = None
    ) -> PlantModel:
        """Trains with a cosine learning-rate schedule, for about `update_count` updates.

        `prior_data`, from a similar plant, makes up half of each batch. An input marks its rows,
        so the networks learn what the two plants share, and how they differ.
        """
        transitions, scales = self._combine_data(data, prior_data)
        is_prior = np.arange(len(transitions.rewards)) >= data.step_count
        inputs = scales.encode_inputs(
            transitions.actions, transitions.observations, transitions.next_observations
        )
        inputs = np.column_stack([is_prior, inputs])
        targets = np.column_stack(
            [
                scales.changes.standardize(get_changes(transitions, self._plant_size)),
                scales.rewards.standardize(transitions.rewards[:, None]),
                transitions.discounts == 0,
            ]
        )
        folds = data.get_folds()
        training_indices = [np.flatnonzero(folds != member) for member in range(MEMBER_COUNT)]
        block_count = max(update_count // BLOCK_SIZE, 1)
        progress = np.linspace(0, np.pi, block_count * BLOCK_SIZE, dtype=np.float32)
        for rates in np.split(MAX_LEARNING_RATE * (1 + np.cos(progress)) / 2, block_count):
            shape = (BLOCK_SIZE, BATCH_SIZE)
            indices = np.stack([self._rng.choice(rows, shape) for rows in training_indices], 1)
            if is_prior.any():
                prior_indices = indices[..., ::2]
                prior_indices[:] = self._rng.choice(np.flatnonzero(is_prior), prior_indices.shape)
            with tf.device(CPU_DEVICE):
                self._compiled_update(inputs.take(indices, 0), targets.take(indices, 0), rates)
        return self.get_model(data, prior_data)

    def get_model(self, data: PlantData, prior_data: PlantData | None) -> PlantModel:
        """Returns the current weights as a model. The arguments are those of the last `fit`."""
        _, scales = self._combine_data(data, prior_data)
        dynamics_weights = self._dynamics.get_ordered_weights()
        outcome_weights = self._outcomes.get_ordered_weights()
        for weights in (dynamics_weights, outcome_weights):
            # On this plant the input that marks prior data is 0, so its weights have no effect.
            weights[0], weights[-1] = weights[0][:, 1:], weights[-1][:, 1:]
        outcome_weights[-2][..., 1] += TERMINATION_PRIOR_LOGIT
        return PlantModel(scales, dynamics_weights, outcome_weights)

    def _combine_data(
        self, data: PlantData, prior_data: PlantData | None
    ) -> tuple[TransitionBatch, ModelScales]:
        transitions = (data.append(prior_data) if prior_data else data).transitions
        return transitions, ModelScales.fit(transitions, self._plant_size)

    def _update_block(self, inputs: tf.Tensor, targets: tf.Tensor, rates: tf.Tensor) -> None:
        """`inputs` and `targets` are `[update, member, batch, features]`."""

        def run_update(index: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                loss = self._compute_loss(inputs[index], targets[index])
            self._optimizer.learning_rate.assign(rates[index])
            self._optimizer.apply(tape.gradient(loss, self._weights), self._weights)
            return [index + 1]

        tf.while_loop(lambda index: index < BLOCK_SIZE, run_update, [0])

    def _compute_loss(self, inputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        changes = self._dynamics(inputs[..., : self._input_size])
        outcomes = self._outcomes(inputs)
        change_loss = keras.losses.huber(targets[..., :-2], changes, HUBER_DELTA)
        reward_loss = keras.losses.huber(targets[..., -2:-1], outcomes[..., :1], 1.0)
        logits = outcomes[..., 1] + TERMINATION_PRIOR_LOGIT
        termination_loss = tf.nn.sigmoid_cross_entropy_with_logits(targets[..., -1], logits)
        return tf.reduce_mean(change_loss + reward_loss + TERMINATION_WEIGHT * termination_loss)

    def state_dict(self) -> StateDict:
        return {
            "weights": [weight.numpy() for weight in self._weights],
            "optimizer": [np.asarray(variable) for variable in self._optimizer.variables],
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: StateDict) -> None:
        variables = (*self._weights, *self._optimizer.variables)
        values: list[Array] = [*state["weights"], *state["optimizer"]]
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        self._rng.bit_generator.state = state["rng"]
