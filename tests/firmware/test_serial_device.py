"""The C library on the host, against the controller's encoder and decoder."""

import ctypes
import math
from ctypes import CFUNCTYPE, POINTER, c_float, c_uint8, c_uint16, c_uint32

import numpy as np
import pytest
from firmware_helpers import (
    C_FLAGS,
    EDGE_VALUES,
    LIBRARY_SOURCES,
    append_checksum,
    require_tools,
    run_tool,
    sample_floats,
)

from serving.plants.protocol import Message, decode, encode

OBSERVATION_SIZE, ACTION_SIZE = 3, 2
LINE_SIZE = 13 + 16 * ACTION_SIZE
TIMEOUT_MS = 200
SAFE_ACTION = "safe"
ACTION_LINE = encode("A", 17, [-1.25, 0.5])
VectorCallback = CFUNCTYPE(None, POINTER(c_float))
SafeActionCallback = CFUNCTYPE(None)
ByteCallback = CFUNCTYPE(None, c_uint8)


class DeviceConfig(ctypes.Structure):
    _fields_ = (
        ("observation", POINTER(c_float)),
        ("observation_size", c_uint16),
        ("action", POINTER(c_float)),
        ("action_size", c_uint16),
        ("line", POINTER(ctypes.c_char)),
        ("line_size", ctypes.c_size_t),
        ("digit_count", c_uint8),
        ("watchdog_timeout_ms", c_uint32),
        ("read_observation", VectorCallback),
        ("apply_action", VectorCallback),
        ("apply_safe_action", SafeActionCallback),
        ("write_byte", ByteCallback),
    )


class HostDevice:
    """A `serial_device` that reports `observation`, and records its callbacks in `actions`."""

    def __init__(self, library):
        self.observation = [1.0, 0.0, -0.5]
        self.actions = []
        self._library = library
        self._output = bytearray()
        self._state = (ctypes.c_uint64 * 8)(*[2**64 - 1] * 8)  # opaque and not zeroed
        self._config = DeviceConfig(
            observation=(c_float * OBSERVATION_SIZE)(),
            observation_size=OBSERVATION_SIZE,
            action=(c_float * ACTION_SIZE)(),
            action_size=ACTION_SIZE,
            line=ctypes.create_string_buffer(LINE_SIZE),
            line_size=LINE_SIZE,
            digit_count=9,
            watchdog_timeout_ms=TIMEOUT_MS,
            read_observation=VectorCallback(self._read_observation),
            apply_action=VectorCallback(lambda action: self.actions.append(action[:ACTION_SIZE])),
            apply_safe_action=SafeActionCallback(lambda: self.actions.append(SAFE_ACTION)),
            write_byte=ByteCallback(self._output.append),
        )
        library.serial_device_init(self._state, ctypes.byref(self._config))

    def _read_observation(self, observation):
        for index, value in enumerate(self.observation):
            observation[index] = value

    def send(self, data, now_ms=0):
        self._output.clear()
        for byte in data:
            self._library.serial_device_receive_byte(self._state, c_uint8(byte), c_uint32(now_ms))
        return bytes(self._output)

    def check_watchdog(self, now_ms):
        self._library.serial_device_check_watchdog(self._state, c_uint32(now_ms))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    require_tools("cc")
    path = tmp_path_factory.mktemp("host") / "serial_device.so"
    run_tool("cc", *C_FLAGS, "-O2", "-shared", "-fPIC", *LIBRARY_SOURCES, "-lm", "-o", path)
    library = ctypes.CDLL(str(path))
    library.float_text_parse.restype = library.float_text_format.restype = ctypes.c_bool
    return library


@pytest.fixture
def device(library):
    return HostDevice(library)


def parse_float(library, text):
    buffer, value = ctypes.create_string_buffer(text.encode()), c_float()
    end = ctypes.byref(buffer, len(text))
    return value.value if library.float_text_parse(buffer, end, ctypes.byref(value)) else None


