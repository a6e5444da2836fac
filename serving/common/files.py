"""Atomic file writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from serving.common.errors import UserError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path, and renames it to `path` if the `with` block succeeds.

    Raises:
        UserError: `path` is not a regular file, or cannot be written.
    """
    path = path.expanduser()
    if path.exists() and not path.is_file():
        raise UserError(f"cannot write {path}: it is not a regular file")
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error


def write_text_atomically(path: Path, text: str) -> None:
    """Writes `text` as UTF-8, through `write_atomically`."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
