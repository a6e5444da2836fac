import numpy as np
import onnx
import pytest
from gymnasium import spaces
from helpers import FORMAT_1_MODEL

from serving import ObservationError, Policy, UserError
from serving.contract.metadata import VERSION_KEY
from serving.policy import create_session
from tests.serving.serving_helpers import (
    FORMAT_1_HISTORY_MODEL,
    TILTED_OBSERVATION,
    ConstantEnv,
    write_linear_model,
    write_pendulum_model,
)


@pytest.mark.parametrize(
    "observation",
    [
        [np.nan, 0, 0],
        np.float32([1, 0, np.inf]),
        np.float64([1, 0, 1e300]),
        [1, 0],
        1.0,
        np.ones((3, 3)),
        "abc",
        ["1"] * 3,
        {},
        None,
    ],
)
@pytest.mark.parametrize("method_name", ["act", "compute_action"])
def test_policy_rejects_malformed_observation(tmp_path, observation, method_name):
    with pytest.raises(ObservationError):
        getattr(Policy(write_pendulum_model(tmp_path)), method_name)(observation)


@pytest.mark.parametrize("format_version", [1, 2])
@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (np.float32([5, 0, 0]), r"observation\[0\] is 5, outside its limits \[-2, 2\]"),
        (np.int16([0, -730, 2100]), r"observation\[1\] is -730"),
        ([1, 0, 1e30], r"observation\[2\] is 1e\+30, outside its limits \[-16, 16\]"),
    ],
)
def test_act_rejects_out_of_range_observation(tmp_path, format_version, observation, message):
    policy = Policy(FORMAT_1_MODEL if format_version == 1 else write_pendulum_model(tmp_path))
    with pytest.raises(ObservationError, match=message):
        policy.act(observation)


def test_act_applies_hard_limits(tmp_path):
    policy = Policy(write_pendulum_model(tmp_path), observation_high=[np.inf, None, 3])
    assert abs(policy.act([1e30, 0, 3])) <= 2
    with pytest.raises(ObservationError, match=r"\[2\] is 3.5, outside its limits \[-16, 3\]"):
        policy.act([1, 0, 3.5])


@pytest.mark.parametrize(("format_version", "expected_count"), [(1, 1), (2, 0)])
def test_policy_recommends_export_only_for_format_1(
    tmp_path, caplog, format_version, expected_count
):
    Policy(FORMAT_1_MODEL if format_version == 1 else write_pendulum_model(tmp_path))
    assert caplog.text.count("export it again") == expected_count


class TableRow:
    """Converts to an object array, as a pandas row with mixed column types does."""

    def __array__(self, dtype=None, copy=None):
        return np.array([0.25, True], dtype=object)


@pytest.mark.parametrize(
    "observation", [[0.25, 1], np.array([np.array([0.25]), 1], dtype=object), TableRow()]
)
def test_act_accepts_array_like_observation(tmp_path, observation):
    assert Policy(write_linear_model(tmp_path, ConstantEnv())).act(observation).tolist() == [0.25]


def test_act_returns_new_array_on_each_call(tmp_path):
    policy = Policy(write_linear_model(tmp_path, ConstantEnv()))
    first_action = policy.act([0.25, 0])
    policy.act([0.5, 0])
    assert first_action.tolist() == [0.25]


def test_compute_action_takes_flat_vector_for_dict_space(tmp_path):
    space = spaces.Dict(level=spaces.Box(-1, 1, (1,)), mode=spaces.Discrete(2))
    policy = Policy(write_linear_model(tmp_path, ConstantEnv(observation_space=space)))
    assert policy.compute_action(np.array([0.5, 0, 1])).tolist() == [0.5]
    assert policy.act({"mode": 1, "level": [0.5]}).tolist() == [0.5]


def test_record_action_sets_history_newest_first_until_reset():
    session = create_session(FORMAT_1_HISTORY_MODEL.read_bytes())

    def compute_expected_action(past_actions):
        feeds = {"observation": [TILTED_OBSERVATION], "past_actions": np.float32([past_actions])}
        return session.run(None, feeds)[0][0]

    policy = Policy(FORMAT_1_HISTORY_MODEL)
    policy.record_action(np.array([1.5]))
    action = policy.act(TILTED_OBSERVATION)
    assert action == compute_expected_action([1.5, 0])
    assert policy.compute_action(TILTED_OBSERVATION) == compute_expected_action([action[0], 1.5])
    policy.reset()
    assert policy.compute_action(TILTED_OBSERVATION) == compute_expected_action([0, 0])


def remove_metadata(model_bytes):
    model = onnx.load_from_string(model_bytes)
    model.ClearField("metadata_props")
    return model.SerializeToString()


def flip_one_bit(model_bytes):
    data = bytearray(model_bytes)
    data[len(data) // 2] ^= 1
    return data


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda _: b"", "damaged"),
        (lambda model_bytes: model_bytes[:5000], "damaged"),
        (flip_one_bit, "checksum"),
        (remove_metadata, "no tf-eddpg metadata"),
    ],
)
def test_policy_rejects_corrupt_file(tmp_path, corrupt, message):
    path = tmp_path / "corrupt.onnx"
    path.write_bytes(corrupt(FORMAT_1_MODEL.read_bytes()))
    with pytest.raises(UserError, match=message):
        Policy(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"property_overrides": {VERSION_KEY: "99"}}, "format version 99"),
        ({"action_low": [3]}, "invalid action bounds"),
        ({"action_history": 2}, "damaged"),
    ],
)
def test_policy_rejects_invalid_metadata(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        Policy(write_pendulum_model(tmp_path, **changes))
