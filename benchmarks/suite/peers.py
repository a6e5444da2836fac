"""The `peers` section: the curves of `compare` beside the peers' stored curves."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from benchmarks.common import print_table
from benchmarks.recipes import RECIPES
from benchmarks.records import KEY_FIELDS, Record, read_records, store_record
from benchmarks.suite.compare import (
    SCORE_THRESHOLD,
    STEPS_COLUMN,
    Curve,
    CurveMetrics,
    compute_metrics,
    create_arms,
    measure_arms,
    print_curve_table,
    train_curve,
)
from benchmarks.suite.references import read_scale
from benchmarks.suite.settings import CompareSettings, SuiteSettings
from benchmarks.suite.store import ResultStore
from benchmarks.suite.tasks import CURVE_EPISODES, Task, select_tasks
from serving.common.errors import SettingError, UserError
from tf_eddpg.config import Config

PEER_CURVES_PATH = Path(__file__).parents[1] / "peer_runs" / "suite.jsonl"


def compute_stop_return(task: Task) -> float:
    """Returns the mean return whose normalized score is `SCORE_THRESHOLD`."""
    if not (scale := read_scale(task, CURVE_EPISODES)):
        raise UserError(f"{task.name} has no reference score")
    return scale.zero_point + SCORE_THRESHOLD * (scale.reference - scale.zero_point)


def store_peer_curve(record: Record) -> None:
    store_record(PEER_CURVES_PATH, {name: record[name] for name in (*KEY_FIELDS, "curve")})


def read_peer_curves() -> dict[str, dict[str, list[Curve]]]:
    """Returns the curves by environment id and by the recipe's title."""
    curves: dict[str, dict[str, list[Curve]]] = {}
    for record in read_records(PEER_CURVES_PATH):
        title = RECIPES[record["recipe"]]["title"]
        steps, returns = zip(*record["curve"], strict=True)
        curves_by_title = curves.setdefault(record["env"], {})
        curves_by_title.setdefault(title, []).append(Curve(list(steps), list(returns)))
    return curves


def get_median_steps(runs: Sequence[CurveMetrics]) -> float:
    return median(run.threshold_steps or math.inf for run in runs)


def format_step_ratio(peer_runs: Sequence[CurveMetrics], runs: Sequence[CurveMetrics]) -> str:
    """Returns the ratio of the median steps, or its bound if one median is infinite."""
    peer_steps, steps = get_median_steps(peer_runs), get_median_steps(runs)
    if peer_steps == steps == math.inf:
        return "n/a"
    if peer_steps == math.inf:
        return f"over {min(run.total_steps for run in peer_runs) / steps:.2f}"
    if steps == math.inf:
        return f"under {peer_steps / min(run.total_steps for run in runs):.2f}"
    return f"{peer_steps / steps:.2f}"


def run_peers(suite: SuiteSettings, settings: CompareSettings, base: Config) -> None:
    """Prints each learner's steps to the threshold. Trains the runs that `compare` has not."""
    if settings.coarse:
        raise SettingError("coarse", f"does not apply: the peers use {CURVE_EPISODES} episodes")
    peer_curves, arms = read_peer_curves(), create_arms(settings, base)
    tasks = [task for task in select_tasks(suite.task or ["all"]) if task.env_id in peer_curves]
    if not tasks:
        raise UserError(f"{PEER_CURVES_PATH} has no curve for the selected tasks")
    store = ResultStore(suite, train_curve, Curve)
    metrics, rows = measure_arms(store, tasks, arms, settings.seeds), []
    for task in tasks:
        scale = read_scale(task, CURVE_EPISODES)
        peer_metrics = {
            title: [compute_metrics(curve, scale) for curve in curves]
            for title, curves in peer_curves[task.env_id].items()
        }
        if scale:
            best_title, best_runs = min(
                peer_metrics.items(), key=lambda item: get_median_steps(item[1])
            )
            rows += [
                [task.name, name, best_title, format_step_ratio(best_runs, runs)]
                for name, runs in metrics[task].items()
            ]
        metrics[task] |= peer_metrics
    print_curve_table(metrics)
    print_table(["Task", "Arm", "Best peer", f"{STEPS_COLUMN}, best peer over arm"], rows)
    store.check_failures()
