"""Observations, actions and rewards over time, with one panel for each signal."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from serving.contract.interface import PolicyInterface, Signal
from serving.contract.spaces import Array, Json
from tf_eddpg.evaluation.observations import unflatten_observation
from tf_eddpg.evaluation.trajectory import Trajectory
from tf_eddpg.reporting.figures import save_figure

MAX_OBSERVATION_PANELS = 27
MAX_ACTION_PANELS = 12
MAX_ROW_COUNT = 10
MAX_LABEL_LENGTH = 48


class Panel(NamedTuple):
    """One signal. `series` has a `[steps]` array for each controller; `bounds` are drawn dotted."""

    title: str
    series: list[Array]
    is_piecewise_constant: bool = False
    bounds: Sequence[float] = ()


def draw_trajectories(
    trajectories: Mapping[str, Trajectory], interface: PolicyInterface, path: Path
) -> None:
    """Saves `create_trajectory_figure` as a PNG file. Raises UserError if it cannot be written."""
    save_figure(create_trajectory_figure(trajectories, interface), path)


def create_trajectory_figure(
    trajectories: Mapping[str, Trajectory], interface: PolicyInterface
) -> Figure:
    """Plots the episodes of several controllers on the same axes.

    Args:
        trajectories: One episode for each controller, by name.
        interface: The spaces, action bounds and control period.

    Returns:
        The figure. If there are too many signals, its title says how many it shows.
    """
    episodes = list(trajectories.values())
    observation_panels, observation_count = _create_observation_panels(episodes, interface)
    action_panels = _create_action_panels(episodes, interface)
    reward_panel = Panel("reward", [np.array(episode.rewards) for episode in episodes], True)
    panels = [*observation_panels, *action_panels, reward_panel]

    column_count = math.ceil(len(panels) / MAX_ROW_COUNT)
    row_count = math.ceil(len(panels) / column_count)
    figure = Figure((max(8, 4.5 * column_count), 1 + 1.25 * row_count), layout="constrained")
    grid = figure.add_gridspec(row_count, column_count)
    period = interface.control_period
    for index, panel in enumerate(panels):
        column, row = divmod(index, row_count)
        axes = figure.add_subplot(grid[row, column], sharex=figure.axes[0] if index else None)
        _draw_panel(axes, panel, period or 1)
        if row == row_count - 1 or index == len(panels) - 1:
            axes.set_xlabel("time (s)" if period else "step")
        else:
            axes.tick_params(labelbottom=False)

    labels = [_shorten_label(name) for name in trajectories]
    legend = figure.legend(figure.axes[0].lines, labels, loc="outside lower center", ncols=2)
    for text in legend.get_texts():
        text.set_parse_math(False)
    if len(panels) - 1 < observation_count + interface.action_size:
        figure.suptitle(
            f"{len(observation_panels)} of {observation_count} observations, "
            f"{len(action_panels)} of {interface.action_size} actions"
        )
    return figure


def _draw_panel(axes: Axes, panel: Panel, period: float) -> None:
    for values in panel.series:
        if panel.is_piecewise_constant:
            times = period * np.arange(len(values) + 1)
            axes.plot(times, np.append(values, values[-1]), linewidth=1.2, drawstyle="steps-post")
        else:
            axes.plot(period * np.arange(len(values)), values, linewidth=1.2)
    for bound in panel.bounds:
        axes.axhline(bound, color="gray", linestyle=":", linewidth=1)
    axes.set_title(_shorten_label(panel.title), loc="left", fontsize=10, pad=3, parse_math=False)
    axes.grid(alpha=0.25)


def _shorten_label(text: str) -> str:
    return text if len(text) <= MAX_LABEL_LENGTH else f"...{text[3 - MAX_LABEL_LENGTH :]}"


def _create_action_panels(
    episodes: Sequence[Trajectory], interface: PolicyInterface
) -> list[Panel]:
    actions = [np.array(episode.actions) for episode in episodes]
    all_bounds = list(zip(interface.action_low, interface.action_high, strict=True))
    titles = [
        str(signal if interface.action_names else Signal(f"action[{index}]", signal.unit))
        for index, signal in enumerate(interface.get_action_signals())
    ]
    return [
        Panel(titles[index], [values[:, index] for values in actions], True, bounds)
        for index, bounds in enumerate(all_bounds[:MAX_ACTION_PANELS])
    ]


def _create_observation_panels(
    episodes: Sequence[Trajectory], interface: PolicyInterface
) -> tuple[list[Panel], int]:
    """Returns the panels to show, and the number of observation signals."""
    fields_by_episode = []
    for episode in episodes:
        space = interface.observation_space
        observations = [unflatten_observation(space, row) for row in episode.observations]
        fields_by_episode.append(dict(_iterate_fields("observation", observations)))
    sizes = {name: values.shape[1] for name, values in fields_by_episode[0].items()}
    signals = [(name, index) for name, size in sizes.items() for index in range(size)]
    # The lowest indices of every field come first, so that a large field hides no other one.
    shown = set(sorted(signals, key=lambda signal: signal[1])[:MAX_OBSERVATION_PANELS])
    flat_signals = iter(interface.get_observation_signals())
    widths = _iterate_flat_widths(interface.observation_space)
    panels = []
    for (name, index), width in zip(signals, widths, strict=True):
        flat_names, units = zip(*itertools.islice(flat_signals, width), strict=True)
        if (name, index) not in shown:
            continue
        title = f"{name}[{index}]" if sizes[name] > 1 else name
        if interface.observation_names:
            # A discrete value has one panel, but a name for each entry of its one-hot encoding.
            common_name = os.path.commonprefix(flat_names)  # noqa: RUF071
            title = (common_name.rstrip("_ ") if width > 1 else common_name) or title
        series = [fields[name][:, index] for fields in fields_by_episode]
        panels.append(Panel(str(Signal(title, units[0])), series))
    return panels, len(signals)


def _iterate_flat_widths(space: Json) -> Iterator[int]:
    """Yields the number of flat entries that encode each value of a serialized space."""
    match space["type"]:
        case "Dict" | "Tuple":
            for item in space["items"]:
                yield from _iterate_flat_widths(item[1] if space["type"] == "Dict" else item)
        case "Discrete" | "MultiDiscrete":
            yield from np.ravel(space["n"]).tolist()
        case _:
            yield from [1] * math.prod(space["shape"])


def _iterate_fields(name: str, values: Sequence[Any]) -> Iterator[tuple[str, Array]]:
    """Yields the name and the `[steps, size]` values of each leaf of nested dicts and tuples."""
    first = values[0]
    if not isinstance(first, dict | tuple):
        yield name, np.array(values, float).reshape(len(values), -1)
        return
    keys = first if isinstance(first, dict) else range(len(first))
    yield from itertools.chain.from_iterable(
        _iterate_fields(f"{name}[{key!r}]", [value[key] for value in values]) for key in keys
    )
