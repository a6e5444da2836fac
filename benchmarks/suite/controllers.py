"""Classical controllers for the suite's plants. Each has `reset()` and `act(observation)`."""

from collections.abc import Callable
from math import atan2, copysign, cos, exp, sin
from typing import Protocol

import numpy as np
from scipy.linalg import solve_discrete_are

from benchmarks.suite.held_out_plants import GantryCrane
from serving.contract.spaces import Array
from tf_eddpg.envs.furuta import GRAVITY, MAX_VOLTAGE, FurutaPendulum
from tf_eddpg.envs.state_space import Vector


class Controller(Protocol):
    def reset(self) -> None: ...

    def act(self, observation: Array) -> Array: ...


class StatelessController:
    def reset(self) -> None:
        """There is no state to clear."""


def clip_action(action: float | Array, low: float, high: float) -> Array:
    return np.clip(np.atleast_1d(action), low, high).astype(np.float32)


def compute_lqr_gain(
    advance: Callable[[Vector, Vector], Vector], state_costs: Vector, action_cost: float
) -> Array:
    """Returns the gain `[n]` of the discrete LQR for single-input dynamics linearized at zero.

    Args:
        advance: Maps a state `[n]` and an action `[1]` to the next state. Zero is an equilibrium.
        state_costs: The diagonal of the state cost matrix, `[n]`.
        action_cost: The weight of the squared action.
    """
    size, epsilon = len(state_costs), 1e-6
    columns = [advance(point[:size], point[size:])[:size] for point in epsilon * np.eye(size + 1)]
    a, b = np.hsplit(np.transpose(columns) / epsilon, [size])
    value = solve_discrete_are(a, b, np.diag(state_costs), [[action_cost]])
    gain: Array = np.linalg.solve(action_cost + b.T @ value @ b, b.T @ value @ a)[0]
    return gain


class ConstantAction(StatelessController):
    def __init__(self, action: Array) -> None:
        self._action = action

    def act(self, observation: Array) -> Array:
        return self._action


class HeaterDeadbeat(StatelessController):
    """Commands the power that reaches the set-point in one step, within the limits."""

    def act(self, observation: Array) -> Array:
        temperature, set_point = observation.tolist()
        return clip_action((200 * (set_point - temperature) + temperature - 20) / 0.1, 0, 2_000)


class CurrentLoopDeadbeat(StatelessController):
    """Commands the voltage that reaches the set-point in one step, within the limits."""

    def act(self, observation: Array) -> Array:
        current, set_point, back_emf = observation.tolist()
        decay = exp(-0.5)
        return clip_action(back_emf + (set_point - decay * current) / (1 - decay), -24, 24)


class CoupledTanksDeadbeat(StatelessController):
    """Commands the flows that reach both set-points in one step, within the limits."""

    def act(self, observation: Array) -> Array:
        levels, set_points = observation[:2], observation[2:]
        outflows = 0.03 * (np.sqrt(levels) + levels - levels[::-1])
        return clip_action((set_points - levels + outflows) / 0.04, 0, 1)


class GantryCraneLqr(StatelessController):
    """A saturated LQR whose cost is the plant's negative reward."""

    def __init__(self) -> None:
        self._gain = compute_lqr_gain(GantryCrane().advance, (1, 0, 20, 0), 0.1)

    def act(self, observation: Array) -> Array:
        return clip_action(-self._gain @ observation, -1, 1)


class GemCurrentPi:
    """A PI controller with a clamped integrator and no feedforward.

    The default gains minimize the cost on seeds 0 to 4, by Nelder-Mead search.
    """

    def __init__(self, proportional_gain: float = 0.59, integral_gain: float = 0.17) -> None:
        self._proportional_gain = proportional_gain
        self._integral_gain = integral_gain
        self.reset()

    def reset(self) -> None:
        self._integral = 0.0

    def act(self, observation: Array) -> Array:
        error = float(observation[5] - observation[2])
        self._integral = min(max(self._integral + self._integral_gain * error, -1), 1)
        return clip_action(self._proportional_gain * error + self._integral, -1, 1)


class FurutaSwingUpLqr(StatelessController):
    """Energy-based swing-up, then an LQR within `capture_angle` radians of upright.

    The swing-up commands the arm's acceleration, and inverts the plant's model for the voltage.
    """

    def __init__(
        self,
        energy_gain: float = 260.0,
        max_acceleration: float = 58.0,
        centering_frequency: float = 4.11,
        target_energy: float = 0.29,
        capture_angle: float = 0.46,
    ) -> None:
        self._plant = plant = FurutaPendulum()
        self._lqr_gain = compute_lqr_gain(plant.advance, (5, 30, 0.1, 0.1), 1.0)
        self._squared_frequency = 1.5 * GRAVITY / plant.pendulum_length
        self._energy_gain = energy_gain
        self._max_acceleration = max_acceleration
        self._centering_frequency = centering_frequency
        self._target_energy = target_energy
        self._capture_angle = capture_angle

    def act(self, observation: Array) -> Array:
        arm, cosine, sine, arm_speed, pendulum_speed = observation.tolist()
        state = arm, atan2(sine, cosine), arm_speed, pendulum_speed
        if abs(state[1]) < self._capture_angle:
            return clip_action(-self._lqr_gain @ state, -MAX_VOLTAGE, MAX_VOLTAGE)
        return clip_action(self._compute_swing_voltage(state), -MAX_VOLTAGE, MAX_VOLTAGE)

    def _compute_swing_voltage(self, state: Vector) -> float:
        arm, pendulum, arm_speed, pendulum_speed = state
        dt, frequency = self._plant.dt, self._centering_frequency
        # The measured speed is a backward difference, so it lags by half a step.
        pendulum_speed += dt / 2 * self._squared_frequency * sin(pendulum)
        # 0 at rest upright, and -2 at rest hanging.
        energy = pendulum_speed**2 / (2 * self._squared_frequency) + cos(pendulum) - 1
        acceleration = self._energy_gain * (energy - self._target_energy)
        acceleration = min(max(acceleration, -self._max_acceleration), self._max_acceleration)
        acceleration *= copysign(1, pendulum_speed * cos(pendulum))
        acceleration -= frequency**2 * arm + frequency * arm_speed
        speed_at_0_volts, speed_at_1_volt = (
            self._plant.advance((arm, pendulum, arm_speed, pendulum_speed), [voltage])[2]
            for voltage in (0.0, 1.0)
        )
        target_speed = arm_speed + dt * acceleration
        return (target_speed - speed_at_0_volts) / (speed_at_1_volt - speed_at_0_volts)
