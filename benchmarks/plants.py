"""Five plants with unusual spaces and known optimal policies, and a 100-observation Pendulum."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control.pendulum import PendulumEnv
from scipy.linalg import solve_discrete_are

type Info = dict[str, object]
type StepResult = tuple[Any, float, bool, bool, Info]


class Plant(gym.Env[Any, Any]):
    """Rejects any action that is outside the action space or has another dtype."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        self.reset_state()
        return self.get_observation(), {}

    def step(self, action: Any) -> StepResult:
        if not self.action_space.contains(action) or action.dtype != self.action_space.dtype:
            raise ValueError(f"{action!r} is not in {self.action_space}")
        reward, terminated = self.apply_action(action)
        return self.get_observation(), float(reward), bool(terminated), False, {}

    def reset_state(self) -> None:
        raise NotImplementedError

    def apply_action(self, action: Any) -> tuple[float, bool]:
        """Returns the reward, and whether the episode has terminated."""
        raise NotImplementedError

    def get_observation(self) -> Any:
        raise NotImplementedError

    def compute_optimal_action(self) -> Any:
        raise NotImplementedError


class Oven(Plant):
    """Observations in kelvin, a constant feature, power from 0 to 1, and rewards near -1e4.

    The reward depends only on the temperature error, so the greedy action is optimal.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(0, 1, (1,))
    dt = 1.0

    def __init__(self, target: float = 450.0) -> None:
        self.target = target

    def reset_state(self) -> None:
        self.temperature = self.np_random.uniform(300, 550)

    def apply_action(self, action: Any) -> tuple[float, bool]:
        self.temperature += 25 * float(action[0]) - 0.05 * (self.temperature - 290)
        return -100 * abs(self.temperature - self.target), False

    def get_observation(self) -> Any:
        return np.array([self.temperature, 230.0], np.float32)

    def compute_optimal_action(self) -> Any:
        return np.clip(
            [(self.target - self.temperature + 0.05 * (self.temperature - 290)) / 25], 0, 1
        )


class Stage(Plant):
    """A Dict of metres (1e-3) and encoder counts (1e4), and a float64 force: linear-quadratic."""

    observation_space = spaces.Dict(
        speed=spaces.Box(-np.inf, np.inf, (1,), np.float64),
        position=spaces.Box(-np.inf, np.inf, (1,), np.float64),
    )
    action_space = spaces.Box(-60, 60, (1,), np.float64)
    dt = 0.1
    a, b = np.array([[1, 0.1], [0, 1]]), np.array([[0.0005], [0.01]])
    q, r = np.diag([1, 0.1]), np.array([[0.001]])

    def reset_state(self) -> None:
        self.state = self.np_random.uniform(-1, 1, 2)

    def apply_action(self, action: Any) -> tuple[float, bool]:
        cost = self.state @ self.q @ self.state + action @ self.r @ action
        self.state = np.clip(self.a @ self.state + self.b @ action, -5, 5)
        return -cost, False

    def get_observation(self) -> Any:
        return {"position": 1e-3 * self.state[:1], "speed": 1e4 * self.state[1:]}

    def compute_optimal_action(self) -> Any:
        p = solve_discrete_are(self.a, self.b, self.q, self.r)
        return -np.linalg.solve(self.r + self.b.T @ p @ self.b, self.b.T @ p @ self.a) @ self.state


class Mixer(Plant):
    """One step, a Discrete observation, and 2 by 3 actions with separate bounds. Optimum: 1."""

    observation_space = spaces.Discrete(4, start=1)
    low, high = np.array([[[0, -5, 10], [-1, 0, 100]], [[1, 5, 20], [0, 1e-3, 300]]], np.float32)
    action_space = spaces.Box(low, high)
    setpoints = low + (high - low) * np.random.default_rng(7).uniform(0.05, 0.95, (5, 2, 3))

    def reset_state(self) -> None:
        self.setpoint_index = int(self.np_random.integers(1, 5))

    def apply_action(self, action: Any) -> tuple[float, bool]:
        return 1 - np.sum(
            ((action - self.compute_optimal_action()) / (self.high - self.low)) ** 2
        ), True

    def get_observation(self) -> Any:
        return self.setpoint_index

    def compute_optimal_action(self) -> Any:
        return self.setpoints[self.setpoint_index]


class Dock(Plant):
    """A Tuple of position and goal index, and a reward of -1e-4 per step until the goal."""

    observation_space = spaces.Tuple([spaces.Box(-10, 10, (1,)), spaces.Discrete(2)])
    action_space = spaces.Box(-0.5, 0.25, (1,))

    def reset_state(self) -> None:
        self.position, self.goal_index = (
            self.np_random.uniform(-3, 3),
            int(self.np_random.integers(2)),
        )

    def apply_action(self, action: Any) -> tuple[float, bool]:
        self.position = np.clip(self.position + float(action[0]), -6, 6)
        return -1e-4, self.position >= 5 if self.goal_index else self.position <= -5

    def get_observation(self) -> Any:
        return np.array([self.position], np.float32), self.goal_index

    def compute_optimal_action(self) -> Any:
        return np.array([0.25 if self.goal_index else -0.5])


class Levitator(Plant):
    """Three unstable, disturbed axes. It reuses its observation array and mutates the action.

    The reward depends only on the next offset, so cancelling the current one is optimal.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Box(-np.float32([1, 2, 4]), np.float32([1, 2, 4]))

    def reset_state(self) -> None:
        self.offset = self.np_random.uniform(-1, 1, 3).astype(np.float32)

    def apply_action(self, action: Any) -> tuple[float, bool]:
        action *= np.float32([1, 0.5, 0.25])
        next_offset = 1.1 * self.offset + action + self.np_random.normal(0, 0.05, 3)
        self.offset[:] = np.clip(next_offset, -3, 3)
        return -np.abs(self.offset).sum(), False

    def get_observation(self) -> Any:
        return self.offset

    def compute_optimal_action(self) -> Any:
        return np.clip(-1.1 * self.offset, -1, 1) * [1, 2, 4]


def make_wide_pendulum() -> gym.Env[Any, Any]:
    """Returns Pendulum with its 3 observations projected linearly to 100."""
    projection = np.random.default_rng(0).standard_normal((3, 100), np.float32)
    space = spaces.Box(-np.inf, np.inf, (100,))
    return gym.wrappers.TransformObservation(
        PendulumEnv(), lambda observation: observation @ projection, space
    )


gym.register("WidePendulum-v0", make_wide_pendulum, max_episode_steps=200)
TIME_LIMITS = {Oven: 60, Stage: 60, Mixer: 1, Dock: 100, Levitator: 50}
PLANT_IDS = [f"{__name__}:{plant.__name__}-v0" for plant in TIME_LIMITS]
for _plant, _steps in TIME_LIMITS.items():
    gym.register(f"{_plant.__name__}-v0", _plant, max_episode_steps=_steps)
