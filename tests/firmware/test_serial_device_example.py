"""The SerialDevice sketch, with the Arduino AVR core, on an emulated ATmega328P."""

import math
import re

import numpy as np
import pytest
from avr_board import AvrToolchain, bridge_to_terminal
from firmware_helpers import (
    EDGE_VALUES,
    EXAMPLE_DIRECTORY,
    PENDULUM_MODEL,
    REPOSITORY_ROOT,
    TEST_DIRECTORY,
    run_tool,
    sample_floats,
)

from serving import Policy, run_controller
from serving.plants.protocol import LineReader, encode
from serving.plants.serial_port import READ_TIMEOUT_FRACTION

SKETCH = EXAMPLE_DIRECTORY / "SerialDevice/SerialDevice.ino"
PAGE_PATH = REPOSITORY_ROOT / "docs/firmware.md"
TORQUE_RESOLUTION = 2 / 255
READ_REQUEST = encode("R", 65_535)
LONGEST_REPLY = encode("O", 65_535, [-1.23456e-05] * 3)
LONGEST_ACTION = encode("A", 65_535, [-1.23456789e-38])
READ_PROCESSING_MS, ACTION_PROCESSING_MS = 3.5, 1.5
BAUD_RATES = [9_600, 19_200, 38_400, 57_600, 115_200, 250_000, 500_000, 1_000_000]
POLL_MS = 0.02


@pytest.fixture(scope="module")
def toolchain(tmp_path_factory):
    return AvrToolchain(tmp_path_factory.mktemp("avr"))


@pytest.fixture
def board(toolchain):
    with toolchain.start_board(SKETCH) as board:
        yield board


def compute_period_bounds_ms(baud):
    """Returns the shortest periods that the read timeout and a complete tick allow."""
    byte_ms = 10 * 1_000 / baud
    round_trip_ms = len(READ_REQUEST + LONGEST_REPLY) * byte_ms + READ_PROCESSING_MS
    action_ms = len(LONGEST_ACTION) * byte_ms + ACTION_PROCESSING_MS
    return round_trip_ms / READ_TIMEOUT_FRACTION, round_trip_ms + action_ms


def measure_tick_ms(board, millivolts):
    """Returns the emulated durations of a round trip and of applying the longest action."""
    board.set_analog_inputs(*millivolts)
    board.run(encode("A", 1, [1]), milliseconds=25)
    assert board.get_torque() > 0
    output, round_trip_ms, action_ms = board.run(READ_REQUEST, 0), 0, 0
    while not output.endswith(b"\n") and round_trip_ms < 100:
        output += board.run(milliseconds=POLL_MS)
        round_trip_ms += POLL_MS
    board.run(LONGEST_ACTION, 0)
    while board.get_torque() and action_ms < 100:
        board.run(milliseconds=POLL_MS)
        action_ms += POLL_MS
    return round_trip_ms, action_ms


def test_run_controller_drives_board_through_pseudo_terminal(board):
    board.set_analog_inputs(2_543, 2_543)  # 520 counts each
    observation = [math.cos(math.pi / 64), math.sin(math.pi / 64), 10 / 64]
    expected_torque = Policy(PENDULUM_MODEL).act(np.array(observation))[0]
    with bridge_to_terminal(board) as (port, torques):
        report = run_controller(PENDULUM_MODEL, port=port, period=1.0, steps=3)
    assert (report.ticks, report.faults) == (3, 0)
    assert abs(expected_torque) > 0.1
    active_torques = [torque for torque in torques if torque]
    assert active_torques == pytest.approx([expected_torque] * 3, abs=TORQUE_RESOLUTION)
    assert torques[-1] == 0


def test_setup_starts_with_zero_torque(board):
    assert board.get_torque() == 0


@pytest.mark.parametrize(("action", "expected"), [(0.5, 0.5), (-1.25, -1.25), (1e30, 2), (-3, -2)])
def test_apply_action_clamps_torque(board, action, expected):
    board.run(encode("A", 1, [action]))
    assert board.get_torque() == pytest.approx(expected, abs=TORQUE_RESOLUTION)


