"""absl argument parsers, one for each type of setting.

`parse` converts the text of a flag and passes the result to `validate`, which also receives the
values given in Python. Both raise `SettingError`.
"""

import difflib
import json
import numbers
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from absl import flags

from serving.common.errors import SettingError

NUMBER = re.compile(r"[+-]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")
UNQUOTED_NAME_LIST = re.compile(r'\[[^"{}]+\]')
MAX_NUMBER_LENGTH = 400
MAX_MAGNITUDE = 1e300
MAX_INTEGER = 2**63 - 1
MAX_LIST_LENGTH = 100_000
BOOLEAN_SYNONYMS = {"yes": "true", "on": "true", "no": "false", "off": "false"}
NONE_SYNONYMS = ("auto", "none", "")
DECIMAL_POINT_HINT = " (use a decimal point and no thousands separator)"


def suggest_name(name: str, known_names: Iterable[str], prefix: str = "") -> str:
    """Returns "; did you mean ...?" with the closest of `known_names`, or "" if none is close."""
    matches = difflib.get_close_matches(name[:100].lower(), known_names, n=1)
    return f"; did you mean {prefix}{matches[0]}?" if matches else ""


class SettingParser(flags.ArgumentParser[Any]):
    """The base class. `syntactic_help` describes the valid values in help texts and errors."""

    def __init__(self, name: str) -> None:
        self.name = name

    def parse(self, argument: object) -> Any:
        """Returns the validated value of a flag's text, or of its default."""
        return self.validate(self.convert(argument) if isinstance(argument, str) else argument)

    def convert(self, text: str) -> object:
        """Returns the Python value that `text` denotes, without checking its range."""
        return text

    def validate(self, value: Any) -> Any:
        """Returns `value` in its canonical type."""
        raise NotImplementedError

    def _create_error(self, value: object, expected: str = "", hint: str = "") -> SettingError:
        expected = expected or self.syntactic_help
        return SettingError(self.name, f"must be {expected}, not {value!r:.60}{hint}")


class BooleanParser(SettingParser):
    """Accepts absl's spellings of a boolean, and also yes, no, on and off."""

    syntactic_help = "true or false"

    def convert(self, text: str) -> bool:
        try:
            return flags.BooleanParser().parse(BOOLEAN_SYNONYMS.get(text.lower(), text))
        except ValueError:
            raise self._create_error(text) from None

    def validate(self, value: object) -> bool:
        if not isinstance(value, bool):
            raise self._create_error(value)
        return value


class StringParser(SettingParser):
    """Accepts a string or path without control characters, which fits on one line of a flagfile."""

    syntactic_help = "text"

    def validate(self, value: object) -> str:
        text = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(text, str) or re.search("[\0-\x1f\x7f-\x9f\ud800-\udfff]", text):
            raise self._create_error(value, "one line of printable text")
        return text


class EnumParser(StringParser):
    """Accepts one of `choices`, and suggests the closest one otherwise."""

    def __init__(self, name: str, choices: Sequence[str]) -> None:
        super().__init__(name)
        self._parser = flags.EnumParser(choices)
        self.syntactic_help = f"one of {', '.join(choices)}"

    def validate(self, value: object) -> str:
        text = super().validate(value)
        try:
            return self._parser.parse(text)
        except ValueError:
            hint = suggest_name(text, self._parser.enum_values)
            raise self._create_error(text, hint=hint) from None


class NumberParser(SettingParser):
    """Accepts a finite number within bounds. An integer may be written as 2e4 or 20_000."""

    def __init__(
        self,
        name: str,
        is_integer: bool,
        low: float | None,
        high: float | None,
        above: float | None,
    ) -> None:
        super().__init__(name)
        self._is_integer = is_integer
        self._above = above
        parser_type: Any = flags.IntegerParser if is_integer else flags.FloatParser
        self._parser = parser_type(lower_bound=low, upper_bound=high)
        self.syntactic_help = self._parser.syntactic_help
        if above is not None:  # absl has only inclusive bounds
            interval = f"> {above}" if high is None else f"in the range ({above}, {high}]"
            self.syntactic_help = f"{parser_type.syntactic_help} {interval}"
        elif not self.syntactic_help.startswith(("a ", "an ")):  # absl's "number >= 1"
            self.syntactic_help = f"{parser_type.number_article} {self.syntactic_help}"

    def convert(self, text: str) -> float:
        digits = text.strip().replace("\N{MINUS SIGN}", "-")
        if len(digits) > MAX_NUMBER_LENGTH or not NUMBER.fullmatch(digits):
            hint = DECIMAL_POINT_HINT if "," in text else ""
            raise self._create_error(text, "a finite number", hint)
        if self._is_integer and re.fullmatch(r"[1-9]\d{0,2}\.000", digits):
            raise self._create_error(text, "written without a separator")
        number = Decimal(digits)
        return int(number) if self._is_integer and number == int(number) else float(number)

    def validate(self, value: Any) -> float:
        if isinstance(value, bool) or not issubclass(type(value), numbers.Real):
            raise self._create_error(value, "a number")
        if not abs(value) < MAX_MAGNITUDE:
            raise self._create_error(value, "a finite number")
        if self._is_integer and value != int(value):
            raise self._create_error(value, "an integer")
        number = int(value) if self._is_integer else float(value)
        if self._parser.is_outside_bounds(number) or (
            self._above is not None and number <= self._above
        ):
            raise self._create_error(value)
        if self._is_integer and number > MAX_INTEGER:
            raise self._create_error(value, f"at most {MAX_INTEGER}")
        return number


