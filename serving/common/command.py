"""The entry point of every command: flags, logging, one-line errors and the exit status."""

import gc
import logging
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from serving.common.errors import UserError, describe_error
from serving.common.flag_help import format_help
from serving.common.flag_values import StandardFlags, parse_flags
from serving.common.flagfile import FlagfileOptions
from serving.common.settings import Settings
from serving.common.signals import Interrupted

HELP_ARGUMENT = re.compile(r"--?(h|help|helpshort|helpfull)")
LOGGED_PACKAGES = ("export", "serving", "tf_eddpg")


def quote_argument(text: object) -> str:
    """Returns `text` quoted for this platform's shell, for a command that the user may paste."""
    return subprocess.list2cmdline([str(text)]) if os.name == "nt" else shlex.quote(str(text))


def run_command(
    summary: str,
    settings_classes: Sequence[type[Settings]],
    main: Callable[..., None],
    flagfiles: FlagfileOptions | None = None,
) -> NoReturn:
    """Parses `sys.argv`, calls `main` and exits.

    Args:
        summary: The description and usage that `--help` prints.
        settings_classes: The classes that define the command's flags.
        main: Called with an instance of each of `settings_classes`.
        flagfiles: How flagfiles are found and migrated.

    Raises:
        SystemExit: Always. The status is 0 on success, 1 after a one-line error message, or 128
            plus the number of the signal that interrupted `main`.
    """
    # A request for help succeeds even if the other arguments are invalid.
    arguments = list(filter(HELP_ARGUMENT.fullmatch, sys.argv[1:])) or sys.argv[1:]
    try:
        standard, *settings = parse_flags([StandardFlags, *settings_classes], arguments, flagfiles)
        if standard.help or standard.helpshort or standard.helpfull:
            print(format_help(summary, settings_classes, standard))
        else:
            _configure_logging(standard.verbosity)
            main(*settings)
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Stopped.", file=sys.stderr)
        sys.exit(128 + (interrupt.number if isinstance(interrupt, Interrupted) else signal.SIGINT))
    except (UserError, OSError, MemoryError) as error:
        if os.environ.get("TF_EDDPG_TRACEBACK"):
            raise
        sys.exit(f"error: {describe_error(error)}")
    finally:
        gc.freeze()  # skips the collection of TensorFlow's objects at shutdown, which takes 1 s
    sys.exit(0)


def _configure_logging(verbosity: int) -> None:
    # absl's scale, on which 0 is INFO and each step is one level. Importing absl.logging for its
    # converter would define global flags.
    level = max(logging.INFO - 10 * verbosity, logging.DEBUG)
    for package in LOGGED_PACKAGES:
        logger = logging.getLogger(package)
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(level)
        logger.propagate = False
