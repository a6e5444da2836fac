"""Expands the value of `--logs` to a list of files."""

import glob
import itertools
import os
from pathlib import Path

from serving.common.errors import UserError, wrap_errors

MAX_FILE_COUNT = 1_000
MAX_TOTAL_BYTES = 256 * 2**20


def expand_paths(paths: str) -> list[Path]:
    """Lists the files that `paths` names, each once.

    Args:
        paths: Comma-separated paths or glob patterns. Each pattern's matches are sorted.

    Returns:
        At least one regular file.

    Raises:
        UserError: An entry matches no regular file, or a limit is exceeded.
    """
    entries = [paths] if os.path.isfile(os.path.expanduser(paths)) else paths.split(",")
    files: dict[Path, Path] = {}
    total_bytes = 0
    for entry in filter(None, map(str.strip, entries)):
        with wrap_errors(f"--logs entry {entry!r:.200}"):
            for path in _find_files(os.path.expanduser(entry)):
                if path.resolve() in files:
                    continue
                files[path.resolve()] = path
                total_bytes += path.stat().st_size
                if len(files) > MAX_FILE_COUNT:
                    raise UserError(f"--logs exceeds the limit of {MAX_FILE_COUNT:,} files")
                if total_bytes > MAX_TOTAL_BYTES:
                    limit = f"{MAX_TOTAL_BYTES // 2**20} MiB"
                    raise UserError(f"{path}: --logs exceeds the limit of {limit} in total")
    if not files:
        raise UserError("--logs names no file")
    return list(files.values())


def _find_files(pattern: str) -> list[Path]:
    matches = [pattern] if os.path.exists(pattern) else glob.iglob(pattern)
    files = sorted(map(Path, itertools.islice(matches, MAX_FILE_COUNT + 1)))
    if not files:
        raise UserError(f"--logs: no file matches {pattern!r:.200}")
    for path in files:
        if not path.is_file():
            hint = f"; for the files in it, use {path / '*.csv'}" if path.is_dir() else ""
            raise UserError(f"--logs: {path} is not a regular file{hint}")
    return files
