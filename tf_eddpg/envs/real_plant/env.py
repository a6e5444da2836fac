"""A serial device or a plant object as a Gymnasium environment, behind the controller's guards."""

import itertools
import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from serving.common.errors import SettingError, UserError, wrap_errors
from serving.contract.adapter import APPLIED_ACTION_KEY, FAULTY_STEP_KEY, Info
from serving.contract.interface import PolicyInterface, decode_bounds, encode_bounds
from serving.contract.spaces import deserialize_space, get_flat_bounds, serialize_space
from serving.control.action_limiter import ActionLimiter, resolve_safe_action
from serving.control.cleanup import close_on_exit, close_plant
from serving.control.guarded_plant import GuardedPlant
from serving.control.observation_limits import ObservationLimits, parse_hard_limits
from serving.control.report import Report
from serving.control.settings import ControlSettings
from serving.control.tick_log import TickLog
from serving.plants import Plant
from serving.plants.user_plant import check_plant
from tf_eddpg.config import Config
from tf_eddpg.envs.labels import apply_labels, get_label_attributes
from tf_eddpg.envs.real_plant.handle import PlantHandle
from tf_eddpg.envs.real_plant.signals import EpisodeInterrupted, EpisodeScope
from tf_eddpg.envs.task import StepFunction, TaskEvaluator, TaskFunctions

DEFAULT_EPISODE_STEPS = 200
CONTROL_SETTINGS = (
    *("baud", "safe_action", "observation_low", "observation_high", "max_change"),
    *("max_faults", "max_fault_rate", "close_timeout", "realtime"),
)

type ResetFunction = Callable[[PlantHandle], object]

logger = logging.getLogger(__name__)


