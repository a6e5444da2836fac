"""Environments that draw from the global generators, or that do not repeat from a seed."""

import logging
import random
from itertools import dropwhile, pairwise

import numpy as np
import pytest
from fake_plants import (
    EPISODE_STEPS,
    CallLog,
    GlobalRngDisturbanceHeater,
    NumpyGlobalRngHeater,
    PythonGlobalRngHeater,
    UnseedableHeater,
)
from run_files import HEATER_CONFIG, WARMUP_CONFIG, read_columns, read_results

from tf_eddpg import evaluate_policy, train_policy

# ruff: noqa: NPY002

GLOBAL_RNG_ENVS = [NumpyGlobalRngHeater, PythonGlobalRngHeater, GlobalRngDisturbanceHeater]


def seed_global_generators(seed):
    random.seed(seed)
    np.random.seed(seed)


def sample_global_generators():
    return random.random(), random.gauss(), np.random.random(), np.random.normal()


def get_action_pairs(episodes):
    """Returns the pairs of consecutive actions, without saturated ones, which recur by chance."""
    return {
        pair
        for episode in episodes
        for pair in pairwise(episode.actions)
        if max(map(abs, pair)) < 0.99
    }


def get_episodes_after_check(log):
    """The check is shorter than `EPISODE_STEPS`, so training starts at the first full episode."""
    episodes = dropwhile(lambda episode: len(episode.actions) < EPISODE_STEPS, log.episodes)
    return [episode for episode in episodes if episode.actions]


@pytest.fixture(autouse=True)
def restore_global_generators():
    python_state, numpy_state = random.getstate(), np.random.get_state()
    yield
    random.setstate(python_state)
    np.random.set_state(numpy_state)


@pytest.mark.parametrize("env", GLOBAL_RNG_ENVS)
def test_train_policy_gives_one_run_per_seed_with_global_rng(env, caplog):
    seed_global_generators(1)
    first_run = train_policy(HEATER_CONFIG, env=env)
    seed_global_generators(2)
    second_run = train_policy(HEATER_CONFIG, env=env)
    assert read_results(second_run) == read_results(first_run)
    assert "does not repeat" not in caplog.text


def test_train_policy_resumes_exactly_with_global_rng():
    env = GlobalRngDisturbanceHeater
    expected = read_results(train_policy(HEATER_CONFIG, env=env))
    train_policy(HEATER_CONFIG, env=env, run_dir="run", total_steps=400)
    assert read_results(train_policy(HEATER_CONFIG, env=env, run_dir="run")) == expected


def test_evaluate_policy_gives_one_score_per_seed_with_global_rng():
    run = train_policy(WARMUP_CONFIG, env=NumpyGlobalRngHeater)
    returns = evaluate_policy(run, episodes=3, seed=5).returns
    assert evaluate_policy(run, episodes=2, seed=6).returns == pytest.approx(returns[1:], rel=1e-4)
    assert len(set(returns)) == 3


@pytest.mark.parametrize("env", [NumpyGlobalRngHeater, PythonGlobalRngHeater])
def test_train_and_evaluate_policy_preserve_global_rng_state(env):
    # The first sample leaves a cached normal variate, which is part of each generator's state.
    seed_global_generators(1)
    sample_global_generators()
    expected = sample_global_generators()

    seed_global_generators(1)
    sample_global_generators()
    evaluate_policy(train_policy(WARMUP_CONFIG, env=env), episodes=2)
    assert sample_global_generators() == expected


def test_train_policy_warns_when_env_does_not_repeat(caplog):
    train_policy(WARMUP_CONFIG, env=UnseedableHeater)
    warnings = [
        record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING
    ]
    assert sum("does not repeat" in warning for warning in warnings) == 1


def test_train_policy_evaluates_unseedable_env_between_episodes_on_one_instance():
    log = CallLog(UnseedableHeater)
    run = train_policy(HEATER_CONFIG, env=log.env_class, total_steps=30 * EPISODE_STEPS)
    episodes = get_episodes_after_check(log)
    assert len({episode.instance for episode in episodes}) == 1
    assert {len(episode.actions) for episode in episodes} == {EPISODE_STEPS}
    assert read_columns(run, "episodes.csv")["length"] == [EPISODE_STEPS] * 30
    assert len(read_columns(run, "evaluations.csv")["steps"]) == 3


def test_train_policy_does_not_replay_actions_on_unseedable_env():
    log = CallLog(UnseedableHeater)
    config = HEATER_CONFIG.replace(run_dir="run", eval_every=0)
    train_policy(config, env=log.env_class, total_steps=500)
    earlier_pairs = get_action_pairs(get_episodes_after_check(log))
    log.episodes.clear()

    run = train_policy(config, env=log.env_class)
    assert run.summary["steps"] == config.total_steps
    assert earlier_pairs
    assert get_action_pairs(log.episodes) & earlier_pairs == set()
