"""Constructor arguments, time limits and domain randomization, in training and evaluation."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from fake_plants import EPISODE_STEPS, CallLog, Heater
from gymnasium import wrappers
from helpers import TINY_CONFIG, run_python
from run_files import WARMUP_CONFIG, read_columns

from tf_eddpg import UserError, evaluate_policy, train_policy

ENV_ID = "fake_plants:Heater-v0"
LIMITED_FACTORIES = {
    "outer_limit": lambda: wrappers.TimeLimit(Heater(), EPISODE_STEPS),
    "inner_limit": lambda: wrappers.RecordEpisodeStatistics(gym.make("Heater-v0")),
}


@pytest.fixture(scope="module")
def heater_run(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("run")
    return train_policy(TINY_CONFIG, env=ENV_ID, env_kwargs={"gain": 1.5}, run_dir=run_dir)


def test_evaluate_policy_merges_env_kwargs_over_stored_ones(heater_run):
    nominal = evaluate_policy(heater_run, episodes=3).returns
    actual = evaluate_policy(heater_run, episodes=3, env_kwargs={"error_weight": 3.0}).returns
    assert actual == pytest.approx(3 * nominal)


def test_evaluate_policy_passes_env_kwargs_to_factory():
    run = train_policy(WARMUP_CONFIG, env=Heater)
    expected = evaluate_policy(run, partial(Heater, disturbance=2.0), episodes=3).returns
    actual = evaluate_policy(run, episodes=3, env_kwargs={"disturbance": 2.0}).returns
    assert actual == pytest.approx(expected)


def test_evaluate_command_applies_env_kwargs(heater_run):
    nominal = evaluate_policy(heater_run, episodes=3).mean_return
    flags = [f"--run_dir={heater_run.path}", f"--env={ENV_ID}", "--episodes=3"]
    result = run_python("-m", "tf_eddpg.evaluate", *flags, "--env_kwargs=error_weight=3")
    assert f"mean return: {3 * nominal:.2f}" in result.stdout, result.stderr


@pytest.mark.parametrize("episode_steps", [7, 60])
def test_evaluate_policy_applies_max_episode_steps(episode_steps):
    log = CallLog()
    run = train_policy(WARMUP_CONFIG, env=log.env_class)
    log.episodes.clear()
    evaluate_policy(run, episodes=2, max_episode_steps=episode_steps)
    lengths = [len(episode.actions) for episode in log.episodes]
    assert lengths.count(episode_steps) >= 2
    assert EPISODE_STEPS not in lengths


@pytest.mark.parametrize(
    ("keywords", "name"),
    [
        ({"gamma": 0.5}, "gamma"),
        ({"total_steps": 10}, "total_steps"),
        ({"sensor_nois": 0.1}, "sensor_nois"),
        ({"env_kwargs": {"gian": 1.0}}, "gian"),
    ],
    ids=["gamma", "total_steps", "misspelled_keyword", "misspelled_env_kwarg"],
)
def test_evaluate_policy_refuses_inapplicable_keyword(keywords, name, heater_run):
    with pytest.raises(UserError, match=name):
        evaluate_policy(heater_run, episodes=1, **keywords)


@pytest.mark.parametrize("env", LIMITED_FACTORIES.values(), ids=LIMITED_FACTORIES)
def test_train_policy_lengthens_time_limit_of_factory(env):
    run = train_policy(WARMUP_CONFIG, env=env, max_episode_steps=40, total_steps=80)
    assert read_columns(run, "episodes.csv")["length"] == [40, 40]


@pytest.mark.parametrize("value", [0, 0.0, np.zeros(())], ids=["int", "float", "array"])
def test_train_policy_refuses_to_randomize_zero_attribute(value):
    env = partial(Heater, disturbance=value)
    with pytest.raises(UserError, match="zero") as error:
        train_policy(WARMUP_CONFIG, env=env, randomize={"disturbance": [0.5, 1.5]})
    assert "disturbance" in str(error.value)


def test_evaluate_policy_refuses_to_randomize_zero_attribute(heater_run):
    with pytest.raises(UserError, match="zero"):
        evaluate_policy(heater_run, episodes=1, randomize={"disturbance": 1.5})


def test_train_policy_updates_derived_mujoco_constants():
    pytest.importorskip("mujoco")
    subtree_masses = []

    class RecordSubtreeMass(gym.Wrapper):
        def step(self, action):
            subtree_masses.append(self.unwrapped.model.body_subtreemass.copy())
            return self.env.step(action)

    with gym.make("InvertedPendulum-v5") as nominal_env:
        expected = 1.5 * nominal_env.unwrapped.model.body_subtreemass
    # `model.body_mass` is zero for the world body only, so it is not refused as a zero attribute.
    train_policy(
        WARMUP_CONFIG,
        env=lambda: RecordSubtreeMass(gym.make("InvertedPendulum-v5")),
        randomize={"model.body_mass": 1.5},
    )
    training_masses = np.array(subtree_masses[-WARMUP_CONFIG.total_steps :])
    assert training_masses == pytest.approx(np.tile(expected, (WARMUP_CONFIG.total_steps, 1)))
