"""Exports ONNX files as C, and builds and calls the result. None of it needs TensorFlow."""

import ctypes
import importlib.util
import os
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from helpers import TIMEOUT_SECONDS

from export.c.exporter import export_c
from serving.contract.metadata import decode_metadata
from serving.control.settings import ControlSettings

STRICT_FLAGS = ("-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", "-pedantic")


def require_programs(*names):
    missing_names = [name for name in names if not shutil.which(name)]
    # `.ci/run` sets the variable, so that a missing program fails there.
    skips = bool(missing_names) and not os.environ.get("TF_EDDPG_REQUIRE_TOOLS")
    return pytest.mark.skipif(skips, reason=f"needs {', '.join(missing_names)}")


C_EXPORT_MARKS = [
    require_programs("cc"),
    pytest.mark.skipif(not importlib.util.find_spec("emx_onnx_cgen"), reason="needs emx-onnx-cgen"),
]


def export_model(model_path, output_path, **limits):
    properties = {entry.key: entry.value for entry in onnx.load(model_path).metadata_props}
    input_size = decode_metadata(properties, "the model").interface.input_size
    inputs = np.random.default_rng(0).normal(scale=0.7, size=(60, input_size))
    settings = ControlSettings().replace(**limits)
    return export_c(model_path.read_bytes(), output_path, inputs, settings)


def run_tool(*arguments):
    """Returns the standard output of a program that must succeed."""
    process = subprocess.run(
        list(map(str, arguments)),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


class CompiledPolicy:
    """Builds `actor.c`, with one action, as a shared library, and calls it."""

    def __init__(self, source_path, *flags):
        object_path, library_path = source_path.with_suffix(".o"), source_path.with_suffix(".so")
        # Linking with -ffast-math would change the floating-point mode of this process.
        run_tool("cc", *STRICT_FLAGS, *flags, "-fPIC", "-c", source_path, "-o", object_path)
        run_tool("cc", "-shared", object_path, "-lm", "-o", library_path)
        self._library = ctypes.CDLL(str(library_path))
        self._state = ctypes.create_string_buffer(1024)
        self._library.actor_reset(self._state)

    def act(self, observation):
        """Returns the status and the action."""
        action = ctypes.c_float()
        values = (ctypes.c_float * len(observation))(*observation)
        return self._library.actor_act(self._state, values, ctypes.byref(action)), action.value
