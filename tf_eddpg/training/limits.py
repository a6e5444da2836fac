"""Refuses sizes that would exhaust memory, before TensorFlow is imported."""

import itertools

import psutil

from serving.common.errors import SettingError
from tf_eddpg.config import Config
from tf_eddpg.types import Dimensions, TransitionBatch

MAX_NETWORK_WEIGHTS = 50_000_000
MAX_BLOCK_BYTES = 2 * 10**9
MAX_MEMORY_SHARE = 0.8


def check_size_limits(config: Config, dimensions: Dimensions) -> None:
    for name in ("hidden_sizes", "critic_hidden_sizes"):
        sizes = (sum(dimensions), *getattr(config, name), dimensions.action_size)
        weight_count = sum(inputs * outputs for inputs, outputs in itertools.pairwise(sizes))
        if weight_count > MAX_NETWORK_WEIGHTS:
            raise SettingError(
                name, f"makes {weight_count:,} weights; the limit is {MAX_NETWORK_WEIGHTS:,}"
            )
    transition_bytes = sum(field.nbytes for field in TransitionBatch.zeros((), dimensions))
    bytes_per_sample = max(config.block_size * transition_bytes, 16 * config.widest_layer)
    if config.batch_size * bytes_per_sample > MAX_BLOCK_BYTES:
        raise SettingError("batch_size", "makes a block of over 2 GB; lower it or --block_size")
    # With the default size, a short run is charged only for what it can fill.
    is_default = config.replay_size == Config().replay_size
    capacity = config.replay_capacity if is_default else config.replay_size
    required_bytes, memory_bytes = capacity * (transition_bytes + 1), psutil.virtual_memory().total
    if required_bytes > MAX_MEMORY_SHARE * memory_bytes:
        raise SettingError(
            "replay_size",
            f"needs {required_bytes / 1e9:,.1f} GB, and the limit is {MAX_MEMORY_SHARE:.0%} of "
            f"this machine's {memory_bytes / 1e9:.1f} GB of memory",
        )
