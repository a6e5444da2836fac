"""A long run with default settings: speed, memory and overhead once the replay buffer is full.

Usage: python -m benchmarks.training_soak [STEP_COUNT]
"""

import copy
import sys
import time
import tracemalloc
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.common import create_temporary_directory, print_table, run_interleaved
from tf_eddpg import Config
from tf_eddpg.envs.fingerprint import EnvFingerprint
from tf_eddpg.envs.pool import EnvPool
from tf_eddpg.runs.directory import RunDirectory
from tf_eddpg.runs.writer import RunWriter
from tf_eddpg.training.builder import get_dimensions, open_envs, open_trainer
from tf_eddpg.training.callbacks import Progress, TrainingCallback
from tf_eddpg.training.trainer import Trainer
from tf_eddpg.types import TransitionBatch

SAMPLE_INTERVAL_STEPS = 5_000
ROUND_STEPS = 20_000
SMALL_REPLAY_SIZE = 10_000
UNLIMITED_STEPS = 10**9  # `StepLimit` stops each phase


class ResourceSample(NamedTuple):
    step_count: int
    seconds: float
    replay_seconds: float
    checkpoint_seconds: float
    resident_bytes: int


class ResourceMonitor(TrainingCallback):
    def __init__(self, trainer: Trainer, directory: RunDirectory) -> None:
        self.samples: list[ResourceSample] = []
        self._trainer = trainer
        self._directory = directory

    def on_report(self, progress: Progress) -> None:
        if progress.steps % SAMPLE_INTERVAL_STEPS == 0:
            sample = ResourceSample(
                step_count=progress.steps,
                seconds=time.perf_counter(),
                replay_seconds=self._trainer.agent.replay_seconds,
                checkpoint_seconds=self._directory.read_summary().get("checkpoint_seconds", 0.0),
                resident_bytes=psutil.Process().memory_info().rss,
            )
            self.samples.append(sample)


class StepLimit(TrainingCallback):
    def __init__(self, trainer: Trainer, last_step: int) -> None:
        self._trainer = trainer
        self._last_step = last_step

    def on_iteration_end(self, step_count: int) -> None:
        if step_count >= self._last_step:
            self._trainer.stop_event.set()


def train_steps(
    trainer: Trainer, step_count: int, callbacks: Sequence[TrainingCallback] = ()
) -> float:
    """Trains for `step_count` more steps, and returns the steps per second."""
    first_step, start_time = trainer.step_count, time.perf_counter()
    trainer.stop_event.clear()
    trainer.train([*callbacks, StepLimit(trainer, first_step + step_count)])
    return (trainer.step_count - first_step) / (time.perf_counter() - start_time)


def train_with_monitor(
    trainer: Trainer, pool: EnvPool, run_path: Path, step_count: int, gamma: float
) -> list[ResourceSample]:
    directory = RunDirectory(run_path)
    fingerprint = EnvFingerprint(pool.traits.probe, pool.traits.repeats_from_seed, class_digest="")
    writer = RunWriter(directory, trainer, fingerprint, checkpoint_every=0, gamma=gamma)
    monitor = ResourceMonitor(trainer, directory)
    with closing(writer.metrics):
        writer.metrics.open()
        train_steps(trainer, step_count, [writer.metrics, writer, monitor])
    return monitor.samples


def compare_throughput(full_trainer: Trainer, config: Config) -> dict[str, list[float]]:
    """Returns the steps per second of `full_trainer`, and of one with a small replay buffer."""
    small_config = config.replace(replay_size=SMALL_REPLAY_SIZE)
    with open_envs(small_config, config.env) as pool, open_trainer(small_config, pool) as trainer:
        train_steps(trainer, ROUND_STEPS)  # compiles the update, and fills the buffer
        return run_interleaved(
            {
                "full": partial(train_steps, full_trainer, ROUND_STEPS),
                "small": partial(train_steps, trainer, ROUND_STEPS),
            }
        )


def measure_allocated_bytes(value: object) -> int:
    """Traces a deep copy, because resident memory varies by more than a replay buffer's size."""
    tracemalloc.start()
    duplicate = copy.deepcopy(value)
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del duplicate
    return allocated_bytes


def main(step_count: int = 2_000_000) -> None:
    if step_count < ROUND_STEPS:
        sys.exit(f"STEP_COUNT must be at least {ROUND_STEPS}, not {step_count}")
    replay_size = step_count // 2
    config = Config(total_steps=UNLIMITED_STEPS, replay_size=replay_size, eval_every=ROUND_STEPS)
    with (
        create_temporary_directory() as run_path,
        open_envs(config, config.env) as pool,
        open_trainer(config, pool) as trainer,
    ):
        samples = train_with_monitor(trainer, pool, run_path, step_count, config.gamma)
        trace_count = trainer.agent.learner.compiled_update.experimental_get_tracing_count()
        rates = compare_throughput(trainer, config)

    full_samples = [sample for sample in samples if sample.step_count >= replay_size]
    first = full_samples[0]
    elapsed = ResourceSample(*np.subtract(full_samples[-1], first))
    memory_drift = max(abs(s.resident_bytes / first.resident_bytes - 1) for s in full_samples)
    transition = TransitionBatch.zeros((), get_dimensions(pool.interface))
    raw_bytes = replay_size * sum(field.nbytes for field in transition)
    buffer_bytes = measure_allocated_bytes(trainer.agent.replay_buffer)
    rows = [
        ["Steps", f"{step_count:,}"],
        ["Traces of the update function", trace_count],
        [f"Memory with {replay_size:,} stored", f"{first.resident_bytes / 1e6:.0f} MB"],
        ["Largest relative change after that", f"{memory_drift:.1%}"],
        ["Replay buffer size, relative to raw float32", f"{buffer_bytes / raw_bytes:.2f}x"],
        ["Replay time when full", f"{elapsed.replay_seconds / elapsed.seconds:.1%}"],
        ["Checkpoint time when full", f"{elapsed.checkpoint_seconds / elapsed.seconds:.1%}"],
        ["Steps/s when full", f"{median(rates['full']):,.0f}"],
        [f"Steps/s with {SMALL_REPLAY_SIZE:,} stored", f"{median(rates['small']):,.0f}"],
    ]
    print_table(["Measure", "Result"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