class MappingParser(SettingParser):
    """Accepts a mapping from strings to finite JSON values. Names in a list need no quotes."""

    syntactic_help = "name=value,name=value or a JSON object"

    def convert(self, text: str) -> object:
        try:
            if text.lstrip().startswith("{"):
                return json.loads(text)
            entries = re.split(r",\s*(?=[\w.]+\s*=)", text) if text else []
            pairs = (entry.split("=", 1) for entry in entries)
            return {name.strip(): _parse_literal(value.strip()) for name, value in pairs}
        except ValueError, RecursionError:
            raise self._create_error(text) from None

    def validate(self, value: Any) -> object:
        try:
            return json.loads(json.dumps({**value}, allow_nan=False))  # also a deep copy
        except TypeError, ValueError, RecursionError:
            raise self._create_error(value, "a mapping of finite JSON values") from None


def _parse_literal(text: str) -> object:
    if NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    if UNQUOTED_NAME_LIST.fullmatch(text):
        items = [item.strip() for item in text[1:-1].split(",")]
        if all(re.match(r"'?[^\W\d]", item) for item in items):
            with suppress(ValueError):  # JSON takes precedence: [true,false], [NaN]
                return json.loads(text)
            return [_parse_literal(item) for item in items]
    if text.startswith(("[", "{", '"')):
        return json.loads(text)
    if re.search(r",|\s\w+\s*=", text):
        raise ValueError("a decimal comma, a list without brackets, or pairs without a comma")
    keywords = {"true": True, "false": False, "null": None, "none": None}
    return keywords.get(text.lower(), text.strip("'"))


class ListParser(SettingParser):
    """Accepts items separated by commas or spaces, optionally in brackets, and returns a tuple."""

    def __init__(self, item_parser: SettingParser, length: tuple[int, int]) -> None:
        super().__init__(item_parser.name)
        self._item_parser = item_parser
        self._min_length, self._max_length = length
        is_limited = length != (0, MAX_LIST_LENGTH)
        count = f"{self._min_length} to {self._max_length} values" if is_limited else "a list"
        self.syntactic_help = f"{count}, each {item_parser.syntactic_help}"

    def convert(self, text: str) -> list[object]:
        content = re.sub(r"^[\[(](.*)[\])]$", r"\1", text.strip()).strip().removesuffix(",")
        if re.search(r"\d,0\d", content):  # 0,02 or 1,024
            raise self._create_error(text, "a list", DECIMAL_POINT_HINT)
        items = re.split(r"\s*,\s*|\s+", content) if content else []
        return [self._item_parser.convert(item) for item in items]

    def validate(self, value: object) -> tuple[object, ...]:
        values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        items = tuple(map(self._item_parser.validate, values))
        if not self._min_length <= len(items) <= self._max_length:
            raise SettingError(
                self.name,
                f"takes {self._min_length} to {self._max_length} values, not {len(items)}",
            )
        return items


class OptionalParser(SettingParser):
    """Accepts what `parser` accepts, and None, which is written as none or auto."""

    def __init__(self, parser: SettingParser) -> None:
        super().__init__(parser.name)
        self._parser = parser
        self.syntactic_help = f"{parser.syntactic_help}, or none"

    def convert(self, text: str) -> object:
        is_none = text.lower() in NONE_SYNONYMS and not isinstance(self._parser, StringParser)
        return None if is_none else self._parser.convert(text)

    def validate(self, value: object) -> Any:
        return None if value is None else self._parser.validate(value)
