"""Sends SIGKILL to training at random times, and compares each run with an uninterrupted one.

Usage: python -m benchmarks.crash_recovery [KILL_COUNT]
"""

import hashlib
import json
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import (
    PROCESS_ENVIRONMENT,
    build_command,
    create_temporary_directory,
    print_table,
    run_process,
)
from serving.common.files import PARTIAL_SUFFIX
from tf_eddpg.runs.archive import load_archive

# Checkpoints are frequent, so that many signals arrive during a write.
TRAIN_COMMAND = build_command(
    "tf_eddpg.train",
    *("--total_steps=8000", "--checkpoint_every=100", "--n_step=3", "--eval_episodes=2"),
    "--noprogress",
)
STARTUP_KILL_PROBABILITY = 0.2
MAX_STARTUP_DELAY_SECONDS = 5.0
MAX_TRAINING_DELAY_SECONDS = 0.4


class CrashCounts(NamedTuple):
    kill_count: int
    interrupted_write_count: int
    run_count: int


class RunContents(NamedTuple):
    """A run's final state and logs, without durations, and with arrays replaced by hashes."""

    trainer_state: object
    policy: object
    summary: object
    episodes: str
    evaluations: list[str]


def make_comparable(value: object) -> object:
    if isinstance(value, dict):
        return {key: make_comparable(item) for key, item in value.items() if "seconds" not in key}
    if isinstance(value, list):
        return list(map(make_comparable, value))
    return hashlib.sha256(value.tobytes()).hexdigest() if isinstance(value, np.ndarray) else value


def read_run_contents(run_path: Path) -> RunContents:
    checkpoint = load_archive(run_path / "checkpoints" / get_newest_checkpoint_name(run_path))
    lines = (run_path / "evaluations.csv").read_text().splitlines()
    evaluation_rows = [line.split(",") for line in lines]
    index = evaluation_rows[0].index("seconds")
    return RunContents(
        trainer_state=make_comparable(checkpoint["trainer"]),
        policy=make_comparable(load_archive(run_path / "policy.npz")),
        summary=make_comparable(json.loads((run_path / "summary.json").read_text())),
        episodes=(run_path / "episodes.csv").read_text(),
        evaluations=[",".join(row[:index] + row[index + 1 :]) for row in evaluation_rows],
    )


def get_newest_checkpoint_name(run_path: Path) -> str:
    return max((path.name for path in run_path.glob("checkpoints/*.npz")), default="")


def train_until_killed(run_path: Path, rng: random.Random) -> bool:
    """Starts or resumes the run. Returns True if it was killed, and False if it completed."""
    checkpoint_name = get_newest_checkpoint_name(run_path)
    with subprocess.Popen(
        [*TRAIN_COMMAND, f"--run_dir={run_path}"],
        env=PROCESS_ENVIRONMENT,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        if rng.random() < STARTUP_KILL_PROBABILITY:
            time.sleep(rng.uniform(0, MAX_STARTUP_DELAY_SECONDS))
        else:
            while (
                get_newest_checkpoint_name(run_path) == checkpoint_name and process.poll() is None
            ):
                time.sleep(0.01)
            time.sleep(rng.uniform(0, MAX_TRAINING_DELAY_SECONDS))
        checkpoint_name = get_newest_checkpoint_name(run_path)
        process.kill()
        _, stderr = process.communicate()
    if process.returncode > 0:
        raise AssertionError(f"training exited with status {process.returncode}:\n{stderr}")
    if get_newest_checkpoint_name(run_path) < checkpoint_name:
        raise AssertionError(f"{run_path} lost the checkpoint {checkpoint_name}")
    for archive_path in run_path.rglob("*.npz"):
        load_archive(archive_path)
    return process.returncode != 0


def run_with_crashes(output_directory: Path, total_kill_count: int) -> CrashCounts:
    """Trains runs to completion, one after another, until `total_kill_count` kills occurred."""
    reference_path = output_directory / "uninterrupted"
    run_process([*TRAIN_COMMAND, f"--run_dir={reference_path}"])
    expected, rng = read_run_contents(reference_path), random.Random(0)
    kill_count = interrupted_write_count = run_count = 0
    while kill_count < total_kill_count:
        run_count += 1
        run_path = output_directory / f"interrupted_{run_count}"
        while kill_count < total_kill_count and train_until_killed(run_path, rng):
            kill_count += 1
            interrupted_write_count += any(run_path.rglob(f"*{PARTIAL_SUFFIX}"))
        run_process([*TRAIN_COMMAND, f"--run_dir={run_path}"])
        if read_run_contents(run_path) != expected:
            raise AssertionError(f"{run_path} differs from the uninterrupted run")
    return CrashCounts(kill_count, interrupted_write_count, run_count)


def main(kill_count: int = 50) -> None:
    with create_temporary_directory() as output_directory:
        counts = run_with_crashes(output_directory, kill_count)
    print_table(["SIGKILLs", "During a write", "Runs, each equal to the uninterrupted"], [counts])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
