"""Frozen dataclasses whose fields each define one setting: its type, default, help and range."""

import dataclasses
import functools
import inspect
import json
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

from serving.common import flag_parsers
from serving.common.errors import SettingError

DEFAULT_SECTION = "Flags"

# Its parameters are named after settings, and it raises SettingError for invalid values.
type Validator = Callable[..., None]


def setting(default: Any, help: str, **options: Any) -> Any:
    """Declares a field of a `Settings` class.

    Args:
        default: The default value.
        help: The text for `--help` and the settings reference.
        **options: Optional attributes of `Setting`, such as `low` and `high`. A `section` also
            applies to the following fields, until one of them gives another.

    Returns:
        A dataclass field.
    """
    return dataclasses.field(
        default_factory=lambda: default,  # validation stores a copy
        compare=options.get("recorded", True),
        metadata={"default": default, "help": help, **options},
    )


@dataclass(frozen=True)
class Setting:
    """The definition of a setting, from which its absl flag is created.

    Attributes:
        name: The name of the field and of the flag.
        default: The default value.
        help: The help text.
        item_type: The type of the value, or of each item if `is_list`.
        is_optional: Whether None is valid.
        is_list: Whether the value is a tuple.
        low: The inclusive lower bound of a number.
        high: The inclusive upper bound of a number.
        above: The exclusive lower bound of a number.
        length: The minimum and maximum length of a list.
        choices: The valid strings. If empty, every string is valid.
        path: Whether the value is a path, in which `#` need not start a comment.
        recorded: Whether the value is stored with a run and counts towards equality.
        section: The heading under which `--help` lists the flag.
        short_name: A one-letter alternative to `name`.
        parser_type: Creates the parser from `name`, instead of the one that the type implies.
    """

    name: str
    default: Any
    help: str
    item_type: type = str
    is_optional: bool = False
    is_list: bool = False
    low: float | None = None
    high: float | None = None
    above: float | None = None
    length: tuple[int, int] = (0, flag_parsers.MAX_LIST_LENGTH)
    choices: tuple[str, ...] = ()
    path: bool = False
    recorded: bool = True
    section: str = DEFAULT_SECTION
    short_name: str | None = None
    parser_type: Callable[[str], flag_parsers.SettingParser] | None = None

    @property
    def is_repeated(self) -> bool:
        """Whether each item takes its own flag, as strings do because they may contain commas."""
        return self.is_list and self.item_type is str and not self.parser_type

    @functools.cached_property
    def item_parser(self) -> flag_parsers.SettingParser:
        """The parser of one item of a list, or of a scalar other than None."""
        if self.item_type is bool:
            return flag_parsers.BooleanParser(name=self.name)
        if self.item_type is dict:
            return flag_parsers.MappingParser(name=self.name)
        if self.choices:
            return flag_parsers.EnumParser(name=self.name, choices=self.choices)
        if self.item_type is str:
            return flag_parsers.StringParser(name=self.name)
        return flag_parsers.NumberParser(
            self.name, self.item_type is int, low=self.low, high=self.high, above=self.above
        )

    @functools.cached_property
    def parser(self) -> flag_parsers.SettingParser:
        """The parser of the whole value."""
        if self.parser_type:
            return self.parser_type(self.name)
        parser = self.item_parser
        if self.is_list:
            parser = flag_parsers.ListParser(parser, length=self.length)
        return flag_parsers.OptionalParser(parser=parser) if self.is_optional else parser

    def format(self, value: Any) -> str:
        """Returns `value` as the unquoted text of a flag."""
        if value is None:
            return "none"
        if isinstance(value, bool | dict):
            return json.dumps(value)
        return ",".join(map(str, value)) if self.is_list else str(value)


def get_settings(settings_class: type) -> Mapping[str, Setting]:
    """Returns the definition of each field of the `Settings` class `settings_class`, by name."""
    return _create_settings(settings_class)


@functools.cache
def _create_settings(settings_class: type) -> Mapping[str, Setting]:
    settings = {}
    section = DEFAULT_SECTION
    for field in dataclasses.fields(settings_class):
        annotation: Any = field.type
        is_union = isinstance(annotation, types.UnionType)
        is_optional = is_union and types.NoneType in typing.get_args(annotation)
        annotation = typing.get_args(annotation)[0] if is_union else annotation
        value_type = typing.get_origin(annotation) or annotation
        section = field.metadata.get("section", section)
        settings[field.name] = Setting(
            field.name,
            item_type=typing.get_args(annotation)[0] if value_type is tuple else value_type,
            is_optional=is_optional,
            is_list=value_type is tuple,
            **{**field.metadata, "section": section},
        )
    return types.MappingProxyType(settings)


@functools.cache
def get_validated_names(validator: Validator) -> tuple[str, ...]:
    """Returns the names of the settings that `validator` takes."""
    return tuple(inspect.signature(validator).parameters)


@dataclass(frozen=True)
class Settings:
    """Validates its fields on construction, with the parsers and validators that its flags use.

    Attributes:
        validators: The constraints that a field's type and range do not express.
        explicit_names: The names of the fields that were given, as opposed to defaulted.
    """

    validators: ClassVar[tuple[Validator, ...]] = ()

    if TYPE_CHECKING:  # an instance attribute, but not a dataclass field
        explicit_names: ClassVar[frozenset[str]]

    def __new__(cls, **values: Any) -> Self:
        instance = super().__new__(cls)
        object.__setattr__(instance, "explicit_names", frozenset(values))
        return instance

    def __post_init__(self) -> None:
        for name, definition in get_settings(type(self)).items():
            object.__setattr__(self, name, definition.parser.validate(getattr(self, name)))
        for validator in self.validators:
            validator(**{name: getattr(self, name) for name in get_validated_names(validator)})

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with `changes` applied, and added to `explicit_names`.

        Raises:
            SettingError: A name is unknown, or a value is invalid.
        """
        settings = get_settings(type(self))
        for name in changes:
            if name not in settings:
                suggestion = flag_parsers.suggest_name(name, settings)
                raise SettingError(name, f"is not a setting{suggestion}")
        changed = dataclasses.replace(self, **changes)
        object.__setattr__(changed, "explicit_names", self.explicit_names | changes.keys())
        return changed

    def inherit(self, base: Self, names: Iterable[str]) -> Self:
        """Returns a copy that takes from `base` those of `names` that were not given explicitly."""
        inherited_names = set(names) - self.explicit_names
        return self.replace(**{name: getattr(base, name) for name in inherited_names})
