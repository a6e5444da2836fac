"""Saves Matplotlib figures."""

from pathlib import Path

from matplotlib.figure import Figure

from serving.common.files import write_atomically


def save_figure(figure: Figure, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=100)
