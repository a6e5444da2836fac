import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from training_helpers import (
    SCALAR_DIMENSIONS,
    TRAINING_CONFIG,
    create_replay_buffer,
    create_transitions,
    insert_transitions,
)

from tf_eddpg.config.views import CollectorConfig
from tf_eddpg.dynamics.data import PlantData
from tf_eddpg.replay.ring_buffer import RingBuffer
from tf_eddpg.training.logged_data import fill_replay_buffer


@given(st.integers(1, 20), st.lists(st.integers(0, 30), min_size=1, max_size=8))
def test_insert_overwrites_oldest_transitions(capacity, chunk_sizes):
    storage, restored = (RingBuffer(capacity, SCALAR_DIMENSIONS, 1) for _ in range(2))
    for size in chunk_sizes:
        insert_transitions(storage, storage.insert_count + np.arange(size))
    restored.load_state_dict(storage.state_dict())
    expected = list(range(sum(chunk_sizes)))[-capacity:]
    assert storage.get_transitions_since(0).observations[:, 0].tolist() == expected
    assert restored.get_transitions_since(0).observations[:, 0].tolist() == expected


def test_sample_ids_covers_exactly_stored_transitions():
    storage, rng = RingBuffer(4, SCALAR_DIMENSIONS, 1), np.random.default_rng(0)
    insert_transitions(storage, range(7))
    assert set(storage.sample_ids(rng, (100,))) == {3, 4, 5, 6}
    assert storage.sample_unique_ids(rng, 100, first_id=5).tolist() == [5, 6]


def test_get_successor_ids_stops_at_episode_end_and_newest_transition():
    storage = RingBuffer(6, SCALAR_DIMENSIONS, successor_offset=2)
    storage.insert(create_transitions(range(6)), np.arange(6) == 1)
    assert storage.get_successor_ids(np.arange(6)).tolist() == [2, 1, 4, 5, 4, 5]


@pytest.mark.parametrize("n_step", [1, 2])
def test_get_successor_ids_follows_logged_and_interleaved_trajectories(n_step):
    config = TRAINING_CONFIG.replace(num_envs=3, n_step=n_step)
    storage, restored = (create_replay_buffer(num_envs=3, n_step=n_step).storage for _ in range(2))
    data = PlantData(create_transitions(range(8)), np.isin(np.arange(8), [4, 7]))
    fill_replay_buffer(storage, data, config.select(CollectorConfig))
    insert_transitions(storage, range(12))
    restored.load_state_dict(storage.state_dict())

    expected_ids = {1: [1, 2, 3, 4, 4, 6, 7, 7, 11], 2: [2, 3, 4, 3, 4, 7, 6, 7, 14]}[n_step]
    assert storage.get_successor_ids(np.arange(9)).tolist() == expected_ids
    assert restored.get_successor_ids(np.arange(9)).tolist() == expected_ids
