"""Defines absl flags for `Settings` classes, and parses arguments with them.

Each parse has its own `FlagValues`. absl's global one would be shared with the user's program, and
would get duplicate definitions when a notebook reloads a module.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from absl import flags

from serving.common.errors import SettingError, UserError
from serving.common.flag_parsers import suggest_name
from serving.common.flagfile import FLAGFILE, UNDEFOK, FlagfileOptions, FlagToken, FlagTokenizer
from serving.common.settings import (
    Setting,
    Settings,
    Validator,
    get_settings,
    get_validated_names,
    setting,
)


@dataclass(frozen=True)
class StandardFlags(Settings):
    """The flags that `absl.app` and `absl.logging` define, and that every command accepts."""

    help: bool = setting(
        False, "Lists the command's flags.", short_name="h", section="Standard absl flags"
    )
    helpshort: bool = setting(False, "Lists only the names of the command's flags.")
    helpfull: bool = setting(False, "Lists the command's flags and the standard absl flags.")
    verbosity: int = setting(
        0, "The log level: -2 error, -1 warning, 0 info, 1 debug.", low=-3, short_name="v"
    )


def define_flags(defaults: Sequence[Settings]) -> flags.FlagValues:
    """Returns new absl flags and validators for the fields of `defaults`, with their values."""
    flag_values = flags.FlagValues()
    for settings in defaults:
        for name, definition in get_settings(type(settings)).items():
            flag_values[name] = _create_flag(definition, getattr(settings, name))
        for validator in settings.validators:
            flags.register_multi_flags_validator(
                get_validated_names(validator),
                partial(_run_validator, validator),
                flag_values=flag_values,
            )
    return flag_values


def _create_flag(definition: Setting, default: object) -> flags.Flag[Any]:
    name, help_text = definition.name, definition.help
    if definition.is_repeated:
        return flags.MultiFlag(definition.item_parser, None, name, default, help_text)
    is_boolean = definition.item_type is bool
    return flags.Flag(definition.parser, None, name, default, help_text, boolean=is_boolean)


def _run_validator(validator: Validator, values: Mapping[str, object]) -> bool:
    validator(**values)
    return True


def apply_flags[S: Settings](bases: Sequence[S], tokens: Iterable[FlagToken]) -> list[S]:
    """Parses flags as changes to existing settings.

    Args:
        bases: The settings to change. Their fields have distinct names.
        tokens: The flags, in order. The last value of a flag takes precedence.

    Returns:
        A changed copy of each of `bases`.

    Raises:
        UserError: A flag is unknown or invalid. The message begins with the flag's location.
    """
    tokens = list(tokens)
    flag_values = define_flags(bases)
    try:
        flag_values(["program", *(token.argument for token in tokens)])
        return [base.replace(**_get_parsed_values(flag_values, type(base))) for base in bases]
    except flags.UnrecognizedFlagError as error:
        name = error.flagname
        location = next(token.location for token in tokens if token.name == name)
        suggestion = suggest_name(name, [*flag_values, FLAGFILE.name, UNDEFOK.name], "--")
        raise UserError(f"{location}unknown flag --{name:.60}{suggestion}") from None
    except (flags.IllegalFlagValueError, SettingError) as error:
        cause = error if isinstance(error, SettingError) else error.__context__
        if not isinstance(cause, SettingError):
            raise
        raise UserError(f"{_locate_error(flag_values[cause.name], tokens)}{cause}") from None


def _get_parsed_values(
    flag_values: flags.FlagValues, settings_class: type[Settings]
) -> dict[str, Any]:
    names = get_settings(settings_class)
    return {name: flag_values[name].value for name in names if flag_values[name].present}


def _locate_error(flag: flags.Flag[Any], tokens: Sequence[FlagToken]) -> str:
    """Returns the location of the occurrence that failed to parse, or else of the last one."""
    names = {flag.name, f"no{flag.name}"}
    locations = [token.location for token in tokens if token.name in names]
    parsed_count = flag.present
    return locations[min(parsed_count, len(locations) - 1)] if locations else ""


def parse_flags(
    settings_classes: Sequence[type[Settings]],
    arguments: Sequence[str],
    flagfiles: FlagfileOptions | None = None,
) -> list[Any]:
    """Parses a command line.

    Args:
        settings_classes: They define the flags. `StandardFlags` are accepted even if not listed.
        arguments: The arguments, without the program's name.
        flagfiles: How flagfiles are found and migrated.

    Returns:
        An instance of each of `settings_classes`.

    Raises:
        UserError: A flag or flagfile is invalid. The message gives the file, line and cause.
    """
    all_classes = (
        settings_classes
        if StandardFlags in settings_classes
        else [*settings_classes, StandardFlags]
    )
    settings = [
        definition
        for settings_class in all_classes
        for definition in get_settings(settings_class).values()
    ]
    tokens = FlagTokenizer(settings, flagfiles).tokenize_arguments(arguments)
    return apply_flags([settings_class() for settings_class in all_classes], tokens)[
        : len(settings_classes)
    ]
