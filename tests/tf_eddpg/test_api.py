import importlib
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import REPOSITORY_ROOT, TINY_CONFIG, FakeEnv, run_python

from tf_eddpg import UserError, evaluate_policy, load_actor, load_critic, train_policy
from tf_eddpg.api import load_policy

GLOBAL_STATE_SCRIPT = """
import importlib, os, random, signal, sys
import numpy as np
from absl import flags

def get_state():
    prefixes = ("XLA", "KERAS", "TF_NUM", "ORT")
    variables = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    return variables, np.random.get_state()[1].sum(), handlers, random.getstate()

initial_state = get_state()
import export, serving, tf_eddpg, tf_eddpg.train
importlib.reload(tf_eddpg.train)
assert "tensorflow" not in sys.modules and "seed" not in flags.FLAGS
assert get_state() == initial_state
tf_eddpg.train_policy(total_steps=60, warmup_steps=0, hidden_sizes=(4,), progress=False)
assert get_state()[:-1] == initial_state[:-1]  # Keras itself draws a seed from `random`
"""


@pytest.mark.parametrize("name", ["export", "serving.contract", "tf_eddpg", "tf_eddpg.runs"])
def test_test_directories_do_not_shadow_packages(name):
    expected = REPOSITORY_ROOT.joinpath(*name.split("."), "__init__.py")
    assert Path(importlib.import_module(name).__file__).samefile(expected)


def test_import_and_train_policy_preserve_global_state():
    result = run_python("-c", GLOBAL_STATE_SCRIPT)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("settings", "step_count"), [({"stop_return": -5000}, 300), ({"total_episodes": 2}, 400)]
)
def test_train_policy_stops_early(settings, step_count):
    assert train_policy(TINY_CONFIG, **settings).summary["steps"] == step_count


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"replay_size": 10**12, "total_steps": 10**12}, r"--replay_size needs [\d,.]+ GB"),
        ({"hidden_sizes": (4096,) * 8}, "50,000,000"),
        ({"env": "Pendulm-v1"}, "Pendulum"),
        ({"env": "no_such_module:Thing-v0"}, "no_such_module"),
        ({"env_kwargs": {"gravity": 1}}, "gravity"),
        ({"randomize": {"step": 2}}, "not a numeric attribute"),
        ({"env": lambda: 1 / 0}, "cannot make the environment.*ZeroDivisionError"),
    ],
)
def test_train_policy_refuses_impossible_run_before_writing(settings, message):
    with pytest.raises(UserError, match=message):
        train_policy(TINY_CONFIG, **settings)
    assert os.listdir() == []


def test_train_policy_refuses_env_as_first_argument():
    with pytest.raises(UserError, match="env="):
        train_policy("Pendulum-v1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"get_reward": lambda env, _: np.nan if env.step_count == 250 else 1},
            "reward is nan at step 250",
        ),
        (
            {"get_observation": lambda env: np.float32([np.inf if env.step_count == 250 else 0])},
            r"observation\[0\] is inf at step 250",
        ),
    ],
)
def test_train_policy_keeps_checkpoint_when_value_is_not_finite(options, message):
    env = partial(FakeEnv, **options)
    with pytest.raises(UserError, match=message):
        train_policy(TINY_CONFIG, env=env, checkpoint_every=200, run_dir="run")
    assert os.listdir("run/checkpoints") == ["step_000000000200.npz"]


def test_load_actor_and_critic_reproduce_best_evaluation():
    run = train_policy(TINY_CONFIG, reward_scale=0.1)
    observations = evaluate_policy(run, episodes=2, seed=20_000).first_observations
    policy, actions = load_policy(run), np.asarray(load_actor(run)(observations))
    assert actions == pytest.approx(policy.create_batch_policy()(observations), abs=1e-5)
    expected_value = policy.snapshot.evaluation.predicted_return
    assert np.mean(load_critic(run)([observations, actions])) == pytest.approx(expected_value, 1e-4)
