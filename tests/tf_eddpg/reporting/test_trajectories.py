import numpy as np
import pytest
from gymnasium import spaces

from serving.contract.interface import PolicyInterface
from serving.contract.spaces import serialize_space
from tf_eddpg.evaluation.trajectory import Trajectory
from tf_eddpg.reporting.trajectories import create_trajectory_figure


def create_figure(space, period=None, name="policy"):
    interface = PolicyInterface(
        serialize_space(space), [1], "float32", [-1], [1], 0, period, "", {}, None
    )
    trajectory = Trajectory([np.ones(spaces.flatdim(space))] * 3, [np.zeros(1)] * 2, [0.0] * 2)
    return create_trajectory_figure({name: trajectory}, interface)


@pytest.mark.parametrize(
    ("period", "expected_label", "expected_times"),
    [(0.5, "time (s)", [0, 0.5, 1]), (None, "step", [0, 1, 2])],
)
def test_create_trajectory_figure_uses_seconds_if_known(period, expected_label, expected_times):
    axes = create_figure(spaces.Box(0, 1, (2,)), period).axes
    assert axes[-1].get_xlabel() == expected_label
    assert axes[0].lines[0].get_xdata().tolist() == expected_times


def test_create_trajectory_figure_shows_every_field_of_large_space():
    figure = create_figure(spaces.Dict(lidar=spaces.Box(0, 1, (99,)), mode=spaces.Discrete(3)))
    titles = [axes.get_title("left") for axes in figure.axes]
    assert titles[-4:] == ["observation['lidar'][25]", "observation['mode']", "action[0]", "reward"]
    assert figure.get_suptitle() == "27 of 100 observations, 1 of 1 actions"


def test_create_trajectory_figure_does_not_parse_names_as_math():
    figure = create_figure(spaces.Dict({"$x^^$": spaces.Discrete(2)}), name="_$y^^$")
    figure.draw_without_rendering()
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_$y^^$"]
