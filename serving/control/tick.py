"""The data of one iteration of the control loop."""

from enum import StrEnum
from typing import NamedTuple

from serving.contract.spaces import Array


class TickStatus(StrEnum):
    """The `status` column of the tick log. Every value but `OK` is a fault."""

    OK = "ok"
    MISSING = "missing"
    INVALID = "invalid"
    LATE = "late"


class Reading(NamedTuple):
    """The result of reading the plant once.

    Attributes:
        start_time: `time.perf_counter()` at the start of the read.
        lateness: Seconds between the tick's deadline and the wake-up.
        observation: The flat observation; all NaN if it was missing or malformed.
        status: Whether the observation may be acted on.
        fault: A description of the fault, or "" if `status` is `OK`.
    """

    start_time: float
    lateness: float
    observation: Array
    status: TickStatus = TickStatus.OK
    fault: str = ""

    @property
    def has_valid_values(self) -> bool:
        return self.status in (TickStatus.OK, TickStatus.LATE)

    def with_fault(self, status: TickStatus, fault: str) -> Reading:
        """Returns a copy that is marked as a fault."""
        return self._replace(status=status, fault=fault)


class Tick(NamedTuple):
    """A completed iteration.

    Attributes:
        reading: The reading, with its final status.
        latency: Seconds from the start of the read to the end of the write.
        proposed_action: The action before limiting; all NaN if there was none.
        sent_action: The action that the plant received.
        inference_seconds: The time taken to compute `proposed_action`, if it was computed.
        reward: The reward for `sent_action`, if it is known.
    """

    reading: Reading
    latency: float
    proposed_action: Array
    sent_action: Array
    inference_seconds: float | None = None
    reward: float | None = None
