"""The learning curve of one run."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from serving.contract.spaces import Array
from tf_eddpg.reporting.figures import save_figure

WINDOW_SIZE = 9


def draw_learning_curve(episodes: Array, evaluations: Array, title: str, path: Path) -> None:
    """`episodes` and `evaluations` are `[2, count]`: steps, and returns."""
    figure = Figure((7, 4))
    axes = figure.subplots(gridspec_kw={"left": 0.12, "right": 0.97, "bottom": 0.12, "top": 0.92})
    steps, returns = episodes
    axes.plot(steps, returns, color="C0", alpha=0.3, label="training episode")
    if len(returns) >= WINDOW_SIZE:
        moving_average = np.convolve(returns, np.full(WINDOW_SIZE, 1 / WINDOW_SIZE), "valid")
        center_steps = steps[WINDOW_SIZE // 2 :][: len(moving_average)]
        axes.plot(center_steps, moving_average, color="C0", label=f"mean of {WINDOW_SIZE}")
    axes.plot(*evaluations, ".-", color="C1", label="evaluation")
    axes.set(xlabel="steps", ylabel="return")
    axes.set_title(title, parse_math=False)
    axes.legend(loc="lower right")
    save_figure(figure, path)
