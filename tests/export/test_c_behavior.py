"""The compiled code, compared with `serving`."""

import math
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from c_helpers import C_EXPORT_MARKS, STRICT_FLAGS, CompiledPolicy, export_model, run_tool
from gymnasium import spaces
from onnx import helper, numpy_helper

from export.c.reference import Status
from tests.serving.serving_helpers import (
    FORMAT_1_HISTORY_MODEL,
    ConstantEnv,
    FakePlant,
    run_plant,
    write_linear_model,
    write_pendulum_model,
)

pytestmark = C_EXPORT_MARKS
LIMITS = {"safe_action": 0.25, "max_change": 0.4, "observation_high": "auto,auto,0.1"}


@pytest.fixture(scope="module")
def history_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("history")
    model_path = write_pendulum_model(directory, FORMAT_1_HISTORY_MODEL)
    export_model(model_path, directory / "actor.c", **LIMITS)
    return directory


@pytest.fixture(scope="module")
def fast_math_policy(history_directory, tmp_path_factory):
    directory = shutil.copytree(history_directory, tmp_path_factory.mktemp("fast") / "copy")
    return CompiledPolicy(directory / "actor.c", "-O3", "-ffast-math")


def write_model_with_layers(directory, *operators):
    """Writes a linear model with `operators` between its product and its clipping."""
    path = write_linear_model(directory, ConstantEnv())
    model = onnx.load(path)
    model.graph.initializer.append(numpy_helper.from_array(np.float32([0.5]), "half"))
    name = "product"
    for index, (operator, *other_inputs) in enumerate(operators, 1):
        node = helper.make_node(operator, [name, *other_inputs], [f"*/{index}"], name=f"*/{index}")
        model.graph.node.insert(index, node)
        name = node.output[0]
    model.graph.node[-2].input[0] = name
    onnx.save(model, path)
    return path


def test_act_matches_controller_with_history_faults_and_rate_limit(history_directory):
    readings = np.random.default_rng(1).uniform(-1, [1, 1, 0.1], (30, 3)).astype(np.float32)
    readings[7, 0], readings[15, 2], readings[22, 1] = np.nan, 0.2, -2.5
    plant = FakePlant(*readings)
    run_plant(history_directory / "actor.onnx", plant, steps=len(readings), **LIMITS)
    policy = CompiledPolicy(history_directory / "actor.c")
    statuses, actions = np.array([policy.act(reading) for reading in readings]).T
    assert np.flatnonzero(statuses).tolist() == [7, 15, 22]
    np.testing.assert_allclose(actions, plant.sent_actions[: len(readings)], atol=1e-5)


@pytest.mark.parametrize(
    ("speed", "expected_status"),
    [
        (np.nan, Status.OBSERVATION_NOT_FINITE),
        (np.inf, Status.OBSERVATION_NOT_FINITE),
        (-np.inf, Status.OBSERVATION_NOT_FINITE),
        (0.100001, Status.OBSERVATION_OUT_OF_RANGE),
        (-16.1, Status.OBSERVATION_OUT_OF_RANGE),
    ],
)
def test_act_returns_safe_action_under_fast_math(fast_math_policy, speed, expected_status):
    assert fast_math_policy.act([1, 0, 0.1])[0] == Status.OK
    assert fast_math_policy.act([1, 0, speed]) == (expected_status, 0.25)


def test_act_accepts_drift_and_rejects_jump(tmp_path):
    env = ConstantEnv(observation_space=spaces.Box(-np.inf, np.inf, (2,)))
    model_path = write_linear_model(tmp_path, env, [[-1, -1], [1, 1]])
    export_model(model_path, tmp_path / "actor.c")
    policy = CompiledPolicy(tmp_path / "actor.c")
    positions = [1000, *range(0, 1001, 100), 2000, -1000]
    statuses = [policy.act([0.5, position])[0] for position in positions]
    assert np.flatnonzero(statuses).tolist() == [0, 12, 13]


def test_act_returns_safe_action_when_network_computes_nan(tmp_path):
    export_model(write_model_with_layers(tmp_path, ["Sqrt"]), tmp_path / "actor.c")
    policy = CompiledPolicy(tmp_path / "actor.c")
    assert policy.act([0.25, 0]) == (Status.OK, 0.5)
    assert policy.act([-0.25, 0]) == (Status.ACTION_NOT_FINITE, 0)


def test_export_c_translates_activations_and_residual_connection(tmp_path):
    layers = ["Sigmoid"], ["Mul", "product"], ["Erf"], ["Add", "product"], ["Mul", "half"]
    model_path = write_model_with_layers(tmp_path, *layers)
    export_model(model_path, tmp_path / "actor.c")
    expected_action = 0.5 * (0.8 + math.erf(0.8 / (1 + math.exp(-0.8))))
    assert CompiledPolicy(tmp_path / "actor.c").act([0.8, 0])[1] == pytest.approx(expected_action)


@pytest.mark.parametrize(("safe_action", "expected_result"), [("0.25f", 0), ("0.26f", 1)])
def test_selftest_detects_changed_constant(
    history_directory, tmp_path, safe_action, expected_result
):
    directory = shutil.copytree(history_directory, tmp_path / "copy")
    source_path, program = directory / "actor.c", directory / "selftest"
    source_path.write_text(source_path.read_text().replace("{0.25f}", f"{{{safe_action}}}"))
    sources = source_path, directory / "actor_selftest.c"
    run_tool("cc", *STRICT_FLAGS, "-DACTOR_SELFTEST_MAIN", *sources, "-lm", "-o", program)
    assert min(subprocess.run([program]).returncode, 1) == expected_result
