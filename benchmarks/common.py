"""Subprocess, timing and table helpers for the benchmark commands."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from tf_eddpg.reporting.tables import format_markdown_table

REPOSITORY_ROOT = Path(__file__).parents[1]
PROCESS_ENVIRONMENT = os.environ | {
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHONDONTWRITEBYTECODE": "",  # start-up times are those with cached bytecode
    "PYTHONPATH": str(REPOSITORY_ROOT),
}
OUTPUT_DIRECTORY = Path("studies/benchmarks")
FIRST_SEED = 100
ROUND_COUNT = 3

type Ratios = dict[str, float]  # by chart label; above 1, tf-eddpg is better than the peer


class ProcessResult(NamedTuple):
    stdout: str
    seconds: float


def build_command(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", module, *map(str, arguments)]


def build_peer_command(
    peers_python: str, recipe_name: str, seeds: Sequence[int] = (0,), **overrides: Any
) -> list[str]:
    seed_list = ",".join(map(str, seeds))
    return [peers_python, "-m", "benchmarks.peer", recipe_name, seed_list, json.dumps(overrides)]


def pin_to_core(core_index: int, command: Sequence[str]) -> list[str]:
    """Returns `command`, restricted to one of the cores that this process may use."""
    return ["taskset", "-c", str(sorted(os.sched_getaffinity(0))[core_index]), *command]


def run_process(command: Sequence[str]) -> ProcessResult:
    """Runs `command` to completion. Exits with its error output if it fails."""
    start_time = time.perf_counter()
    process = subprocess.run(command, env=PROCESS_ENVIRONMENT, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{process.stderr[-2000:]}")
    return ProcessResult(process.stdout, time.perf_counter() - start_time)


def read_json_output(command: Sequence[str]) -> Any:
    return json.loads(run_process(command).stdout)


def run_interleaved[T](
    functions: Mapping[str, Callable[[], T]], timeout_seconds: float = math.inf
) -> dict[str, list[T]]:
    """Calls the functions in turn for `ROUND_COUNT` rounds, so that load affects all equally.

    After the first round, a round is omitted if it is expected to end after `timeout_seconds`.
    """
    start_time, rounds = time.perf_counter(), []
    for round_count in range(1, ROUND_COUNT + 1):
        rounds.append({name: call() for name, call in functions.items()})
        seconds_per_round = (time.perf_counter() - start_time) / round_count
        if (round_count + 1) * seconds_per_round > timeout_seconds:
            break
    return {name: [results[name] for results in rounds] for name in functions}


def format_median_and_range(values: Sequence[float], format_spec: str) -> str:
    """An infinite value is a run that never solved its task."""
    median_text, min_text, max_text = (
        "never" if value == math.inf else format(value, format_spec)
        for value in (median(values), min(values), max(values))
    )
    return median_text if min_text == max_text else f"{median_text} ({min_text} to {max_text})"


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(format_markdown_table(header, [list(map(str, row)) for row in rows]), flush=True)
