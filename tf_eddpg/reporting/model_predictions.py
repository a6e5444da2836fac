"""Plots the learned model's open-loop predictions against measured trajectories."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from serving.contract.interface import Signal
from tf_eddpg.dynamics.data import PlantData
from tf_eddpg.dynamics.model import PlantModel
from tf_eddpg.dynamics.validation import predict_held_out_segments
from tf_eddpg.reporting.figures import save_figure

MAX_ROWS = 12


def draw_model_predictions(
    model: PlantModel, data: PlantData, path: Path, signals: Sequence[Signal] = ()
) -> None:
    """Draws a column for each held-out segment, and a row for up to `MAX_ROWS` observations."""
    segments = predict_held_out_segments(model, data)
    if not segments:
        return
    row_count = min(segments[0].measured.shape[1], MAX_ROWS)
    figure = Figure((2 + 2.5 * len(segments), 1 + 1.4 * row_count), layout="constrained")
    grid = figure.subplots(row_count, len(segments), sharex="col", squeeze=False)
    for row, row_axes in enumerate(grid):
        label = "\n".join(filter(None, signals[row])) if signals else f"observation {row}"
        row_axes[0].set_ylabel(label, parse_math=False)
        for axes, segment in zip(row_axes, segments, strict=True):
            axes.plot(segment.measured[:, row], label="measured")
            axes.plot(segment.predicted[:, row], "--", label="predicted from the actions alone")
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.supxlabel("steps of a held-out segment")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    save_figure(figure, path)
