"""A plant behind the controller's timing, limits, watchdog and safe action. It needs no policy."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from serving.common.errors import (
    ObservationError,
    ObservationShapeError,
    SafeActionError,
    UserError,
    describe_error,
)
from serving.common.signals import Interrupted
from serving.contract.spaces import Array, flatten_observation
from serving.control.action_limiter import ActionLimiter
from serving.control.clock import Ticker
from serving.control.fault_monitor import FaultMonitor
from serving.control.observation_limits import ObservationLimits
from serving.control.report import Report
from serving.control.settings import ControlSettings
from serving.control.tick import Reading, Tick, TickStatus
from serving.control.tick_log import TickLog
from serving.control.watchdog import IdleHandlers, Watchdog, WatchdogTimeout
from serving.plants import EpisodeEnd, Plant

MIN_TIMEOUT_SECONDS = 0.5
MAX_TIMEOUT_SECONDS = 86_400.0
SAFE_ACTION_ATTEMPT_COUNT = 3

logger = logging.getLogger(__name__)


class GuardedPlant:
    """Mediates every read and write of a plant.

    ```
    with guarded_plant.activate():
        reading = guarded_plant.read_observation()
        tick = guarded_plant.write_action(reading, action)
    ```

    Args:
        plant: The plant. The caller closes it.
        observation_space: The structure of the values that `plant.read()` returns.
        observation_limits: Validates the flat observations.
        action_limiter: Provides the safe action and the rate limit.
        settings: The fault limits, `realtime`, `dry_run` and `close_timeout`.
        period: Seconds between ticks. Only a simulation may have none.
        tick_log: Receives every tick.

    Attributes:
        report: The statistics so far.
        tick_log: The log. It may be replaced between ticks.
    """

    def __init__(
        self,
        plant: Plant,
        observation_space: spaces.Space[Any],
        observation_limits: ObservationLimits,
        action_limiter: ActionLimiter,
        settings: ControlSettings,
        period: float | None,
        tick_log: TickLog | None = None,
    ) -> None:
        self.report = Report()
        self._plant = plant
        self._observation_space = observation_space
        self._observation_limits = observation_limits
        self._action_limiter = action_limiter
        self.tick_log = tick_log
        self._is_simulation = settings.is_simulation
        self._is_dry_run = settings.dry_run
        self._confirmation_timeout = settings.close_timeout
        self._fault_monitor = FaultMonitor(settings.max_faults, settings.max_fault_rate)
        self._ticker = Ticker(period) if period and settings.realtime else None
        self._watchdog = Watchdog()
        self._unknown_observation = np.full(spaces.flatdim(observation_space), np.nan)
        self._has_matched_shape = False
        # A simulation waits for its controller, so it is never late and has no timeout.
        self._max_age = None if settings.is_simulation else period
        self._timeout: float | None = None
        if self._max_age:
            timeout = self._max_age * (settings.max_faults + 1)
            self._timeout = min(max(timeout, MIN_TIMEOUT_SECONDS), MAX_TIMEOUT_SECONDS)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Enables the watchdog for a `with` block, and sends the safe action however it ends.

        Raises:
            SafeActionError: The safe action was not sent or not confirmed. The message starts
                with the error that ended the block, if any.
            Interrupted: A stop signal arrived. The message reports a failed safe action.
        """
        self._watchdog.pending_interrupt = None
        with self._watchdog.install_handlers(timeouts=bool(self._timeout), stop_signals=True):
            try:
                yield
            except BaseException as error:
                self._stop_plant(error)
                raise
            self._stop_plant(None)
        if self._watchdog.pending_interrupt:
            raise self._watchdog.pending_interrupt

    def start_episode(self) -> None:
        """Restarts the grid of deadlines, and the rate limit from the safe action."""
        self._action_limiter.reset_to_safe_action()
        if self._ticker:
            self._ticker.reset()
        if self.tick_log:
            self.tick_log.end_episode()

    def call_interruptibly(self, function: Callable[[], object]) -> None:
        """Calls `function`, which may run ticks, so that a stop signal aborts it at once.

        Raises:
            Interrupted: A stop signal arrived.
        """
        self._watchdog.call(function)

    def start_idle_watchdog(self, on_stop_signal: Callable[[Interrupted], None]) -> None:
        """Guards the plant while other code runs, until the next call into the plant.

        If that code exceeds the plant's timeout, the safe action is written and the code continues.

        Args:
            on_stop_signal: Called from the signal handler. It must end the `activate` block.
        """

        def handle_timeout() -> None:
            try:
                self.write_safe_action()
            except SafeActionError as error:  # raising it would interrupt unrelated code
                logger.error("Warning: %s.", error)
            self._watchdog.start_idle(handlers, timeout_seconds=None)

        handlers = IdleHandlers(on_stop_signal, handle_timeout)
        self._watchdog.start_idle(handlers, self._timeout)

    def stop_idle_watchdog(self) -> None:
        """Defers stop signals again, until the next call into the plant."""
        self._watchdog.stop_idle()

    def read_observation(self) -> Reading:
        """Waits for the next tick, then reads and validates an observation.

        Returns:
            The reading, valid or not. Pass it to `write_action` to complete the tick.

        Raises:
            UserError: The plant failed or timed out, or its first observation has the wrong shape.
            EpisodeEnd: A simulation's episode is over.
        """
        lateness = 0.0
        if self._ticker:
            lateness = self._watchdog.call(self._ticker.wait_for_tick)
            self.report.missed = self._ticker.missed_count
        start_time, observation = time.perf_counter(), self._unknown_observation
        status, fault = TickStatus.MISSING, "no observation arrived"
        try:
            value = self._call_plant("read", self._plant.read)
            if value is not None:
                observation = flatten_observation(self._observation_space, value).astype(float)
                self._has_matched_shape = True
                self._observation_limits.check_observation(observation)
                status, fault = TickStatus.OK, ""
        except ObservationError as error:
            if isinstance(error, ObservationShapeError) and not self._has_matched_shape:
                raise UserError(f"the policy does not fit the plant: {error}") from error
            status, fault = TickStatus.INVALID, str(error)
        return self._check_age(Reading(start_time, lateness, observation, status, fault))

    def write_action(
        self,
        reading: Reading,
        proposed_action: Array | None,
        inference_seconds: float | None = None,
    ) -> Tick:
        """Writes the rate-limited action, or the safe action after a fault or in a dry run.

        Args:
            reading: This tick's result of `read_observation`.
            proposed_action: A finite action within the plant's bounds, or None for the safe action.
            inference_seconds: The time taken to compute `proposed_action`, for the report and log.

        Returns:
            The completed tick.

        Raises:
            UserError: The plant failed or timed out, or a fault limit is exceeded.
        """
        reading = self._check_age(reading)
        if proposed_action is None or reading.fault or self._is_dry_run:
            sent_action = self._action_limiter.reset_to_safe_action()
        else:
            sent_action = self._action_limiter.limit_action(proposed_action)
        self._call_plant("write", self._plant.write, sent_action.copy())
        latency = time.perf_counter() - reading.start_time

        if proposed_action is None:
            proposed_action = np.full(sent_action.shape, np.nan)
        reward = getattr(self._plant, "last_reward", None) if self._is_simulation else None
        tick = Tick(reading, latency, proposed_action, sent_action, inference_seconds, reward)
        self.report.add_tick(tick)
        if self.tick_log:
            self.tick_log.add_tick(tick)
        self._fault_monitor.record_tick(reading.fault)
        return tick

    def write_safe_action(self) -> None:
        """Writes the safe action outside a tick. A stop signal does not interrupt it.

        Raises:
            SafeActionError: The action was not sent, or the plant did not confirm it.
        """
        with _report_safe_action_failure("sent", self._timeout):
            self._write_safe_action_with_retries()
        if confirm_write := getattr(self._plant, "confirm_write", None):
            timeout = self._confirmation_timeout
            with _report_safe_action_failure("confirmed", timeout):
                self._watchdog.call(confirm_write, timeout_seconds=timeout, is_interruptible=False)

    def _write_safe_action_with_retries(self) -> None:
        def write_once() -> None:
            action = self._action_limiter.reset_to_safe_action()
            self._watchdog.call(
                self._plant.write, action, timeout_seconds=self._timeout, is_interruptible=False
            )

        for _ in range(SAFE_ACTION_ATTEMPT_COUNT - 1):
            with suppress(Exception):  # a timeout is not retried, so that it is reported promptly
                return write_once()
        return write_once()

    def _stop_plant(self, first_error: BaseException | None) -> None:
        """Writes the safe action. If that fails, raises an error that reports both causes."""
        try:
            self.write_safe_action()
        except SafeActionError as error:
            if first_error is None:
                raise
            if isinstance(first_error, Interrupted):
                raise Interrupted(first_error.number, f"Warning: {error}.") from error
            if isinstance(first_error, Exception):
                raise SafeActionError(f"{describe_error(first_error)}; {error}") from first_error
            logger.error("Warning: %s.", error)  # SystemExit, for example, has no message to extend

    def _call_plant[T](self, name: str, method: Callable[..., T], *arguments: Array) -> T:
        try:
            return self._watchdog.call(method, *arguments, timeout_seconds=self._timeout)
        except WatchdogTimeout:
            message = f"the plant's {name}() did not return within {self._timeout:g} s"
            raise UserError(message) from None
        except UserError, EpisodeEnd:
            raise
        except Exception as error:
            raise UserError(f"the plant failed in {name}: {describe_error(error)}") from error

    def _check_age(self, reading: Reading) -> Reading:
        age = time.perf_counter() - reading.start_time
        if self._max_age and age > self._max_age and not reading.fault:
            fault = (
                f"the observation is late: {age:.3g} s old, with a period of {self._max_age:g} s"
            )
            return reading.with_fault(TickStatus.LATE, fault)
        return reading


@contextmanager
def _report_safe_action_failure(stage: str, timeout_seconds: float | None) -> Iterator[None]:
    try:
        yield
    except (Exception, WatchdogTimeout) as error:
        is_timeout = isinstance(error, WatchdogTimeout)
        cause = f"timeout after {timeout_seconds:g} s" if is_timeout else describe_error(error)
        raise SafeActionError(
            f"the safe action was not {stage} ({cause}), so the actuator may still be on"
        ) from error
