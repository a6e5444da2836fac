"""Assembles a model, a plant and the control loop."""

import logging
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from serving.common.errors import UserError
from serving.contract.environments import EnvSource
from serving.contract.interface import PolicyInterface, decode_bounds
from serving.contract.spaces import Array, deserialize_space
from serving.control.action_limiter import ActionLimiter, resolve_safe_action
from serving.control.cleanup import close_on_exit, close_plant
from serving.control.guarded_plant import GuardedPlant
from serving.control.loop import run_control_loop
from serving.control.observation_limits import (
    MISSING_RANGE_MESSAGE,
    ObservationLimits,
    parse_hard_limits,
)
from serving.control.plant_bounds import get_plant_bounds
from serving.control.report import Report
from serving.control.settings import ControlSettings
from serving.control.tick_log import TickLog
from serving.plants import Plant
from serving.plants.simulation import SimulatedPlant, create_simulated_plant
from serving.plants.user_plant import check_plant, create_user_plant
from serving.policy import OnnxActor, Policy

SLOW_PERIOD_SECONDS = 1.0  # from this period on, a real-time simulation appears to hang

logger = logging.getLogger(__name__)


def run_controller(
    model: Policy | str | os.PathLike[str],
    *,
    env: EnvSource | None = None,
    plant: Plant | str | None = None,
    **settings: Any,
) -> Report:
    """Runs a model on a simulation, a plant object or a serial port, and closes the plant.

    Args:
        model: An ONNX file, or a `Policy`, whose hard limits apply unless `settings` replace them.
        env: An environment id, class or function to simulate instead of the recorded one.
        plant: An object with `read`, `write` and `close`, or `module:Class` or `file.py:Class`.
        **settings: The other flags of `python -m serving`.

    Returns:
        The returns, timing statistics and fault counts.

    Raises:
        SafeActionError: The final safe action was not sent or not confirmed.
        UserError: A setting or the model is invalid, the plant does not fit or failed, or a fault
            limit was exceeded.
        KeyboardInterrupt: A stop signal arrived.
    """
    config = ControlSettings()
    guarded_plant = None
    try:
        with ExitStack() as stack:
            if plant is not None and not isinstance(plant, str) and hasattr(plant, "close"):
                # Registered first, so that it also runs if a setting or the model is invalid.
                stack.enter_context(close_on_exit(lambda: close_plant(plant, config.close_timeout)))
            sources = {
                name: source if isinstance(source, str) else "object"
                for name, source in (("env", env), ("plant", plant))
                if source is not None
            }
            config = config.replace(**settings, **sources)
            actor = model.actor if isinstance(model, Policy) else OnnxActor(model)
            hard_limits = _get_hard_limits(model, actor.interface, config)
            period = _get_period(actor.interface, config)

            opened_plant: Plant
            if config.is_simulation:
                opened_plant = create_simulated_plant(actor.interface, env, config, period)
                stack.enter_context(close_on_exit(opened_plant.close))
            else:
                opened_plant = _open_real_plant(actor.interface, plant, config, period, stack)
            guarded_plant = _guard_plant(opened_plant, actor, hard_limits, config, period, stack)

            _log_period(actor.interface, config, period)
            if not (config.is_simulation or actor.has_observed_range or isinstance(model, Policy)):
                logger.warning(MISSING_RANGE_MESSAGE)
            if isinstance(opened_plant, SimulatedPlant):
                guarded_plant.report.returns = opened_plant.returns
                opened_plant.start_episode()
            run_control_loop(actor, guarded_plant, config.steps, config.dry_run)
            if isinstance(opened_plant, SimulatedPlant) and opened_plant.gif_recorder:
                opened_plant.gif_recorder.save(Path(config.gif))
    except BaseException:
        if guarded_plant and guarded_plant.report.ticks:
            logger.info(guarded_plant.report)
        raise
    return guarded_plant.report


def _get_hard_limits(model: object, interface: PolicyInterface, config: ControlSettings) -> Array:
    size = interface.observation_size
    limits = parse_hard_limits(config.observation_low, config.observation_high, size)
    if isinstance(model, Policy):
        return np.where(np.isnan(limits), model.hard_limits, limits)
    return limits


def _get_period(interface: PolicyInterface, config: ControlSettings) -> float | None:
    period = config.period or interface.control_period
    if not period and not config.is_simulation:
        raise UserError("the model records no control period; give one with --period")
    return period


def _open_real_plant(
    interface: PolicyInterface,
    source: Plant | str | None,
    config: ControlSettings,
    period: float | None,
    stack: ExitStack,
) -> Plant:
    """Opens `config.port` or `source`. `stack` closes the plant if it is created here."""
    plant: Plant
    if config.port:
        from serving.plants.serial_port import open_serial_plant

        assert period
        plant = open_serial_plant(config.port, config.baud, interface, period)
    else:
        assert source is not None
        plant = create_user_plant(source) if isinstance(source, str) else source
    if plant is not source and hasattr(plant, "close"):
        stack.enter_context(close_on_exit(partial(close_plant, plant, config.close_timeout)))
    check_plant(plant, interface)
    return plant


def _guard_plant(
    plant: Plant,
    actor: OnnxActor,
    hard_limits: Array,
    config: ControlSettings,
    period: float | None,
    stack: ExitStack,
) -> GuardedPlant:
    interface = actor.interface
    bounds = get_plant_bounds(interface, plant)
    signals = interface.get_observation_signals()
    limits = ObservationLimits(hard_limits, bounds.observation, actor.observed_range, signals)
    space = deserialize_space(interface.observation_space)
    if isinstance(plant, SimulatedPlant):
        # A simulation has no sensor that can fail, and must score as it does in evaluation, so
        # its automatic limits produce only a warning.
        plant.advisory_limits = limits
        no_bounds = decode_bounds(None, interface.observation_size)
        limits = ObservationLimits(hard_limits, no_bounds, no_bounds, signals)
        space = plant.flat_observation_space

    safe_action = resolve_safe_action(
        config.safe_action, interface, bounds.action, config.is_simulation
    )
    action_limiter = ActionLimiter(interface, bounds.action, safe_action, config.max_change)
    tick_log = None
    if config.log:
        tick_log = TickLog(Path(config.log), interface)
        stack.enter_context(close_on_exit(tick_log.close))
    return GuardedPlant(plant, space, limits, action_limiter, config, period, tick_log)


def _log_period(interface: PolicyInterface, config: ControlSettings, period: float | None) -> None:
    description = interface.describe_control_period()
    if config.period:
        description = f"Control period: {config.period:g} s, from --period"
    level, hint = logging.INFO, ""
    if not config.realtime:
        hint = " With --norealtime, ticks do not wait for it."
        level = logging.INFO if config.is_simulation else logging.WARNING
    elif period is None:
        hint = " The simulation runs at full speed; --period sets a period."
    elif config.is_simulation:
        hint = " The simulation runs in real time; --norealtime runs it at full speed."
        level = logging.WARNING if period >= SLOW_PERIOD_SECONDS else logging.INFO
    logger.log(level, "%s.%s", description, hint)
