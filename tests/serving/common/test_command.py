import re
from pathlib import Path

import pytest
from helpers import assert_command_refused, run_python

COMMANDS = [
    "tf_eddpg.train",
    "tf_eddpg.evaluate",
    "tf_eddpg.study",
    "tf_eddpg.tune",
    "export",
    "serving",
]
LOGGING_SCRIPT = """
import logging
from serving.common.command import run_command

def main():
    for level in ("debug", "info", "warning"):
        getattr(logging.getLogger("tf_eddpg.example"), level)(level)

run_command("", [], main)
"""
EXIT_SCRIPT = """
import atexit, gc
from serving import UserError
from serving.common.command import run_command

def main():
    {statement}

gc.unfreeze()
atexit.register(lambda: print(gc.get_freeze_count() > 0))
run_command("", [], main)
"""


@pytest.mark.parametrize("statement", ["pass", "raise UserError('x')", "raise KeyboardInterrupt"])
def test_run_command_skips_garbage_collection_at_exit(statement):
    assert run_python("-c", EXIT_SCRIPT.format(statement=statement)).stdout == "True\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_run_command_prints_help_without_heavy_imports(command):
    result = run_python("-X", "importtime", "-m", command, "--help")
    assert result.returncode == 0
    assert "--flagfile" in result.stdout
    assert not re.search(r"\| +(tensorflow|onnxruntime|scipy|gymnasium)$", result.stderr, re.M)


@pytest.mark.parametrize("command", COMMANDS)
def test_run_command_reports_unknown_flag_without_traceback(command):
    Path("bad.flags").write_bytes("\n--envv=x".encode("utf-16"))
    assert_command_refused(
        run_python("-m", command, "--flagfile=bad.flags"), "bad.flags:2", "--env?"
    )


@pytest.mark.parametrize(
    ("flag", "has_descriptions", "has_standard_flags"),
    [
        ("--helpshort", False, False),
        ("--help", True, False),
        ("-h", True, False),
        ("--helpfull", True, True),
    ],
)
def test_run_command_prints_help_by_section(flag, has_descriptions, has_standard_flags):
    output = run_python("-m", "tf_eddpg.train", "--unknown", flag).stdout
    assert "\nExploration:\n  --noise" in output
    assert ("target networks" in output) == has_descriptions
    assert ("--undefok" in output) == has_standard_flags


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], ["info", "warning"]),
        (["--verbosity=-1"], ["warning"]),
        (["-v", "1"], ["debug", "info", "warning"]),
    ],
)
def test_run_command_sets_log_level_from_verbosity(arguments, expected):
    assert run_python("-c", LOGGING_SCRIPT, *arguments).stderr.split() == expected
