"""Finds and runs the host's C compiler."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from serving.common.errors import UserError, wrap_errors

TIMEOUT_SECONDS = 600


def find_compiler() -> list[str]:
    """Returns the command in the environment variable `CC`, or `cc`.

    Raises:
        UserError: There is no such program.
    """
    with wrap_errors("the environment variable CC is not a valid command"):
        name, *flags = shlex.split(os.environ.get("CC", ""), posix=os.name != "nt") or ["cc"]
    program = shutil.which(name)
    if program is None:
        raise UserError(
            f"C export verifies its output with a C compiler, and {name!r} was not found; "
            "install gcc or clang, or set CC. Nothing was written"
        )
    return [os.path.abspath(program), *flags]


def run_program(command: Sequence[str], directory: Path, subject: str) -> str:
    """Runs a program to completion.

    Args:
        command: The program and its arguments.
        directory: The working directory.
        subject: The start of the error message.

    Returns:
        The standard output.

    Raises:
        UserError: The program did not start, timed out, or exited with a non-zero status.
    """
    with wrap_errors(subject):
        process = subprocess.run(
            command,
            cwd=directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    if process.returncode:
        lines = process.stderr.splitlines()
        detail = next((line for line in lines if "error" in line), " ".join(lines))
        raise UserError(f"{subject} (exit status {process.returncode}) {detail[:400]}".strip())
    return process.stdout
