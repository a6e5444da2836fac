"""Splits the rows of one file into trajectories."""

import numpy as np

from serving.contract.spaces import Array
from tf_eddpg.logs.cells import detect_decimal_mark, parse_booleans, parse_numbers, parse_times
from tf_eddpg.logs.names import ColumnOptions
from tf_eddpg.logs.table import Table
from tf_eddpg.logs.timing import analyze_timing
from tf_eddpg.logs.types import LoggedTrajectory

TICK_STATUSES = ("ok", "missing", "invalid", "late")


def extract_trajectories(
    table: Table, options: ColumnOptions, period: float | None
) -> tuple[list[LoggedTrajectory], float | None]:
    """Converts a table to trajectories.

    Args:
        table: The file.
        options: Gives the time unit and decimal mark, except for a tick log.
        period: The period that the log must have, or None.

    Returns:
        The trajectories, and `period` if set, else the measured period, else None.

    Raises:
        UserError: A cell is invalid, or the times do not have the expected period.
    """
    roles = table.indices_by_role
    if "status" in roles:
        options = ColumnOptions({})
    decimal_mark = detect_decimal_mark(table, options.decimal)
    values = {
        role: np.column_stack([parse_numbers(table, index, decimal_mark) for index in roles[role]])
        for role in ("observation", "action", "reward", "lateness")
        if role in roles
    }
    observations, actions = values["observation"], values["action"]
    rewards = values["reward"][:, 0] if "reward" in values else np.full(len(actions), np.nan)
    has_observation = np.isfinite(observations).all(axis=1) & _parse_statuses(table)
    has_action = np.isfinite(actions).all(axis=1)

    is_truncated, is_done = parse_booleans(table, "truncated"), parse_booleans(table, "done")
    is_terminal = parse_booleans(table, "terminated")
    if "terminated" not in roles:
        is_terminal = is_done & ~is_truncated
    is_last = is_terminal | is_truncated | is_done
    # After an episode's last action, a row without an action holds the final observation.
    is_consecutive = _compare_episodes(table) & ~(is_last[:-1] & has_action[1:])
    if "time" in roles:
        lateness = values["lateness"][:, 0] * 1e-6 if "lateness" in values else None
        with np.errstate(over="ignore", invalid="ignore"):
            times = parse_times(table, decimal_mark, options.time_unit, period is not None)
            period, is_consecutive = analyze_timing(table, times, lateness, is_consecutive, period)
    else:
        is_consecutive &= ~np.isin(np.arange(1, len(actions)), table.section_starts)

    is_transition = is_consecutive & has_observation[:-1] & has_action[:-1] & has_observation[1:]
    boundaries = np.flatnonzero(np.diff(is_transition, prepend=False, append=False))
    trajectories = [
        LoggedTrajectory(
            observations=observations[start : stop + 1],
            actions=actions[start:stop],
            rewards=rewards[start:stop],
            terminated=bool(is_terminal[stop - 1] or is_terminal[stop]),
            location=f"{table.path}:{table.line_numbers[start]}",
        )
        for start, stop in boundaries.reshape(-1, 2).tolist()
    ]
    return trajectories, period


def _parse_statuses(table: Table) -> Array:
    """Returns whether each row is free of faults. Only tick logs record faults."""
    is_ok = np.ones(len(table.line_numbers), bool)
    for index in table.indices_by_role.get("status", []):
        statuses = [cell.strip().lower() for cell in table.get_cells(index)]
        for row_index, status in enumerate(statuses):
            if status and status not in TICK_STATUSES:
                problem = f"is not one of {', '.join(TICK_STATUSES)}"
                raise table.create_error(row_index, index, problem)
        is_ok[:] = [status == "ok" for status in statuses]
    return is_ok


def _compare_episodes(table: Table) -> Array:
    """Returns whether each row and the next share a label. An empty cell continues an episode."""
    is_same_episode = np.ones(len(table.line_numbers), bool)
    for index in table.indices_by_role.get("episode", []):
        previous_label = ""
        for row_index, label in enumerate(map(str.strip, table.get_cells(index))):
            if label and label != previous_label:
                is_same_episode[row_index] = False
                previous_label = label
    return is_same_episode[1:]
