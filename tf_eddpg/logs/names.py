"""Column names: their normal form, the conventional ones, and the value of `--log_columns`."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

from serving.common.errors import SettingError
from serving.common.flag_parsers import suggest_name

SECONDS_BY_UNIT = {
    unit: seconds
    for seconds, units in (
        (1.0, "s sec secs second seconds"),
        (1e-3, "ms msec millis millisecond milliseconds"),
        (1e-6, "us \N{GREEK SMALL LETTER MU}s usec micros microsecond microseconds"),
        (1e-9, "ns nanos nanosecond nanoseconds"),
        (60.0, "min minute minutes"),
        (3600.0, "h hour hours"),
        (86400.0, "day days"),
    )
    for unit in units.split()
}
TIME_NAME = re.compile(
    rf"(?:t|time|timestamp|datetime|elapsed|elapsedtime)(?:in)?({'|'.join(SECONDS_BY_UNIT)})?"
    "|(seconds|ms|millis|milliseconds|us|micros|microseconds)"
)
# Each pattern matches a whole key. The groups of a vector role are its prefix and its index.
PATTERNS_BY_ROLE = {
    "time": TIME_NAME,
    "observation": re.compile(r"(observations?|obs|state(?=[0-9]))([0-9]{0,4})"),
    "action": re.compile(r"(actions?|act|u|control|sent)([0-9]{0,4})"),
    "reward": re.compile("reward|rew"),
    "episode": re.compile("episode(?:id|index|number)?"),
    "terminated": re.compile("terminated|terminal"),
    "truncated": re.compile("truncated"),
    "done": re.compile("done"),
}
VECTOR_ROLES = ("observation", "action")
CHOICES_BY_OPTION = {
    "time_unit": ("s", "ms", "us", "ns", "min", "h", "day"),
    "decimal": ("point", "comma"),
}
UNIT_SUFFIX = re.compile(r"(?<=.)[(\[](?![0-9]+[)\]])([^()\[\]]*)[)\]]$")
MAX_NAME_LENGTH = 200


class ColumnName(NamedTuple):
    """A header cell.

    Attributes:
        text: The cell without surrounding whitespace.
        key: The normal form of the name without its unit.
        unit: The normal form of a trailing unit in brackets, or "".
    """

    text: str
    key: str
    unit: str


class ColumnOptions(NamedTuple):
    """The validated value of `--log_columns`. An option that is not set is ""."""

    names_by_role: dict[str, list[ColumnName]]
    time_unit: str = ""
    decimal: str = ""


def normalize_name(text: str) -> str:
    """Returns `text` in lower case, without whitespace or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text[:MAX_NAME_LENGTH]).casefold())


def parse_column_name(cell: str) -> ColumnName:
    """Splits a header cell such as "Time (ms)" into its name and unit."""
    text = " ".join(cell[:MAX_NAME_LENGTH].split())
    if suffix := UNIT_SUFFIX.search(text):
        return ColumnName(text, normalize_name(text[: suffix.start()]), normalize_name(suffix[1]))
    return ColumnName(text, normalize_name(text), "")


def parse_column_options(columns: Mapping[str, Any]) -> ColumnOptions:
    """Validates the value of `--log_columns`.

    Args:
        columns: Maps roles to column names, and options to their values.

    Returns:
        The options. A role that is set to None has an empty list of names.

    Raises:
        SettingError: A key is unknown, or its value is invalid.
    """
    names_by_role, options = {}, {}
    for key, value in columns.items():
        if choices := CHOICES_BY_OPTION.get(key):
            if value not in choices:
                problem = f"{key} must be one of {', '.join(choices)}, not {value!r:.60}"
                raise SettingError("log_columns", problem)
            options[key] = value
        elif key in PATTERNS_BY_ROLE:
            names_by_role[key] = _parse_role_names(key, value)
        else:
            keys = [*PATTERNS_BY_ROLE, *CHOICES_BY_OPTION]
            hint = suggest_name(key, keys) or f"; the keys are {', '.join(keys)}"
            raise SettingError("log_columns", f"has the unknown key {key!r:.60}{hint}")
    return ColumnOptions(names_by_role, **options)


def _parse_role_names(role: str, value: object) -> list[ColumnName]:
    is_vector = role in VECTOR_ROLES
    if value is None and not is_vector:
        return []
    names: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    has_valid_count = len(names) == 1 or (is_vector and names)
    if not has_valid_count or not all(isinstance(name, str) and name.strip() for name in names):
        expected = "one or more column names" if is_vector else "one column name, or none"
        raise SettingError("log_columns", f"{role} must be {expected}, not {value!r:.60}")
    return [parse_column_name(name) for name in names]
