"""Formats the output of `--help`, `--helpshort` and `--helpfull`."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from serving.common.flag_values import StandardFlags
from serving.common.flagfile import FLAGFILE, UNDEFOK
from serving.common.settings import Setting, Settings, get_settings

LINE_WIDTH = 96
HELP_FOOTER = "--flagfile=FILE reads flags from a file. --helpfull adds the standard absl flags."


def group_by_section(settings_classes: Sequence[type[Settings]]) -> dict[str, list[Setting]]:
    """Returns the settings of `settings_classes` by section, in the order of their definitions."""
    sections: dict[str, list[Setting]] = {}
    for settings_class in settings_classes:
        for setting in get_settings(settings_class).values():
            settings = sections.setdefault(setting.section, [])
            if (
                settings_class is StandardFlags and not settings
            ):  # these two are not parsed into fields
                settings += [replace(flag, section=setting.section) for flag in (FLAGFILE, UNDEFOK)]
            settings.append(setting)
    return sections


def describe_values(setting: Setting) -> str:
    """Returns the type and range of `setting`, such as "a number in the range [0, 1]"."""
    if setting.is_repeated:
        return f"{setting.item_parser.syntactic_help}, repeatable"
    return "a path" if setting.path else setting.parser.syntactic_help


def format_help(
    summary: str, settings_classes: Sequence[type[Settings]], request: StandardFlags
) -> str:
    """Formats a command's help.

    Args:
        summary: The command's description and usage.
        settings_classes: The classes that define its flags.
        request: Selects the level of detail.

    Returns:
        The summary, followed by the flags of each section.
    """
    lines = [summary.strip()]
    sections = group_by_section(
        [*settings_classes, StandardFlags] if request.helpfull else settings_classes
    )
    for section, settings in sections.items():
        lines += ["", f"{section}:"]
        if request.helpshort:
            lines.append(_wrap_text(" ".join(f"--{setting.name}" for setting in settings), 2))
            continue
        for setting in settings:
            lines.append(f"  --{setting.name}={setting.format(setting.default)}")
            lines.append(_wrap_text(f"{setting.help} ({describe_values(setting)})", 6))
    return "\n".join(lines if request.helpfull else [*lines, "", HELP_FOOTER])


def _wrap_text(text: str, indent_width: int) -> str:
    wrapped = textwrap.fill(text, LINE_WIDTH - indent_width, break_on_hyphens=False)
    return textwrap.indent(wrapped, " " * indent_width)
