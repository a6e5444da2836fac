"""Collects the names and units that settings, an environment or a plant object give."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.classic_control.pendulum import PendulumEnv

from serving.common.errors import SettingError, UserError
from serving.common.label_rules import find_label_error
from serving.contract.adapter import Env, iterate_layers
from serving.contract.interface import PolicyInterface
from serving.contract.labels import LABEL_KEYS, Labels, derive_observation_names
from tf_eddpg.envs.pendulum import PENDULUM_LABELS


def read_env_labels(env: Env) -> dict[str, Any]:
    """Returns the unvalidated labels in `env.metadata` that no wrapper has made obsolete."""
    labels: dict[str, Any] = {}
    inner_metadata: Mapping[str, Any] = {}
    for layer in reversed(list(iterate_layers(env))):
        metadata = layer.metadata if isinstance(layer.metadata, Mapping) else {}
        if type(layer) is PendulumEnv:  # a subclass may observe other quantities
            labels = dict(PENDULUM_LABELS)
        for key in LABEL_KEYS:
            if metadata.get(key) is not inner_metadata.get(key):
                labels[key] = metadata.get(key)
            elif _is_transformed(layer, key.partition("_")[0]):
                labels.pop(key, None)
        inner_metadata = metadata
    return labels


def _is_transformed(layer: Env, role: str) -> bool:
    if not isinstance(layer, gym.Wrapper) or isinstance(layer, gym.wrappers.FlattenObservation):
        return False
    if isinstance(layer, gym.ObservationWrapper if role == "observation" else gym.ActionWrapper):
        return True
    return getattr(layer, f"{role}_space", None) != getattr(layer.env, f"{role}_space", None)


def get_label_attributes(owner: object) -> dict[str, Any]:
    """Returns those of `LABEL_KEYS` that `owner` has as attributes other than None."""
    return {key: value for key in LABEL_KEYS if (value := getattr(owner, key, None)) is not None}


def apply_labels(
    interface: PolicyInterface, declared: Mapping[str, Any], settings: object = None
) -> PolicyInterface:
    """Returns `interface` with names and units. Dict keys are the default observation names.

    Args:
        interface: Gives the sizes and the observation space.
        declared: The labels of the environment or the plant.
        settings: An object whose non-empty label attributes replace those in `declared`.

    Raises:
        UserError: A list has the wrong length, or an invalid or duplicate entry.
    """
    given = {key: value for key, value in get_label_attributes(settings).items() if value}
    labels: Labels = {}
    for key in LABEL_KEYS:
        if (value := given.get(key, declared.get(key))) is None:
            continue
        if error := find_label_error(key, value, interface.get_label_count(key)):
            if key in given:
                raise SettingError(key, error)
            raise UserError(f"the environment's {key} {error}")
        labels[key] = list(value)
    default_names = derive_observation_names(interface.observation_space)
    changes: dict[str, Any] = {"observation_names": default_names, **labels}
    return replace(interface, **changes)
