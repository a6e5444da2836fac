import csv
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from export import export_policy
from serving import Policy
from tf_eddpg import Config, UserError, evaluate_policy, train_policy
from tf_eddpg.runs.directory import RunDirectory

CONFIG = Config(
    hidden_sizes=(16, 16),
    batch_size=32,
    warmup_steps=200,
    model_steps=1_000,
    model_updates=250,
    model_hidden_sizes=(16,),
    max_episode_steps=30,
    progress=False,
)
MODEL_BASED = CONFIG.replace(model_based=True, total_steps=340)


class Lag(gym.Env):
    """A first-order lag to be driven to zero. Doing nothing scores about -9."""

    observation_space = gym.spaces.Box(-3, 3, (1,))
    action_space = gym.spaces.Box(-2, 2, (1,))
    dt = 0.1
    step_count = 0  # of all instances

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1)
        return np.float32([self.position]), {}

    def step(self, action):
        Lag.step_count += 1
        self.position = 0.97 * self.position + 0.1 * float(action[0])
        return np.float32([self.position]), -abs(self.position), False, False, {}


def compute_reward(observation, action, next_observation):
    return -abs(next_observation[0])


def write_log(path="log.csv", has_rewards=False, row_count=300):
    env, rng = Lag(), np.random.default_rng(0)
    observation, _ = env.reset(seed=0)
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["time", "observation_0", "action_0", *["reward"] * has_rewards])
        for step in range(row_count):
            action = rng.uniform(-2, 2, 1)
            next_observation, reward, *_ = env.step(action)
            writer.writerow([step / 10, observation[0], action[0], *[reward] * has_rewards])
            observation = next_observation


def read_checkpoint(run):
    return RunDirectory(run.path).read_checkpoint().state["trainer"]


@pytest.fixture(scope="module")
def counted_run(tmp_path_factory):
    Lag.step_count = 0
    run = train_policy(MODEL_BASED, env=Lag, run_dir=tmp_path_factory.mktemp("run"))
    export_policy(run, run.path / "actor.onnx")
    return run, Lag.step_count


def test_train_policy_counts_every_plant_step(counted_run):
    run, step_count = counted_run
    assert step_count == run.summary["steps"] == MODEL_BASED.total_steps


def test_train_policy_learns_on_model_and_reports_its_error(counted_run):
    run, _ = counted_run
    assert evaluate_policy(run, episodes=20).mean_return > -2
    assert run.summary["model_error"] < 0.1
    assert (run.path / "model.png").read_bytes().startswith(b"\x89PNG")


def test_train_policy_resumes_without_replaying_plant_actions():
    class Crashing(Lag):
        def step(self, action):
            if Lag.step_count == 205:
                Lag.step_count += 1
                raise RuntimeError("power failure")
            return super().step(action)

    Lag.step_count = 0
    with pytest.raises(UserError, match="power failure"):
        train_policy(MODEL_BASED, env=Crashing, run_dir="run")
    saved = RunDirectory("run").read_checkpoint().state["trainer"]
    assert saved["collector"]["steps"] == 190  # the check's 10 steps, and six whole episodes

    run = train_policy(MODEL_BASED, env=Crashing, run_dir="run")
    assert Lag.step_count - 206 == MODEL_BASED.total_steps - 190
    actions = read_checkpoint(run)["data"]["transitions"]["actions"]
    assert_array_equal(actions[:180], saved["data"]["transitions"]["actions"])


def test_train_policy_shortens_first_plant_episodes():
    run = train_policy(MODEL_BASED, env=Lag, max_episode_steps=200, total_steps=160)
    episode_ends = read_checkpoint(run)["data"]["episode_ends"]
    assert np.flatnonzero(episode_ends).tolist() == [29, 59, 89, 119, 149]
    assert run.summary["episodes"] == 5


