"""Times the `tf.data` pipeline against NumPy, and against the updates that it feeds.

Usage: python -m benchmarks.input_pipeline
"""

import time
from collections.abc import Callable
from statistics import median
from typing import TYPE_CHECKING

import numpy as np

from tf_eddpg import Config
from tf_eddpg.config.views import LearnerConfig, NetworkConfig, NormalizationConfig
from tf_eddpg.ddpg import runtime
from tf_eddpg.ddpg.normalization import RunningNormalizer
from tf_eddpg.training.builder import create_replay_buffer
from tf_eddpg.types import Dimensions, TransitionBatch

if TYPE_CHECKING:
    from tf_eddpg.ddpg.learner import Learner, LearnerInput

CONFIG = Config()
DIMENSIONS = Dimensions(3, 1)
ROUND_COUNT = 200


def time_interleaved(functions: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Returns the median seconds of each function."""
    seconds: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(ROUND_COUNT):
        for name, function in functions.items():
            start_time = time.perf_counter()
            function()
            seconds[name].append(time.perf_counter() - start_time)
    return {name: median(values) for name, values in seconds.items()}


def create_random_transitions(*shape: int) -> TransitionBatch:
    rng = np.random.default_rng(0)
    fields = TransitionBatch.zeros(shape, DIMENSIONS)
    return TransitionBatch(*(rng.random(field.shape, np.float32) for field in fields))


def create_learner_and_input(config: Config) -> tuple[Learner, LearnerInput]:
    import tensorflow as tf

    from tf_eddpg.ddpg.learner import Learner, LearnerInput
    from tf_eddpg.ddpg.networks import build_networks

    networks = build_networks(config.select(NetworkConfig), DIMENSIONS, seed=0)
    learner = Learner(config.select(LearnerConfig), networks, runtime.CPU_DEVICE)
    transitions = create_random_transitions(config.updates_per_block, config.batch_size)
    noise = learner.sample_target_noise(np.random.default_rng(0), transitions.actions.shape)
    block = LearnerInput(transitions, noise, np.float32([-9, 9]), np.int64(0))
    return learner, tf.nest.map_structure(tf.constant, block)


def create_sample_functions() -> dict[str, Callable[[], object]]:
    from tf_eddpg.ddpg.dataset import create_training_dataset

    buffer = create_replay_buffer(CONFIG, DIMENSIONS)
    normalizer = RunningNormalizer(CONFIG.select(NormalizationConfig), DIMENSIONS.observation_size)
    buffer.storage.insert(create_random_transitions(20_000), np.zeros(20_000, bool))
    buffer.refresh(0, normalizer.get_normalization())
    dataset = create_training_dataset(buffer.as_dataset(), normalizer.get_normalization)
    blocks = iter(dataset)

    def sample_in_numpy() -> object:
        pools = [sample.transitions for sample in buffer.sample_pools()]
        block = TransitionBatch(*(np.concatenate(parts, 1) for parts in zip(*pools, strict=True)))
        normalize = normalizer.get_normalization().normalize_observations
        return normalize(block.observations), normalize(block.next_observations)

    return {"tf.data": lambda dataset=dataset: next(blocks), "numpy": sample_in_numpy}


def main() -> None:
    runtime.initialize()
    learner, block = create_learner_and_input(CONFIG)
    functions = {"updates": lambda: learner.update(block).to_numpy()} | create_sample_functions()
    seconds = time_interleaved(functions)
    for name, value in seconds.items():
        print(f"{name}: {value * 1e3:.2f} ms per block of {CONFIG.updates_per_block} updates")
    overhead = (seconds["tf.data"] - seconds["numpy"]) / (seconds["updates"] + seconds["numpy"])
    print(f"tf.data adds {overhead:.1%} to a block where sampling cannot overlap the updates.")


if __name__ == "__main__":
    main()
