"""Paths, tool checks and compiler calls for the firmware tests."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from serving.plants import protocol

TEST_DIRECTORY = Path(__file__).parent
REPOSITORY_ROOT = TEST_DIRECTORY.parents[1]
SOURCE_DIRECTORY = REPOSITORY_ROOT / "firmware/src"
EXAMPLE_DIRECTORY = REPOSITORY_ROOT / "firmware/examples"
LIBRARY_SOURCES = sorted(SOURCE_DIRECTORY.glob("*.c"))
PENDULUM_MODEL = REPOSITORY_ROOT / "tests/stored/actor_v1.onnx"
WARNING_FLAGS = ["-Wall", "-Wextra", "-Werror"]
C_FLAGS = ["-std=c99", "-pedantic", "-Wconversion", "-Wshadow", *WARNING_FLAGS]
FLOAT32 = np.finfo(np.float32)
EDGE_VALUES = np.float32(
    [0, -0.0, 1, -1.25, 0.1, 1e-4, 1e-5, 1e9, FLOAT32.max, FLOAT32.min, FLOAT32.tiny, 1e-45]
)


def require_tools(*tools):
    """Skips the test if a program or path is missing; fails it under `.ci/run`."""
    missing = [str(tool) for tool in tools if not (shutil.which(tool) or os.path.exists(tool))]
    if missing:
        report = pytest.fail if os.environ.get("TF_EDDPG_REQUIRE_TOOLS") else pytest.skip
        report(f"not installed: {', '.join(missing)}")


def run_tool(*arguments, cwd=None):
    """Returns the standard output of a command that must succeed."""
    result = subprocess.run(arguments, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def append_checksum(body):
    """Returns a line with a valid CRC, whether or not `body` is valid."""
    return b"%s*%04X\n" % (body, protocol.compute_checksum(body))


def sample_floats(seed, count):
    """Returns up to `count` finite float32 values with uniformly random bit patterns."""
    values = np.random.default_rng(seed).integers(2**32, size=count, dtype=np.uint32)
    return values.view(np.float32)[np.isfinite(values.view(np.float32))]
