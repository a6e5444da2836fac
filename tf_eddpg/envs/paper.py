"""The two tasks of the E-DDPG paper, on Gymnasium's physics.

`step_batch` repeats that physics for a whole batch, because a study spends most of its steps on
evaluation. A test verifies that the two agree.
"""

import numpy as np
from gymnasium.envs.classic_control import continuous_mountain_car, pendulum

from serving.contract.adapter import SCORED_REWARD_KEY, Info
from serving.contract.spaces import Array
from tf_eddpg.envs.pendulum import PENDULUM_LABELS

MAX_INITIAL_SPEED = 0.01


class PaperPendulum(pendulum.PendulumEnv):
    """Pendulum-v1, whose reward is returned with `pay_probability`, and is otherwise 0."""

    metadata = {**pendulum.PendulumEnv.metadata, **PENDULUM_LABELS}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, pay_probability: float = 0.1) -> None:
        super().__init__(render_mode)
        self.pay_probability = pay_probability

    def step(self, u: Array) -> tuple[Array, float, bool, bool, Info]:
        observation, reward, terminated, truncated, _ = super().step(u)
        masked_reward = reward if self.np_random.random() < self.pay_probability else 0.0
        return observation, masked_reward, terminated, truncated, {SCORED_REWARD_KEY: reward}

    def step_batch(self, states: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        """Returns next states, observations, scored rewards and terminations."""
        (angle, speed), torque = states.T, actions[:, 0]
        cost = pendulum.angle_normalize(angle) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
        acceleration = (
            3 * self.g / (2 * self.l) * np.sin(angle) + 3.0 / (self.m * self.l**2) * torque
        )
        speed = np.clip(speed + acceleration * self.dt, -self.max_speed, self.max_speed)
        angle = angle + speed * self.dt
        observations = np.array([np.cos(angle), np.sin(angle), speed], np.float32).T
        return np.array([angle, speed]).T, observations, -cost, np.zeros(len(states), bool)


class PaperMountainCar(continuous_mountain_car.Continuous_MountainCarEnv):
    """MountainCarContinuous-v0, starting with a random speed as well as a random position."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        _, info = super().reset(seed=seed, options=options)
        self.state[1] = self.np_random.uniform(-MAX_INITIAL_SPEED, MAX_INITIAL_SPEED)
        return self.state.astype(np.float32), info

    def step_batch(self, states: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        (position, speed), force = states.T, actions[:, 0]
        speed = speed + force * self.power - 0.0025 * np.cos(3 * position)
        speed = np.minimum(np.maximum(speed, -self.max_speed), self.max_speed)
        position = np.minimum(np.maximum(position + speed, self.min_position), self.max_position)
        speed[(position == self.min_position) & (speed < 0)] = 0
        reached_goal = (position >= self.goal_position) & (speed >= self.goal_velocity)
        states = np.array([position, speed], np.float32).T
        return states, states, 100.0 * reached_goal - 0.1 * force.astype(float) ** 2, reached_goal