def test_train_policy_confirms_stop_return_on_whole_episode():
    settings = {"max_episode_steps": 100, "total_steps": 2_000, "stop_return": -1e6}
    run = train_policy(MODEL_BASED, env=Lag, **settings)
    assert run.summary["steps"] == 10 + 5 * 30 + 100  # the check, the first round, and one episode


@pytest.mark.parametrize(("n_step", "expected_count"), [(1, 60), (2, 0)])
def test_train_policy_takes_prior_data_from_one_step_init_run(n_step, expected_count):
    source = train_policy(CONFIG, env=Lag, total_steps=60, n_step=n_step, reward_scale=4)
    bounds = {"action_low": -1, "action_high": 1}  # half of the source's
    run = train_policy(MODEL_BASED, env=Lag, init_from=source.path, total_steps=40, **bounds)
    prior = read_checkpoint(run)["prior_data"]["transitions"]
    assert prior["discounts"].tolist() == [1] * expected_count
    assert_allclose(prior["rewards"], -np.abs(prior["next_observations"][:, 0]), rtol=1e-6)
    expected = 0.97 * prior["observations"] + 0.1 * prior["actions"]
    assert_allclose(prior["next_observations"], expected, atol=1e-6)


def test_train_policy_reopens_run_that_env_check_took_past_total_steps():
    config = MODEL_BASED.replace(total_steps=5, run_dir="run")
    summary = train_policy(config, env=Lag).summary
    assert summary["steps"] > config.total_steps
    assert train_policy(config, env=Lag).summary["steps"] == summary["steps"]


def test_train_policy_learns_from_log_alone():
    write_log()
    Lag.step_count = 0
    bounds = {"action_low": -2, "action_high": 2}
    config = CONFIG.replace(model_steps=2_500, model_updates=500)
    run = train_policy(config, logs="log.csv", reward_function=compute_reward, **bounds)
    assert (run.summary["steps"], Lag.step_count) == (0, 0)
    assert Policy(export_policy(run)).interface.control_period == pytest.approx(0.1)
    assert evaluate_policy(run, Lag, episodes=20).mean_return > -2
    with pytest.raises(UserError, match=r"--reward_function was .* give it again"):
        train_policy(run_dir=run.path)
    with pytest.raises(UserError, match="give it again as reward_function="):
        train_policy(run.config)


def test_train_policy_fills_replay_buffer_from_log():
    write_log(has_rewards=True, row_count=4)
    settings = {"total_steps": 1, "n_step": 2, "gamma": 0.5, "action_history": 1, "eval_every": 0}
    run = train_policy(CONFIG, env=Lag, logs=["log.csv"], **settings)
    stored = read_checkpoint(run)["agent"]["replay_buffer"]["storage"]["transitions"]
    _, positions, actions, rewards = np.loadtxt("log.csv", delimiter=",", skiprows=1).T
    assert_allclose(stored["observations"], np.c_[positions[:3], [0, *actions[:2]]], rtol=1e-6)
    assert_allclose(stored["actions"][:, 0], actions[:3] / 2, rtol=1e-6)
    assert_allclose(stored["rewards"], rewards[:3] + 0.5 * np.append(rewards[1:3], 0), rtol=1e-6)
    assert_allclose(stored["discounts"], [0.25, 0.25, 0.5])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": Lag, "logs": "log.csv"}, "log.csv.*no rewards.*--reward_function"),
        ({"logs": "log.csv", "reward_function": compute_reward}, "--action_low and --action_high"),
        ({"env": Lag, "reward_function": compute_reward}, "needs --model_based"),
        ({"env": Lag, "total_steps": 0}, "--total_steps must be at least 1"),
        ({"env": Lag, "model_based": True, "num_envs": 2}, "--num_envs must be 1"),
    ],
)
def test_train_policy_refuses_incomplete_data_sources(settings, message):
    write_log()
    with pytest.raises(UserError, match=message):
        train_policy(CONFIG, **settings)
    assert not Path("runs").exists()
