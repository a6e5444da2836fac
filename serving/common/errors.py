"""The errors that a user can act on. Commands print them as one line, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Invalid input, or an external condition that the user can correct."""


class SettingError(UserError, ValueError):
    """An invalid value of the setting `name`."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name = name

    def __str__(self) -> str:
        return f"--{self.name} {self.args[1]}"


class ObservationError(UserError, ValueError):
    """An observation from which no action may be computed."""


class ObservationShapeError(ObservationError):
    """An observation whose size or structure is not the model's."""


class SafeActionError(UserError):
    """The safe action was not sent or not confirmed, so the actuator may still be on."""


def describe_error(error: BaseException) -> str:
    """Returns `error` as one line, with its type unless the message is self-explanatory."""
    text = " ".join(str(error).split())
    if isinstance(error, UserError):
        return text
    return text[:400] if isinstance(error, OSError) else f"{type(error).__name__}: {text[:400]}"


@contextmanager
def wrap_errors(subject: str) -> Iterator[None]:
    """Converts an exception from external code or data to a `UserError` about `subject`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{subject}: {describe_error(error)}") from error