def format_float(library, value, digit_count):
    buffer = ctypes.create_string_buffer(64)
    is_valid = library.float_text_format(buffer, c_float(value), c_uint8(digit_count))
    return buffer.value.decode() if is_valid else None


@pytest.mark.parametrize("values", [EDGE_VALUES, sample_floats(0, 20_000)], ids=["edge", "random"])
class TestRoundTrip:
    def test_float_text_parse_recovers_every_bit(self, library, values):
        parsed = [parse_float(library, f"{value:.9g}") for value in values.tolist()]
        assert np.float32(parsed).tobytes() == values.tobytes()

    def test_float_text_format_preserves_every_bit(self, library, values):
        texts = [format_float(library, value, 9) for value in values]
        assert np.float32([float(text) for text in texts]).tobytes() == values.tobytes()
        assert max(map(len, texts)) <= 15


@pytest.mark.parametrize("digit_count", range(1, 9))
def test_float_text_format_rounds_to_digit_count(library, digit_count):
    values = sample_floats(digit_count, 2_000).tolist()
    parsed = [float(format_float(library, value, digit_count)) for value in values]
    np.testing.assert_allclose(parsed, values, rtol=5 * 10.0**-digit_count + 5e-9)


@pytest.mark.parametrize("value", [0, -0.31, 100, 120.5, 0.9999999, 999999.9, 1.5e-4, -1.5e-5])
def test_float_text_format_matches_printf(library, value):
    assert format_float(library, value, 6) == f"{value:.6g}"


@pytest.mark.parametrize("digit_count", [0, 10, 255])
def test_float_text_format_replaces_invalid_digit_count(library, digit_count):
    assert format_float(library, 0.1, digit_count) == "0.100000001"


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_float_text_format_rejects_non_finite_value(library, value):
    assert format_float(library, value, 9) is None


@pytest.mark.parametrize(
    "text",
    ["+2", ".5", "5.", "1E3", "007", "1e-60", "1e-99999999999", "0e999", "1" * 30, "." + "3" * 30],
)
def test_float_text_parse_accepts_other_notations(library, text):
    assert parse_float(library, text) == np.float32(float(text))


@pytest.mark.parametrize(
    "text",
    ["", "-", ".", "e5", "1e", "1e+", "1.2.3", "1-2", "--1", "1e2.5", "nan", "inf", "3.5e38"],
)
def test_float_text_parse_rejects_malformed_or_overflowing_text(library, text):
    assert parse_float(library, text) is None


def test_init_applies_safe_action(device):
    assert device.actions == [SAFE_ACTION]


@pytest.mark.parametrize("sequence", [0, 17, 65_535])
def test_receive_byte_answers_requests_with_their_sequence(device, sequence):
    assert device.send(encode("H", sequence)) == encode("S", sequence, [3, 2])
    assert device.send(encode("R", sequence)) == encode("O", sequence, device.observation)


@pytest.mark.parametrize("seed", range(3))
def test_receive_byte_applies_exact_actions(device, seed):
    actions = sample_floats(seed, 500)[:400].reshape(-1, ACTION_SIZE).tolist()
    assert device.send(b"".join(encode("A", 65_535, action) for action in actions)) == b""
    assert device.actions[1:] == actions


def test_receive_byte_accepts_longest_line_with_carriage_return(device):
    line = append_checksum(b"A 65535 -1.17549435e-38 -0.000123456789").lower()
    device.send(b"A" + line[1:-1] + b"\r\n")
    assert device.actions[1:] == [np.float32([-1.17549435e-38, -0.000123456789]).tolist()]


@pytest.mark.parametrize(
    "observation", [[1, math.nan, 0], [math.inf, 0, 0], [1, 0, -math.inf], [1, 0]], ids=str
)
def test_receive_byte_sends_no_values_for_non_finite_or_unset_reading(device, observation):
    device.send(encode("R", 4))
    device.observation = observation
    assert decode(device.send(encode("R", 5)).rstrip()) == Message("O", 5, [])


