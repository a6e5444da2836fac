"""A study's table, as Markdown and CSV, and its learning curves."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from serving.common.files import write_text_atomically
from tf_eddpg.reporting.figures import save_figure
from tf_eddpg.reporting.tables import format_csv_table, format_markdown_table
from tf_eddpg.study.metrics import NOT_REACHED, Arm, Estimate, compute_metrics
from tf_eddpg.study.settings import StudySettings

# The Markdown heading and number format of each CSV column.
COLUMNS = {
    "solved_at": ("Solved at, episodes", ",.0f"),
    "solved_at_steps": ("Solved at, steps", ",.0f"),
    "converged_at": ("Converged at, episodes", ",.0f"),
    "held": ("Held", ".0%"),
    "final_score": ("Final score", ".1f"),
    "oscillation": ("Oscillation", ".1f"),
    "seconds": ("Seconds", ".1f"),
}


def write_report(arms: Mapping[str, Arm], settings: StudySettings, directory: Path) -> str:
    """Writes NAME.md, NAME.csv and NAME.png, where NAME is `settings.study_name`.

    Args:
        arms: The results by arm name.
        settings: The study's name and thresholds.
        directory: The study directory.

    Returns:
        The Markdown table.
    """
    markdown_rows, csv_rows = [], []
    for name, arm in arms.items():
        metrics = compute_metrics(arm, settings.solved_return, settings.converged_return)
        trial_count = len(arm.trials)
        failure_count = trial_count - len(arm.completed_trials)
        solved_count: int | str = ""
        summary = f"{trial_count} runs"
        if settings.solved_return is not None:
            solve_times = arm.get_solve_times(settings.solved_return, "steps")
            solved_count = sum(time < NOT_REACHED for time in solve_times)
            summary = f"{solved_count} of {trial_count}"
        if failure_count:
            summary += f", {failure_count} failed"
        cells = [_format_estimate(metrics[key], spec) for key, (_, spec) in COLUMNS.items()]
        values = [value for key in COLUMNS for value in metrics[key]]
        markdown_rows.append([name, summary, *cells])
        csv_rows.append([name, trial_count, failure_count, solved_count, *values])

    markdown_header = ["Arm", "Solved", *(heading for heading, _ in COLUMNS.values())]
    csv_header = ["arm", "runs", "failed", "solved"]
    csv_header += [f"{key}{suffix}" for key in COLUMNS for suffix in ("", "_low", "_high")]
    markdown = format_markdown_table(markdown_header, markdown_rows)
    stem = settings.study_name
    write_text_atomically(directory / f"{stem}.md", markdown)
    write_text_atomically(directory / f"{stem}.csv", format_csv_table(csv_header, csv_rows))
    _plot_learning_curves(arms, settings.converged_return, directory / f"{stem}.png")
    return markdown


def _format_estimate(estimate: Estimate, format_spec: str) -> str:
    if math.isnan(estimate.value):
        return "n/a"
    value, low, high = ("never" if math.isinf(x) else format(x, format_spec) for x in estimate)
    return value if low == high else f"{value} ({low} to {high})"


def _plot_learning_curves(arms: Mapping[str, Arm], threshold: float | None, path: Path) -> None:
    figure = Figure((10, 4.8), layout="constrained")
    axes, lines = figure.subplots(), []
    for index, arm in enumerate(arms.values()):
        episodes, curves = arm.compute_curves()
        color, line_style = f"C{index}", ("-", "--")[index // 10 % 2]  # the colors repeat after 10
        lines += axes.plot(episodes, curves.mean(axis=0), linestyle=line_style, color=color)
        quartiles = np.percentile(curves, [25, 75], axis=0)
        axes.fill_between(episodes, *quartiles, alpha=0.15, linewidth=0, color=color)
    if threshold is not None:
        axes.axhline(threshold, color="gray", linestyle=":")
    axes.set(xlabel="episodes", ylabel="return: mean and interquartile range over seeds")
    for text in figure.legend(lines, list(arms), loc="outside right upper").get_texts():
        text.set_parse_math(False)
    save_figure(figure, path)
