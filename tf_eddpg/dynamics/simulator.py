"""Predicts whole steps of the plant from a fitted ensemble, within the range of its data."""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from serving.contract.interface import PolicyInterface
from serving.contract.spaces import Array, deserialize_space
from tf_eddpg.ddpg.policy import ActionRescaler
from tf_eddpg.dynamics.data import PlantData
from tf_eddpg.dynamics.model import PlantModel

# Predictions are clipped to the data's range plus this share of it on each side.
EXTRAPOLATION_MARGIN = 0.25


class PredictedStep(NamedTuple):
    """`penalty` is the reward lost to the disagreement of the ensemble's members."""

    observation: Array
    reward: float
    terminated: bool
    penalty: float


class ModelSimulator:
    """The current model, and the states from which its episodes start."""

    def __init__(
        self,
        model: PlantModel,
        data: PlantData,
        prior_data: PlantData,
        interface: PolicyInterface,
        disagreement_weight: float,
    ) -> None:
        transitions, size = data.append(prior_data).transitions, interface.observation_size
        self.all_observations = transitions.observations
        self.initial_observations = data.get_initial_observations()
        self._model = model
        self._rescaler = ActionRescaler(interface)
        self._plant_size = size
        self._discrete_groups = list_discrete_groups(deserialize_space(interface.observation_space))
        self._can_terminate = bool((transitions.discounts == 0).any())
        self._reward_range = _widen_range(transitions.rewards)
        self._disagreement_cost = disagreement_weight * float(transitions.rewards.std())
        visited = np.concatenate([transitions.observations, transitions.next_observations])
        declared_range = interface.get_observation_bounds().astype(np.float32)
        # Sensor noise can take real readings past the declared bounds.
        low = np.minimum(declared_range[0], visited[:, :size].min(axis=0))
        high = np.maximum(declared_range[1], visited[:, :size].max(axis=0))
        self._observation_range = np.clip(_widen_range(visited[:, :size]), low, high)

    def predict(self, observations: Array, actions: Array, members: Array) -> list[PredictedStep]:
        """Steps each row with its own member. `actions` are in the environment's units."""
        unit_actions = self._rescaler.invert(actions)
        changes = self._model.predict_standardized_changes(observations, unit_actions)
        member_changes = changes[members, np.arange(len(members))]
        next_observations = self._compute_next_observations(observations, member_changes, actions)
        rewards, logits = self._model.predict_outcomes(
            observations, unit_actions, next_observations
        )
        rewards = rewards.mean(axis=0).clip(*self._reward_range)
        terminated = self._can_terminate & (logits.sum(axis=0) > 0)
        penalties = self._disagreement_cost * changes.std(axis=0).max(axis=1)
        columns = next_observations, rewards.tolist(), terminated.tolist(), penalties.tolist()
        return list(map(PredictedStep, *columns, strict=True))

    def _compute_next_observations(
        self, observations: Array, standardized_changes: Array, actions: Array
    ) -> Array:
        size = self._plant_size
        changes = self._model.scales.changes.restore(standardized_changes)
        predicted: Array = (observations[:, :size] + changes).clip(*self._observation_range)
        for group in self._discrete_groups:
            values = predicted[:, group]
            width = values.shape[1]
            values[:] = values > 0.5 if width == 1 else np.eye(width)[values.argmax(axis=1)]
        if observations.shape[1] == size:
            return predicted
        older_actions = observations[:, size : -actions.shape[1]]
        return np.concatenate([predicted, actions, older_actions], axis=1, dtype=np.float32)


def _widen_range(values: Array) -> Array:
    low, high = values.min(axis=0), values.max(axis=0)
    margin = EXTRAPOLATION_MARGIN * (high - low)
    return np.array([low - margin, high + margin])


def list_discrete_groups(space: gym.Space[Any], offset: int = 0) -> list[slice]:
    """Returns the slices of the flat observation that hold one one-hot vector or one bit."""
    sizes: list[int] = []
    match space:
        case gym.spaces.Dict() | gym.spaces.Tuple():
            groups = []
            for subspace in space.values() if isinstance(space, gym.spaces.Dict) else space:
                groups += list_discrete_groups(subspace, offset)
                offset += gym.spaces.flatdim(subspace)
            return groups
        case gym.spaces.Discrete():
            sizes = [int(space.n)]
        case gym.spaces.MultiDiscrete():
            sizes = space.nvec.ravel().tolist()
        case gym.spaces.MultiBinary():
            sizes = [1] * gym.spaces.flatdim(space)
    return [slice(*pair) for pair in pairwise(accumulate(sizes, initial=offset))]
