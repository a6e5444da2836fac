"""The time and memory of operations around training, at a usual size and at ten times that size.

Usage: python -m benchmarks.feature_latency [SECTION...]

Times are medians of a few calls. Peak MB is what Python and NumPy allocate during one more call.
"""

import contextlib
import itertools
import resource
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.common import (
    ROUND_COUNT,
    build_command,
    create_temporary_directory,
    print_table,
    run_process,
)
from export import export_policy
from tf_eddpg import Config, Run, evaluate_policy, train_policy
from tf_eddpg.ddpg import runtime
from tf_eddpg.dynamics.data import PlantData
from tf_eddpg.logs import LogSpec, read_logs
from tf_eddpg.runs.checkpoints import save_checkpoint
from tf_eddpg.runs.directory import RunDirectory
from tf_eddpg.training.builder import open_envs
from tf_eddpg.types import Dimensions, TransitionBatch

if TYPE_CHECKING:
    import keras

SCALES = (1, 10)
MAX_REPEATED_SECONDS = 1.0  # an operation is not called again after this much time
TRAINING_STEPS = 100
EPISODE_STEPS = 200
CONFIG = Config(env="Pendulum-v1", eval_every=0, progress=False, device="cpu")


class Operation(NamedTuple):
    """`traces_memory` is False where the work is in another process or in TensorFlow."""

    title: str
    size: str
    call: Callable[[], object]
    traces_memory: bool = True


class Workload:
    """The inputs of the operations, at `scale` times the usual size."""

    def __init__(self, scale: int, directory: Path) -> None:
        self.scale = scale
        self.directory = directory
        self.width = round(64 * scale**0.5)  # the weight count is quadratic in the width
        self.network_size = f"{self.width}x{self.width}"
        self.transition_count = 5_000 * scale
        self.buffer_size = f"{self.transition_count:,} transitions"

    @cached_property
    def run(self) -> Run:
        """A finished run. It trains only in its last steps, so that its buffer fills quickly."""
        return self.train(self.transition_count, run_dir=self.directory / "run")

    def train(self, total_steps: int, **settings: object) -> Run:
        return train_policy(
            CONFIG,
            hidden_sizes=(self.width, self.width),
            total_steps=total_steps,
            warmup_steps=total_steps - TRAINING_STEPS,
            **settings,
        )

    def create_command(self, module: str, size: str, *arguments: str) -> Operation:
        command = build_command(module, f"--run_dir={self.run.path}", *arguments)
        return Operation(f"python -m {module}", size, partial(run_process, command), False)


def create_env_check_operations(workload: Workload) -> Iterator[Operation]:
    size = 30 * workload.scale
    space = gym.spaces.Box(-np.inf, np.inf, (size,))

    def create_env() -> gym.Env:
        repeat_observation = partial(np.resize, new_shape=size)
        return gym.wrappers.TransformObservation(gym.make(CONFIG.env), repeat_observation, space)

    def check_env() -> None:
        with open_envs(Config(), create_env):
            pass

    yield Operation("Check and open the environments", f"{size} observations", check_env)


def create_network_operations(workload: Workload) -> Iterator[Operation]:
    runtime.initialize()
    import keras

    def build_mlp(output_size: int) -> keras.Model:
        hidden_layers = [keras.layers.Dense(workload.width, "relu") for _ in range(2)]
        return keras.Sequential([*hidden_layers, keras.layers.Dense(output_size)])

    run_paths = (workload.directory / f"networks_{index}" for index in itertools.count())
    runs = []

    def train() -> None:
        run = workload.train(
            2 * TRAINING_STEPS,
            actor_factory=lambda _, action_size: build_mlp(action_size),
            critic_factory=lambda *_: build_mlp(1),
            run_dir=next(run_paths),
        )
        runs.append(run)

    size = workload.network_size
    yield Operation(f"train_policy with factories, {TRAINING_STEPS} steps", size, train, False)
    yield Operation("evaluate_policy of that run", size, partial(evaluate_policy, runs[-1]), False)


