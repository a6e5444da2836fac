"""Gymnasium adapters for the suite's third-party tasks, which are never used for tuning.

dm_control requires labmaze, which its control suite never imports. To install without it:

    pip install ".[mujoco]" dm-env dm-tree lxml
    pip install --no-deps dm-control gym-electric-motor
"""

import os
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from benchmarks.suite.tuning_plants import create_unbounded_box
from serving.contract.spaces import Array

ACTION_REPEAT = 2

type ResetResult = tuple[Array, dict[str, Any]]
type StepResult = tuple[Array, float, bool, bool, dict[str, Any]]


def concatenate_observation(parts: Any) -> Array:
    return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)


class DmControlEnv(gym.Env[Array, Array]):
    """A dm_control task. Each step applies the action twice and sums the rewards."""

    def __init__(self, domain: str, task: str) -> None:
        os.environ.setdefault("MUJOCO_GL", "disable")  # read at import; nothing is rendered
        from dm_control import suite

        self._env = suite.load(domain, task)
        self.dt = ACTION_REPEAT * self._env.control_timestep()
        size = sum(int(np.prod(spec.shape)) for spec in self._env.observation_spec().values())
        self.observation_space = create_unbounded_box(size)
        spec = self._env.action_spec()
        self.action_space = Box(spec.minimum.astype(np.float32), spec.maximum.astype(np.float32))

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        super().reset(seed=seed)
        self._env.task.random.seed(self.np_random.integers(2**32))
        return concatenate_observation(self._env.reset().observation.values()), {}

    def step(self, action: Array) -> StepResult:
        reward = 0.0
        for _ in range(ACTION_REPEAT):
            time_step = self._env.step(action)
            reward += float(time_step.reward)
            if time_step.last():
                break
        terminated = bool(time_step.discount == 0)
        observation = concatenate_observation(time_step.observation.values())
        return observation, reward, terminated, time_step.last() and not terminated, {}

    def close(self) -> None:
        self._env.close()


class GemEnv(gym.Env[Array, Array]):
    """gym-electric-motor's current control of a DC motor. An overcurrent terminates the episode.

    The observation is the speed, torque, current, voltage, supply voltage and current set-point,
    each as a fraction of its limit.
    """

    observation_space = create_unbounded_box(6)
    action_space = Box(-1, 1, (1,))

    def __init__(self) -> None:
        import gym_electric_motor

        self._env = gym_electric_motor.make("Cont-CC-PermExDc-v0", visualization=()).unwrapped
        self.dt = self._env.physical_system.tau

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        super().reset(seed=seed)
        # Without a seed, the library would reseed itself from the operating system's entropy.
        observation, _ = self._env.reset(seed=int(self.np_random.integers(2**32)))
        return concatenate_observation(observation), {}

    def step(self, action: Array) -> StepResult:
        observation, reward, terminated, truncated, _ = self._env.step(action.astype(np.float64))
        return concatenate_observation(observation), float(reward), bool(terminated), truncated, {}

    def close(self) -> None:
        self._env.close()
