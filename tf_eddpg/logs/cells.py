"""Converts the cells of a column to numbers, booleans or times."""

import math
import re
from contextlib import suppress
from datetime import datetime

import numpy as np

from serving.common.errors import UserError
from serving.contract.spaces import Array
from tf_eddpg.logs.names import SECONDS_BY_UNIT, TIME_NAME, normalize_name
from tf_eddpg.logs.table import Table

MISSING_VALUES = {"", "-", "na", "n/a", "#n/a", "nan", "-nan", "null", "none"}
BOOLEANS_BY_TEXT = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "wahr", "vrai"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", "falsch", "faux", *MISSING_VALUES), False),
}
MAX_MAGNITUDE = float(np.finfo(np.float32).max)  # training converts the values to float32
NUMERIC_ROLES = ("time", "observation", "action", "reward", "lateness")
DECIMAL_MARKS = {"point": ".", "comma": ","}
# Matches a cell in which the mark cannot be a thousands separator, unlike the one in 1,234.
DECIMAL_PATTERNS = {
    mark: re.compile(
        rf"^(?! *[-+\N{{MINUS SIGN}}]?[1-9]\d{{0,2}}\{mark}\d{{3}} *$)[^\n:\{mark}]*+"
        rf"\{mark}\d+(?:[eE][+-]?\d+)? *$",
        re.MULTILINE,
    )
    for mark in ".,"
}
GROUPED_NUMBERS = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{separator}'\u2019\s]\d{{3}})+(?:\{mark}\d*)?")
    for mark, separator in (".,", ",.")
}
# Outside this range, times without a unit are as likely to be milliseconds or spreadsheet days.
MIN_UNITLESS_PERIOD = 5e-5
MAX_UNITLESS_PERIOD = 1.5
LOCAL_DATE = re.compile(r"(\d{4})[/.](\d\d?)[/.](\d\d?)|(\d\d?)\.(\d\d?)\.(\d{4})")
CLOCK_TIME = re.compile(r"(?:(\d{1,4}):)?(\d{1,2}):(\d\d(?:[.,]\d+)?)")
TIMESTAMP_START = re.compile(r"\s*\d+(:\d|[-/.]\d+[-/.]\d+[ T])")


def detect_decimal_mark(table: Table, decimal: str) -> str:
    """Determines the decimal mark of a file.

    Args:
        table: The file.
        decimal: "point", "comma", or "" to infer it from the cells.

    Returns:
        "." or ",".

    Raises:
        UserError: The cells use both marks, or every mark may be a thousands separator.
    """
    if decimal:
        return DECIMAL_MARKS[decimal]
    indices = [index for role in NUMERIC_ROLES for index in table.indices_by_role.get(role, [])]
    decimal_cells: dict[str, tuple[int, int]] = {}
    ambiguous_cell = None
    for index in indices:
        text = "\n".join(table.get_cells(index))
        for mark, pattern in DECIMAL_PATTERNS.items():
            if mark in decimal_cells or mark not in text:
                continue
            if match := pattern.search(text):
                row_index = min(text.count("\n", 0, match.start()), len(table.line_numbers) - 1)
                decimal_cells[mark] = row_index, index
            elif ambiguous_cell is None and (mark == "," or table.delimiter == ";"):
                ambiguous_cell = _find_grouped_cell(table, index, mark)
    if len(decimal_cells) > 1:
        point_line = table.line_numbers[decimal_cells["."][0]]
        problem = f"has a decimal comma, but line {point_line} has a decimal point"
        raise table.create_error(*decimal_cells[","], problem)
    if not decimal_cells and ambiguous_cell:
        problem = "is ambiguous; add decimal=point or decimal=comma to --log_columns"
        raise table.create_error(*ambiguous_cell, problem)
    return next(iter(decimal_cells), ".")


def _find_grouped_cell(table: Table, index: int, mark: str) -> tuple[int, int] | None:
    for row_index, cell in enumerate(table.get_cells(index)):
        if mark in cell and not TIMESTAMP_START.match(cell):
            return row_index, index
    return None


def parse_numbers(table: Table, index: int, decimal_mark: str) -> Array:
    """Converts a column to numbers.

    Args:
        table: The file.
        index: The column's index.
        decimal_mark: "." or ",".

    Returns:
        A float64 vector, with NaN for values that are missing, or infinite as float32.

    Raises:
        UserError: A cell is not a number.
    """
    cells = table.get_cells(index)
    text = "".join(cells)
    values = None
    if "_" not in text and (decimal_mark == "." or "." not in text):
        with suppress(ValueError):  # the fast path, for a column of plain numbers
            plain_cells = cells if decimal_mark == "." else (c.replace(",", ".") for c in cells)
            values = np.fromiter(map(float, plain_cells), np.float64, len(cells))
    if values is None:
        values = np.empty(len(cells))
        for row_index, cell in enumerate(cells):
            try:
                values[row_index] = _parse_number(cell, decimal_mark)
            except ValueError:
                raise table.create_error(row_index, index, "is not a number") from None
    values[np.abs(values) > MAX_MAGNITUDE] = np.nan
    return values


