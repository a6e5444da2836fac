"""The plants of the simulated rig. Each `now` is a time in seconds on one monotonic clock."""

import itertools
import math
from collections.abc import Sequence
from enum import StrEnum

import numpy as np
from gymnasium.envs.classic_control import PendulumEnv

from serving.contract.adapter import EnvAdapter
from serving.contract.spaces import broadcast_setting, get_flat_bounds

PHYSICS_STEP_SECONDS = 0.005
MIN_IDLE_PERIODS = 3
MAX_BURST_STEPS = 2
MIN_STEP_INTERVAL = 0.98  # periods; below 1, so that the allowance for a burst recovers


class PendulumSimulation:
    """Gymnasium's pendulum, integrated in small steps.

    Args:
        angle: The initial angle in radians.
        watchdog_seconds: The time without a command after which the torque is zero.
        now: The start time.
    """

    observation_size, action_size = 3, 1

    def __init__(self, angle: float, watchdog_seconds: float, now: float) -> None:
        self._watchdog_seconds = watchdog_seconds
        self._pendulum = PendulumEnv()
        self._pendulum.dt = PHYSICS_STEP_SECONDS
        self._pendulum.state = np.array([angle, 0.0])
        self._torque = 0.0
        self._simulation_time = self._last_command_time = now

    def advance(self, now: float) -> None:
        """Integrates up to `now`."""
        while self._simulation_time + PHYSICS_STEP_SECONDS <= now:
            self._simulation_time += PHYSICS_STEP_SECONDS
            if self._simulation_time - self._last_command_time > self._watchdog_seconds:
                self._torque = 0.0
            self._pendulum.step(np.array([self._torque]))

    def apply_command(self, action: Sequence[float], now: float) -> None:
        """Holds `action` from `now` on."""
        self.advance(now)
        self._torque, self._last_command_time = action[0], now

    def read_sensors(self, now: float) -> Sequence[float]:
        """Returns the observation at `now`."""
        self.advance(now)
        angle, speed = self._pendulum.state
        return math.cos(angle), math.sin(angle), speed

    def format_status(self) -> str:
        """Returns the true angle, speed and torque as one line."""
        angle, speed = self._pendulum.state
        wrapped_angle = math.remainder(angle, math.tau)
        return f"angle {wrapped_angle:+.3f} speed {speed:+.3f} torque {self._torque:+.3f}"


class EnvState(StrEnum):
    """Only a running environment is stepped."""

    READY = "ready"  # held in a start state until a command other than the safe action
    RUNNING = "running"
    TERMINATED = "terminated"  # held in its last state until the safe action


class EnvSimulation:
    """Any environment, stepped once per period with the last command. Time limits are ignored.

    A step cannot be subdivided, so its phase is locked to the controller's: the command that
    follows a read steps the environment at once, and the next read returns the result. Once a
    command is a whole period overdue, the environment steps by the clock instead.

    Args:
        env: The environment.
        period: Seconds per step.
        safe_action: One value, one for each action, or empty for zero within the bounds.
        watchdog_seconds: The time without a command after which the safe action applies.
        idle_seconds: The time without a command after which the environment is reset.
        seed: Reset i uses `seed + i`.

    Raises:
        UserError: `safe_action` has the wrong length, or the environment failed.
    """

    def __init__(
        self,
        env: EnvAdapter,
        period: float,
        safe_action: Sequence[float],
        watchdog_seconds: float,
        idle_seconds: float,
        seed: int,
    ) -> None:
        self._env = env
        self._period = period
        self._bounds = get_flat_bounds(env.action_space)
        self.action_size = self._bounds.shape[1]
        values = broadcast_setting("safe_action", safe_action or [0.0], self.action_size, "action")
        self._action = self._safe_action = np.clip(values, *self._bounds)
        self._watchdog_seconds = watchdog_seconds
        self._idle_seconds = max(idle_seconds, MIN_IDLE_PERIODS * period)
        self._seeds = itertools.count(seed)
        self._state = EnvState.READY
        self._was_read = False  # since the last step
        self._simulation_time = self._last_command_time = -math.inf
        self._earliest_locked_step = self._earliest_free_step = -math.inf
        self._reset()
        self.observation_size = len(self._observation)

    def advance(self, now: float) -> None:
        """Takes the steps for which no command arrived by `now`, and resets an idle environment."""
        while (
            self._state is EnvState.RUNNING
            and now >= self._earliest_free_step
            and now >= self._simulation_time + self._period
        ):
            if self._simulation_time - self._last_command_time > self._watchdog_seconds:
                self._action = self._safe_action
            self._step()
        if self._state is not EnvState.READY and now - self._last_command_time > self._idle_seconds:
            self._reset()

    def apply_command(self, action: Sequence[float], now: float) -> None:
        """Holds `action` from `now` on, and steps if the command completes a tick."""
        self._action, self._last_command_time = np.clip(action, *self._bounds), now
        is_safe = np.array_equal(np.float32(self._action), np.float32(self._safe_action))
        if self._state is EnvState.TERMINATED and is_safe:
            self._reset()
        elif self._state is EnvState.READY and not is_safe:
            self._state, self._simulation_time = EnvState.RUNNING, now
        if self._state is EnvState.RUNNING and self._was_read and now >= self._earliest_locked_step:
            # A token bucket: jitter passes, but a faster controller does not speed up the plant.
            earliest = max(self._earliest_locked_step, now - MAX_BURST_STEPS * self._period)
            self._earliest_locked_step = earliest + MIN_STEP_INTERVAL * self._period
            self._simulation_time = now
            self._step()

    def read_sensors(self, now: float) -> Sequence[float]:
        """Returns the observation, which then stays current for a period or until a command."""
        if not self._was_read:
            self._was_read, self._earliest_free_step = True, now + self._period
        values: list[float] = self._observation.tolist()
        return values

    def format_status(self) -> str:
        """Returns the state, the observation and the action as one line."""
        observation, action = (
            " ".join(f"{value:+.3f}" for value in values)
            for values in (self._observation, self._action)
        )
        return f"{self._state} observation {observation} action {action}"

    def _step(self) -> None:
        self._observation, _, terminated, _, _ = self._env.step(self._action)
        self._simulation_time += self._period
        self._was_read = False
        if terminated:
            self._state = EnvState.TERMINATED

    def _reset(self) -> None:
        self._observation, _ = self._env.reset(seed=next(self._seeds))
        self._state, self._action = EnvState.READY, self._safe_action
