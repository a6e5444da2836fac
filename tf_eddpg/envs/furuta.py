"""A Furuta pendulum of the size of a desktop teaching rig, with its sensors' imperfections."""

from math import cos, floor, pi, sin, tau
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_eddpg.envs.furuta_renderer import draw_frame
from tf_eddpg.envs.state_space import StateSpaceEnv, UniformSampler, Vector

GRAVITY = 9.81
MAX_VOLTAGE = 5.0
ARM_LIMIT = 2.0  # rad; the arm's mechanical stop
ENCODER_COUNTS = 2_048
SUBSTEP_COUNT = 4
UPRIGHT_RADIANS = 0.2
OBSERVATION_LIMITS = np.array([pi, 1, 1, 60, 80], np.float32)


def quantize(angle: float) -> float:
    return floor(angle * ENCODER_COUNTS / tau + 0.5) * tau / ENCODER_COUNTS


class FurutaPendulum(StateSpaceEnv):
    """Swing the pendulum up from hanging and balance it, without hitting the arm's stop.

    The action is the motor voltage. The observation is the arm angle, the cosine and sine of the
    pendulum angle (0 is upright), and both speeds as differences of encoder readings.
    """

    dt = 0.02
    metadata = {  # noqa: RUF012
        "render_modes": ["rgb_array"],
        "render_fps": round(1 / dt),
        "observation_names": ["arm_angle", "cos_angle", "sin_angle", "arm_speed", "pendulum_speed"],
        "observation_units": ["rad", "", "", "rad/s", "rad/s"],
        "action_names": ["voltage"],
        "action_units": ["V"],
    }
    action_space = spaces.Box(-MAX_VOLTAGE, MAX_VOLTAGE, (1,))
    observation_space = spaces.Box(-OBSERVATION_LIMITS, OBSERVATION_LIMITS)

    def __init__(self, render_mode: str | None = None, dead_band: float = 0.0) -> None:
        """`dead_band` is the voltage below which the motor gives no torque."""
        self.render_mode = render_mode
        self.dead_band = dead_band
        self.resistance = 8.4  # ohm
        self.motor_constant = 0.042  # N m / A
        self.arm_mass, self.arm_length, self.arm_damping = 0.095, 0.085, 5e-4
        self.pendulum_mass, self.pendulum_length, self.pendulum_damping = 0.024, 0.129, 3e-5

    def sample_state(self, uniform: UniformSampler) -> Vector:
        arm, pendulum = uniform(-0.3, 0.3), pi + uniform(-0.2, 0.2)
        return arm, pendulum, 0.0, 0.0, arm, pendulum

    def advance(self, state: Vector, action: Vector) -> Vector:
        """The state is both angles, both speeds, and both angles one step earlier."""
        arm, pendulum, arm_speed, pendulum_speed = state[:4]
        voltage = action[0] - max(-self.dead_band, min(action[0], self.dead_band))
        arm_inertia = (self.arm_mass / 3 + self.pendulum_mass) * self.arm_length**2
        pendulum_inertia = self.pendulum_mass * self.pendulum_length**2 / 3
        mass_moment = self.pendulum_mass * self.pendulum_length / 2
        substep = self.dt / SUBSTEP_COUNT
        for _ in range(SUBSTEP_COUNT):
            sine, cosine = sin(pendulum), cos(pendulum)
            current = (voltage - self.motor_constant * arm_speed) / self.resistance
            arm_torque = (
                self.motor_constant * current
                - self.arm_damping * arm_speed
                - 2 * pendulum_inertia * sine * cosine * arm_speed * pendulum_speed
                + mass_moment * self.arm_length * sine * pendulum_speed**2
            )
            pendulum_torque = (
                mass_moment * GRAVITY * sine
                - self.pendulum_damping * pendulum_speed
                + pendulum_inertia * sine * cosine * arm_speed**2
            )
            # Solves the symmetric 2 x 2 mass matrix for both accelerations.
            total_inertia = arm_inertia + pendulum_inertia * sine**2
            coupling = mass_moment * self.arm_length * cosine
            gain = substep / (total_inertia * pendulum_inertia - coupling**2)
            arm_speed += gain * (pendulum_inertia * arm_torque - coupling * pendulum_torque)
            pendulum_speed += gain * (total_inertia * pendulum_torque - coupling * arm_torque)
            arm += substep * arm_speed
            pendulum += substep * pendulum_speed
        return arm, pendulum, arm_speed, pendulum_speed, state[0], state[1]

    def observe(self, state: Vector) -> Vector:
        arm, pendulum = quantize(state[0]), quantize(state[1])
        arm_speed = (arm - quantize(state[4])) / self.dt
        pendulum_speed = (pendulum - quantize(state[5])) / self.dt
        return arm, cos(pendulum), sin(pendulum), arm_speed, pendulum_speed

    def compute_reward(self, next_state: Vector, action: Vector) -> float:
        """Never negative, so that ending an episode at the stop cannot pay."""
        arm, pendulum, _, pendulum_speed = next_state[:4]
        return _compute_reward(arm, cos(pendulum), pendulum_speed, action[0])

    def is_terminal(self, state: Vector) -> bool:
        return abs(state[0]) > ARM_LIMIT

    def get_info(self, state: Vector) -> dict[str, Any]:
        return {"upright": cos(state[1]) > cos(UPRIGHT_RADIANS)}

    def render(self) -> Any:
        """Returns an RGB frame if `render_mode` is "rgb_array", and otherwise None."""
        if self.render_mode != "rgb_array":
            return None
        arm, pendulum = self.state[:2]
        return draw_frame(arm, pendulum, self.arm_length, self.pendulum_length, ARM_LIMIT)


def compute_observed_reward(observation: Vector, action: Vector, next_observation: Vector) -> float:
    """The task's reward from sensor readings: a `--reward_function` for a rig."""
    arm, cosine, _, _, pendulum_speed = next_observation
    return _compute_reward(arm, cosine, pendulum_speed, action[0])


def is_past_arm_limit(observation: Vector, action: Vector, next_observation: Vector) -> bool:
    """The task's termination from sensor readings: a `--termination_function` for a rig."""
    return abs(next_observation[0]) > ARM_LIMIT


def _compute_reward(arm: float, cosine: float, pendulum_speed: float, voltage: float) -> float:
    height = (1 + cosine) / 2
    cost = 0.2 * (arm / ARM_LIMIT) ** 2 + 0.1 * (voltage / MAX_VOLTAGE) ** 2
    return (0.1 + 0.9 * height) / (1 + cost + 0.002 * height * pendulum_speed**2)
