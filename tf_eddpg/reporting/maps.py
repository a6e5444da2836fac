"""Policy and value over the states of a two-dimensional plant, with the pools' transitions."""

from contextlib import closing
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from serving.common.errors import UserError
from serving.contract.spaces import Array
from tf_eddpg.envs.pendulum import is_pendulum
from tf_eddpg.reporting.figures import save_figure
from tf_eddpg.runs.saved_policy import SavedPolicy

GRID_SIZE = 101
POOL_STYLES = {"diversity": ("black", "."), "high_error": ("magenta", "+")}


def draw_maps(policy: SavedPolicy, path: Path) -> None:
    size, has_angle = policy.interface.observation_size, False
    if size == 3:  # cosine, sine and angular velocity, if it is a pendulum
        with closing(policy.make_env()) as env:
            has_angle = is_pendulum(env)
    if size != 2 and not has_angle:
        raise UserError(f"maps need a pendulum or two observations, and this plant has {size}")

    def project(observations: Array) -> Array:
        if has_angle:
            cosine, sine, speed = observations.T[:3]
            return np.array([np.arctan2(sine, cosine), speed])
        return observations.T[:2]

    pools = {name: project(rows) for name, rows in _read_pool_observations(policy).items()}
    visited = np.hstack([project(policy.snapshot.visited_observations), *pools.values()])
    if not visited.size:
        raise UserError("this run has visited no states to map")
    x, y = np.meshgrid(*(np.linspace(axis.min(), axis.max(), GRID_SIZE) for axis in visited))
    columns = [np.cos(x), np.sin(x), y] if has_angle else [x, y]
    interface = policy.interface
    history = np.tile(interface.get_neutral_action(), (x.size, interface.action_history))
    observations = np.hstack([np.reshape(columns, (size, -1)).T, history]).astype(np.float32)
    actions = policy.create_batch_policy()(observations)
    values = np.asarray(policy.load_critic()([observations, actions]))

    figure = Figure((12, 4.6), layout="constrained")
    signals = interface.get_observation_signals()
    labels = ["angle (rad)", "speed (rad/s)"] if has_angle else list(map(str, signals))
    if has_angle and interface.observation_names:
        labels[1] = str(signals[2])
    action_title = (
        f"Action: {interface.get_action_signals()[0]}" if interface.has_labels else "Action"
    )
    panels = [(action_title, actions[:, 0], "coolwarm"), ("Value", values, "viridis")]
    for axes, (title, heights, colormap) in zip(figure.subplots(1, 2), panels, strict=True):
        figure.colorbar(axes.pcolormesh(x, y, heights.reshape(x.shape), cmap=colormap))
        axes.set_title(title, parse_math=False)
        axes.set_xlabel(labels[0], parse_math=False)
        axes.set_ylabel(labels[1], parse_math=False)
        for name, points in pools.items():
            color, marker = POOL_STYLES[name]
            label = f"{name.replace('_', '-')} pool ({points.shape[1]})"
            axes.scatter(*points, s=8, c=color, marker=marker, lw=0.5, alpha=0.6, label=label)
    if pools:
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    save_figure(figure, path)


def _read_pool_observations(policy: SavedPolicy) -> dict[str, Array]:
    checkpoint = policy.directory.read_checkpoint()
    buffer = {}
    if checkpoint:
        trainer = checkpoint.state["trainer"]
        buffer = trainer.get("model_trainer", trainer)["agent"]["replay_buffer"]
    names = [name for name in POOL_STYLES if name in buffer]
    return {name: buffer[name]["transitions"]["observations"] for name in names}
