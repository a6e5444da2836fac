"""Paths, settings, a fake environment and subprocess helpers. None needs TensorFlow."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from serving.common.flagfile import format_flags
from tf_eddpg import Config

REPOSITORY_ROOT = Path(__file__).parents[1]
STORED_DIRECTORY = REPOSITORY_ROOT / "tests" / "stored"
FORMAT_1_MODEL = STORED_DIRECTORY / "actor_v1.onnx"
TIMEOUT_SECONDS = 180
# Gives every setting on which a test relies, so that no test depends on a default.
TINY_CONFIG = Config(
    env="Pendulum-v1",
    seed=0,
    num_envs=1,
    total_steps=700,
    warmup_steps=100,
    checkpoint_every=1_000_000,
    device="cpu",
    progress=False,
    hidden_sizes=(16, 16),
    critic_hidden_sizes=(),
    critic_activation="relu",
    batch_size=16,
    updates_per_step=1.0,
    block_size=50,
    gamma=0.99,
    n_step=1,
    tau=0.01,
    actor_lr=1e-3,
    critic_lr=3e-3,
    twin_critics=False,
    policy_delay=1,
    target_noise=0.0,
    layer_norm=False,
    saturation_cost=1e-4,
    smoothness_cost=0.0,
    huber_delta=None,
    value_scale=1.0,
    clip_targets=False,
    lr_half_life=None,
    actor_averaging=1.0,
    wide_noise_share=0.0,
    diversity_window=None,
    actor_uses_high_error=True,
    normalize_observations=True,
    normalize_rewards=True,
    noise="pink",
    noise_scale=0.3,
    restart_every=None,
    algorithm="eddpg",
    replay_size=10_000,
    diversity_size=100,
    diversity_share=None,
    error_size=2_000,
    error_share=None,
    error_threshold=None,
    refresh_steps=200,
    expected_rewards="none",
    action_history=0,
    eval_every=300,
    eval_episodes=2,
    eval_seed=20_000,
    chatter_weight=0.0,
    settling_weight=0.0,
)


class FakeEnv(gym.Env):
    """By default it observes its step count, has a reward of 1, and never terminates."""

    def __init__(
        self,
        observation_space=None,
        action_space=None,
        episode_steps=None,
        get_observation=lambda env: np.float32([env.step_count]),
        get_reward=lambda env, action: 1.0,
    ):
        self.observation_space = observation_space or spaces.Box(-np.inf, np.inf, (1,))
        self.action_space = action_space or spaces.Box(-1, 1, (1,))
        self.episode_steps = episode_steps
        self.get_observation = get_observation
        self.get_reward = get_reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.get_observation(self), {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert action.dtype == self.action_space.dtype
        self.step_count += 1
        terminated = self.step_count == self.episode_steps
        return self.get_observation(self), self.get_reward(self, action), terminated, False, {}


def create_crashing_env():
    """Returns an environment that ends its process, later than the check's last step."""
    return FakeEnv(get_reward=lambda env, _: os._exit(1) if env.step_count == 10 else 1.0)


def _get_process_options(arguments):
    search_path = os.pathsep.join([str(REPOSITORY_ROOT), str(REPOSITORY_ROOT / "tests")])
    return {
        "args": [sys.executable, *map(str, arguments)],
        "env": os.environ | {"PYTHONPATH": search_path},
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
    }


def run_python(*arguments):
    return subprocess.run(**_get_process_options(arguments), timeout=TIMEOUT_SECONDS)


@contextmanager
def start_python(*arguments, cwd=None):
    """Runs Python for the duration of a `with` block."""
    with subprocess.Popen(**_get_process_options(arguments), cwd=cwd) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_exit(process):
    stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def wait_until(condition, process=None):
    """Polls `condition`. Fails after `TIMEOUT_SECONDS`, or as soon as `process` has exited."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert process is None or process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline, f"timed out after {TIMEOUT_SECONDS} s"
        time.sleep(0.005)


def write_flagfile(config, path="test.flags"):
    """Returns the argument that reads the file."""
    Path(path).write_text(format_flags(config), encoding="utf-8")
    return f"--flagfile={path}"


def assert_command_refused(result, *keywords):
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert [word for word in keywords if word not in result.stderr.splitlines()[-1]] == []
