import csv
import logging
from dataclasses import asdict

import numpy as np
import pytest
from gymnasium import spaces

from serving import ObservationError, Policy, UserError
from serving.contract.interface import PolicyInterface
from serving.contract.labels import derive_observation_names
from serving.contract.spaces import serialize_space
from tests.serving.serving_helpers import FakePlant, run_plant, write_pendulum_model
from tf_eddpg.envs.pendulum import PENDULUM_LABELS
from tf_eddpg.logs import LogSpec, read_logs

SCALAR, VECTOR = spaces.Box(0, 1, (1,)), spaces.Box(0, 1, (2,))


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (VECTOR, None),
        (spaces.Dict(a=SCALAR, b=VECTOR, c=spaces.Discrete(2)), ["a", "b_0", "b_1", "c_0", "c_1"]),
        (spaces.Dict(a=spaces.Dict(b=SCALAR), c=spaces.Tuple([SCALAR])), ["a_b", "c_0"]),
        (spaces.Dict(a=VECTOR, a_0=SCALAR), ["a_0", "a_1", "a_0_2"]),
        (spaces.Dict({"7": SCALAR, "a,\x1b": SCALAR}), ["_7", "a__"]),
    ],
)
def test_derive_observation_names_follows_dict_keys(space, expected):
    assert derive_observation_names(serialize_space(space)) == expected


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"observation_names": "ab"}, "list of strings"),
        ({"action_units": [1]}, "list of strings"),
        ({"observation_units": ["m"]}, "has 1 entries, but the flat observation has 2"),
        ({"observation_names": ["a", "a"]}, "duplicate"),
        ({"action_names": [""]}, "empty"),
        ({"action_names": ["\x1b[2J"]}, "printable"),
        ({"action_units": ["m" * 81]}, "at most 80"),
    ],
)
def test_from_json_refuses_invalid_labels(changes, cause):
    space = serialize_space(VECTOR)
    interface = PolicyInterface(space, [1], "float32", [-1], [1], 0, None, "", {}, None)
    with pytest.raises(ValueError, match=cause):
        PolicyInterface.from_json(asdict(interface) | changes)


def test_act_names_observation_outside_limits(tmp_path):
    policy = Policy(write_pendulum_model(tmp_path, **PENDULUM_LABELS))
    with pytest.raises(ObservationError, match=r"^speed \(observation\[2\]\) is 70 rad/s,"):
        policy.act([1, 0, 70])


def test_run_controller_labels_dry_run(tmp_path, caplog):
    caplog.set_level(logging.INFO, logger="serving")
    model = write_pendulum_model(tmp_path, **PENDULUM_LABELS)
    run_plant(model, FakePlant([1, 0, 0.5]), steps=1, dry_run=True)
    assert "sin_angle=0.000, speed=0.500 rad/s -> action torque=" in caplog.text


def test_run_controller_names_action_with_invalid_safe_action(tmp_path):
    model = write_pendulum_model(tmp_path, **PENDULUM_LABELS)
    with pytest.raises(UserError, match=r"torque \(action\[0\]\)"):
        run_plant(model, FakePlant(), safe_action=9)


def test_run_controller_appends_labeled_columns_as_text(tmp_path):
    labels = PENDULUM_LABELS | {"observation_names": ["=1+1", "a;=2", "reward"]}
    model, path = write_pendulum_model(tmp_path, **labels), tmp_path / "ticks.csv"
    run_plant(model, FakePlant([1, 0, 0.5]), steps=1, log=path)
    (row,) = csv.DictReader(path.read_text("utf-8").splitlines())
    assert list(row)[-6:-3] == ["inference_us", "observed =1+1", "observed a_=2"]
    assert row["observation_2"] == row["observed reward (rad/s)"] == "0.5"
    assert row["sent_0"] == row["sent torque (N·m)"]


@pytest.mark.parametrize("labels", [{}, PENDULUM_LABELS, {"action_names": ["#0"]}])
def test_read_logs_returns_values_and_labels_of_tick_log(tmp_path, labels):
    model, path = write_pendulum_model(tmp_path, **labels), tmp_path / "ticks.csv"
    readings = [[1, 0, 0.5], [1, 0, 0.25]]
    run_plant(model, FakePlant(*readings), steps=2, log=path)
    contents = read_logs(str(path), LogSpec())
    np.testing.assert_array_equal(contents.trajectories[0].observations, readings)
    assert contents.labels == labels
