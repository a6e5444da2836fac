import re
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from export import export_policy
from serving.common.settings import get_settings
from serving.contract.environments import make_env
from tf_eddpg import Config, Run, UserError, evaluate, train, train_policy
from tf_eddpg.envs.vector import SyncVectorEnv
from tf_eddpg.evaluation.diagnostics import (
    Diagnostics,
    diagnose_policy,
    diagnose_trend,
    diagnose_values,
    is_goal_termination,
)
from tf_eddpg.evaluation.rollout import run_episodes

CONFIG = Config(
    total_steps=200,
    warmup_steps=100,
    updates_per_step=1,
    block_size=50,
    hidden_sizes=(4,),
    batch_size=8,
    eval_every=200,
    eval_episodes=3,
    gamma=0.99,
    progress=False,
)
HEALTHY = Diagnostics(
    episode_length=200, terminated_share=0, failure_share=0, saturation=0.1, relative_chatter=0.02
)


class CountdownEnv(gym.Env):
    """Observes the step count, has a growing cost, and terminates after a random length."""

    observation_space = gym.spaces.Box(0, 100, (1,))
    action_space = gym.spaces.Box(-2, 2, (1,))

    def __init__(self, lengths=(10, 20), final_info=None):
        self.lengths, self.final_info = lengths, final_info or {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.length = 0, self.np_random.choice(self.lengths)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        terminated = self.step_count == self.length
        info = self.final_info if terminated else {}
        return np.float32([self.step_count]), -self.step_count, terminated, False, info


def measure_policy(policy, length=80, bounds=(-2, 2), time_limit=None, final_info=None):
    source = partial(CountdownEnv, [length], final_info)
    envs = SyncVectorEnv([make_env(source, {}, time_limit)])
    bounds = np.reshape(bounds, (2, 1)).astype(float)
    return run_episodes(envs, policy, [0], gamma=0.9, action_bounds=bounds).diagnostics


@pytest.mark.parametrize(
    ("policy", "length", "bounds", "expected"),
    [
        (lambda steps: 2.0 * (steps >= 55), 80, (-2, 2), (0.5, 0.01)),
        (lambda steps: 2.0 * (steps < 10), 80, (-2, 2), (0, 0)),
        (lambda steps: -2.0 * (steps < 2), 5, (-2, 2), (0.4, 0.125)),
        (lambda steps: steps % 2, 80, (-2, 2), (0, 0.25)),
        (np.zeros_like, 80, (0, 2), (0, 0)),
        (np.ones_like, 80, (1, 1), (0, 0)),
    ],
    ids=["late", "before tail", "short episode", "alternating", "off", "constant action"],
)
def test_run_episodes_measures_saturation_and_relative_chatter(policy, length, bounds, expected):
    diagnostics = measure_policy(policy, length, bounds)
    assert (diagnostics.saturation, diagnostics.relative_chatter) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (4, 1, 1, None, 16)),
        ({"final_info": {"is_success": np.True_}}, (4, 1, 0, 1, 0)),
        ({"final_info": {"is_success": 0.0}}, (4, 1, 1, 0, 16)),
        ({"time_limit": 3}, (3, 0, 0, None, 0)),
    ],
)
def test_run_episodes_classifies_episode_end(options, expected):
    diagnostics = measure_policy(np.zeros_like, length=4, **options)
    assert (
        diagnostics.episode_length,
        diagnostics.terminated_share,
        diagnostics.failure_share,
        diagnostics.success_share,
        diagnostics.termination_incentive,
    ) == pytest.approx(expected)


