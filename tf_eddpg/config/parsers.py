"""The parsers of the settings whose syntax does not follow from their type."""

import json
import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Any

from serving.common.errors import SettingError
from serving.common.flag_parsers import ListParser, NumberParser, SettingParser
from serving.common.label_rules import find_label_error

ENTRY_SEPARATOR = re.compile(r",(?![^\[\]()=]*[\])]\s*(?:,|$))")  # not inside [low,high]


class LabelListParser(SettingParser):
    """Accepts names or units. Only commas separate them, so an entry may contain spaces."""

    syntactic_help = "a comma-separated list"

    def validate(self, value: object) -> tuple[str, ...]:
        if isinstance(value, str):
            value = value.split(",")
        if isinstance(value, Mapping | set) or not isinstance(value, Iterable):
            raise self._create_error(value, "a list of strings")
        labels: list[Any] = [item.strip() if isinstance(item, str) else item for item in value]
        if labels == [""]:
            return ()
        if error := find_label_error(self.name, labels):
            raise SettingError(self.name, error)
        return tuple(labels)


class SensorNoiseParser(SettingParser):
    """Accepts one value or interval for all observations, or a mapping with one for each.

    The first form becomes a tuple. The second becomes a dict from names, or indices as strings, to
    a number or `[low, high]`.
    """

    syntactic_help = "a non-negative number, low,high, or name=value,name=[low,high]"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        number_parser = NumberParser(name, is_integer=False, low=0, high=None, above=None)
        self._interval_parser = ListParser(number_parser, length=(0, 2))

    def convert(self, text: str) -> object:
        if text.lstrip().startswith("{"):
            try:
                return json.loads(text, object_pairs_hook=self._collect_entries)
            except json.JSONDecodeError, RecursionError:
                raise self._create_error(text) from None
        if "=" not in text:
            return self._interval_parser.convert(text)
        entries = [entry.rpartition("=") for entry in ENTRY_SEPARATOR.split(text)]
        if not all(equals for _, equals, _ in entries):
            raise self._create_error(text, "name=value or name=[low,high] in each entry")
        return self._collect_entries(
            (key, self._interval_parser.convert(value)) for key, _, value in entries
        )

    def validate(self, value: object) -> object:
        if not isinstance(value, Mapping):
            return self._validate_interval(value, "")
        noise_by_key: dict[str, float | list[float]] = {}
        for key, entry in self._collect_entries(value.items()).items():
            interval = self._validate_interval(entry, f" for {key!r:.60}")
            if not interval:
                raise SettingError(self.name, f"has no value for {key!r:.60}")
            noise_by_key[key] = interval[0] if len(interval) == 1 else list(interval)
        return noise_by_key or ()

    def _collect_entries(self, pairs: Iterable[tuple[object, object]]) -> dict[str, object]:
        entries = {}
        for key, value in pairs:
            text = str(key).strip()
            if not (isinstance(key, str | numbers.Integral) and text):
                raise self._create_error(key, "keyed by names or indices")
            if text in entries:
                raise SettingError(self.name, f"has the duplicate key {text!r:.60}")
            entries[text] = value
        return entries

    def _validate_interval(self, value: object, context: str) -> tuple[float, ...]:
        interval: tuple[Any, ...] = self._interval_parser.validate(value)
        if list(interval) != sorted(interval):
            raise SettingError(self.name, f"must be low,high in that order{context}")
        return interval
