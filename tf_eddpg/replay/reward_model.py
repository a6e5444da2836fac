"""A regression estimate of the expected reward. Used only where `--expected_rewards` asks."""

from typing import NamedTuple

import numpy as np

from serving.contract.spaces import Array
from tf_eddpg.ddpg.normalization import Normalization
from tf_eddpg.replay.ring_buffer import RingBuffer
from tf_eddpg.seeding import Stream, create_rng
from tf_eddpg.types import Dimensions, StateDict, TransitionBatch

FEATURE_COUNT = 128
MAX_FIT_SAMPLES = 20_000
MIN_FIT_SAMPLES = 200
RIDGE_PENALTIES = np.logspace(-4, 2, 13)
REWEIGHTING_ITERATIONS = 3
VARIANCE_BIN_COUNT = 8


class RewardFit(NamedTuple):
    normalization: Normalization
    coefficients: Array
    reward_range: Array


class RewardModel:
    """Ridge regression on random Fourier features of the observation and action."""

    def __init__(self, dimensions: Dimensions, seed: int) -> None:
        rng, input_size = create_rng(seed, Stream.REWARD_MODEL), sum(dimensions)
        scales = np.geomspace(0.3, 2.0, FEATURE_COUNT) / np.sqrt(input_size)
        frequencies = rng.standard_normal((input_size, FEATURE_COUNT)) * scales
        self._frequencies = frequencies.astype(np.float32)
        self._phases = rng.uniform(0, 2 * np.pi, FEATURE_COUNT).astype(np.float32)
        self._frequencies[:, 0], self._phases[0] = 0, 0  # the intercept
        self._fit: RewardFit | None = None

    @property
    def is_fitted(self) -> bool:
        return self._fit is not None

    def fit(
        self, storage: RingBuffer, normalization: Normalization, rng: np.random.Generator
    ) -> None:
        transitions = storage.get_transitions(storage.sample_unique_ids(rng, MAX_FIT_SAMPLES))
        transitions = transitions.select(transitions.discounts > 0)
        rewards = transitions.rewards.astype(float)
        if len(rewards) >= MIN_FIT_SAMPLES:
            features = self._compute_features(transitions, normalization)
            reward_range = np.array([rewards.min(), rewards.max()], np.float32)
            self._fit = RewardFit(
                normalization, _fit_weighted_ridge(features, rewards), reward_range
            )

    def replace_rewards(self, transitions: TransitionBatch) -> TransitionBatch:
        """Returns `transitions` with estimated rewards, or unchanged before the first fit."""
        if self._fit is None:
            return transitions
        features = self._compute_features(transitions, self._fit.normalization)
        estimates = (features @ self._fit.coefficients).clip(*self._fit.reward_range)
        # A terminal reward is rare and discontinuous, so a smooth model would erase it.
        is_terminal = transitions.discounts == 0
        rewards = np.where(is_terminal, transitions.rewards, estimates.reshape(is_terminal.shape))
        return transitions._replace(rewards=rewards)

    def _compute_features(
        self, transitions: TransitionBatch, normalization: Normalization
    ) -> Array:
        observations = normalization.normalize_observations(transitions.observations)
        inputs = np.concatenate([observations, transitions.actions], axis=-1)
        angles = inputs.reshape(-1, inputs.shape[-1]) @ self._frequencies
        angles += self._phases
        return np.asarray(np.cos(angles, out=angles))

    def state_dict(self) -> StateDict:
        if self._fit is None:
            return {}
        return {
            "normalization": self._fit.normalization.state_dict(),
            "coefficients": self._fit.coefficients,
            "reward_range": self._fit.reward_range,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._fit = None
        if state:
            normalization = Normalization.from_state_dict(state["normalization"])
            self._fit = RewardFit(normalization, state["coefficients"], state["reward_range"])


def _fit_weighted_ridge(features: Array, rewards: Array) -> Array:
    """Weights samples by inverse variance: near a goal the noise is small and precision matters."""
    coefficients = _fit_ridge(features, rewards)
    for _ in range(REWEIGHTING_ITERATIONS):
        predictions = features @ coefficients
        squared_errors = (rewards - predictions) ** 2
        bins = np.array_split(np.argsort(predictions), VARIANCE_BIN_COUNT)
        bin_centers = [predictions[indices].mean() for indices in bins]
        bin_variances = [squared_errors[indices].mean() for indices in bins]
        variances = np.interp(predictions, bin_centers, bin_variances)
        variances += 1e-3 * squared_errors.mean() + 1e-30
        sample_weights = np.sqrt(variances.min() / variances).astype(np.float32)
        coefficients = _fit_ridge(features * sample_weights[:, None], rewards * sample_weights)
    return coefficients


def _fit_ridge(features: Array, targets: Array) -> Array:
    """Selects the penalty with the lowest generalized cross-validation error."""
    eigenvalues, eigenvectors = np.linalg.eigh((features.T @ features).astype(float))
    eigenvalues = np.maximum(eigenvalues, 0)
    projections = eigenvectors.T @ (targets.astype(np.float32) @ features)
    inverses = 1 / (eigenvalues + RIDGE_PENALTIES[:, None] * eigenvalues.mean())
    explained = (projections**2 * inverses * (2 - eigenvalues * inverses)).sum(axis=1)
    degrees_of_freedom = len(targets) - (eigenvalues * inverses).sum(axis=1)
    best_index = np.argmin((targets @ targets - explained) / degrees_of_freedom**2)
    return np.asarray(eigenvectors @ (projections * inverses[best_index]), np.float32)
