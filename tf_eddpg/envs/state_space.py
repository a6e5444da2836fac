"""A base class for small simulated plants that are written as pure functions of their state."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

type Vector = Sequence[float]
type UniformSampler = Callable[[float, float], float]


class StateSpaceEnv(gym.Env[Any, Any]):
    """Subclasses define the spaces, `dt`, and the methods that raise NotImplementedError."""

    dt: float
    state: Vector

    def sample_state(self, uniform: UniformSampler) -> Vector:
        raise NotImplementedError

    def advance(self, state: Vector, action: Vector) -> Vector:
        """Returns the state `dt` seconds later."""
        raise NotImplementedError

    def compute_reward(self, next_state: Vector, action: Vector) -> float:
        raise NotImplementedError

    def observe(self, state: Vector) -> Vector:
        return state

    def is_terminal(self, state: Vector) -> bool:
        return False

    def get_info(self, state: Vector) -> dict[str, Any]:
        return {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.sample_state(self.np_random.uniform)
        return np.array(self.observe(self.state), np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = action.tolist()  # Python floats are several times faster than NumPy scalars
        self.state = state = self.advance(self.state, action)
        observation = np.array(self.observe(state), np.float32)
        reward = self.compute_reward(state, action)
        return observation, reward, self.is_terminal(state), False, self.get_info(state)
