"""The `tf.data` pipeline from a replay buffer to the learner.

An element is a whole block of batches, because producing one costs as much as several updates.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_eddpg.ddpg.normalization import Normalization
from tf_eddpg.types import Dimensions, ReplaySample, TransitionBatch


class TrainingBlock(NamedTuple):
    """One element of the pipeline. The learner trains on `normalized_transitions`."""

    sample: ReplaySample
    normalization: Normalization
    normalized_transitions: TransitionBatch


def get_sample_spec(
    update_count: int, batch_size: int | None, dimensions: Dimensions
) -> ReplaySample:
    """Returns the `tf.TensorSpec` of each field of a `ReplaySample`."""
    shape = (update_count, batch_size)
    field_shapes = [field.shape for field in TransitionBatch.zeros((), dimensions)]
    transitions = TransitionBatch(*(tf.TensorSpec(shape + tail) for tail in field_shapes))
    return ReplaySample(transitions, tf.TensorSpec(shape, tf.int64), tf.TensorSpec((), tf.int64))


def create_source_dataset(function: Callable[[], Any], spec: Any) -> tf.data.Dataset:
    """Returns an endless dataset that calls `function` when each element is requested."""
    flat_specs = tf.nest.flatten(spec)

    def call_function(_: tf.Tensor) -> Any:
        dtypes = [field.dtype for field in flat_specs]
        tensors = tf.numpy_function(lambda: tf.nest.flatten(function()), [], dtypes)
        for tensor, field in zip(tensors, flat_specs, strict=True):
            tensor.set_shape(field.shape)
        return tf.nest.pack_sequence_as(spec, tensors)

    return apply_stage(tf.data.Dataset.from_tensors(0).repeat(), call_function)


def apply_stage(dataset: tf.data.Dataset, stage: Callable[..., Any]) -> tf.data.Dataset:
    """`dataset.map(stage)` without AutoGraph, which would add to the start-up time."""
    return dataset.map(tf.autograph.experimental.do_not_convert(stage))


def create_training_dataset(
    samples: tf.data.Dataset, get_normalization: Callable[[], Normalization]
) -> tf.data.Dataset:
    """Normalizes a dataset of `ReplaySample` with the current statistics, into `TrainingBlock`."""
    spec = Normalization(*(tf.TensorSpec(field.shape) for field in get_normalization()))
    normalizations = create_source_dataset(get_normalization, spec)
    blocks = apply_stage(tf.data.Dataset.zip(samples, normalizations), _normalize)

    # No prefetching: sampling while the buffer is being written would depend on thread timing.
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    options.experimental_warm_start = False
    return blocks.with_options(options)


def _normalize(sample: ReplaySample, normalization: Normalization) -> TrainingBlock:
    raw = sample.transitions
    normalized = raw._replace(
        observations=normalization.normalize_observations(raw.observations, keras.ops),
        rewards=raw.rewards * normalization.reward_scale,
        next_observations=normalization.normalize_observations(raw.next_observations, keras.ops),
    )
    return TrainingBlock(sample, normalization, normalized)
