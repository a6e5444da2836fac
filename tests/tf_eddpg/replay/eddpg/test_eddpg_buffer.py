import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal
from training_helpers import IDENTITY_NORMALIZATION, create_replay_buffer, insert_transitions

from tf_eddpg.replay.eddpg.buffer import ESTIMATED_REWARD_SHARES, UNWINDOWED_SHARES


def sample_block(replay_buffer):
    dataset = replay_buffer.as_dataset()
    return tf.nest.map_structure(np.asarray, next(iter(dataset)))


def create_filled_buffer(**settings):
    """A transition's observation and TD error both equal its id."""
    replay_buffer = create_replay_buffer(**settings)
    insert_transitions(replay_buffer.storage, range(500))
    replay_buffer.refresh(0, IDENTITY_NORMALIZATION)
    sample = sample_block(replay_buffer)
    replay_buffer.update_td_errors(sample, sample.ids.astype(np.float32))
    return replay_buffer


def test_get_batch_counts_assigns_share_of_empty_pool_to_raw_pool():
    replay_buffer = create_replay_buffer(diversity_share=0.75, error_share=0.25)
    insert_transitions(replay_buffer.storage, range(500))
    assert replay_buffer.get_batch_counts() == (0, 0, 16)
    replay_buffer.refresh(0, IDENTITY_NORMALIZATION)
    assert replay_buffer.get_batch_counts() == (0, 12, 4)


@pytest.mark.parametrize(
    ("diversity_share", "error_share", "expected_rewards", "expected_shares"),
    [
        (0.75, 0.25, "none", (0.75, 0.25)),
        (0, 0.5, "none", (0, 0.5)),
        (0.5, 0, "none", (0.5, 0)),
        (None, 1, "none", (0, 1)),
        (1, None, "none", (1, 0)),
        (None, None, "none", UNWINDOWED_SHARES),
        (None, None, "kept", ESTIMATED_REWARD_SHARES),
    ],
)
def test_get_batch_counts_follows_shares(
    diversity_share, error_share, expected_rewards, expected_shares
):
    counts = create_filled_buffer(
        batch_size=100,
        diversity_share=diversity_share,
        error_share=error_share,
        expected_rewards=expected_rewards,
    ).get_batch_counts()
    assert (counts.diversity / 100, counts.high_error / 100) == expected_shares
    assert sum(counts) == 100


def test_as_dataset_mixes_pools_in_batch_order():
    replay_buffer = create_filled_buffer(diversity_share=0.5, error_share=0.25)
    sample = sample_block(replay_buffer)
    assert sample.high_error_count == 4
    assert (sample.ids[:, :4] > replay_buffer.high_error.threshold).all()
    assert np.isin(sample.ids[:, 4:12], replay_buffer.diversity.ids).all()
    assert np.isin(sample.ids[:, 12:], replay_buffer.diversity.ids).mean() < 0.5
    assert_array_equal(sample.transitions.observations[..., 0], sample.ids)


def test_pools_follow_size_and_threshold_settings():
    replay_buffer = create_filled_buffer(diversity_size=30, error_size=7, error_threshold=123.0)
    statistics = replay_buffer.get_statistics()
    names = ("diversity_size", "high_error_size", "threshold")
    assert [statistics[name] for name in names] == [30, 7, 123]


def test_refresh_keeps_diverse_transitions_after_raw_pool_evicts_them():
    replay_buffer = create_replay_buffer(replay_size=200)
    for observations in (np.arange(200) + 1000, *np.random.default_rng(0).random((3, 200))):
        insert_transitions(replay_buffer.storage, observations)
        replay_buffer.refresh(0, IDENTITY_NORMALIZATION)
    assert replay_buffer.storage.get_transitions_since(0).observations.max() < 1
    assert (replay_buffer.diversity.transitions.observations >= 1000).sum() > 50


def test_refresh_follows_refresh_episodes():
    replay_buffer, sizes = create_replay_buffer(refresh_episodes=30), []
    for episode_count in (5, 29, 30, 59, 61):
        insert_transitions(replay_buffer.storage, range(10))
        replay_buffer.refresh(episode_count, IDENTITY_NORMALIZATION)
        sizes.append(len(replay_buffer.diversity.ids))
    assert sizes == [10, 10, 30, 30, 50]


def test_load_state_dict_reproduces_next_sample():
    original, restored = create_filled_buffer(), create_replay_buffer()
    restored.load_state_dict(original.state_dict())
    np.testing.assert_equal(sample_block(restored), sample_block(original))
