import numpy as np
import pytest
from training_helpers import SCALAR_DIMENSIONS, create_transitions

from tf_eddpg.replay.n_step import NStepAccumulator
from tf_eddpg.types import TransitionBatch


@pytest.mark.parametrize("chunk_count", [1, 2, 6])
def test_push_stops_returns_at_episode_end(chunk_count):
    steps = create_transitions(range(6), [1, 2, 4, 8, 16, 32], [0.5, 0, 0.5, 0.5, 0.5, 0.5])
    steps.next_observations[:, 0] = np.arange(6) + 0.5
    episode_ends = np.array([0, 1, 0, 1, 0, 0], bool)
    accumulator = NStepAccumulator(3, 1, SCALAR_DIMENSIONS)
    chunks = np.split(np.arange(6)[:, None], chunk_count)
    result = TransitionBatch.concatenate(
        [accumulator.push(steps.take(chunk), episode_ends[chunk])[0] for chunk in chunks]
    )
    assert result.rewards.tolist() == [2, 2, 8, 8]
    assert result.discounts.tolist() == [0, 0, 0.25, 0.5]
    assert result.next_observations[:, 0].tolist() == [1.5, 1.5, 3.5, 3.5]


def test_truncate_episode_affects_only_given_environment():
    accumulator, episode_ends = NStepAccumulator(2, 2, SCALAR_DIMENSIONS), np.zeros((1, 2), bool)
    accumulator.push(create_transitions([[0, 0]], [1, 2], 0.5), episode_ends)
    accumulator.truncate_episode(0)
    result, has_ended = accumulator.push(create_transitions([[0, 0]], [10, 20], 0.5), episode_ends)
    assert result.rewards.tolist() == [1, 12]
    assert has_ended.tolist() == [True, False]
