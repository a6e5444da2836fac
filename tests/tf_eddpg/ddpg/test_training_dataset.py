import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from training_helpers import (
    create_normalizer,
    create_replay_buffer,
    create_transitions,
    insert_transitions,
)

from tf_eddpg.ddpg.dataset import create_training_dataset


@pytest.fixture(params=["ddpg", "eddpg"])
def replay_buffer(request):
    return create_replay_buffer(algorithm=request.param, replay_size=10, block_size=5)


def test_create_training_dataset_has_named_typed_element_spec(replay_buffer):
    normalizer = create_normalizer()
    dataset = create_training_dataset(replay_buffer.as_dataset(), normalizer.get_normalization)
    spec = dataset.element_spec
    assert spec.normalized_transitions == spec.sample.transitions
    assert spec.normalized_transitions._asdict() == {
        "observations": tf.TensorSpec((5, 16, 1), tf.float32),
        "actions": tf.TensorSpec((5, 16, 1), tf.float32),
        "rewards": tf.TensorSpec((5, 16), tf.float32),
        "discounts": tf.TensorSpec((5, 16), tf.float32),
        "next_observations": tf.TensorSpec((5, 16, 1), tf.float32),
    }
    assert spec.sample.ids == tf.TensorSpec((5, 16), tf.int64)


def test_create_training_dataset_normalizes_with_current_statistics(replay_buffer):
    normalizer = create_normalizer()
    dataset = create_training_dataset(replay_buffer.as_dataset(), normalizer.get_normalization)
    blocks = iter(dataset)
    insert_transitions(replay_buffer.storage, [7, 1000], rewards=8)
    normalizer.update_statistics(create_transitions([1, 5], rewards=4))
    block = next(blocks)
    ids, normalized = block.sample.ids.numpy(), block.normalized_transitions
    assert_array_equal(block.sample.transitions.observations[..., 0], np.take([7, 1000], ids))
    assert_allclose(normalized.observations[..., 0], np.take([2, 10], ids))
    assert_allclose(normalized.next_observations, -1.5)
    assert_allclose(normalized.rewards, 2)
    assert_allclose(normalized.discounts, 0.9)


def test_create_training_dataset_does_not_prefetch(replay_buffer):
    normalizer = create_normalizer()
    dataset = create_training_dataset(replay_buffer.as_dataset(), normalizer.get_normalization)
    blocks, sampled_values = iter(dataset), []
    for value in range(20):
        insert_transitions(replay_buffer.storage, [value] * 10)  # overwrites the whole buffer
        sampled_values += np.unique(next(blocks).sample.transitions.observations).tolist()
    assert sampled_values == list(range(20))
