"""Reads and commands a real plant one tick at a time."""

import math
from collections import deque
from typing import Any

import numpy as np
from gymnasium import spaces

from serving.common.errors import UserError
from serving.contract.interface import PolicyInterface
from serving.contract.spaces import Array, deserialize_space
from serving.control.guarded_plant import GuardedPlant
from serving.control.tick import Reading, Tick

REST_SECONDS = 0.5
MIN_REST_TICKS = 5
REST_TOLERANCE = 0.01  # of the width of an observation's declared bounds


class PlantHandle:
    """Reads and commands a plant through its guards. A reset function receives one.

    Attributes:
        period: Seconds between ticks.
        guard: The guards, which hold the report.
        reading: The valid reading whose tick still awaits its action, if any.
    """

    def __init__(self, guard: GuardedPlant, interface: PolicyInterface, period: float) -> None:
        self.period = period
        self.guard = guard
        self.reading: Reading | None = None
        self._space = deserialize_space(interface.observation_space)
        self._action_bounds = np.array([interface.action_low, interface.action_high])
        self._observation_widths = np.diff(interface.get_observation_bounds(), axis=0)[0]

    def read(self) -> Any:
        """Returns the next valid observation. Ticks that get no command get the safe action.

        Raises:
            UserError: The plant failed, or a fault limit is exceeded.
        """
        values = self.read_flat()
        if isinstance(self._space, spaces.Box):
            return values.reshape(self._space.shape).astype(self._space.dtype)
        return spaces.unflatten(self._space, values.copy())

    def read_flat(self) -> Array:
        """As `read`, but returns the flattened observation, which must not be modified."""
        if self.reading:
            self.write(None)
        while (reading := self.guard.read_observation()).fault:
            self.guard.write_action(reading, None)
        self.reading = reading
        return reading.observation

    def write(self, action: Any, inference_seconds: float | None = None) -> Tick:
        """Completes the tick that `read` began, or else waits for the next tick.

        Args:
            action: The action, which is clipped and rate-limited, or None for the safe action.
            inference_seconds: The time taken to compute `action`, for the report and the log.

        Returns:
            The tick, with the action that was sent.

        Raises:
            UserError: `action` is invalid, the plant failed, or a fault limit is exceeded.
        """
        if action is not None:
            values, size = np.asarray(action, float).ravel(), self._action_bounds.shape[1]
            if values.size != size or not np.isfinite(values).all():
                raise UserError(f"the action must be finite and of size {size}, not {action!r:.60}")
            action = np.clip(values, *self._action_bounds)
        reading, self.reading = self.reading or self.guard.read_observation(), None
        return self.guard.write_action(reading, action, inference_seconds)

    def wait_for_rest(self, timeout_seconds: float) -> bool:
        """Holds the safe action until no reading has varied by 1% of its bounds for 0.5 s.

        An unbounded reading is compared with its range since the call began.

        Args:
            timeout_seconds: The longest time to wait.

        Returns:
            Whether the plant came to rest.

        Raises:
            UserError: The plant failed, or a fault limit is exceeded.
        """
        window_size = max(math.ceil(REST_SECONDS / self.period), MIN_REST_TICKS)
        window: deque[Array] = deque(maxlen=window_size)
        low, high = np.array(np.inf), np.array(-np.inf)
        check_interval = math.ceil(window_size / 25)  # limits the cost per tick at high rates
        is_bounded = np.isfinite(self._observation_widths)
        for tick_index in range(math.ceil(timeout_seconds / self.period)):
            window.append(self.read_flat())
            self.write(None)
            low, high = np.minimum(low, window[-1]), np.maximum(high, window[-1])
            if len(window) == window_size and tick_index % check_interval == 0:
                widths = np.where(is_bounded, self._observation_widths, high - low)
                if (np.ptp(np.array(window), axis=0) <= REST_TOLERANCE * widths).all():
                    return True
        return False