@pytest.mark.parametrize(
    "body",
    [
        *(b"", b"A", b"A ", b"A 1", b"A 1 1", b"A 1 1 2 3", b"A 1 1 2 ", b"A1 1 2", b"A -1 1 2"),
        *(b"A 1 1 nan", b"A 1 inf 1", b"A 1 1 1e39", b"A 1 1 1e4294967296", b"A 1 1 2\0"),
        *(b"R 65536", b"R 000001", b"R 1A", b"R 1 2", b"O 1", b"a 1 1 2"),
        b"A 1 1 2." + b"0" * LINE_SIZE,
    ],
)
def test_receive_byte_ignores_invalid_line_with_valid_checksum(device, body):
    assert device.send(append_checksum(body) + ACTION_LINE) == b""
    assert device.actions[1:] == [[-1.25, 0.5]]


@pytest.mark.parametrize(
    "line",
    [
        b"x" * (LINE_SIZE + 1) + ACTION_LINE,
        append_checksum(b"A 1 1 2.".ljust(LINE_SIZE - 5, b"0"))[:-1] + b"x\n",
    ],
    ids=["valid suffix", "valid prefix"],
)
def test_receive_byte_ignores_all_of_overlong_line(device, line):
    device.send(line)
    assert device.actions == [SAFE_ACTION]


@pytest.mark.parametrize("index", range(1, len(ACTION_LINE) - 1))
def test_receive_byte_ignores_torn_line(device, index):
    device.send(ACTION_LINE[:index] + b"\n" + ACTION_LINE[index:] + encode("A", 18, [1, 2]))
    assert device.actions[1:] == [[1, 2]]


@pytest.mark.parametrize("seed", range(3))
def test_receive_byte_agrees_with_decode_on_mutated_lines(device, seed):
    rng = np.random.default_rng(seed)
    bodies = np.tile(np.frombuffer(b"A 17 -1.25 5e-01", np.uint8), (1_000, 1))
    bodies[range(1_000), rng.integers(4, 16, 1_000)] = rng.choice(list(b"019+-.eE *\r\xff"), 1_000)
    lines = [append_checksum(body.tobytes()) for body in bodies]
    lines[::4] = [body.tobytes() + lines[1][-6:] for body in bodies[::4]]  # another line's CRC
    messages = filter(None, (decode(line[:-1]) for line in lines))
    values = [message.values for message in messages if len(message.values) == ACTION_SIZE]
    expected = [action for action in values if max(map(abs, action)) < 3.4e38]
    device.send(b"".join(lines))
    assert 100 < len(expected) < 900
    np.testing.assert_allclose(device.actions[1:], expected, rtol=1.2e-7, atol=1.5e-45)


@pytest.mark.parametrize("start_ms", [0, 2**31 - 100, 2**32 - 100, 2**32 - 1])
def test_check_watchdog_applies_safe_action_once_at_timeout(device, start_ms):
    device.send(ACTION_LINE, start_ms)
    device.check_watchdog(start_ms)
    device.check_watchdog(start_ms + TIMEOUT_MS - 1)
    assert device.actions[1:] == [[-1.25, 0.5]]
    device.check_watchdog(start_ms + TIMEOUT_MS)
    assert device.actions[2:] == [SAFE_ACTION]
    device.check_watchdog(start_ms + TIMEOUT_MS + 1)
    device.check_watchdog(start_ms + 2**32)
    assert device.actions[3:] == []


@pytest.mark.parametrize(
    ("line", "is_restarted"),
    [
        (ACTION_LINE, True),
        (encode("R", 1), False),
        (encode("H", 1), False),
        (encode("A", 1, [1, math.nan]), False),
    ],
)
def test_check_watchdog_is_restarted_only_by_valid_action(device, line, is_restarted):
    device.send(ACTION_LINE, 0)
    device.send(line, TIMEOUT_MS - 1)
    device.check_watchdog(TIMEOUT_MS)
    assert (device.actions[-1] != SAFE_ACTION) == is_restarted
