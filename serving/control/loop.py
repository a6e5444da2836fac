"""The control loop: wait, read, compute, write. Soft real time."""

import logging
import time
from collections.abc import Sequence

from serving.common.errors import ObservationError
from serving.contract.interface import PolicyInterface, Signal
from serving.contract.spaces import Array
from serving.control.guarded_plant import GuardedPlant
from serving.control.tick import Tick, TickStatus
from serving.plants import EpisodeEnd
from serving.policy import OnnxActor

DRY_RUN_LOG_INTERVAL_SECONDS = 0.2

logger = logging.getLogger(__name__)


def run_control_loop(
    actor: OnnxActor, plant: GuardedPlant, max_ticks: int | None, is_dry_run: bool
) -> None:
    """Drives `plant` with `actor`, and ends with the safe action.

    Args:
        actor: Computes the actions.
        plant: Validates observations, limits actions, and collects the report.
        max_ticks: The number of ticks to run, or None for no limit.
        is_dry_run: Whether to log observations and proposed actions.

    Raises:
        UserError: The plant failed, or a fault limit was exceeded.
        Interrupted: A stop signal arrived.
    """
    actor.reset()
    next_log_time = 0.0
    with plant.activate():
        while plant.report.ticks != max_ticks:
            try:
                tick = _run_tick(actor, plant)
            except EpisodeEnd as episode_end:
                if episode_end.is_last:
                    break
                actor.reset()
                plant.start_episode()
                continue
            if is_dry_run and tick.reading.start_time >= next_log_time:
                next_log_time = tick.reading.start_time + DRY_RUN_LOG_INTERVAL_SECONDS
                logger.info(tick.reading.fault or _describe_tick(tick, actor.interface))


def _describe_tick(tick: Tick, interface: PolicyInterface) -> str:
    observation, action = tick.reading.observation, tick.proposed_action
    if not interface.has_labels:
        return f"observation {observation.round(3)} -> action {action.round(3)}"
    return (
        f"observation {_format_values(observation, interface.get_observation_signals())} -> "
        f"action {_format_values(action, interface.get_action_signals())}"
    )


def _format_values(values: Array, signals: Sequence[Signal]) -> str:
    pairs = zip(signals, values.ravel().tolist(), strict=True)
    return ", ".join(f"{name}={value:.3f} {unit}".rstrip() for (name, unit), value in pairs)


def _run_tick(actor: OnnxActor, plant: GuardedPlant) -> Tick:
    reading = plant.read_observation()
    action, inference_seconds = None, None
    if reading.has_valid_values:
        start_time = time.perf_counter()
        try:
            action = actor.compute_action(reading.observation)
        except ObservationError as error:
            reading = reading.with_fault(TickStatus.INVALID, str(error))
        inference_seconds = time.perf_counter() - start_time
    tick = plant.write_action(reading, action, inference_seconds)
    actor.record_action(tick.sent_action)
    return tick
