import random
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_CONFIG, FakeEnv
from real_plant_helpers import CountingPlant, create_untimed_env
from run_helpers import read_files
from training_helpers import build_sequential_critic

from tf_eddpg import UserError, train_policy
from tf_eddpg.runs.directory import RunDirectory

# It ends before the first update, so nothing is compiled.
CONFIG = TINY_CONFIG.replace(run_dir="run", total_steps=10, eval_every=0)


def compute_reward(observation, action, next_observation):
    return float(next_observation[0])


def compute_capped_reward(observation, action, next_observation):
    return min(float(next_observation[0]), 6)


def create_termination_function(limit):
    return lambda observation, action, next_observation: next_observation[0] >= limit


def train_with_logs(total_steps, **functions):
    rows = "".join(f"{step},0.5\n" for step in range(12))
    Path("log.csv").write_text(f"observation,action\n{rows}")
    return train_policy(CONFIG, env=FakeEnv, logs="log.csv", total_steps=total_steps, **functions)


def train_on_plant(total_steps, **functions):
    env = partial(create_untimed_env, CountingPlant(), **functions)
    return train_policy(CONFIG, env=env, total_steps=total_steps)


@pytest.mark.parametrize("train", [train_with_logs, train_on_plant])
def test_train_policy_refuses_to_resume_with_edited_function(train):
    functions = {
        "reward_function": compute_reward,
        "termination_function": create_termination_function(9),
    }
    train(10, **functions)
    assert train(11, **functions).summary["steps"] == 11
    files = read_files("run")
    for name, edited_function in (
        ("reward_function", compute_capped_reward),
        ("termination_function", create_termination_function(8)),
        ("termination_function", create_termination_function(10)),
    ):
        with pytest.raises(UserError, match=f"^--{name} has changed since run was.*--init_from"):
            train(12, **functions | {name: edited_function})
    assert read_files("run") == files


def test_train_policy_resumes_with_random_reward_function():
    for total_steps in (10, 11):
        run = train_on_plant(total_steps, reward_function=lambda *_: random.random())
    assert run.summary["steps"] == 11


def test_train_policy_resumes_with_stateful_reward_function():
    actions = [0.0]

    def compute_action_change(observation, action, next_observation):
        actions.append(action[0])
        return np.abs(actions[-1] - actions[-2])

    for total_steps in (10, 11):
        run = train_on_plant(total_steps, reward_function=compute_action_change)
    assert run.summary["steps"] == 11


def test_run_config_names_only_given_factories():
    reference = "training_helpers:build_sequential_critic"
    assert train_policy(CONFIG, critic_factory=reference).config.critic_factory == reference
    directory, stored_reference = RunDirectory("run"), "stored_models.py:build_critic"
    Path("stored_models.py").write_text("raise AssertionError('imported')\n")
    directory.write_config(directory.read_config().replace(critic_factory=stored_reference))

    resumed = train_policy(run_dir="run", progress=False)
    assert train_policy(resumed.config, total_steps=11).summary["steps"] == 11
    assert directory.read_config().critic_factory == stored_reference
    with pytest.raises(UserError, match=r"^--critic_factory .* give it again"):
        train_policy(resumed.config, run_dir="other")


def test_run_config_requires_python_factory_for_new_run():
    run = train_policy(CONFIG, critic_factory=build_sequential_critic)
    shutil.rmtree(run.path)
    with pytest.raises(UserError, match=r"^--critic_factory .* give it again"):
        train_policy(run.config)
