"""Complete Keras models around trained networks, in the environment's own units."""

import keras
import numpy as np

from tf_eddpg.ddpg.normalization import Normalization
from tf_eddpg.ddpg.policy import ActionRescaler


def build_policy_model(
    actor: keras.Model, normalization: Normalization, rescaler: ActionRescaler
) -> keras.Model:
    """Returns a model from raw observations to actions within the environment's bounds."""
    observations = _create_input("observations", len(normalization.observation_mean))
    normalized = normalization.normalize_observations(observations, keras.ops)
    actions = rescaler(keras.ops.tanh(actor(normalized)), keras.ops)
    return keras.Model(observations, actions, name="policy")


def build_value_model(
    critic: keras.Model, normalization: Normalization, rescaler: ActionRescaler, output_scale: float
) -> keras.Model:
    """Returns a model from `[raw observations, actions]` to the expected discounted return.

    `output_scale` is `value_scale / reward_scale`, from the run's settings.
    """
    observations = _create_input("observations", len(normalization.observation_mean))
    actions = _create_input("actions", rescaler.scale.size)
    normalized = normalization.normalize_observations(observations, keras.ops)
    unit_actions = (actions - rescaler.center) / np.where(rescaler.scale > 0, rescaler.scale, 1)
    values = critic(keras.ops.concatenate([normalized, unit_actions], axis=1))
    returns = values * float(output_scale / normalization.reward_scale)
    return keras.Model([observations, actions], returns, name="action_value")


def _create_input(name: str, size: int) -> keras.KerasTensor:
    return keras.Input((size,), dtype="float32", name=name)
