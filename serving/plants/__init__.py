"""What the controller drives: a simulation, a serial port, or the user's own class."""

from typing import Any, Protocol

from serving.contract.spaces import Array


class Plant(Protocol):
    """The system under control.

    A plant may also have Gymnasium's `observation_space` and `action_space`, and a method
    `confirm_write()` that raises an exception unless the last action reached the device.
    """

    def read(self) -> Any:
        """Returns the current observation, as the environment would, or None if there is none."""

    def write(self, action: Array) -> None:
        """Applies `action` until the next call."""

    def close(self) -> None:
        """Releases the plant. It is called once, after the final safe action."""


class EpisodeEnd(Exception):
    """Raised by a simulation's `read` after each episode.

    Attributes:
        is_last: Whether no further episode follows.
    """

    def __init__(self, is_last: bool) -> None:
        self.is_last = is_last
