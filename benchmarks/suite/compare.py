"""The `compare` section: the learning curves of several arms, on the score seeds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from benchmarks.common import format_median_and_range, print_table
from benchmarks.suite.estimates import INTERVAL_NOTE, estimate_mean, estimate_ratio, format_estimate
from benchmarks.suite.references import ScoreScale, read_scale
from benchmarks.suite.settings import CompareSettings, SuiteSettings
from benchmarks.suite.store import ResultStore
from benchmarks.suite.tasks import (
    COARSE_EPISODES,
    CURVE_EPISODES,
    TASKS_BY_ENV_ID,
    Task,
    select_tasks,
)
from serving.common.errors import SettingError, UserError
from tf_eddpg.config import Config
from tf_eddpg.evaluation.rollout import SCORE_SEED

SCORE_THRESHOLD = 0.9
STEPS_COLUMN = f"Steps to {SCORE_THRESHOLD}"
RESERVED_SETTINGS = ("env", "run_dir", "eval_every", "eval_episodes", "eval_seed")


@dataclass(frozen=True)
class Curve:
    """The step count and the raw mean return of each evaluation."""

    steps: list[int]
    returns: list[float]


class CurveMetrics(NamedTuple):
    """Scores are normalized, or raw if the task has no reference.

    Attributes:
        area: The mean score of all evaluations.
        final: The mean score of the last two evaluations.
        threshold_steps: The steps to reach `SCORE_THRESHOLD`; infinite if never, None if raw.
        total_steps: The step count of the last evaluation.
    """

    area: float
    final: float
    threshold_steps: float | None
    total_steps: int

    @property
    def censored_steps(self) -> float:
        return min(self.threshold_steps or math.inf, self.total_steps)


type MetricsByArm = dict[str, list[CurveMetrics]]


def train_curve(config: Config) -> Curve:
    from tf_eddpg.study.trial import run_trial

    trial = run_trial(config)
    if trial.error:
        raise UserError(trial.error)
    return Curve(trial.steps, trial.returns)


def compute_metrics(curve: Curve, scale: ScoreScale | None) -> CurveMetrics:
    scores, threshold_steps = curve.returns, None
    if scale:
        scores = [scale.normalize(score) for score in scores]
        points = zip(curve.steps, scores, strict=True)
        threshold_steps = next(
            (steps for steps, score in points if score >= SCORE_THRESHOLD), math.inf
        )
    return CurveMetrics(fmean(scores), fmean(scores[-2:]), threshold_steps, curve.steps[-1])


def format_metrics(runs: Sequence[CurveMetrics]) -> list[str]:
    """Returns the mean area, the mean final score, and the median steps to the threshold."""
    means = fmean(run.area for run in runs), fmean(run.final for run in runs)
    steps = [run.threshold_steps for run in runs if run.threshold_steps is not None]
    if not steps:
        return [*(f"{mean:.4g} (raw)" for mean in means), "n/a"]
    return [*(f"{mean:.3f}" for mean in means), format_median_and_range(steps, ",.0f")]


def format_run(config: Config, curve: Curve) -> str:
    scale = read_scale(TASKS_BY_ENV_ID[config.env], config.eval_episodes)
    area, final, steps = format_metrics([compute_metrics(curve, scale)])
    return f"area {area}; final {final}; {STEPS_COLUMN.lower()} {steps}"


def create_arms(settings: CompareSettings, base: Config) -> dict[str, Config]:
    """Returns the arms with the section's evaluation settings, which no flag may set."""
    arms = base.parse_variants(settings.arm or ["tf-eddpg"])
    for config in arms.values():
        for name in config.explicit_names.intersection(RESERVED_SETTINGS):
            raise SettingError(name, "is set by the suite; see --task, --coarse and --study_dir")
    interval, count = (2_000, COARSE_EPISODES) if settings.coarse else (1_000, CURVE_EPISODES)
    return {
        name: config.replace(eval_every=interval, eval_episodes=count, eval_seed=SCORE_SEED)
        for name, config in arms.items()
    }


def measure_arms(
    store: ResultStore[Curve], tasks: Sequence[Task], arms: Mapping[str, Config], seed_count: int
) -> dict[Task, MetricsByArm]:
    """Trains the missing runs, and returns the metrics of all stored ones."""
    configs = {
        f"{task.name}, {name}": config.replace(env=task.env_id)
        for task in tasks
        for name, config in arms.items()
    }
    store.run_missing(configs, seed_count, format_run)
    metrics: dict[Task, MetricsByArm] = {task: {} for task in tasks}
    for task in tasks:
        for name, config in arms.items():
            scale = read_scale(task, config.eval_episodes)
            if curves := store.read_results(config.replace(env=task.env_id), seed_count):
                metrics[task][name] = [compute_metrics(curve, scale) for curve in curves]
    return metrics


def print_curve_table(metrics: Mapping[Task, MetricsByArm]) -> None:
    rows = [
        [task.name, name, len(runs), *format_metrics(runs)]
        for task, metrics_by_arm in metrics.items()
        for name, runs in metrics_by_arm.items()
    ]
    print_table(["Task", "Arm", "Runs", "Area", "Final", f"{STEPS_COLUMN}, median"], rows)


def print_arm_table(metrics: Mapping[Task, MetricsByArm], arm_names: Sequence[str]) -> None:
    complete_metrics = [
        metrics_by_arm
        for task, metrics_by_arm in metrics.items()
        if len(metrics_by_arm) == len(arm_names) and read_scale(task, CURVE_EPISODES)
    ]
    print(f"{len(complete_metrics)} of {len(metrics)} tasks have a reference and every arm.\n")
    if not complete_metrics:
        return
    rows, steps_by_arm = [], {}
    for name in arm_names:
        runs_by_task = [metrics_by_arm[name] for metrics_by_arm in complete_metrics]
        area = estimate_mean([[run.area for run in runs] for runs in runs_by_task])
        final = estimate_mean([[run.final for run in runs] for runs in runs_by_task])
        steps_by_arm[name] = [[run.censored_steps for run in runs] for runs in runs_by_task]
        ratio = estimate_ratio(steps_by_arm[name], steps_by_arm[arm_names[0]])
        has_reached = [run.threshold_steps != math.inf for runs in runs_by_task for run in runs]
        rows.append(
            [
                name,
                format_estimate(area),
                format_estimate(final),
                f"{sum(has_reached)} of {len(has_reached)}",
                "1" if name == arm_names[0] else format_estimate(ratio),
            ]
        )
    print_table(["Arm", "Area", "Final", f"Runs that reach {SCORE_THRESHOLD}", "Step ratio"], rows)
    print(INTERVAL_NOTE)
    print(
        f"The step ratio is the geometric mean of an arm's steps to {SCORE_THRESHOLD} over the "
        "first arm's. A run that never reaches it counts with its total steps."
    )


def run_compare(suite: SuiteSettings, settings: CompareSettings, base: Config) -> None:
    """Trains the missing runs of each arm, and prints the tables by task and by arm."""
    tasks, arms = select_tasks(suite.task or ["tuning"]), create_arms(settings, base)
    store = ResultStore(suite, train_curve, Curve)
    metrics = measure_arms(store, tasks, arms, settings.seeds)
    print_curve_table(metrics)
    print_arm_table(metrics, list(arms))
    store.check_failures()
