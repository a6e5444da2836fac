"""The suite's plants on which default settings may be tuned. All quantities are in SI units."""

from math import cos, exp, pi, sin, sqrt
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from tf_eddpg.envs.state_space import StateSpaceEnv, UniformSampler, Vector

GRAVITY = 9.81


def create_unbounded_box(size: int) -> Box:
    return Box(-np.inf, np.inf, (size,))


class CartPoleSwingUp(StateSpaceEnv):
    """Swing a pole up on a cart. Leaving the rail terminates the episode."""

    dt = 0.04
    observation_space = create_unbounded_box(5)
    action_space = Box(-10, 10, (1,))

    def sample_state(self, uniform: UniformSampler) -> Vector:
        return uniform(-0.3, 0.3), 0.0, pi + uniform(-0.2, 0.2), 0.0

    def advance(self, state: Vector, action: Vector) -> Vector:
        position, speed, angle, angular_speed = state
        pole_mass, total_mass, half_length = 0.1, 1.1, 0.5
        for _ in range(2):
            sine, cosine = sin(angle), cos(angle)
            drive = (action[0] + pole_mass * half_length * angular_speed**2 * sine) / total_mass
            inertia = half_length * (4 / 3 - pole_mass * cosine**2 / total_mass)
            angular_acceleration = (GRAVITY * sine - cosine * drive) / inertia
            reaction = pole_mass * half_length * angular_acceleration * cosine / total_mass
            speed += self.dt / 2 * (drive - reaction)
            angular_speed += self.dt / 2 * angular_acceleration
            position += self.dt / 2 * speed
            angle += self.dt / 2 * angular_speed
        return position, speed, angle, angular_speed

    def observe(self, state: Vector) -> Vector:
        position, speed, angle, angular_speed = state
        return position, speed, cos(angle), sin(angle), angular_speed

    def compute_reward(self, next_state: Vector, action: Vector) -> float:
        position, _, angle, angular_speed = next_state
        cost = 0.1 * position**2 + 0.01 * angular_speed**2 + 0.001 * action[0] ** 2
        return (1.1 + cos(angle)) / 2.1 / (1 + cost)

    def is_terminal(self, state: Vector) -> bool:
        return abs(state[0]) > 2.4


class PlanarQuadrotor(StateSpaceEnv):
    """Fly to the origin on two rotors. Unstable: a flip or leaving the area terminates."""

    dt = 0.04
    observation_space = create_unbounded_box(6)
    action_space = Box(0, 5, (2,))

    def sample_state(self, uniform: UniformSampler) -> Vector:
        return uniform(-1, 1), uniform(-1, 1), uniform(-0.3, 0.3), 0.0, 0.0, 0.0

    def advance(self, state: Vector, action: Vector) -> Vector:
        x, z, tilt, x_speed, z_speed, tilt_speed = state
        mass, arm_length, inertia = 0.5, 0.15, 0.01
        thrust = (action[0] + action[1]) / mass
        x_speed -= self.dt * (thrust * sin(tilt) + 0.1 * x_speed)
        z_speed += self.dt * (thrust * cos(tilt) - GRAVITY - 0.1 * z_speed)
        tilt_speed += self.dt * arm_length * (action[0] - action[1]) / inertia
        x, z, tilt = x + self.dt * x_speed, z + self.dt * z_speed, tilt + self.dt * tilt_speed
        return x, z, tilt, x_speed, z_speed, tilt_speed

    def compute_reward(self, next_state: Vector, action: Vector) -> float:
        x, z, tilt, _, _, tilt_speed = next_state
        return exp(-sqrt(x**2 + z**2) - 0.2 * tilt**2 - 0.005 * tilt_speed**2)

    def is_terminal(self, state: Vector) -> bool:
        return (abs(state[0]) > 3) | (abs(state[1]) > 3) | (abs(state[2]) > 1.5)


class Heater(StateSpaceEnv):
    """Track a temperature between 30 and 70 degrees. The time constant is 200 steps."""

    dt = 1.0
    observation_space = Box(0, 250, (2,))
    action_space = Box(0, 2_000, (1,))

    def sample_state(self, uniform: UniformSampler) -> Vector:
        return uniform(20, 70), uniform(30, 70)

    def advance(self, state: Vector, action: Vector) -> Vector:
        temperature, set_point = state
        return temperature + (20 + 0.1 * action[0] - temperature) / 200, set_point

    def compute_reward(self, next_state: Vector, action: Vector) -> float:
        return -abs(next_state[0] - next_state[1])

    def get_info(self, state: Vector) -> dict[str, Any]:
        return {"tracking_error": abs(state[0] - state[1]) / 40}


