import numpy as np
import pytest
from numpy.testing import assert_array_equal
from training_helpers import (
    IDENTITY_NORMALIZATION,
    SCALAR_DIMENSIONS,
    create_replay_buffer,
    create_storage,
    create_transitions,
    insert_transitions,
)

from tf_eddpg.replay.reward_model import MIN_FIT_SAMPLES, RewardModel

STATES = 2 * np.sin(np.arange(10_000) / 17)


def estimate_rewards(transitions):
    model = RewardModel(SCALAR_DIMENSIONS, seed=0)
    model.fit(create_storage(transitions), IDENTITY_NORMALIZATION, np.random.default_rng(0))
    return model.replace_rewards(transitions).rewards


def test_replace_rewards_estimates_mean_of_masked_rewards():
    mask = np.random.default_rng(1).random(len(STATES)) < 0.1
    estimates = estimate_rewards(create_transitions(STATES, -(STATES**2) * mask))
    assert np.abs(estimates + 0.1 * STATES**2).mean() < 0.02


def test_replace_rewards_keeps_terminal_rewards():
    is_terminal = np.arange(len(STATES)) % 100 == 0
    transitions = create_transitions(STATES, 100 * is_terminal, 0.9 * ~is_terminal)
    transitions.rewards[~is_terminal] = np.random.default_rng(0).random(9_900)
    estimates = estimate_rewards(transitions)
    assert_array_equal(estimates[is_terminal], 100)
    assert np.abs(estimates[~is_terminal] - 0.5).max() < 0.1


def test_replace_rewards_keeps_rewards_with_too_few_samples():
    states = STATES[: MIN_FIT_SAMPLES - 1]
    transitions = create_transitions(states, np.sign(states))
    assert_array_equal(estimate_rewards(transitions), transitions.rewards)


@pytest.mark.parametrize(
    ("algorithm", "expected_rewards", "expected_count"),
    [
        ("ddpg", "none", 0),
        ("ddpg", "target", 16),
        ("eddpg", "none", 0),
        ("eddpg", "metric", 0),
        ("eddpg", "kept", 4),
        ("eddpg", "target", 16),
    ],
)
def test_as_dataset_replaces_rewards_only_where_requested(
    algorithm, expected_rewards, expected_count
):
    replay_buffer = create_replay_buffer(algorithm=algorithm, expected_rewards=expected_rewards)
    rewards = np.random.default_rng(0).integers(2, size=1000)
    insert_transitions(replay_buffer.storage, STATES[:1000], rewards)
    replay_buffer.refresh(0, IDENTITY_NORMALIZATION)
    dataset = replay_buffer.as_dataset()
    is_estimate = ~np.isin(next(iter(dataset)).transitions.rewards, [0, 1])
    assert_array_equal(is_estimate.sum(axis=1), expected_count)
