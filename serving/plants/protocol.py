"""The serial line protocol: `KIND SEQUENCE VALUE...*CRC`, one message per line."""

import binascii
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

HELLO, SIZES, READ, OBSERVATION, ACTION = "H", "S", "R", "O", "A"
REPLY_KINDS = {HELLO: SIZES, READ: OBSERVATION}
SEQUENCE_MODULUS = 65_536
MAX_LINE_BYTES = 4_096
LINE_PATTERN = re.compile(
    rb"(?P<body>(?P<kind>[A-Z]) (?P<sequence>\d{1,5})(?P<values>(?: +[-+.\deE]+)*))"
    rb"\*(?P<checksum>[0-9A-Fa-f]{1,4})\r?"
)


class Message(NamedTuple):
    """One decoded line. A reply repeats the `sequence` number of its request."""

    kind: str
    sequence: int
    values: list[float]


def compute_checksum(body: bytes) -> int:
    """Returns the CRC-16/CCITT-FALSE of `body`."""
    return binascii.crc_hqx(body, 0xFFFF)


def encode(kind: str, sequence: int, values: Iterable[float] = ()) -> bytes:
    """Returns one line, with its checksum and newline."""
    body = " ".join([kind, str(sequence), *(f"{value:.9g}" for value in values)]).encode()
    return b"%s*%04X\n" % (body, compute_checksum(body))


def decode(line: bytes) -> Message | None:
    """Returns the message in `line`, or None if it is truncated, corrupt or not finite."""
    match = LINE_PATTERN.fullmatch(line) if len(line) <= MAX_LINE_BYTES else None
    if not match or int(match["checksum"], 16) != compute_checksum(match["body"]):
        return None
    try:
        values = [float(token) for token in match["values"].split()]
    except ValueError:
        return None
    if not all(map(math.isfinite, values)):
        return None
    return Message(match["kind"].decode(), int(match["sequence"]), values)


class LineReader:
    """An incremental parser for a byte stream that arrives in arbitrary chunks."""

    def __init__(self) -> None:
        self._partial_line = b""

    def feed(self, data: bytes) -> list[Message]:
        """Returns the valid messages that `data` completes."""
        *lines, partial_line = (self._partial_line + data).split(b"\n")
        self._partial_line = partial_line[: MAX_LINE_BYTES + 1]
        return [message for line in lines if (message := decode(line))]
