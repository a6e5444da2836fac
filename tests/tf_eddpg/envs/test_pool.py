import os
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import TINY_CONFIG, FakeEnv
from run_helpers import read_transitions

from tf_eddpg import UserError, evaluate_policy, train_policy
from tf_eddpg.ddpg.policy import ActionRescaler
from tf_eddpg.training.builder import open_envs

WARMUP_CONFIG = TINY_CONFIG.replace(total_steps=60, eval_every=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action_space": spaces.Discrete(2)}, r"Discrete\(2\).*Box"),
        ({"action_space": spaces.Box(0, 5, (1,), int)}, "Box of floats"),
        ({"action_space": spaces.Box(-np.inf, np.inf, (1,))}, "--action_low and --action_high"),
        ({"observation_space": spaces.Box(0, 255, (64, 64, 3), np.uint8)}, "image.*Dict or Tuple"),
        ({"observation_space": spaces.Text(5)}, "Text.*not supported"),
    ],
)
def test_train_policy_refuses_unsupported_space_before_writing(options, message):
    with pytest.raises(UserError, match=message):
        train_policy(WARMUP_CONFIG, env=partial(FakeEnv, **options))
    assert os.listdir() == []


def test_train_policy_refuses_vector_env():
    with pytest.raises(UserError, match="num_envs"):
        train_policy(WARMUP_CONFIG, env=lambda: gym.make_vec("Pendulum-v1", 2))


def test_open_envs_takes_missing_action_bounds_from_settings():
    env = partial(FakeEnv, action_space=spaces.Box(-np.inf, np.inf, (2,)))
    with open_envs(WARMUP_CONFIG.replace(action_low=-1, action_high=(2, 3)), env) as pool:
        assert (pool.interface.action_low, pool.interface.action_high) == ([-1, -1], [2, 3])


def test_action_rescaler_reaches_both_env_bounds():
    bounds = np.float32([[0, -5], [1, 20]])
    with open_envs(WARMUP_CONFIG, partial(FakeEnv, action_space=spaces.Box(*bounds))) as pool:
        actions = ActionRescaler(pool.interface)(np.float32([[-1, -1], [1, 1]]))
    assert np.array_equal(actions, bounds)


def test_train_policy_stores_copies_of_arrays_that_env_mutates():
    def overwrite_action(_, action):
        reward, action[:] = float(action[0]), 9
        return reward

    def create_env():
        buffer = np.zeros(1, np.float32)
        return FakeEnv(
            episode_steps=5,
            get_observation=lambda env: buffer.fill(env.step_count) or buffer,
            get_reward=overwrite_action,
        )

    transitions = read_transitions(train_policy(WARMUP_CONFIG, env=create_env))
    assert transitions["observations"].ravel().tolist() == [0, 1, 2, 3, 4] * 12
    assert np.array_equal(transitions["actions"].ravel(), transitions["rewards"])


@pytest.mark.parametrize("subprocess_envs", [False, True])
def test_train_policy_stores_no_transition_across_reset(subprocess_envs):
    config = WARMUP_CONFIG.replace(num_envs=2, n_step=3, max_episode_steps=7)
    config = config.replace(env="helpers:FakeEnv")
    transitions = read_transitions(train_policy(config, subprocess_envs=subprocess_envs))
    start, end = transitions["observations"].ravel(), transitions["next_observations"].ravel()
    assert np.array_equal(end, np.minimum(start + 3, 7))
    assert transitions["discounts"] == pytest.approx(0.99 ** (end - start))
    if subprocess_envs:
        np.testing.assert_equal(transitions, read_transitions(train_policy(config)))


def test_train_policy_reports_dead_env_process():
    with pytest.raises(UserError, match="process died"):
        train_policy(WARMUP_CONFIG, env="helpers:create_crashing_env", subprocess_envs=True)


def test_train_policy_truncates_endless_episode_with_warning(caplog):
    run = train_policy(WARMUP_CONFIG, env=FakeEnv, eval_every=60, eval_episodes=1)
    assert run.summary["best_return"] == 10_000
    assert "--max_episode_steps" in caplog.text


@pytest.mark.parametrize("time_limit", [1, 2, 3])
def test_train_policy_trains_and_resumes_with_short_time_limit(time_limit):
    config = TINY_CONFIG.replace(max_episode_steps=time_limit, n_step=3, run_dir="run")
    train_policy(config, total_steps=200)
    run = train_policy(config, total_steps=300)
    assert (run.summary["episodes"], run.summary["updates"]) == (300 // time_limit, 200)
    assert evaluate_policy(run, episodes=2).lengths.tolist() == [time_limit] * 2
