import json
import os
import re
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from gymnasium import spaces
from helpers import STORED_DIRECTORY, TINY_CONFIG, FakeEnv

from export import export_policy, onnx_conversion
from export.verification import verify_controller
from serving import Policy, run_controller
from serving.contract.metadata import INTERFACE_KEY, PROVENANCE_KEY
from tf_eddpg import UserError, evaluate_policy, train_policy
from tf_eddpg.api import load_policy

STORED_RUN = STORED_DIRECTORY / "run_v1"
SPACES = {
    "unsorted dict, float64 matrix action": (
        spaces.Dict(
            [("z", spaces.Discrete(3, start=-1)), ("a", spaces.Box(-1e4, 1e4, (2, 2), np.float64))]
        ),
        spaces.Box(0.1, np.arange(1, 7).reshape(2, 3) + 0.3, dtype=np.float64),
    ),
    "tuple, one-sided action": (
        spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3]), spaces.Box(0, 1, ())]),
        spaces.Box(0, 1, (1,)),
    ),
    "discrete, scalar action": (spaces.Discrete(4), spaces.Box(-3, -1, ())),
}


def test_export_policy_follows_onnx_contract(tmp_path):
    run = train_policy(TINY_CONFIG)
    path = export_policy(run, "models/actor.onnx").path
    model = onnx.load(path)
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (8, [15])
    shapes = {
        tensor.name: [dim.dim_param or dim.dim_value for dim in tensor.type.tensor_type.shape.dim]
        for tensor in (*model.graph.input, *model.graph.output)
    }
    assert shapes == {"observation": ["batch", 3], "action": ["batch", 1]}
    properties = {entry.key: entry.value for entry in model.metadata_props}
    interface = json.loads(properties[INTERFACE_KEY])
    assert (interface["env"], interface["control_period"]) == ("Pendulum-v1", 0.05)
    assert json.loads(properties[PROVENANCE_KEY])["steps"] == run.summary["best_steps"]
    assert os.listdir("models") == ["actor.onnx"]
    assert not re.search(re.escape(bytes(tmp_path)) + rb"|site-packages|\.py\b", path.read_bytes())


@pytest.mark.parametrize("name", SPACES)
def test_export_policy_gives_trained_action_in_env_shape_and_dtype(name):
    observation_space, action_space = SPACES[name]

    def sample_observation(env):
        observation_space.seed(int(env.np_random.integers(2**31)))
        return observation_space.sample()

    env = partial(
        FakeEnv,
        *SPACES[name],
        5,
        sample_observation,
        lambda _, action: np.sin(3 * action).sum(),
    )
    run = train_policy(TINY_CONFIG, env=env, total_steps=200)
    policy = Policy(export_policy(run))
    observations = [env().reset(seed=seed)[0] for seed in range(10)]
    actions = [policy.act(observation) for observation in observations]
    assert {(a.dtype, a.shape) for a in actions} == {(action_space.dtype, action_space.shape)}
    assert all(map(action_space.contains, actions))
    inputs = np.float32([spaces.flatten(observation_space, value) for value in observations])
    expected = load_policy(run).create_batch_policy()(inputs)
    assert np.reshape(actions, expected.shape) == pytest.approx(expected, abs=1e-5)


def test_export_policy_selects_best_policy_after_collapse():
    goal = 0.7

    def get_reward(_, action):
        return -abs(action[0] - goal) - (goal < 0)

    def move_goal(progress):
        nonlocal goal
        goal = 0.7 if progress.steps < 900 else -0.7

    env = partial(FakeEnv, episode_steps=1, get_reward=get_reward)
    run = train_policy(TINY_CONFIG, env=env, total_steps=1800, replay_size=200, callback=move_goal)
    assert run.summary["best_steps"] <= 900
    assert Policy(export_policy(run)).act([0.0]) == pytest.approx(0.7, abs=0.2)


def test_export_policy_adds_past_actions_input():
    run = train_policy(TINY_CONFIG, action_history=2, action_delay=(0, 1), total_steps=200)
    path = export_policy(run).path
    assert [x.name for x in onnx.load(path).graph.input] == ["observation", "past_actions"]
    policy, observation = Policy(path), np.float32([1, 0, 0.5])
    first, second, third = (policy.act(observation) for _ in range(3))
    expected = load_policy(run).create_batch_policy()(np.hstack([observation, second, first])[None])
    assert third == pytest.approx(expected[0], abs=1e-5)
    policy.reset()
    assert policy.act(observation) == first != second
    served_returns = run_controller(policy, realtime=False, episodes=2, seed=4).returns
    assert served_returns == pytest.approx(evaluate_policy(run, episodes=2, seed=4).returns, 1e-3)


def test_export_policy_records_env_kwargs_and_time_limit():
    run = train_policy(TINY_CONFIG, env_kwargs={"g": 2.0}, max_episode_steps=30, total_steps=50)
    report = run_controller(export_policy(run), realtime=False, episodes=3, seed=5)
    assert report.ticks == 90
    assert report.returns == pytest.approx(evaluate_policy(run, episodes=3, seed=5).returns, 1e-4)
    nominal_score = evaluate_policy(run, episodes=3, seed=5, env_kwargs={"g": 10.0})
    assert abs(nominal_score.mean_return - report.mean_return) > 1


def test_export_policy_omits_local_path_in_env_kwargs():
    def create_env(log):
        return FakeEnv(episode_steps=3)

    run = train_policy(TINY_CONFIG, env=create_env, total_steps=10, env_kwargs={"log": "/home/a/b"})
    path = export_policy(run).path
    assert b"/home" not in path.read_bytes()
    with pytest.raises(UserError, match="give 'log' again"):
        run_controller(path, env=create_env)


def test_export_keeps_existing_file_when_verification_fails(monkeypatch):
    convert_to_onnx = onnx_conversion.convert_to_onnx

    def convert_with_error(actor, *arguments):
        return convert_to_onnx(lambda inputs: 0.99 * actor(inputs), *arguments)

    monkeypatch.setattr(onnx_conversion, "convert_to_onnx", convert_with_error)
    Path("actor.onnx").write_bytes(b"earlier model")
    with pytest.raises(UserError, match="export failed: actions differ"):
        export_policy(STORED_RUN)
    assert os.listdir() == ["actor.onnx"]
    assert Path("actor.onnx").read_bytes() == b"earlier model"


def test_verify_controller_refuses_another_policy():
    with pytest.raises(UserError, match="actions differ from the trained actor"):
        verify_controller(STORED_DIRECTORY / "actor_v1.onnx", load_policy(STORED_RUN))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "no run in runs/"),
        ((".",), "not a run directory"),
        ((STORED_RUN, "notes.txt"), "not an .onnx file"),
        ((STORED_RUN, "actor.onnx", "MountainCarContinuous-v0"), "does not fit"),
    ],
)
def test_export_policy_refuses_invalid_arguments(arguments, message):
    Path("notes.txt").write_text("notes")
    with pytest.raises(UserError, match=message):
        export_policy(*arguments)
    assert os.listdir() == ["notes.txt"]
    assert Path("notes.txt").read_text() == "notes"
