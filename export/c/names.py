"""The file names and the identifier prefix that follow from the output path."""

import re
from pathlib import Path
from typing import NamedTuple

from serving.common.errors import SettingError

INCLUDED_SYSTEM_HEADERS = ("float", "limits", "math", "stdbool", "stddef", "stdint", "stdio")


class SourceNames(NamedTuple):
    """The prefix of the public identifiers, and the names of the three files."""

    prefix: str
    source: str
    header: str
    selftest: str

    @property
    def filenames(self) -> tuple[str, str, str]:
        return self.source, self.header, self.selftest


def derive_names(path: Path) -> SourceNames:
    """Derives the names from the stem of `path`.

    Args:
        path: The `.c` file to write.

    Returns:
        The names. `pole-2.c` gives the prefix `pole_2`, and `2.c` gives `policy_2`.

    Raises:
        SettingError: The stem is not portable in an `#include`, or is that of a system header.
    """
    stem = path.stem
    if not re.fullmatch(r"\w[\w .+-]*", stem, re.ASCII):
        raise SettingError(
            "output",
            "must have a file name of ASCII letters, digits, spaces and _.+- that starts with a "
            f"letter, digit or underscore, not {path.name!r}",
        )
    if stem.lower() in INCLUDED_SYSTEM_HEADERS:
        raise SettingError("output", f"must not be {path.name}: {stem}.h is a system header")
    identifier = re.sub(r"\W", "_", stem)
    prefix = identifier if identifier[0].isalpha() else f"policy_{identifier.lstrip('_')}"
    return SourceNames(prefix, path.name, f"{stem}.h", f"{stem}_selftest.c")
