"""The `scores` section: the exported policies of runs with default settings."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from benchmarks.common import print_table
from benchmarks.suite.controllers import GemCurrentPi
from benchmarks.suite.estimates import (
    INTERVAL_NOTE,
    estimate_mean,
    format_estimate,
    format_optional,
)
from benchmarks.suite.references import read_baselines, read_scale
from benchmarks.suite.scoring import PolicyScore, train_and_score
from benchmarks.suite.settings import ScoreSettings, SuiteSettings
from benchmarks.suite.store import ResultStore
from benchmarks.suite.tasks import TASKS_BY_ENV_ID, Group, Task, select_tasks
from tf_eddpg.config import Config


def normalize_runs(task: Task, runs: Sequence[PolicyScore]) -> list[float]:
    """Returns each run's normalized score, or an empty list if `task` has no reference."""
    scale = read_scale(task, task.episode_count)
    return [scale.normalize(fmean(run.returns)) for run in runs] if scale else []


def format_control_metrics(task: Task, runs: Sequence[PolicyScore]) -> str:
    """Returns the metrics that apply to `task`, each with one value per run."""
    metrics = {}
    baselines = read_baselines().get(task.name)
    classical = baselines.classical if baselines else None
    if runs[0].upright_share is not None:
        metrics["upright"] = [f"{run.upright_share:.0%}" for run in runs]
        metrics["V RMS"] = [f"{run.action_rms:.2f}" for run in runs]
        if classical:
            metrics["LQR's V RMS"] = [f"{classical.action_rms:.2f}"]
    if runs[0].tracking_error is not None:
        metrics["tracking error"] = [f"{run.tracking_error:.2%}" for run in runs]
    if classical and task.controller is GemCurrentPi:
        pi_return = classical.get_mean_return(task.episode_count)
        metrics["cost relative to PI"] = [f"{fmean(run.returns) / pi_return:.2f}" for run in runs]
    return "; ".join(f"{name} {', '.join(values)}" for name, values in metrics.items())


def format_run(config: Config, run: PolicyScore) -> str:
    task = TASKS_BY_ENV_ID[config.env]
    parts = [
        f"score {fmean(run.returns):.4g}",
        *(f"normalized {score:.3f}" for score in normalize_runs(task, [run])),
        f"{run.seconds:.0f} s",
        format_control_metrics(task, [run]),
    ]
    return "; ".join(filter(None, parts))


def print_task_table(runs_by_task: Mapping[Task, Sequence[PolicyScore]]) -> None:
    rows = []
    for task, runs in runs_by_task.items():
        normalized_scores = normalize_runs(task, runs)
        seconds = fmean(run.seconds for run in runs)
        rows.append(
            [
                task.name,
                task.group,
                ", ".join(f"{fmean(run.returns):.4g}" for run in runs),
                format_optional(fmean(normalized_scores) if normalized_scores else None, ".3f"),
                format_optional(min(normalized_scores, default=None), ".3f"),
                f"{seconds:.0f}",
                f"{fmean(run.evaluation_seconds for run in runs) / seconds:.0%}",
                format_control_metrics(task, runs),
            ]
        )
    score_columns = ["Score by seed", "Normalized", "Minimum"]
    print_table(["Task", "Group", *score_columns, "Seconds", "Evaluation share", "Control"], rows)


def print_group_table(runs_by_task: Mapping[Task, Sequence[PolicyScore]]) -> None:
    scores_by_task = {task: normalize_runs(task, runs) for task, runs in runs_by_task.items()}
    rows = []
    for group in (*Group, "all"):
        scores = {
            task.name: scores_by_task[task]
            for task in select_tasks([group])
            if scores_by_task.get(task)
        }
        if scores:
            minimum, name = min((min(values), name) for name, values in scores.items())
            mean_text = format_estimate(estimate_mean(list(scores.values())))
            rows.append([group, len(scores), mean_text, f"{minimum:.3f} ({name})"])
    print_table(["Group", "Tasks with a reference", "Mean normalized score", "Minimum run"], rows)
    print(INTERVAL_NOTE)


def run_scores(suite: SuiteSettings, settings: ScoreSettings) -> None:
    """Trains the missing runs with no setting but `env` and `seed`, and prints the tables."""
    tasks = select_tasks(suite.task or ["all"])
    configs = {task.name: Config(env=task.env_id, seed=settings.seed) for task in tasks}
    store = ResultStore(suite, train_and_score, PolicyScore)
    store.run_missing(configs, settings.seeds, format_run)
    runs_by_task = {
        task: runs
        for task in tasks
        if (runs := store.read_results(configs[task.name], settings.seeds))
    }
    print_task_table(runs_by_task)
    print_group_table(runs_by_task)
    store.check_failures()
