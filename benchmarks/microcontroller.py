"""Measures the C export of a 64x64 Pendulum policy, on an emulated Cortex-M4 and on the host.

Usage: python -m benchmarks.microcontroller PEERS_PYTHON

Needs cc, arm-none-eabi-gcc with newlib, and qemu-system-arm.
"""

import sys
from pathlib import Path
from statistics import median

import gymnasium as gym
import numpy as np

from benchmarks.common import (
    REPOSITORY_ROOT,
    build_peer_command,
    create_temporary_directory,
    format_median_and_range,
    print_table,
    read_json_output,
    run_interleaved,
    run_process,
)
from export.c.exporter import export_c
from serving import Policy
from serving.control.settings import ControlSettings

MODEL_PATH = REPOSITORY_ROOT / "tests" / "stored" / "actor_v1.onnx"
BOARD_DIRECTORY = REPOSITORY_ROOT / "tests" / "export" / "cortex_m4"
ARM_COMPILER = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
OPTIMIZATION_FLAGS = ("-O2", "-Os")
EPISODE_COUNT = 5

# With -icount shift=7 an instruction takes 128 ns, and SysTick counts at 25 MHz.
BOARD_PROGRAM = r"""
#include <stdint.h>
#include <stdio.h>
#include "actor.h"
#include "observations.h"

#define SYSTICK ((volatile uint32_t *)0xe000e010) /* control, reload, current value */
#define MAX_TICKS 0xffffffu
#define TICKS_PER_INSTRUCTION 3.2
#define STACK_PATTERN 0xa5c3a5c3u
#define STACK_WORD_COUNT 4096

static long count_instructions(uint32_t start_ticks) {
    return ((start_ticks - SYSTICK[2]) & MAX_TICKS) / TICKS_PER_INSTRUCTION + 0.5;
}

int main(void) {
    static actor_state state;
    static float action[ACTOR_ACTION_SIZE];
    volatile uint32_t *stack_pointer;
    long max_count = 0;
    int stack_words = STACK_WORD_COUNT;

    SYSTICK[1] = MAX_TICKS;
    SYSTICK[0] = 5; /* enabled, on the processor clock */
    while (!SYSTICK[2]) {}
    uint32_t start_ticks = SYSTICK[2];
    __asm__ volatile(".rept 1000\n\tnop\n\t.endr");
    const long calibration_count = count_instructions(start_ticks);

    __asm__ volatile("mov %0, sp" : "=r"(stack_pointer));
    for (int i = 1; i <= STACK_WORD_COUNT; ++i) stack_pointer[-i] = STACK_PATTERN;
    actor_reset(&state);
    for (int i = 0; i < OBSERVATION_COUNT; ++i) {
        start_ticks = SYSTICK[2];
        if (actor_act(&state, observations[i], action)) return 1;
        const long count = count_instructions(start_ticks);
        if (count > max_count) max_count = count;
    }
    while (stack_pointer[-stack_words] == STACK_PATTERN) --stack_words;
    printf("[%ld, %ld, %d, %d]\n", calibration_count, max_count, 4 * stack_words,
           (int)sizeof state);
    return actor_selftest();
}
"""
HOST_PROGRAM = r"""
#include <stdio.h>
#include <time.h>
#include "actor.h"
#include "observations.h"

#define PASS_COUNT 101

/* Prints the mean time of a call in each pass over the observations. */
int main(void) {
    actor_state state;
    float action[ACTOR_ACTION_SIZE];
    actor_reset(&state);
    for (int pass = 0; pass < PASS_COUNT; ++pass) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (int i = 0; i < OBSERVATION_COUNT; ++i) {
            if (actor_act(&state, observations[i], action)) return 1;
        }
        clock_gettime(CLOCK_MONOTONIC, &end);
        double seconds = end.tv_sec - start.tv_sec + 1e-9 * (end.tv_nsec - start.tv_nsec);
        printf("%c%g", pass ? ',' : '[', seconds / OBSERVATION_COUNT);
    }
    puts("]");
}
"""


def collect_observations() -> np.ndarray:
    """Returns the observations that the policy visits in `EPISODE_COUNT` episodes."""
    policy, env, observations = Policy(MODEL_PATH), gym.make("Pendulum-v1"), []
    for seed in range(EPISODE_COUNT):
        observation, is_truncated = env.reset(seed=seed)[0], False
        while not is_truncated:
            observations.append(observation)
            observation, _, _, is_truncated, _ = env.step(policy.act(observation))
    return np.array(observations)


