"""The duration of evaluation, checkpoints, export and the commands, on a small and a large run.

The runs train only in their last steps, so that large replay buffers fill quickly.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.common import (
    ROUND_COUNT,
    Ratios,
    build_command,
    build_peer_command,
    create_temporary_directory,
    print_table,
    read_json_output,
    run_process,
)
from benchmarks.resources import measure_seconds
from export import export_policy
from tf_eddpg import Run, evaluate_policy, train_policy
from tf_eddpg.envs.fingerprint import EnvFingerprint
from tf_eddpg.runs.directory import RunDirectory
from tf_eddpg.runs.writer import RunWriter
from tf_eddpg.training.builder import open_envs, open_trainer
from tf_eddpg.training.trainer import Trainer


class RunSize(NamedTuple):
    env: str
    hidden_sizes: tuple[int, ...]
    total_steps: int


TRAINING_STEPS = 500
RUN_SIZES = {
    "Small": RunSize("Pendulum-v1", (64, 64), 20_000),
    "Large": RunSize("benchmarks.plants:WidePendulum-v0", (400, 300), 200_000),
}
OPERATION_TITLES = {
    "evaluate": "Evaluate 100 episodes",
    "save_checkpoint": "Save a checkpoint",
    "load_checkpoint": "Load a checkpoint",
    "refresh": "Refresh the diversity pool",
    "export": "Export and verify",
    "evaluate_command": "python -m tf_eddpg.evaluate",
    "train_command": "python -m tf_eddpg.train, resuming a finished run",
    "export_command": "python -m export",
}


def measure_median_seconds(operation: Callable[[], object]) -> float:
    return median(measure_seconds(operation) for _ in range(ROUND_COUNT))


def measure_refresh_seconds(trainer: Trainer) -> float:
    """Times a refresh of the diversity pool in which every stored transition is new."""
    replay_buffer = trainer.agent.replay_buffer
    normalization = trainer.agent.wait_for_policy().normalization
    state = replay_buffer.state_dict() | {"next_refresh": 0}
    state["diversity"]["first_unseen_id"] = 0
    load_state = partial(replay_buffer.load_state_dict, state)

    def load_state_and_refresh() -> None:
        load_state()
        replay_buffer.refresh(0, normalization)

    return measure_median_seconds(load_state_and_refresh) - measure_median_seconds(load_state)


def measure_trainer_operations(run: Run) -> dict[str, float]:
    directory = RunDirectory(run.path)
    with open_envs(run.config, run.env) as pool, open_trainer(run.config, pool) as trainer:
        fingerprint = EnvFingerprint.from_state_dict(
            directory.read_checkpoint().state["env_fingerprint"]
        )
        writer = RunWriter(
            directory, trainer, fingerprint, checkpoint_every=0, gamma=run.config.gamma
        )

        def load_checkpoint() -> None:
            writer.load_state_dict(directory.read_checkpoint().state)

        return {
            "load_checkpoint": measure_median_seconds(load_checkpoint),
            "save_checkpoint": measure_median_seconds(writer.on_loop_end),
            "refresh": measure_refresh_seconds(trainer),
        }


def measure_operations(size: RunSize, output_directory: Path) -> dict[str, float]:
    """Returns seconds by the keys of `OPERATION_TITLES`."""
    run = train_policy(
        **size._asdict(),
        warmup_steps=size.total_steps - TRAINING_STEPS,
        eval_every=0,
        progress=False,
        run_dir=output_directory / "run",
    )
    model_path = output_directory / "actor.onnx"
    run_flags = f"--run_dir={run.path}", f"--env={size.env}"
    commands = {
        "evaluate_command": build_command("tf_eddpg.evaluate", *run_flags),
        "train_command": build_command("tf_eddpg.train", *run_flags),
        "export_command": build_command("export", *run_flags, f"--output={model_path}"),
    }
    operations = {
        "evaluate": partial(evaluate_policy, run),
        "export": partial(export_policy, run, model_path),
    } | {name: partial(run_process, command) for name, command in commands.items()}
    seconds = {name: measure_median_seconds(operation) for name, operation in operations.items()}
    return seconds | measure_trainer_operations(run)


def run_benchmark(peers_python: str) -> Ratios:
    header, columns = ["Seconds"], []
    for size_name, size in RUN_SIZES.items():
        peer_command = build_peer_command(
            peers_python,
            "ddpg_operation_latency",
            env=size.env,
            total_steps=size.total_steps,
            settings={
                "learning_starts": size.total_steps - TRAINING_STEPS,
                "buffer_size": size.total_steps,
                "policy_kwargs": {"net_arch": size.hidden_sizes},
            },
        )
        columns += map(read_json_output, (peer_command, build_command(__name__, size_name)))
        header += [f"{size_name}: SBX", f"{size_name}: tf-eddpg"]
    rows = [
        [title, *(f"{column[key]:.3f}" if key in column else "" for column in columns)]
        for key, title in OPERATION_TITLES.items()
    ]
    print_table(header, rows)
    return {}


if __name__ == "__main__":
    with create_temporary_directory() as temporary_directory:
        print(json.dumps(measure_operations(RUN_SIZES[sys.argv[1]], temporary_directory)))
