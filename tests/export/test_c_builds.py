"""The exported pendulum policy, in other builds than the one that verifies it."""

import json
from pathlib import Path

import pytest
from c_helpers import C_EXPORT_MARKS, STRICT_FLAGS, export_model, require_programs, run_tool
from helpers import FORMAT_1_MODEL

from tests.serving.serving_helpers import ConstantEnv, write_linear_model

pytestmark = C_EXPORT_MARKS
BOARD_DIRECTORY = Path(__file__).with_name("cortex_m4")
CORTEX_M4_FLAGS = ("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16")


@pytest.fixture(scope="module")
def pendulum_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pendulum")
    export_model(FORMAT_1_MODEL, directory / "actor.c")
    return directory


@require_programs("arm-none-eabi-gcc", "qemu-system-arm")
def test_cortex_m4_build_passes_selftest_and_balances_pendulum(pendulum_directory, tmp_path):
    program = tmp_path / "pendulum.elf"
    run_tool(
        *("arm-none-eabi-gcc", *CORTEX_M4_FLAGS, *STRICT_FLAGS, f"-I{pendulum_directory}"),
        *("-nostartfiles", "--specs=rdimon.specs", "-T", BOARD_DIRECTORY / "memory.ld"),
        *(BOARD_DIRECTORY / "startup.c", BOARD_DIRECTORY / "pendulum.c"),
        *(pendulum_directory / "actor.c", pendulum_directory / "actor_selftest.c"),
        *("-lm", "-o", program),
    )
    output = run_tool(
        *("qemu-system-arm", "-machine", "mps2-an386", "-display", "none", "-nic", "none"),
        *("-semihosting", "-kernel", program),
    )
    result = json.loads(output)
    assert (result["selftest"], result["fault_count"]) == (0, 0)
    assert result["max_settled_angle"] < 0.25


@require_programs("c++")
def test_two_policies_link_into_cpp_program(pendulum_directory, tmp_path):
    env = ConstantEnv()
    export_model(write_linear_model(tmp_path, env), tmp_path / "second-axis.c", max_change=0.5)
    (tmp_path / "main.cpp").write_text("""
        #include <cstdio>
        #include "actor.h"
        #include "second-axis.h"
        int main() {
            second_axis_state state;
            float observation[SECOND_AXIS_OBSERVATION_SIZE] = {0.75f, 0}, action;
            second_axis_reset(&state);
            second_axis_act(&state, observation, &action);
            std::printf("%d %d %g", actor_selftest(), second_axis_selftest(), action);
        }
    """)
    sources = [*pendulum_directory.glob("*.c"), *tmp_path.glob("*.c")]
    objects = [tmp_path / f"{source.stem}.o" for source in sources]
    for source, object_path in zip(sources, objects, strict=True):
        run_tool("cc", *STRICT_FLAGS, "-c", source, "-o", object_path)
    program, flags = tmp_path / "main", [*STRICT_FLAGS[1:], f"-I{pendulum_directory}"]
    run_tool("c++", *flags, tmp_path / "main.cpp", *objects, "-o", program)
    assert run_tool(program) == "0 0 0.5"


@require_programs("nm")
def test_source_exports_two_functions_and_imports_only_libm(pendulum_directory, tmp_path):
    flags = *STRICT_FLAGS, "-O0", "-fno-stack-protector"
    run_tool("cc", *flags, "-c", pendulum_directory / "actor.c", "-o", tmp_path / "actor.o")
    symbols = {line.split()[0] for line in run_tool("nm", "-gP", tmp_path / "actor.o").splitlines()}
    assert symbols == {"actor_act", "actor_reset", "tanhf"}