def write_programs(directory: Path, observations: np.ndarray) -> None:
    rows = ",\n".join(f"{{{', '.join(map(str, row))}}}" for row in observations)
    (directory / "observations.h").write_text(
        f"#define OBSERVATION_COUNT {len(observations)}\n"
        f"static const float observations[][ACTOR_OBSERVATION_SIZE] = {{{rows}}};\n"
    )
    (directory / "board.c").write_text(BOARD_PROGRAM)
    (directory / "host.c").write_text(HOST_PROGRAM)


def measure_sections(directory: Path, optimization_flag: str) -> tuple[int, int]:
    """Returns the flash and static RAM bytes of the policy, with the libm code that it uses."""
    program = str(directory / "size.elf")
    link_flags = ["-nostartfiles", "--specs=nano.specs", "-Wl,-e,actor_act", "-lm"]
    source = str(directory / "actor.c")
    run_process([*ARM_COMPILER, optimization_flag, source, *link_flags, "-o", program])
    sizes = run_process(["arm-none-eabi-size", program]).stdout.splitlines()[1]
    text_bytes, data_bytes, bss_bytes = map(int, sizes.split()[:3])
    return text_bytes + data_bytes, data_bytes + bss_bytes


def measure_board(directory: Path, optimization_flag: str) -> list[str]:
    """Returns a table row: the flash, the RAM, and the largest instruction count of a call."""
    program = str(directory / "board.elf")
    sources = [directory / name for name in ("board.c", "actor.c", "actor_selftest.c")]
    link_flags = ["-nostartfiles", "--specs=rdimon.specs", f"-T{BOARD_DIRECTORY}/memory.ld", "-lm"]
    sources.append(BOARD_DIRECTORY / "startup.c")
    run_process([*ARM_COMPILER, optimization_flag, *map(str, sources), *link_flags, "-o", program])
    emulator = ["qemu-system-arm", "-machine", "mps2-an386", "-display", "none", "-nic", "none"]
    calibration_count, instruction_count, stack_bytes, state_bytes = read_json_output(
        [*emulator, "-semihosting", "-icount", "shift=7", "-kernel", program]
    )
    if abs(calibration_count - 1000) > 10:
        sys.exit(f"1000 instructions were counted as {calibration_count}")
    flash_bytes, static_bytes = measure_sections(directory, optimization_flag)
    ram_bytes = stack_bytes + state_bytes + static_bytes
    return [
        optimization_flag,
        f"{flash_bytes:,}",
        f"{ram_bytes:,} (stack {stack_bytes:,}, state {state_bytes}, static {static_bytes})",
        f"{instruction_count:,}",
    ]


def compare_host_latency(directory: Path, peers_python: str) -> None:
    program = str(directory / "host")
    sources = [str(directory / name) for name in ("host.c", "actor.c")]
    run_process(["cc", "-O2", *sources, "-lm", "-o", program])
    predict = build_peer_command(peers_python, "ddpg_predict")
    seconds = run_interleaved(
        {
            "SB3 predict": lambda: read_json_output(predict)["median_seconds"],
            "actor_act": lambda: median(read_json_output([program])),
        }
    )
    rows = [
        [f"{name}, us", format_median_and_range([1e6 * value for value in values], ".2f")]
        for name, values in seconds.items()
    ]
    ratios = np.divide(seconds["SB3 predict"], seconds["actor_act"]).tolist()
    print_table(["Host", "Result"], [*rows, ["Ratio", format_median_and_range(ratios, ".0f")]])


def main(peers_python: str = "") -> None:
    if not Path(peers_python).is_file():
        sys.exit(__doc__)
    observations = collect_observations()
    with create_temporary_directory() as directory:
        output_path = directory / "actor.c"
        print(export_c(MODEL_PATH.read_bytes(), output_path, observations, ControlSettings()))
        write_programs(directory, observations)
        print_table(
            ["Cortex-M4", "Flash, bytes", "RAM, bytes", "Instructions per action, maximum"],
            [measure_board(directory, flag) for flag in OPTIMIZATION_FLAGS],
        )
        compare_host_latency(directory, peers_python)


if __name__ == "__main__":
    main(*sys.argv[1:])
