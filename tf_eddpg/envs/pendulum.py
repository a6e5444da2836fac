"""Adds to Gymnasium's pendulum what other environments give in `metadata` and `info`."""

import math
from typing import Any

import gymnasium as gym
from gymnasium.envs.classic_control.pendulum import PendulumEnv

from serving.contract.adapter import Env

UPRIGHT_KEY = "upright"
UPRIGHT_RADIANS = 0.2
PENDULUM_LABELS = {
    "observation_names": ["cos_angle", "sin_angle", "speed"],
    "observation_units": ["", "", "rad/s"],
    "action_names": ["torque"],
    "action_units": ["N·m"],
}


class UprightIndicator(gym.Wrapper[Any, Any, Any, Any]):
    """Sets `info["upright"]` from the true angle, which sensor noise does not affect."""

    def step(self, action: Any) -> Any:
        *values, info = self.env.step(action)
        angle = math.remainder(self.unwrapped.state[0], math.tau)  # type: ignore[attr-defined]
        return *values, info | {UPRIGHT_KEY: abs(angle) < UPRIGHT_RADIANS}


def is_pendulum(env: Env) -> bool:
    return isinstance(env.unwrapped, PendulumEnv)