def _parse_number(cell: str, decimal_mark: str) -> float:
    text = cell.strip().replace("\N{MINUS SIGN}", "-").lower()
    if text in MISSING_VALUES:
        return math.nan
    if GROUPED_NUMBERS[decimal_mark].fullmatch(text):
        text = re.sub(rf"[^-\d{decimal_mark}]", "", text)
    if "_" in text or (decimal_mark == "," and "." in text):
        raise ValueError(text)
    return float(text.replace(decimal_mark, "."))


def parse_booleans(table: Table, role: str) -> Array:
    """Converts a role's column to booleans.

    Args:
        table: The file.
        role: "terminated", "truncated" or "done".

    Returns:
        A bool vector, which is false where the value or the whole column is missing.

    Raises:
        UserError: A cell is not a boolean.
    """
    values = np.zeros(len(table.line_numbers), bool)
    for index in table.indices_by_role.get(role, []):
        cells = table.get_cells(index)
        values_by_cell = {}
        for cell in dict.fromkeys(cells):
            text = re.sub(r"(?<=^[01])[.,]0*$", "", cell.strip().lower())
            if text not in BOOLEANS_BY_TEXT:
                raise table.create_error(cells.index(cell), index, "is not 0, 1, true or false")
            values_by_cell[cell] = BOOLEANS_BY_TEXT[text]
        values[:] = [values_by_cell[cell] for cell in cells]
    return values


def parse_times(
    table: Table, decimal_mark: str, time_unit: str, has_expected_period: bool
) -> Array:
    """Converts the time column to seconds from an arbitrary origin.

    Args:
        table: A file with a time column.
        decimal_mark: "." or ",".
        time_unit: The unit of numeric times, or "" for that of the header or units row.
        has_expected_period: Whether the caller verifies the period, and with it the unit.

    Returns:
        A float64 vector, with NaN for missing values.

    Raises:
        UserError: A cell is not a time, or the unit is unknown.
    """
    [index] = table.indices_by_role["time"]
    cells = table.get_cells(index)
    first_cell = next((cell for cell in cells if cell.strip().lower() not in MISSING_VALUES), "")
    if TIMESTAMP_START.match(first_cell):
        return _parse_timestamps(table, index, bool(CLOCK_TIME.fullmatch(first_cell.strip())))
    unit = time_unit or _get_time_unit(table, index)
    times = parse_numbers(table, index, decimal_mark) * SECONDS_BY_UNIT[unit or "s"]
    intervals = np.diff(times)
    if not unit and not has_expected_period and (intervals > 0).any():
        interval = np.median(intervals[intervals > 0])
        if not MIN_UNITLESS_PERIOD < interval < MAX_UNITLESS_PERIOD:
            raise UserError(
                f"{table.header_location}: column {table.header[index].text!r} has no unit and "
                f"increases by {interval:.6g} per row; add time_unit=s, ms, us or day to "
                "--log_columns"
            )
    return times


def _get_time_unit(table: Table, index: int) -> str:
    name = table.header[index]
    units = [name.unit, normalize_name(table.units.get(index, ""))]
    if match := TIME_NAME.fullmatch(name.key):
        units.append(match[1] or match[2])
    elif (suffix := re.split(r"[_ /]", name.text.casefold())[-1]) in SECONDS_BY_UNIT:
        units.append(suffix)
    units = list(filter(None, units))
    scales = {SECONDS_BY_UNIT.get(unit) for unit in units}
    if None in scales or len(scales) > 1:
        raise UserError(
            f"{table.header_location}: column {name.text!r} has an unknown or conflicting unit "
            f"({', '.join(units)}); add time_unit=s, ms or us to --log_columns"
        )
    return units[0] if units else ""


def _normalize_date(text: str) -> str:
    """Rewrites a leading 2026/01/31 or 31.01.2026 as 2026-01-31. 01/02/2026 is ambiguous."""
    if not (match := LOCAL_DATE.match(text)):
        return text
    year, month, day = match.group(1, 2, 3) if match[1] else match.group(6, 5, 4)
    return f"{year}-{month:0>2}-{day:0>2}{text[match.end() :]}"


def _parse_timestamps(table: Table, index: int, is_clock_time: bool) -> Array:
    seconds = np.full(len(table.line_numbers), np.nan)
    origin = None
    for row_index, cell in enumerate(table.get_cells(index)):
        text = cell.strip()
        if text.lower() in MISSING_VALUES:
            continue
        if is_clock_time and (match := CLOCK_TIME.fullmatch(text)):
            minutes = 60 * int(match[1] or 0) + int(match[2])
            seconds[row_index] = 60 * minutes + float(match[3].replace(",", "."))
            continue
        if is_clock_time:
            raise table.create_error(row_index, index, "is not a time such as 14:30:00.02")
        try:
            timestamp = datetime.fromisoformat(_normalize_date(text))
            origin = origin or timestamp
            seconds[row_index] = (timestamp - origin).total_seconds()
        except ValueError:
            problem = "is not an ISO 8601 timestamp such as 2026-01-31T14:30:00.02"
            raise table.create_error(row_index, index, problem) from None
        except TypeError:
            problem = "differs from the first row in whether it has a UTC offset"
            raise table.create_error(row_index, index, problem) from None
    return seconds
