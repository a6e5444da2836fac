import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from training_helpers import create_normalizer, create_random_transitions, create_transitions

from tf_eddpg.types import Dimensions


def test_update_statistics_standardizes_features_but_not_constants():
    transitions = create_random_transitions((300,), Dimensions(3, 1))
    transitions.observations[:] = transitions.observations * [1e4, 1e-3, 0] + [0, 0, 230.1]
    normalizer = create_normalizer(3)
    for indices in np.array_split(np.arange(300), 7):
        normalizer.update_statistics(transitions.take(indices))
    normalization = normalizer.get_normalization()
    normalized = normalization.normalize_observations(transitions.observations)
    assert_allclose(normalized.mean(axis=0), 0, atol=1e-5)
    assert_allclose(normalized.std(axis=0), [1, 1, 0], atol=1e-5)
    assert np.mean((transitions.rewards * normalization.reward_scale) ** 2) == pytest.approx(1)


@pytest.mark.parametrize(
    ("settings", "expected_observations", "expected_reward_scale"),
    [
        ({}, [1, 10], 0.25),
        ({"normalize_observations": False}, [5, 1000], 0.25),
        ({"normalize_rewards": False}, [1, 10], 1),
    ],
)
def test_get_normalization_follows_settings(settings, expected_observations, expected_reward_scale):
    normalizer = create_normalizer(**settings)
    normalizer.update_statistics(create_transitions([1, 5], rewards=[4, -4]))
    normalization = normalizer.get_normalization()
    assert_array_equal(normalization.normalize_observations([5, 1000]), expected_observations)
    assert normalization.reward_scale == expected_reward_scale
