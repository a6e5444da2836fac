"""Runs tf-eddpg and its peers side by side, prints the tables, and stores the ratios.

`python -m benchmarks.chart` draws the stored ratios.
"""

import argparse
import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import (
    controller,
    operation_latency,
    pendulum,
    sample_efficiency,
    throughput,
    time_to_solve,
)
from benchmarks.common import OUTPUT_DIRECTORY, Ratios

FIRST_TIMED_SEED = 300


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("peers_python", help="the interpreter of the peers' environment")
    parser.add_argument("sections", nargs="*", help="section names or prefixes; by default all")
    parser.add_argument(
        "--seed",
        type=int,
        default=FIRST_TIMED_SEED,
        help="the first seed of time_to_solve and the pendulum sections (default: %(default)s)",
    )
    parser.add_argument("--seeds", type=int, help="their seed count (default: 3 and 10)")
    parser.add_argument(
        "--task", action="append", choices=time_to_solve.TASK_NAMES, help="limits time_to_solve"
    )
    parser.add_argument(
        "--study_dir",
        type=Path,
        default=OUTPUT_DIRECTORY,
        help="the directory of the stored results (default: %(default)s)",
    )
    arguments = parser.parse_intermixed_args()
    if not shutil.which(arguments.peers_python):
        parser.error(f"peers_python is not an executable: {arguments.peers_python}")
    return arguments


def create_sections(arguments: argparse.Namespace) -> dict[str, Callable[[], Ratios]]:
    peers_python = arguments.peers_python

    def get_seeds(default_count: int) -> range:
        seed_count = default_count if arguments.seeds is None else arguments.seeds
        return range(arguments.seed, arguments.seed + seed_count)

    return {
        **{
            f"throughput_{name}": partial(throughput.run_benchmark, comparison, peers_python)
            for name, comparison in throughput.COMPARISONS.items()
        },
        "time_to_solve": partial(
            time_to_solve.run_benchmark,
            peers_python,
            get_seeds(3),
            arguments.task or time_to_solve.TASK_NAMES,
            arguments.study_dir / "time_to_solve_runs.jsonl",
        ),
        "pendulum_preset": partial(pendulum.run_preset_benchmark, get_seeds(10)),
        "pendulum_study": partial(pendulum.run_study_benchmark, peers_python, get_seeds(10)),
        "sample_efficiency": partial(
            sample_efficiency.run_benchmark, sample_efficiency.CLASSIC_TASKS
        ),
        "controller": partial(controller.run_benchmark, peers_python),
        "operation_latency": partial(operation_latency.run_benchmark, peers_python),
        "mujoco_box2d": partial(
            sample_efficiency.run_benchmark, sample_efficiency.MUJOCO_BOX2D_TASKS
        ),
    }


def main() -> None:
    arguments = parse_arguments()
    sections = create_sections(arguments)
    selected_names = []
    for prefix in arguments.sections or [""]:
        if not (names := [name for name in sections if name.startswith(prefix)]):
            raise SystemExit(f"no section starts with {prefix!r}; sections: {', '.join(sections)}")
        selected_names += names
    arguments.study_dir.mkdir(parents=True, exist_ok=True)
    for name in selected_names:
        ratios = sections[name]()
        (arguments.study_dir / f"{name}.json").write_text(json.dumps(ratios), encoding="utf-8")


if __name__ == "__main__":
    main()
