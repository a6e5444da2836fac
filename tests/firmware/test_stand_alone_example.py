"""The StandAlone sketch on the host, with a mock of the Arduino API and simulated time."""

import math
import subprocess
from contextlib import contextmanager
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
from firmware_helpers import (
    EXAMPLE_DIRECTORY,
    PENDULUM_MODEL,
    TEST_DIRECTORY,
    WARNING_FLAGS,
    require_tools,
    run_tool,
)

from export.c.exporter import export_c
from serving.control.settings import ControlSettings

SKETCH = EXAMPLE_DIRECTORY / "StandAlone/StandAlone.ino"
MOCK_DIRECTORY = TEST_DIRECTORY / "mock_arduino"
SKETCH_FLAGS = ["-std=c++11", *WARNING_FLAGS, f"-I{MOCK_DIRECTORY}"]
PERIOD_US = 50_000
VALID_SPEED, INVALID_SPEED = 512, 1023  # ADC counts


class BoardState(NamedTuple):
    tick_count: int
    signed_pwm: int
    led: int


def build_sketch(directory, *arguments):
    require_tools("c++")
    sources = [MOCK_DIRECTORY / "main.cpp", "-x", "c++", SKETCH]
    run_tool("c++", *SKETCH_FLAGS, *arguments, *sources, "-o", directory / "sketch")
    return directory / "sketch"


def build_with_fake_actor(directory, selftest_result):
    include_flag = f"-I{TEST_DIRECTORY / 'fake_actor'}"
    return build_sketch(directory, include_flag, f"-DSELFTEST_RESULT={selftest_result}")


@contextmanager
def start_sketch(program, start_us=0):
    """Runs `setup()`, and yields a function that runs `loop()` once."""
    pipe = subprocess.PIPE
    with subprocess.Popen([program], stdin=pipe, stdout=pipe, text=True) as process:

        def run_loop(elapsed_us, angle_counts=512, speed_counts=VALID_SPEED):
            print(start_us + elapsed_us, angle_counts, speed_counts, file=process.stdin, flush=True)
            return BoardState(*map(int, process.stdout.readline().split()))

        run_loop(0)
        yield run_loop


@pytest.fixture(scope="module")
def fake_actor_program(tmp_path_factory):
    return build_with_fake_actor(tmp_path_factory.mktemp("sketch"), selftest_result=0)


@pytest.fixture(scope="module")
def actor_directory(tmp_path_factory):
    require_tools("cc")
    directory = tmp_path_factory.mktemp("actor")
    angles = np.linspace(-3, 3, 32)
    inputs = np.column_stack([np.cos(angles), np.sin(angles), angles]).astype(np.float32)
    export_c(PENDULUM_MODEL.read_bytes(), directory / "actor.c", inputs, ControlSettings())
    return directory


@pytest.mark.parametrize("start_us", [0, 2**32 - 75_000])
def test_loop_keeps_fixed_grid_and_skips_missed_ticks(fake_actor_program, start_us):
    times_us = [49_999, 50_000, 60_000, 110_000, 150_000, 320_000, 349_999, 350_000]
    with start_sketch(fake_actor_program, start_us) as run_loop:
        tick_counts = [run_loop(time_us).tick_count for time_us in times_us]
    assert tick_counts == [0, 1, 1, 2, 3, 4, 4, 5]


@pytest.mark.parametrize(
    ("fault_count", "expected"), [(4, BoardState(12, 255, 0)), (5, BoardState(6, 0, 1))]
)
def test_loop_stops_after_five_consecutive_faults(fake_actor_program, fault_count, expected):
    speeds = [VALID_SPEED, *[INVALID_SPEED] * fault_count, VALID_SPEED] * 2
    with start_sketch(fake_actor_program) as run_loop:
        states = [
            run_loop(tick * PERIOD_US, speed_counts=speed) for tick, speed in enumerate(speeds, 1)
        ]
    assert [state.signed_pwm for state in states[:2]] == [255, 0]
    assert states[-1] == expected


def test_setup_stops_control_when_selftest_fails(tmp_path):
    with start_sketch(build_with_fake_actor(tmp_path, selftest_result=1)) as run_loop:
        assert run_loop(PERIOD_US) == BoardState(tick_count=0, signed_pwm=0, led=1)


def test_loop_swings_up_and_balances_pendulum_with_exported_policy(actor_directory, tmp_path):
    run_tool("cc", "-std=c99", *WARNING_FLAGS, "-c", *actor_directory.glob("*.c"), cwd=tmp_path)
    program = build_sketch(tmp_path, f"-I{actor_directory}", *tmp_path.glob("*.o"))
    env = gymnasium.make("Pendulum-v1").unwrapped
    env.state = np.array([math.pi, 0])  # hanging
    cosines = []
    with start_sketch(program) as run_loop:
        for tick in range(1, 201):
            angle, speed = env.state
            angle_counts = (round(angle * 512 / math.pi) + 512) % 1024
            state = run_loop(tick * PERIOD_US, angle_counts, round(speed * 512 / 10) + 512)
            observation, *_ = env.step(np.array([state.signed_pwm * 2 / 255]))
            cosines.append(observation[0])
    assert (state.tick_count, state.led) == (200, 0)
    assert min(cosines[-50:]) > math.cos(math.radians(15))


def test_sketch_links_with_exported_policy_for_cortex_m4(actor_directory, tmp_path):
    require_tools("arm-none-eabi-gcc", "arm-none-eabi-g++")
    flags = ["-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-Os", *WARNING_FLAGS]
    run_tool("arm-none-eabi-gcc", *flags, "-c", *actor_directory.glob("*.c"), cwd=tmp_path)
    # The sketch needs no C++ runtime, which Debian packages separately.
    run_tool(
        *("arm-none-eabi-gcc", *flags, *SKETCH_FLAGS, "-fno-exceptions", f"-I{actor_directory}"),
        *(*tmp_path.glob("*.o"), MOCK_DIRECTORY / "main.cpp", "-x", "c++", SKETCH),
        *("--specs=nano.specs", "--specs=rdimon.specs", "-lm", "-o", tmp_path / "sketch.elf"),
    )
    symbols = run_tool("arm-none-eabi-nm", "--defined-only", tmp_path / "sketch.elf").split()
    assert {"actor_act", "actor_selftest"} <= set(symbols)
