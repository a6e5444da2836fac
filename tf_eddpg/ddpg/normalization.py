"""Running statistics that scale observations and rewards to about unit size."""

from typing import Any, NamedTuple

import numpy as np

from serving.contract.spaces import Array
from tf_eddpg.config.views import NormalizationConfig
from tf_eddpg.types import StateDict, TransitionBatch

OBSERVATION_CLIP = 10.0  # standard deviations
NO_CLIP = 1e18


class Normalization(NamedTuple):
    """The float32 coefficients of the normalization at one point in training."""

    observation_mean: Array
    observation_scale: Array
    observation_clip: np.float32
    reward_scale: np.float32

    def normalize_observations(self, observations: Any, ops: Any = np) -> Any:
        """`ops` is `numpy` for arrays, or `keras.ops` for tensors."""
        scaled = (observations - self.observation_mean) * self.observation_scale
        return ops.minimum(ops.maximum(scaled, -self.observation_clip), self.observation_clip)

    def state_dict(self) -> StateDict:
        return {
            "observation_mean": self.observation_mean,
            "observation_scale": self.observation_scale,
            "observation_clip": float(self.observation_clip),
            "reward_scale": float(self.reward_scale),
        }

    @staticmethod
    def from_state_dict(state: StateDict) -> Normalization:
        return Normalization(
            state["observation_mean"],
            state["observation_scale"],
            np.float32(state["observation_clip"]),
            np.float32(state["reward_scale"]),
        )


class RunningNormalizer:
    """Tracks the mean and variance of observations, and the size and range of rewards."""

    def __init__(self, config: NormalizationConfig, observation_size: int) -> None:
        self._config = config
        self._count = 0
        self._mean = np.zeros(observation_size)
        self._variance = np.zeros(observation_size)
        self._reward_mean_square = 0.0
        self._return_range = np.array([np.inf, -np.inf])

    def update_statistics(self, transitions: TransitionBatch) -> None:
        batch_count = len(transitions.rewards)
        if not batch_count:
            return
        self._update_return_range(transitions)
        self._count += batch_count
        old_weight = 1 - batch_count / self._count
        if self._config.normalize_observations:
            deviations = transitions.observations - self._mean
            mean_shift = deviations.sum(axis=0) / self._count
            squares = np.einsum("ij,ij->j", deviations, deviations) / self._count
            self._mean = self._mean + mean_shift
            self._variance = old_weight * self._variance + squares - mean_shift**2
        if self._config.normalize_rewards:
            rewards = transitions.rewards.astype(float)
            reward_squares = float(rewards @ rewards) / self._count
            self._reward_mean_square = old_weight * self._reward_mean_square + reward_squares

    def _update_return_range(self, transitions: TransitionBatch) -> None:
        # No return exceeds that of repeating one transition for ever. A terminal one counts once.
        if (transitions.discounts < 1).all():
            returns = transitions.rewards / (1 - transitions.discounts)
        else:  # an undiscounted return has no bound
            returns = np.array([-np.inf, np.inf])
        low, high = self._return_range
        self._return_range = np.array([min(low, returns.min()), max(high, returns.max())], float)

    def get_value_bounds(self) -> Array:
        """Returns the lowest and highest possible return, in normalized reward units."""
        bounds: Array = self._return_range * self.get_normalization().reward_scale
        return bounds.astype(np.float32)

    def get_normalization(self) -> Normalization:
        std, magnitude = np.sqrt(np.maximum(self._variance, 0)), np.abs(self._mean)
        # A feature that varies only by float32 rounding is constant, and must not be amplified.
        is_variable = std > 3e-7 * magnitude + 1e-20
        scale = 1 / np.where(is_variable, std, np.maximum(magnitude, 1))
        has_rewards = self._reward_mean_square > 1e-40
        return Normalization(
            self._mean.astype(np.float32),
            scale.astype(np.float32),
            np.float32(OBSERVATION_CLIP if self._config.normalize_observations else NO_CLIP),
            np.float32(self._reward_mean_square**-0.5 if has_rewards else 1.0),
        )

    def state_dict(self) -> StateDict:
        return {
            "count": self._count,
            "mean": self._mean,
            "variance": self._variance,
            "reward_mean_square": self._reward_mean_square,
            "return_range": self._return_range,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._count = state["count"]
        self._mean = state["mean"]
        self._variance = state["variance"]
        self._reward_mean_square = state["reward_mean_square"]
        self._return_range = state["return_range"]
