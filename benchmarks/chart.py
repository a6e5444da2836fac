"""Draws the ratios that `python -m benchmarks` has stored, as one bar chart.

Usage: python -m benchmarks.chart [STUDY_DIR [OUTPUT_PATH]]
"""

import json
import sys
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.common import OUTPUT_DIRECTORY, REPOSITORY_ROOT, Ratios
from tf_eddpg.reporting.figures import save_figure

CHART_PATH = REPOSITORY_ROOT / "docs" / "images" / "ratios.png"
SECTIONS_BY_PANEL = {
    "Time to solve": ("time_to_solve", "pendulum_study"),
    "Training steps per second": (
        "throughput_64x64",
        "throughput_twin_critics",
        "throughput_256x256",
        "throughput_400x300",
    ),
}
FASTER_COLOR, SLOWER_COLOR = "tab:blue", "tab:orange"


def read_ratios(directory: Path, section_names: tuple[str, ...]) -> Ratios:
    ratios: Ratios = {}
    for name in section_names:
        if (path := directory / f"{name}.json").exists():
            ratios |= json.loads(path.read_bytes())
        else:
            print(f"The chart omits {name}: {path} does not exist", file=sys.stderr)
    return ratios


def draw_panel(axes: Axes, title: str, ratios: Ratios) -> None:
    colors = [FASTER_COLOR if ratio >= 1 else SLOWER_COLOR for ratio in ratios.values()]
    bars = axes.barh(list(ratios), list(ratios.values()), height=0.65, color=colors)
    labels = [f"{ratio:.{1 if ratio >= 1 else 2}f}x" for ratio in ratios.values()]
    axes.bar_label(bars, labels, padding=3, bbox={"color": "white", "pad": 0})
    axes.axvline(1, color="black", linewidth=1)
    axes.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    axes.set_ylim(len(ratios) - 0.5, -0.5)
    axes.margins(x=0.12)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)


def draw_chart(ratios_by_panel: dict[str, Ratios], path: Path) -> None:
    bar_counts = [len(ratios) for ratios in ratios_by_panel.values()]
    figure = Figure((7, 1.2 + 0.3 * sum(bar_counts)), layout="constrained")
    panels = figure.subplots(len(bar_counts), sharex=True, squeeze=False, height_ratios=bar_counts)
    for axes, (title, ratios) in zip(panels.flat, ratios_by_panel.items(), strict=True):
        draw_panel(axes, title, ratios)
    panels[-1, 0].set_xlabel("tf-eddpg's speedup; below 1, the peer is faster")
    save_figure(figure, path)


def main(directory: str | Path = OUTPUT_DIRECTORY, output_path: str | Path = CHART_PATH) -> None:
    ratios_by_panel = {
        title: ratios
        for title, section_names in SECTIONS_BY_PANEL.items()
        if (ratios := read_ratios(Path(directory), section_names))
    }
    if not ratios_by_panel:
        sys.exit(f"{directory} has no ratios; run python -m benchmarks first")
    draw_chart(ratios_by_panel, Path(output_path))
    print(f"Wrote {output_path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