class RealPlantEnv(gym.Env[Any, Any]):
    """A plant that runs on its own clock. `step` sends an action, and waits for the next tick.

    The safe action is applied when an episode ends, on any error or stop signal, on `close`, at
    interpreter exit, and when the caller or a function stalls for longer than the plant's timeout.
    From `reset` to the end of the episode, garbage collection is off and stop signals are handled
    here. A step that spans a fault or a missed tick sets `info["is_faulty"]`, and a step whose last
    action sent is not the given one sets `info["applied_action"]`.

    Args:
        plant: An object with `read`, `write` and `close`. The environment closes it.
        port: A serial port, instead of `plant`. It is opened on first use.
        observation_space: By default the attribute of `plant`.
        action_space: A Box of floats. By default the attribute of `plant`.
        period: Seconds per step. By default `plant.dt`.
        reward_function: Returns the reward of `(observation, action, next_observation)`.
        termination_function: Returns whether the step with those arguments terminates the episode.
        reset_function: Given a `PlantHandle`, brings the plant to a start state. By default
            `PlantHandle.wait_for_rest`.
        settling_time: The default reset's timeout, in seconds.
        max_episode_steps: The number of steps after which an episode is truncated.
        tick_log: A CSV file for the episodes' ticks. If it exists, a number is added to the name.
        metadata: `observation_names`, `observation_units`, `action_names` and `action_units`.
            The attributes of `plant` with these names take precedence.
        **settings: The controller's `baud`, `safe_action`, `observation_low`, `observation_high`,
            `max_change`, `max_faults`, `max_fault_rate`, `close_timeout` and `realtime`.

    Raises:
        UserError: An argument is missing or invalid.
    """

    def __init__(
        self,
        plant: Plant | None = None,
        *,
        port: str = "",
        observation_space: spaces.Space[Any] | None = None,
        action_space: spaces.Space[Any] | None = None,
        period: float | None = None,
        reward_function: StepFunction,
        termination_function: StepFunction | None = None,
        reset_function: ResetFunction | None = None,
        settling_time: float = 10.0,
        max_episode_steps: int = DEFAULT_EPISODE_STEPS,
        tick_log: str | os.PathLike[str] = "",
        metadata: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        if (plant is None) == (not port):
            raise UserError("a real plant needs exactly one of plant and port")
        for name in settings.keys() - CONTROL_SETTINGS:
            raise SettingError(name, f"is not one of the settings {', '.join(CONTROL_SETTINGS)}")
        check_reward_function(reward_function)
        Config(max_episode_steps=max_episode_steps, settling_time=settling_time)  # validates them
        self._settings = ControlSettings(
            plant="" if port else "object",
            port=port,
            period=getattr(plant, "dt", None) if period is None else period,
            **settings,
        )
        if not self._settings.period:
            raise UserError("the plant has no dt attribute; give --control_period or period=")
        self.dt = self._settings.period
        self.max_episode_steps = max_episode_steps
        self.observation_space = _select_space("observation_space", observation_space, plant)
        self.action_space = _select_space("action_space", action_space, plant)
        self.metadata = {**self.metadata, **(metadata or {}), **get_label_attributes(plant)}
        interface = _create_interface(self.observation_space, self.action_space, self.dt)
        self._interface = apply_labels(interface, self.metadata)
        if plant is not None:
            check_plant(plant, self._interface)
        self._limits, self._limiter = self._create_limits()
        functions = TaskFunctions(reward_function, termination_function)
        self.task = TaskEvaluator(functions, self._interface)
        self._reset_function = reset_function or (
            lambda handle: handle.wait_for_rest(settling_time)
        )
        self._plant = plant
        self._tick_log_path = Path(tick_log).expanduser() if tick_log else None
        self._tick_log: TickLog | None = None
        self._handle: PlantHandle | None = None
        self._episode = EpisodeScope()
        self._is_closed = False
        self._step_count = 0
        self._observation_time = 0.0

    @property
    def report(self) -> Report:
        """The timing statistics and fault counts so far, including the ticks of resets."""
        return self._handle.guard.report if self._handle else Report()

    def set_labels(self, interface: PolicyInterface) -> None:
        """Takes the names and units of `interface` for fault messages and a new tick log."""
        self._interface = replace(self._interface, **get_label_attributes(interface))
        self._limits.signals = self._interface.get_observation_signals()

    def connect(self) -> PlantHandle:
        """Opens the port and performs the handshake, unless that is done. It sends no action.

        Returns:
            The handle through which the plant is driven.

        Raises:
            UserError: The environment is closed, or the device is absent or does not fit.
        """
        if self._is_closed:
            raise UserError("the RealPlantEnv is closed")
        if self._handle is None:
            settings, interface = self._settings, self._interface
            if self._plant is None:
                from serving.plants.serial_port import open_serial_plant

                self._plant = open_serial_plant(settings.port, settings.baud, interface, self.dt)
            space = deserialize_space(interface.observation_space)
            guard = GuardedPlant(self._plant, space, self._limits, self._limiter, settings, self.dt)
            self._handle = PlantHandle(guard, interface, self.dt)
        return self._handle

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Runs the reset function, and begins the first tick: `step` must follow within a period.

        Args:
            seed: Seeds `np_random`. It has no effect on the plant.
            options: Unused.

        Returns:
            The first observation, and an empty `info`.

        Raises:
            UserError: The plant or the reset function failed, or a fault limit is exceeded.
            KeyboardInterrupt: A stop signal arrived.
        """
        super().reset(seed=seed)
        self.stop_episode()
        handle = self.connect()
        if self._tick_log_path and not self._tick_log:
            self._tick_log = _create_tick_log(self._tick_log_path, self._interface)
        with self._episode.close_on_error():
            self._episode.open(handle.guard)
            handle.guard.start_episode()
            # A reset is not logged: an operator may move the plant meanwhile.
            handle.reading, handle.guard.tick_log = None, None
            with wrap_errors("--reset_function failed"):
                handle.guard.call_interruptibly(partial(self._reset_function, handle))
            observation = handle.read()
        handle.guard.tick_log = self._tick_log
        self._step_count, self._observation_time = 0, time.perf_counter()
        self._episode.enter_user_code()
        return observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        """Sends `action`, and waits for the next valid observation.

        Args:
            action: An element of `action_space`.

        Returns:
            The observation, reward, terminated, truncated and info.

        Raises:
            UserError: No episode is open, `action` is invalid, the plant or a function failed, or
                a fault limit is exceeded.
            KeyboardInterrupt: A stop signal arrived.
        """
        self._episode.exit_user_code()
        handle = self._handle
        if not (handle and self._episode.is_open):
            raise UserError("the RealPlantEnv has no open episode; call reset() before step()")
        with self._episode.close_on_error():
            report = handle.guard.report
            irregular_tick_count = report.faults + report.missed
            tick = handle.write(action, time.perf_counter() - self._observation_time)
            tick_count = report.ticks
            observation = handle.read()
            assert handle.reading
            sent_action = tick.sent_action.ravel()
            self._episode.enter_user_code()
            reward, terminated = self.task.evaluate(
                tick.reading.observation, sent_action, handle.reading.observation
            )
            self._episode.exit_user_code()
            assert reward is not None

            info: Info = {}
            if report.faults + report.missed > irregular_tick_count:
                info[FAULTY_STEP_KEY] = True
            elif self._tick_log:
                self._tick_log.set_reward(reward)
            if report.ticks > tick_count:  # the faulty ticks got the safe action
                sent_action = self._limiter.reset_to_safe_action().ravel()
            if not np.array_equal(sent_action, np.asarray(action, sent_action.dtype).ravel()):
                info[APPLIED_ACTION_KEY] = sent_action.copy()
            self._step_count += 1
            truncated = self._step_count >= self.max_episode_steps
        if terminated or truncated:
            self.stop_episode()
        self._observation_time = time.perf_counter()
        self._episode.enter_user_code()
        return observation, reward, bool(terminated), truncated, info

    def stop_episode(self) -> None:
        """Ends the open episode, if any, with the safe action.

        Raises:
            UserError: The plant failed, or the safe action was not sent or not confirmed.
            KeyboardInterrupt: A stop signal arrived, and the program does not handle it.
        """
        with suppress(EpisodeInterrupted), self._episode.close_on_exit() as was_open:
            if was_open and self._handle and self._handle.reading:
                self._handle.write(None)  # gives the last observation its row in the log

    def close(self) -> None:
        """Applies the safe action, and closes the plant and the log. Later calls do nothing.

        Raises:
            UserError: The safe action was not sent or not confirmed, or closing failed.
        """
        if self._is_closed or self._plant is None:
            self._is_closed = True
            return
        guard, self._is_closed = self.connect().guard, True
        with ExitStack() as stack:
            if self._tick_log:
                stack.enter_context(close_on_exit(self._tick_log.close))
            close = partial(close_plant, self._plant, self._settings.close_timeout)
            stack.enter_context(close_on_exit(close))
            if self._episode.is_open:
                self.stop_episode()
            else:
                with guard.activate():  # it sends the safe action on exit
                    pass
        if guard.report.ticks:
            logger.info(guard.report)

    def _create_limits(self) -> tuple[ObservationLimits, ActionLimiter]:
        settings, interface = self._settings, self._interface
        size, action_bounds = interface.observation_size, get_flat_bounds(self.action_space)
        hard_limits = parse_hard_limits(settings.observation_low, settings.observation_high, size)
        declared_bounds = interface.get_observation_bounds()
        safe_action = resolve_safe_action(
            settings.safe_action, interface, action_bounds, is_simulation=False
        )
        signals = interface.get_observation_signals()
        return (
            ObservationLimits(hard_limits, declared_bounds, decode_bounds(None, size), signals),
            ActionLimiter(interface, action_bounds, safe_action, settings.max_change),
        )


def check_reward_function(function: object) -> None:
    if not callable(function):
        raise SettingError("reward_function", "is required: a real plant reports no reward")


def _select_space(name: str, space: spaces.Space[Any] | None, plant: object) -> spaces.Space[Any]:
    space = getattr(plant, name, None) if space is None else space
    if not isinstance(space, spaces.Space):
        raise UserError(f"the plant has no {name}; give {name}=, or an --env that has its spaces")
    return space


def _create_interface(
    observation_space: spaces.Space[Any], action_space: spaces.Space[Any], period: float
) -> PolicyInterface:
    if not isinstance(action_space, spaces.Box) or action_space.dtype.kind != "f":
        raise UserError(f"action_space must be a Box of floats, not {action_space}")
    return PolicyInterface(
        observation_space=serialize_space(observation_space),
        action_shape=list(action_space.shape),
        action_dtype=str(action_space.dtype),
        action_low=action_space.low.ravel().tolist(),
        action_high=action_space.high.ravel().tolist(),
        action_history=0,
        control_period=period,
        env="",
        env_kwargs={},
        max_episode_steps=None,
        observation_bounds=encode_bounds(get_flat_bounds(observation_space)),
    )


def _create_tick_log(path: Path, interface: PolicyInterface) -> TickLog:
    """Creates the first of `name.csv`, `name_2.csv`, ... that does not exist."""
    numbered_paths = (path.with_stem(f"{path.stem}_{number}") for number in itertools.count(2))
    path = next(item for item in itertools.chain([path], numbered_paths) if not item.is_file())
    with wrap_errors(f"cannot create the tick log {path}"):
        tick_log = TickLog(path, interface)
    logger.info("Logging ticks to %s.", path)
    return tick_log