def test_run_episodes_refuses_success_array():
    with pytest.raises(UserError, match=r"is_success.*single bool"):
        measure_policy(np.zeros_like, final_info={"is_success": np.ones(2)})


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ([-0.1, -0.1, 99.9], True),
        ([0, 0, 1], True),
        ([-1, -1, -1], True),
        ([-3, -1, -0.05], True),
        ([-9, -8, -7], False),
        ([-1, -1, -100], False),
        ([1, 1, 1], False),
        ([1, 1, 0], False),
        ([0, 0, 0], False),
    ],
)
def test_is_goal_termination_distinguishes_goal_from_failure(rewards, expected):
    assert is_goal_termination(np.array(rewards, float)) is expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"saturation": 0.9}, ["saturation"]),
        ({"saturation": 0.9, "relative_chatter": 0.6}, ["chatter"]),
        ({"saturation": 1, "terminated_share": 1}, []),
        ({"relative_chatter": 0.6, "episode_length": 5}, []),
        ({"failure_share": 0.3, "terminated_share": 0.3}, ["early_termination"]),
    ],
)
def test_diagnose_policy_warns_with_defined_flags(changes, expected):
    warnings = diagnose_policy(replace(HEALTHY, **changes))
    assert list(warnings) == expected
    assert set(re.findall(r"--(\w+)", " ".join(warnings.values()))) <= set(get_settings(Config))


@pytest.mark.parametrize(
    ("predicted_return", "expected"),
    [(-150, False), (20, False), (300, True), (-1e4, True), (np.nan, True)],
)
def test_diagnose_values_allows_bootstrapping_past_time_limit(predicted_return, expected):
    warnings = diagnose_values(predicted_return, np.array([-20, -5]), np.array([10, 10]), 0.99)
    assert bool(warnings) is expected


@pytest.mark.parametrize(
    ("mean_returns", "expected"),
    [
        ([-1200, -900, -600, -300], True),
        ([-1200, -170, -160, -155], False),
        ([-150.2, -150.1, -150], False),
        ([-1200, -150, -900, -160], False),
        ([-1200, -150], False),
    ],
)
def test_diagnose_trend_detects_rising_score(mean_returns, expected):
    assert bool(diagnose_trend(mean_returns)) is expected


def test_commands_report_deliberate_termination(capsys):
    env = f"{__file__}:CountdownEnv"
    train.main(CONFIG.replace(env=env, run_dir="run", device="auto"))
    assert re.search("terminated 100%.*on purpose", capsys.readouterr().out, re.S)
    evaluate.main(evaluate.EvaluateSettings(run_dir="run", env=env, episodes=2))
    assert re.search("terminated 100%.*on purpose", capsys.readouterr().out, re.S)
    assert "on purpose" in str(export_policy("run"))


@pytest.mark.parametrize(
    ("env_kwargs", "expected_success"),
    [({"final_info": {"is_success": True}}, 1), ({"lengths": [10]}, None)],
    ids=["success", "fixed length"],
)
def test_train_policy_accepts_intended_termination(env_kwargs, expected_success):
    run = train_policy(CONFIG, env=partial(CountdownEnv, **env_kwargs))
    diagnostics = run.summary["diagnostics"]
    assert (diagnostics["terminated_share"], diagnostics["success_share"]) == (1, expected_success)
    assert 0 <= diagnostics["saturation"] <= 1
    assert run.summary["warnings"] == {}
    header = (run.path / "evaluations.csv").read_text().splitlines()[0]
    assert "predicted_return,seconds,episode_length,terminated_share" in header


def test_format_extension_command_doubles_limits_and_names_user_env():
    config = CONFIG.replace(env="rig.py:Rig", total_episodes=7)
    assert train.format_extension_command(Run("run", {}, config.env, config)) == (
        "python -m tf_eddpg.train --run_dir=run --total_steps=400 --total_episodes=14 "
        "--env=rig.py:Rig"
    )


def test_format_extension_command_repeats_real_plant_and_functions():
    config = CONFIG.replace(port="COM3", reward_function="task:reward", reset_function="task:reset")
    assert train.format_extension_command(Run("run", {}, "", config)).endswith(
        " --port=COM3 --reward_function=task:reward --reset_function=task:reset"
    )