class CurrentLoop(StateSpaceEnv):
    """Track a coil current within 10 A against back-EMF. The time constant is 2 steps."""

    dt = 1e-4
    observation_space = create_unbounded_box(3)
    action_space = Box(-24, 24, (1,))

    def sample_state(self, uniform: UniformSampler) -> Vector:
        return uniform(-10, 10), uniform(-10, 10), uniform(-8, 8)

    def advance(self, state: Vector, action: Vector) -> Vector:
        current, set_point, back_emf = state
        final_current = action[0] - back_emf  # the resistance is 1 ohm
        return final_current + (current - final_current) * exp(-0.5), set_point, back_emf

    def compute_reward(self, next_state: Vector, action: Vector) -> float:
        return -abs(next_state[0] - next_state[1]) / 20

    def get_info(self, state: Vector) -> dict[str, Any]:
        return {"tracking_error": abs(state[0] - state[1]) / 20}


class SparsePendulum(StateSpaceEnv):
    """Swing an underpowered pendulum up from hanging. Only the top 0.3 rad is rewarded."""

    dt = 0.05
    observation_space = Box(-np.float32([1, 1, 20]), np.float32([1, 1, 20]))
    action_space = Box(-2, 2, (1,))

    def sample_state(self, uniform: UniformSampler) -> Vector:
        return pi + uniform(-0.5, 0.5), uniform(-0.5, 0.5)

    def advance(self, state: Vector, action: Vector) -> Vector:
        angle, speed = state
        speed += self.dt * (15 * sin(angle) + 3 * action[0] - 0.3 * speed)
        return angle + self.dt * speed, speed

    def observe(self, state: Vector) -> Vector:
        return cos(state[0]), sin(state[0]), state[1]

    def compute_reward(self, next_state: Vector, action: Vector) -> float:
        return 1.0 * (cos(next_state[0]) > cos(0.3))


class NoisyPendulum(SparsePendulum):
    """The same pendulum with a dense reward, plus noise as large as that reward's range."""

    reward_noise = 1.0

    def compute_reward(self, next_state: Vector, action: Vector) -> float:
        return (cos(next_state[0]) - 1) / 2 - 0.002 * next_state[1] ** 2

    def step(self, action: Any) -> Any:
        observation, reward, *flags, info = super().step(action)
        noisy_reward = reward + self.reward_noise * self.np_random.standard_normal()
        return observation, noisy_reward, *flags, info | {"scored_reward": reward}


class TwoLinkArm(StateSpaceEnv):
    """Move the tip of a horizontal two-link arm to a target, with two joint torques."""

    dt = 0.04
    observation_space = create_unbounded_box(8)
    action_space = Box(-2, 2, (2,))

    def sample_state(self, uniform: UniformSampler) -> Vector:
        radius, direction = uniform(0.3, 0.9), uniform(-pi, pi)
        target = radius * cos(direction), radius * sin(direction)
        return uniform(-pi, pi), uniform(0.5, 2.5), 0.0, 0.0, *target

    def advance(self, state: Vector, action: Vector) -> Vector:
        shoulder, elbow, shoulder_speed, elbow_speed, *target = state
        coupling, coriolis = 0.03 * cos(elbow), 0.03 * sin(elbow)
        mass_11, mass_12, mass_22 = 0.12 + 2 * coupling, 0.04 + coupling, 0.04
        shoulder_torque = action[0] - 0.3 * shoulder_speed
        shoulder_torque += coriolis * elbow_speed * (2 * shoulder_speed + elbow_speed)
        elbow_torque = action[1] - 0.3 * elbow_speed - coriolis * shoulder_speed**2
        gain = self.dt / (mass_11 * mass_22 - mass_12**2)
        shoulder_speed += gain * (mass_22 * shoulder_torque - mass_12 * elbow_torque)
        elbow_speed += gain * (mass_11 * elbow_torque - mass_12 * shoulder_torque)
        shoulder, elbow = shoulder + self.dt * shoulder_speed, elbow + self.dt * elbow_speed
        return shoulder, elbow, shoulder_speed, elbow_speed, *target

    def observe(self, state: Vector) -> Vector:
        shoulder, elbow, shoulder_speed, elbow_speed, target_x, target_y = state
        error_x = target_x - 0.5 * (cos(shoulder) + cos(shoulder + elbow))
        error_y = target_y - 0.5 * (sin(shoulder) + sin(shoulder + elbow))
        angles = cos(shoulder), sin(shoulder), cos(elbow), sin(elbow)
        return *angles, shoulder_speed, elbow_speed, error_x, error_y

    def compute_reward(self, next_state: Vector, action: Vector) -> float:
        *_, error_x, error_y = self.observe(next_state)
        return -sqrt(error_x**2 + error_y**2) - 0.01 * (action[0] ** 2 + action[1] ** 2)
