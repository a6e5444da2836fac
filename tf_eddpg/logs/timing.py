"""Measures the sample period of a log, and finds the rows that do not continue the previous one."""

import math
from typing import NamedTuple

import numpy as np

from serving.common.errors import UserError
from serving.contract.spaces import Array
from tf_eddpg.logs.table import Table

MAX_JITTER = 0.5  # as a fraction of the period
PERIOD_TOLERANCE = 0.02
MIN_REGULAR_FRACTION = 0.6
GRID_TOLERANCE = 0.01
MIN_GRID_FRACTION = 0.9
MIN_RESET_SECONDS = 20e-6


class Timing(NamedTuple):
    """The result of `analyze_timing`.

    Attributes:
        period: The expected period if there is one, else the measured one, else None.
        is_consecutive: For each row but the last, whether the next row is one period later.
    """

    period: float | None
    is_consecutive: Array


def analyze_timing(
    table: Table,
    times: Array,
    lateness: Array | None,
    is_same_episode: Array,
    expected_period: float | None,
) -> Timing:
    """Compares the intervals between rows with the sample period.

    Args:
        table: A file with a time column.
        times: The time of each row in seconds; NaN where missing.
        lateness: The lateness of each row in seconds, or None if this is not a tick log.
        is_same_episode: For each row but the last, whether the next row is in its episode.
        expected_period: The period that the log must have, or None.

    Returns:
        The period and the intervals that match it.

    Raises:
        UserError: The log has no regular period, or not the expected one.
    """
    intervals = np.diff(times)
    is_measured = is_same_episode & np.isfinite(intervals)
    if not is_measured.any():
        return Timing(expected_period, is_measured)
    median = float(np.quantile(intervals[is_measured], 0.5, method="lower"))
    [time_index] = table.indices_by_role["time"]
    has_episodes = "episode" in table.indices_by_role

    if lateness is not None and not lateness.any() and not _is_on_grid(intervals[is_measured]):
        # A controller that does not wait for deadlines logs a lateness of zero in every row.
        if not has_episodes:
            raise UserError(
                f"{table.header_location}: this tick log was written with --norealtime and has "
                "no 'episode' column, so its resets are unknown; record it again, or add the column"
            )
        return Timing(expected_period, is_same_episode)

    is_regular = is_measured & (np.abs(intervals - median) < MAX_JITTER * median)
    if is_regular.sum() < MIN_REGULAR_FRACTION * is_measured.sum():
        row_index = int(np.argmax(is_measured & ~is_regular))
        raise table.create_error(
            row_index + 1,
            time_index,
            f"is {intervals[row_index]:.6g} s after the previous row, and only {is_regular.sum()} "
            f"of {is_measured.sum()} intervals are near the median of {median:.6g} s; "
            "times must increase by a constant period",
        )
    regular_intervals = intervals[is_regular]
    period = float(f"{regular_intervals.mean():.6g}")
    if expected_period is not None:
        # Timestamp jitter cancels in the mean, except at the ends of a trajectory.
        jitter_error = 2 * regular_intervals.std() / len(regular_intervals)
        if not math.isclose(
            period, expected_period, abs_tol=PERIOD_TOLERANCE * expected_period + jitter_error
        ):
            is_other_unit = max(period / expected_period, expected_period / period) > 500
            raise UserError(
                f"{table.header_location}: column {table.header[time_index].text!r} has a sample "
                f"period of {period:.6g} s, but the expected period is {expected_period:.6g} s"
                + "; for another unit, add time_unit=ms or us to --log_columns"
                * is_other_unit
            )
        period = expected_period
    is_consecutive = is_measured & (np.abs(intervals - period) < MAX_JITTER * period)
    if lateness is not None and not has_episodes:
        is_consecutive &= ~_find_grid_restarts(times, lateness, is_regular)
    return Timing(period, is_consecutive)


def _is_on_grid(intervals: Array) -> bool:
    median = np.median(intervals)
    return bool(np.mean(np.abs(intervals - median) < GRID_TOLERANCE * median) >= MIN_GRID_FRACTION)


def _find_grid_restarts(times: Array, lateness: Array, is_regular: Array) -> Array:
    """Finds a simulation's resets: each delays the deadlines, and is followed by zero lateness."""
    deadline_intervals = np.diff(times - np.nan_to_num(lateness))
    delays = deadline_intervals - np.median(deadline_intervals[is_regular])
    return np.asarray((lateness[1:] == 0) & (delays > MIN_RESET_SECONDS))
