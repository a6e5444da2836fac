"""A device that implements the line protocol on a serial port."""

import logging
import statistics
import time

import numpy as np
import serial
from gymnasium import spaces

from serving.common.errors import ObservationError, UserError, wrap_errors
from serving.contract.interface import PolicyInterface
from serving.contract.spaces import Array, deserialize_space
from serving.plants import protocol

READ_TIMEOUT_FRACTION = 0.8  # of the control period
MAX_POLL_SECONDS = 0.02
MIN_WRITE_TIMEOUT_SECONDS = 0.1
RETRY_INTERVAL_SECONDS = 0.25
HANDSHAKE_ATTEMPT_COUNT = 16  # 4 s in total: many boards reboot when their port is opened
PROBE_COUNT = 5
MAX_LOST_PROBES = 2
MIN_PROBE_TIMEOUT_SECONDS, MAX_PROBE_TIMEOUT_SECONDS = 1.0, 5.0
# A device whose sensor has failed may still reply to HELLO.
CONFIRMATION_REQUESTS = (protocol.READ, protocol.HELLO) * 3

logger = logging.getLogger(__name__)


class SerialPlant:
    """Numbers each request, so that a stale reply is never used as the current observation.

    Args:
        connection: An open port.
        interface: The policy's interface.
        period: Seconds between ticks.
    """

    def __init__(
        self, connection: serial.Serial, interface: PolicyInterface, period: float
    ) -> None:
        self._connection = connection
        self._interface = interface
        self._space = deserialize_space(interface.observation_space)
        self._period = period
        self._read_timeout = period * READ_TIMEOUT_FRACTION
        self._line_reader = protocol.LineReader()
        self._sequence = 0
        self._round_trip_seconds = 0.0
        self._last_action_line = b""

    def perform_handshake(self) -> None:
        """Checks the device's sizes and its round-trip time. It sends no action.

        Raises:
            UserError: The device does not reply, has other sizes, or is too slow for the period.
        """
        self._check_sizes()
        durations = self._measure_round_trips()
        if not durations:  # the fault limits handle a sensor that stays silent
            return
        self._round_trip_seconds = statistics.median(durations)
        milliseconds = self._round_trip_seconds * 1e3
        if self._round_trip_seconds > self._read_timeout:
            raise UserError(
                f"a round trip on {self._connection.port} takes {milliseconds:.1f} ms, but the "
                f"control period of {self._period * 1e3:g} ms allows {self._read_timeout * 1e3:g} "
                "ms; raise --baud, lower the USB adapter's latency timer (16 ms by default on "
                "FTDI), or train with a longer period"
            )
        logger.info("Round trip on %s: %.1f ms.", self._connection.port, milliseconds)

    def read(self) -> object:
        """Returns the device's observation, or None if no complete reply arrived in time.

        Raises:
            ObservationError: The values do not encode an element of the observation space.
        """
        values = self._send_request(protocol.READ, self._read_timeout)
        if values is None or len(values) != self._interface.observation_size:
            return None
        if isinstance(self._space, spaces.Box):
            return np.array(values)
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                return spaces.unflatten(self._space, np.array(values))
        except ValueError as error:
            raise ObservationError(f"observation {values!r:.80} is invalid: {error}") from error

    def write(self, action: Array) -> None:
        """Sends `action`. The protocol has no acknowledgement; see `confirm_write`."""
        values = action.ravel().tolist()
        self._last_action_line = protocol.encode(protocol.ACTION, self._sequence, values)
        self._connection.write(self._last_action_line)

    def confirm_write(self) -> None:
        """Repeats the last action, and waits for the reply to a request that is sent after it.

        The line preserves order, so the reply shows that the action has left every output buffer.

        Raises:
            UserError: No reply arrived.
        """
        timeout = max(RETRY_INTERVAL_SECONDS, 2 * self._round_trip_seconds)
        for kind in CONFIRMATION_REQUESTS:
            # The newline terminates a line whose transmission a signal interrupted.
            self._connection.write(b"\n" + self._last_action_line)
            if self._send_request(kind, timeout) is not None:
                return
        raise UserError(
            f"no reply on {self._connection.port} within {timeout * len(CONFIRMATION_REQUESTS):g} s"
        )

    def close(self) -> None:
        """Closes the port."""
        self._connection.close()

    def _check_sizes(self) -> None:
        expected_sizes = [self._interface.observation_size, self._interface.action_size]
        self._sequence = 1  # the same in every attempt, so that a slow reply still counts
        for _ in range(HANDSHAKE_ATTEMPT_COUNT):
            # The newline terminates any partial line in the device's input buffer.
            self._connection.write(b"\n" + protocol.encode(protocol.HELLO, self._sequence))
            sizes = self._receive_reply(protocol.SIZES, RETRY_INTERVAL_SECONDS)
            if sizes == expected_sizes:
                return
            if sizes is not None:
                raise UserError(
                    f"the policy does not fit: it has {expected_sizes} observations and actions, "
                    f"and {self._connection.port} reports {[int(size) for size in sizes]}"
                )
        raise UserError(
            f"no reply to the handshake on {self._connection.port}; check the port, --baud and "
            "the firmware"
        )

    def _measure_round_trips(self) -> list[float]:
        timeout = min(max(self._read_timeout, MIN_PROBE_TIMEOUT_SECONDS), MAX_PROBE_TIMEOUT_SECONDS)
        durations: list[float] = []
        lost_count = 0
        while len(durations) < PROBE_COUNT and lost_count < MAX_LOST_PROBES:
            start_time = time.perf_counter()
            if self._send_request(protocol.READ, timeout) is None:
                lost_count += 1
            else:
                durations.append(time.perf_counter() - start_time)
        return durations

    def _send_request(self, kind: str, timeout: float) -> list[float] | None:
        """Returns the values of the reply, or None after `timeout` seconds."""
        self._sequence = (self._sequence + 1) % protocol.SEQUENCE_MODULUS
        self._connection.write(protocol.encode(kind, self._sequence))
        return self._receive_reply(protocol.REPLY_KINDS[kind], timeout)

    def _receive_reply(self, kind: str, timeout: float) -> list[float] | None:
        deadline = time.perf_counter() + timeout
        while time.perf_counter() < deadline:
            data = self._connection.read(self._connection.in_waiting or 1)
            for message in self._line_reader.feed(data):
                if (message.kind, message.sequence) == (kind, self._sequence):
                    return message.values
        return None


def open_serial_plant(
    port: str, baud: int, interface: PolicyInterface, period: float
) -> SerialPlant:
    """Opens a serial port exclusively and performs the handshake.

    Args:
        port: The device name, such as `/dev/ttyACM0` or `COM3`.
        baud: The baud rate.
        interface: The policy's interface.
        period: Seconds between ticks.

    Raises:
        UserError: The port cannot be opened, or the handshake failed.
    """
    read_timeout = period * READ_TIMEOUT_FRACTION
    with wrap_errors(f"cannot open {port}"):
        connection = serial.Serial(
            port,
            baud,
            timeout=min(read_timeout / 8, MAX_POLL_SECONDS),
            write_timeout=max(read_timeout, MIN_WRITE_TIMEOUT_SECONDS),
            exclusive=True,
        )
    try:
        plant = SerialPlant(connection, interface, period)
        with wrap_errors(f"the handshake on {port} failed"):
            plant.perform_handshake()
    except BaseException:
        connection.close()
        raise
    return plant