def create_log_operations(workload: Workload) -> Iterator[Operation]:
    row_count, path = 30_000 * workload.scale, workload.directory / "log.csv"
    steps, values = np.arange(row_count), np.random.default_rng(0).normal(size=(row_count, 5))
    rows = np.column_stack([steps * 0.05, steps // EPISODE_STEPS, values])
    header = "time,episode,obs0,obs1,obs2,action,reward"
    np.savetxt(path, rows, "%.8g", delimiter=",", header=header, comments="")
    size = f"{row_count:,} rows, {path.stat().st_size / 1e6:.0f} MB"
    yield Operation("Read a log", size, partial(read_logs, str(path), LogSpec()))


def create_dynamics_operations(workload: Workload) -> Iterator[Operation]:
    runtime.initialize()
    from tf_eddpg.dynamics.ensemble import EnsembleTrainer

    count, dimensions = 3_000 * workload.scale, Dimensions(3, 1)
    transitions = TransitionBatch.zeros((count,), dimensions)
    rng = np.random.default_rng(0)
    for field in transitions:
        rng.random(dtype=np.float32, out=field)
    data = PlantData(transitions, np.arange(1, count + 1) % EPISODE_STEPS == 0)
    trainer = EnsembleTrainer(dimensions, dimensions.observation_size, CONFIG.model_hidden_sizes, 0)
    trainer.fit(data, 1)  # compiles the update
    fit_model = partial(trainer.fit, data, CONFIG.model_updates)
    yield Operation("Fit the dynamics model", f"{count:,} transitions", fit_model)


def create_checkpoint_operations(workload: Workload) -> Iterator[Operation]:
    directory, size = RunDirectory(workload.run.path), workload.buffer_size
    state = directory.read_checkpoint().state
    save_state = partial(save_checkpoint, workload.directory / "checkpoints", 0, state)
    yield Operation("Save a checkpoint", size, save_state)
    yield Operation("Load a checkpoint", size, directory.read_checkpoint)
    rerun = partial(train_policy, run_dir=directory.path)
    yield Operation("train_policy on a finished run", size, rerun)
    yield workload.create_command("tf_eddpg.train", f"finished, {size}")


def create_evaluation_operations(workload: Workload) -> Iterator[Operation]:
    episode_count = 100 * workload.scale
    size = f"{episode_count:,} episodes"
    evaluate = partial(evaluate_policy, workload.run, episodes=episode_count)
    yield Operation("evaluate_policy", size, evaluate, False)  # tracing slows each step severalfold
    yield workload.create_command("tf_eddpg.evaluate", size, f"--episodes={episode_count}")


def create_export_operations(workload: Workload) -> Iterator[Operation]:
    for format_name, filename in (("ONNX", "actor.onnx"), ("C", "actor.c")):
        size, path = f"{workload.network_size}, {format_name}", workload.directory / filename
        yield Operation("export_policy", size, partial(export_policy, workload.run, path), False)
        yield workload.create_command("export", size, f"--output={path}")


SECTIONS: dict[str, Callable[[Workload], Iterator[Operation]]] = {
    "env_check": create_env_check_operations,
    "logs": create_log_operations,
    "checkpoints": create_checkpoint_operations,
    "evaluation": create_evaluation_operations,
    "export": create_export_operations,
    "networks": create_network_operations,
    "dynamics": create_dynamics_operations,
}


def read_clocks() -> np.ndarray:
    """Returns the wall time, and the CPU time of this process and its finished children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = time.process_time() + children.ru_utime + children.ru_stime
    return np.array([time.perf_counter(), cpu_seconds])


def measure_peak_bytes(call: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def measure_operation(operation: Operation) -> list[str]:
    """Returns the operation's table row."""
    durations, deadline = [], time.perf_counter() + MAX_REPEATED_SECONDS
    while len(durations) < ROUND_COUNT and time.perf_counter() < deadline:
        start_times = read_clocks()
        operation.call()
        durations.append(read_clocks() - start_times)
    seconds = [f"{median(values):.3f}" for values in zip(*durations, strict=True)]
    peak = f"{measure_peak_bytes(operation.call) / 1e6:.1f}" if operation.traces_memory else ""
    return [operation.title, operation.size, *seconds, peak]


def main(*section_names: str) -> None:
    if set(section_names) - SECTIONS.keys():
        sys.exit(f"{__doc__}Sections: {', '.join(SECTIONS)}")
    rows = []
    with create_temporary_directory() as directory, contextlib.chdir(directory):
        workloads = [Workload(scale, directory / f"scale_{scale}") for scale in SCALES]
        for workload in workloads:
            workload.directory.mkdir()
        for name in section_names or SECTIONS:
            rows_by_scale = [
                list(map(measure_operation, SECTIONS[name](workload))) for workload in workloads
            ]
            rows += itertools.chain.from_iterable(zip(*rows_by_scale, strict=True))
    print_table(["Operation", "Size", "Seconds", "CPU seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
