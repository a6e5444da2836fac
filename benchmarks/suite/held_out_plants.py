"""The suite's plants that are never used for tuning. All quantities are in SI units."""

from math import cos, exp, sin, sqrt
from typing import Any

from gymnasium.spaces import Box

from benchmarks.suite.tuning_plants import GRAVITY, create_unbounded_box
from tf_eddpg.envs.state_space import StateSpaceEnv, UniformSampler, Vector


class BallAndBeam(StateSpaceEnv):
    """Roll a ball to a set-point by tilting a beam. Losing the ball terminates the episode."""

    dt = 0.05
    observation_space = create_unbounded_box(4)
    action_space = Box(-0.3, 0.3, (1,))

    def sample_state(self, uniform: UniformSampler) -> Vector:
        return uniform(-0.35, 0.35), 0.0, 0.0, uniform(-0.3, 0.3)

    def advance(self, state: Vector, action: Vector) -> Vector:
        position, speed, tilt, set_point = state
        tilt += (action[0] - tilt) / 3  # the servo's lag
        speed -= self.dt * 5 / 7 * GRAVITY * sin(tilt)
        return position + self.dt * speed, speed, tilt, set_point

    def compute_reward(self, next_state: Vector, action: Vector) -> float:
        return exp(-5 * abs(next_state[0] - next_state[3]) - action[0] ** 2)

    def is_terminal(self, state: Vector) -> bool:
        return abs(state[0]) > 0.5

    def get_info(self, state: Vector) -> dict[str, Any]:
        return {"tracking_error": abs(state[0] - state[3]) / 0.6}


class GantryCrane(StateSpaceEnv):
    """Bring a hanging load to the origin and stop its sway. The action is the trolley's speed."""

    dt = 0.1
    observation_space = create_unbounded_box(4)
    action_space = Box(-1, 1, (1,))

    def sample_state(self, uniform: UniformSampler) -> Vector:
        return uniform(-2, 2), 0.0, uniform(-0.2, 0.2), 0.0

    def advance(self, state: Vector, action: Vector) -> Vector:
        position, speed, sway, sway_speed = state
        acceleration, rope_length = (action[0] - speed) / 0.4, 2.0
        speed += self.dt * acceleration
        sway_speed -= self.dt * (GRAVITY * sin(sway) + acceleration * cos(sway)) / rope_length
        return position + self.dt * speed, speed, sway + self.dt * sway_speed, sway_speed

    def compute_reward(self, next_state: Vector, action: Vector) -> float:
        position, _, sway, _ = next_state
        return -(position**2 + 20 * sway**2 + 0.1 * action[0] ** 2)


class CoupledTanks(StateSpaceEnv):
    """Track two levels with two pumps, in connected tanks. Time constants near 40 steps."""

    dt = 1.0
    observation_space = Box(0, 1, (4,))
    action_space = Box(0, 1, (2,))

    def sample_state(self, uniform: UniformSampler) -> Vector:
        mean_level, difference = uniform(0.25, 0.55), uniform(-0.05, 0.05)
        return (
            uniform(0.1, 0.7),
            uniform(0.1, 0.7),
            mean_level + difference,
            mean_level - difference,
        )

    def advance(self, state: Vector, action: Vector) -> Vector:
        first, second, *set_points = state
        cross_flow = 0.03 * (first - second)
        first += 0.04 * action[0] - 0.03 * sqrt(first) - cross_flow
        second += 0.04 * action[1] - 0.03 * sqrt(second) + cross_flow
        return min(max(first, 0), 1), min(max(second, 0), 1), *set_points

    def compute_reward(self, next_state: Vector, action: Vector) -> float:
        return -abs(next_state[0] - next_state[2]) - abs(next_state[1] - next_state[3])

    def get_info(self, state: Vector) -> dict[str, Any]:
        return {"tracking_error": -self.compute_reward(state, ()) / 2 / 0.4}


class SatelliteAttitude(StateSpaceEnv):
    """Detumble and point a rigid body with three torques. The attitude is a quaternion."""

    dt = 0.2
    observation_space = create_unbounded_box(7)
    action_space = Box(-1, 1, (3,))

    def sample_state(self, uniform: UniformSampler) -> Vector:
        x, y, z = (uniform(-0.5, 0.5) for _ in range(3))
        return sqrt(1 - x**2 - y**2 - z**2), x, y, z, *(uniform(-0.3, 0.3) for _ in range(3))

    def advance(self, state: Vector, action: Vector) -> Vector:
        w, x, y, z, p, q, r = state
        inertia_x, inertia_y, inertia_z = 2.0, 3.0, 4.0
        p, q, r = (
            p + self.dt * (action[0] + (inertia_y - inertia_z) * q * r - 0.2 * p) / inertia_x,
            q + self.dt * (action[1] + (inertia_z - inertia_x) * r * p - 0.2 * q) / inertia_y,
            r + self.dt * (action[2] + (inertia_x - inertia_y) * p * q - 0.2 * r) / inertia_z,
        )
        # Euler integration diverges at higher rates.
        p, q, r = (min(max(rate, -3), 3) for rate in (p, q, r))
        half_step = self.dt / 2
        quaternion = (
            w - half_step * (x * p + y * q + z * r),
            x + half_step * (w * p + y * r - z * q),
            y + half_step * (w * q + z * p - x * r),
            z + half_step * (w * r + x * q - y * p),
        )
        norm = sqrt(sum(part**2 for part in quaternion))
        return *(part / norm for part in quaternion), p, q, r

    def compute_reward(self, next_state: Vector, action: Vector) -> float:
        _, x, y, z, p, q, r = next_state
        effort = sum(torque**2 for torque in action)
        return -sqrt(x**2 + y**2 + z**2) - 0.1 * (p**2 + q**2 + r**2) - 0.01 * effort