@pytest.mark.parametrize(
    "data",
    [
        encode("A", 2, [-1.25])[:7] + b"\n",
        encode("A", 2, [-1.25])[:7] + encode("A", 3, [-1]),
        encode("A", 2, [-1.25]).replace(b"-1.25", b"-125"),
        encode("A", 2, [math.nan]),
        encode("A", 2, [-1e39]),
        b"x" * 300 + encode("A", 2, [-1]),
    ],
    ids=["truncated", "merged", "byte lost", "nan", "overflow", "overlong"],
)
def test_loop_ignores_invalid_line_and_recovers(board, data):
    board.run(encode("A", 1, [2]) + data)
    assert board.get_torque() == 2
    board.run(encode("A", 4, [-2]))
    assert board.get_torque() == -2


@pytest.mark.parametrize("data", [b"", READ_REQUEST, b"x" * 60], ids=["silent", "reads", "noise"])
def test_loop_cuts_torque_when_commands_stop(board, data):
    board.run(encode("A", 1, [2]), milliseconds=197)
    assert board.get_torque() == 2
    board.run(data, milliseconds=8)
    assert board.get_torque() == 0


def test_float_text_round_trips_on_avr(toolchain):
    values = np.concatenate([EDGE_VALUES, sample_floats(0, 200)])
    with toolchain.start_board(TEST_DIRECTORY / "echo.ino") as board:
        replies = [board.run(encode("A", 1, [value]) + encode("R", 2), 4) for value in values]
    echoed = [message.values[0] for message in LineReader().feed(b"".join(replies))]
    assert np.float32(echoed).tolist() == values.tolist()


def test_processing_time_is_within_documented_bounds(toolchain):
    inputs = np.random.default_rng(0).integers(5_000, size=(20, 2)).tolist()
    with toolchain.start_board(SKETCH, 2_000_000) as board:
        durations = [measure_tick_ms(board, millivolts) for millivolts in inputs]
    round_trip_ms, action_ms = np.max(durations, axis=0)
    print(f"round trip: {round_trip_ms:.2f} ms, action: {action_ms:.2f} ms")
    assert round_trip_ms < READ_PROCESSING_MS
    assert action_ms < ACTION_PROCESSING_MS


@pytest.mark.parametrize("baud", BAUD_RATES)
def test_documented_period_matches_formula_and_fits_emulated_tick(toolchain, baud):
    timeout_bound_ms, tick_bound_ms = compute_period_bounds_ms(baud)
    period_ms = math.ceil(max(timeout_bound_ms, tick_bound_ms))
    row = f"| {baud:,} | {timeout_bound_ms:.1f} | {tick_bound_ms:.1f} | **{period_ms}** |"
    assert row in PAGE_PATH.read_text("utf-8")
    with toolchain.start_board(SKETCH, baud) as board:
        round_trip_ms, action_ms = measure_tick_ms(board, (2_495, 2_495))
    assert round_trip_ms < READ_TIMEOUT_FRACTION * period_ms
    assert round_trip_ms + action_ms < period_ms


def test_documented_memory_matches_build(toolchain, board):
    measure_tick_ms(board, (2_495, 2_495))
    sizes = run_tool("avr-size", toolchain.build_sketch(SKETCH)).splitlines()[1].split()
    text_size, data_size, bss_size = map(int, sizes[:3])
    measured = [text_size + data_size, data_size + bss_size, board.get_peak_stack_size()]
    print(f"flash, static RAM, peak stack: {measured}")
    row = re.search(r"^\| SerialDevice, ATmega328P (.*)", PAGE_PATH.read_text("utf-8"), re.M)[1]
    documented = [int(number) for number in re.findall(r"\d+", row.replace(",", ""))]
    assert measured == pytest.approx(documented, rel=0.15)  # compiler versions differ
