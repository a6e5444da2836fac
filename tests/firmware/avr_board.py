"""Builds sketches with the Arduino AVR core, and runs them on an emulated ATmega328P."""

import ctypes
import os
import select
import threading
from contextlib import contextmanager
from pathlib import Path

from firmware_helpers import (
    C_FLAGS,
    LIBRARY_SOURCES,
    SOURCE_DIRECTORY,
    TEST_DIRECTORY,
    WARNING_FLAGS,
    require_tools,
    run_tool,
)

ARDUINO_DIRECTORY = Path("/usr/share/arduino/hardware/arduino/avr")
CORE_DIRECTORY = ARDUINO_DIRECTORY / "cores/arduino"
CORE_C_FILES = ["hooks.c", "wiring.c", "wiring_analog.c", "wiring_digital.c"]
CORE_CPP_FILES = ["abi.cpp", "main.cpp", "HardwareSerial.cpp", "HardwareSerial0.cpp", "Print.cpp"]
AVR_FLAGS = [
    *("-mmcu=atmega328p", "-DF_CPU=16000000L", "-Os", "-ffunction-sections", "-fdata-sections"),
    *(f"-I{SOURCE_DIRECTORY}", f"-I{CORE_DIRECTORY}", f"-I{ARDUINO_DIRECTORY}/variants/standard"),
]
CPP_FLAGS = ["-std=gnu++11", "-fno-exceptions", "-fno-threadsafe-statics"]
PORTB, TCCR1A, OCR1AL = 0x25, 0x80, 0x88  # register addresses
DIRECTION_MASK, PWM_PIN_MASK, PWM_ENABLE_MASK = 0x01, 0x02, 0x80
MAX_TORQUE = 2.0


class AvrToolchain:
    """Compiles the Arduino core, the library and the emulator once, in `directory`."""

    def __init__(self, directory):
        require_tools("cc", "avr-gcc", "avr-g++", CORE_DIRECTORY, "/usr/include/simavr/sim_avr.h")
        self._directory = directory
        for flags, sources in [
            (["-std=gnu11"], [CORE_DIRECTORY / name for name in CORE_C_FILES]),
            (CPP_FLAGS, [CORE_DIRECTORY / name for name in CORE_CPP_FILES]),
            (C_FLAGS, LIBRARY_SOURCES),
        ]:
            run_tool("avr-gcc", *AVR_FLAGS, *flags, "-c", *sources, cwd=directory)
        library_path = directory / "emulator.so"
        source = TEST_DIRECTORY / "avr_emulator.c"
        run_tool("cc", "-O2", "-shared", "-fPIC", source, "-lsimavr", "-lelf", "-o", library_path)
        self.emulator_library = ctypes.CDLL(str(library_path))
        self.emulator_library.create_emulator.restype = ctypes.c_void_p

    def build_sketch(self, sketch_path, baud=115_200):
        """Returns the path of the sketch's ELF file."""
        elf_path = self._directory / f"{sketch_path.stem}_{baud}.elf"
        if not elf_path.exists():
            run_tool(
                *("avr-g++", *AVR_FLAGS, *CPP_FLAGS, *WARNING_FLAGS, f"-DBAUD_RATE={baud}"),
                *sorted(self._directory.glob("*.o")),
                *("-x", "c++", sketch_path, "-Wl,--gc-sections", "-lm", "-o", elf_path),
            )
        return elf_path

    @contextmanager
    def start_board(self, sketch_path, baud=115_200):
        """Yields an `AvrBoard` that has finished `setup()`."""
        handle = self.emulator_library.create_emulator(bytes(self.build_sketch(sketch_path, baud)))
        assert handle, f"simavr cannot load {sketch_path.name}"
        try:
            board = AvrBoard(self.emulator_library, ctypes.c_void_p(handle))
            board.run(milliseconds=2)
            yield board
        finally:
            self.emulator_library.destroy_emulator(ctypes.c_void_p(handle))


class AvrBoard:
    """An emulated board whose clock advances only in `run`, so host load cannot affect it."""

    def __init__(self, library, handle):
        self._library = library
        self._handle = handle

    def run(self, data=b"", milliseconds=15):
        """Queues `data` on the UART, runs for `milliseconds`, and returns the UART's output."""
        output = ctypes.create_string_buffer(4096)
        length = self._library.run_emulator(
            self._handle, data, len(data), round(milliseconds * 1000), output, len(output)
        )
        assert length >= 0, "the emulated CPU stopped"
        return output.raw[:length]

    def set_analog_inputs(self, *millivolts):
        for channel, value in enumerate(millivolts):
            self._library.set_analog_input(self._handle, channel, value)

    def get_torque(self):
        """Returns the torque that the direction pin and the PWM registers command."""
        port, timer_control, compare_value = (
            self._library.read_register(self._handle, address)
            for address in (PORTB, TCCR1A, OCR1AL)
        )
        is_pwm_enabled = timer_control & PWM_ENABLE_MASK
        duty_cycle = compare_value / 255 if is_pwm_enabled else bool(port & PWM_PIN_MASK)
        return MAX_TORQUE * duty_cycle * (-1 if port & DIRECTION_MASK else 1)

    def get_peak_stack_size(self):
        return self._library.get_peak_stack_size(self._handle)


@contextmanager
def bridge_to_terminal(board):
    """Yields the name of a pseudo-terminal, and a list of the torque after each action line."""
    master, slave = os.openpty()
    torques = []
    stop_event = threading.Event()

    def forward_lines():
        pending = b""
        while not stop_event.is_set():
            if select.select([master], [], [], 0.05)[0]:
                *lines, pending = (pending + os.read(master, 4096)).split(b"\n")
                for line in lines:
                    os.write(master, board.run(line + b"\n"))
                    if line.startswith(b"A"):
                        torques.append(board.get_torque())

    thread = threading.Thread(target=forward_lines)
    thread.start()
    try:
        yield os.ttyname(slave), torques
    finally:
        stop_event.set()
        thread.join()
        os.close(master)
        os.close(slave)
