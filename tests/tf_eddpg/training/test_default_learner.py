"""The default learner's additions to DDPG, outside the compiled update."""

import csv

import gymnasium as gym
import numpy as np
import pytest
from helpers import FakeEnv
from numpy.testing import assert_allclose, assert_array_equal
from training_helpers import (
    IDENTITY_NORMALIZATION,
    TRAINING_CONFIG,
    create_normalizer,
    create_replay_buffer,
    create_transitions,
    insert_transitions,
    open_trainer,
)

from tf_eddpg import Config, load_actor, load_critic, train_policy
from tf_eddpg.evaluation.schedule import choose_episode_count
from tf_eddpg.runs.directory import RunDirectory

SMALL_DEFAULTS = Config(hidden_sizes=(8,), batch_size=16, warmup_steps=100, progress=False)


def collect_actions(get_reward, **settings):
    """Returns `[episode, step]` actions of an untrained actor, which outputs almost zero."""
    config = TRAINING_CONFIG.replace(
        warmup_steps=0, total_steps=2_000, max_episode_steps=10, noise="gaussian", noise_scale=0
    ).replace(warmup_noise=5, eval_every=0, **settings)
    with open_trainer(config, lambda: FakeEnv(get_reward=get_reward)) as trainer:
        experience = trainer.collector.collect(trainer.agent.behavior_policy, 2_000, lambda: False)
    return experience.transitions.actions.reshape(-1, 10)


@pytest.mark.parametrize(
    ("get_reward", "share", "expected_share"),
    [
        pytest.param(lambda env, _: env.step_count, 0.25, 0.25, id="informative_rewards"),
        pytest.param(lambda env, _: 0.0, 0.25, 1, id="constant_rewards"),
        pytest.param(lambda _, action: 1 - 0.1 * action[0] ** 2, 0.25, 1, id="action_cost_only"),
        pytest.param(lambda env, _: 0.0, 0, 0, id="disabled"),
    ],
)
def test_collect_uses_wide_noise_in_share_of_episodes(get_reward, share, expected_share):
    actions = collect_actions(get_reward, wide_noise_share=share)
    assert (np.abs(actions).mean(axis=1) > 0.5).mean() == pytest.approx(expected_share, abs=0.08)


@pytest.mark.parametrize(("gamma", "expected"), [(0.9, [-10, 100]), (1, [-np.inf, np.inf])])
def test_get_value_bounds_counts_terminal_reward_once(gamma, expected):
    normalizer = create_normalizer(normalize_rewards=False)
    normalizer.update_statistics(create_transitions([0, 0, 0], [-1, 2, 100], [gamma, gamma, 0]))
    assert_allclose(normalizer.get_value_bounds(), expected, rtol=1e-5)


def test_snapshot_holds_moving_average_of_actor():
    config = TRAINING_CONFIG.replace(actor_averaging=0.25, eval_every=0, total_steps=200)
    with open_trainer(config) as trainer:
        initial_kernel = trainer.agent.learner.actor.online.get_weights()[0]
        trainer.train()
        state, kernel = trainer.agent.state_dict(), trainer.get_best_policy().actor_weights[0]
    first_kernel, second_kernel = state["behavior_actor"][0], state["last_block"]["actor"][0]
    expected = 0.75 * (0.75 * initial_kernel + 0.25 * first_kernel) + 0.25 * second_kernel
    assert_allclose(kernel, expected, atol=1e-6)


@pytest.mark.parametrize(("window", "expected_oldest_id"), [(None, 0), (200, 800)])
def test_refresh_forgets_outliers_older_than_diversity_window(window, expected_oldest_id):
    buffer = create_replay_buffer(diversity_window=window, diversity_size=200)
    for observations in ([1_000.0] + [0.0] * 199, np.linspace(0, 1, 800)):
        insert_transitions(buffer.storage, observations)
        buffer.refresh(0, IDENTITY_NORMALIZATION)
    assert buffer.diversity.ids.min() == expected_oldest_id


@pytest.mark.parametrize(
    ("time_limit", "expected"), [(50, 10), (200, 5), (1_000, 3), (10_000, 1), (None, 3)]
)
def test_choose_episode_count_falls_with_time_limit(time_limit, expected):
    assert choose_episode_count(time_limit) == expected


@pytest.mark.parametrize(
    ("time_limit", "expected_steps"),
    [(20, [2_000, 4_000, 6_000]), (200, [6_000]), (5_000, [6_000])],
)
def test_train_policy_skips_evaluations_beyond_step_budget(time_limit, expected_steps):
    settings = {"total_steps": 6_000, "warmup_steps": 6_000, "max_episode_steps": time_limit}
    run = train_policy(SMALL_DEFAULTS, env=FakeEnv, **settings)
    rows = csv.DictReader((run.path / "evaluations.csv").read_text().splitlines())
    assert [int(row["steps"]) for row in rows] == expected_steps


def test_default_learner_resumes_exactly_and_loads_scaled_critic():
    uninterrupted = train_policy(SMALL_DEFAULTS, total_steps=700)
    for total_steps in (333, 700):
        resumed = train_policy(SMALL_DEFAULTS, total_steps=total_steps, run_dir="resumed")
    expected, actual = (RunDirectory(run.path).read_policy() for run in (uninterrupted, resumed))
    assert_array_equal(actual.actor_weights[0], expected.actor_weights[0])

    env = gym.make("Pendulum-v1")
    starts = np.array([env.reset(seed=SMALL_DEFAULTS.eval_seed + i)[0] for i in range(5)])
    values = load_critic(resumed)([starts, load_actor(resumed)(starts).numpy()])
    assert np.mean(values) == pytest.approx(actual.evaluation.predicted_return, rel=1e-4)
