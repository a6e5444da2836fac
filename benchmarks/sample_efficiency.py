"""Steps to reach a score, or the final score: tf-eddpg's presets beside the peers' stored curves.

Both sides evaluate with the same seeds and at the same steps, which a task in peers.toml sets.
"""

import math
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean, median

from benchmarks.common import (
    FIRST_SEED,
    Ratios,
    create_temporary_directory,
    format_median_and_range,
    print_table,
)
from benchmarks.recipes import RECIPES
from benchmarks.records import read_records
from tf_eddpg import Config, train_policy
from tf_eddpg.evaluation.rollout import SCORE_SEED
from tf_eddpg.training.callbacks import Progress

CLASSIC_TASKS = ("pendulum", "mountaincar")
MUJOCO_BOX2D_TASKS = ("inverted_pendulum", "lunar_lander", "hopper", "half_cheetah")
EVALUATION_SETTINGS = ("total_steps", "eval_every", "eval_episodes", "stop_return")
PEER_CURVE_DIRECTORY = Path(__file__).with_name("peer_runs")

type Curve = list[tuple[int, float]]  # the step count and mean return of each evaluation


def get_own_settings(task: str) -> dict[str, float]:
    """Returns the changes to the task's preset."""
    settings = {name: value for name, value in RECIPES[task].items() if name in EVALUATION_SETTINGS}
    return settings | {"eval_seed": SCORE_SEED} | RECIPES[task].get("own_settings", {})


def load_peer_curves(task: str) -> dict[str, list[Curve]]:
    curves: dict[str, list[Curve]] = {}
    for record in read_records(PEER_CURVE_DIRECTORY / f"{task}.jsonl"):
        curves.setdefault(RECIPES[record["recipe"]]["title"], []).append(record["curve"])
    return curves


def train_curve(config: Config) -> Curve:
    curve: Curve = []

    def record_evaluation(progress: Progress) -> None:
        if progress.evaluation:
            curve.append((progress.steps, progress.evaluation.mean_return))

    with create_temporary_directory() as run_path:
        train_policy(config, run_dir=run_path, callback=record_evaluation)
    return curve


def train_curves(task: str) -> dict[str, list[Curve]]:
    """Trains the task's preset on each seed, with one single-threaded process for each core."""
    config = Config.from_flagfile(
        f"{task}.flags", threads=1, progress=False, **get_own_settings(task)
    )
    configs = {"tf-eddpg": config}
    if config.stop_return is None or task in CLASSIC_TASKS:
        configs["tf-eddpg, uniform replay"] = config.replace(algorithm="ddpg")
    seeds = range(FIRST_SEED, FIRST_SEED + RECIPES[task]["seeds"])
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as executor:
        results = {
            name: executor.map(train_curve, [variant.replace(seed=seed) for seed in seeds])
            for name, variant in configs.items()
        }
        return {name: list(curves) for name, curves in results.items()}


def get_steps_to_solve(curve: Curve, solved_return: float) -> float:
    return next((step_count for step_count, score in curve if score >= solved_return), math.inf)


def run_benchmark(tasks: Sequence[str]) -> Ratios:
    rows, ratios = [], {}
    for task in tasks:
        env, solved_return = RECIPES[task]["env"], RECIPES[task].get("stop_return")
        peer_curves, median_steps = load_peer_curves(task), {}
        for name, curves in (train_curves(task) | peer_curves).items():
            if solved_return is None:
                scores = [curve[-1][1] for curve in curves]
                score_list = ", ".join(f"{score:,.0f}" for score in scores)
                result = f"Mean score {mean(scores):,.0f} ({score_list})"
            else:
                steps = [get_steps_to_solve(curve, solved_return) for curve in curves]
                median_steps[name] = median(steps)
                result = (
                    f"{sum(map(math.isfinite, steps))} of {len(steps)} reach {solved_return}; "
                    f"steps: {format_median_and_range(steps, ',.0f')}"
                )
            rows.append([env, name, result])
        if task in CLASSIC_TASKS:
            best_peer_steps = min(median_steps[name] for name in peer_curves)
            ratios[f"Steps to solve {env}"] = best_peer_steps / median_steps["tf-eddpg"]
    print_table(["Task", "Learner", "Result"], rows)
    return ratios
