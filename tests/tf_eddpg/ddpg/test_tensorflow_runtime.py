from pathlib import Path

import pytest
import tensorflow as tf
from helpers import run_python
from training_helpers import TRAINING_CONFIG

from tf_eddpg import UserError, train_policy
from tf_eddpg.config.views import RuntimeConfig
from tf_eddpg.ddpg.runtime import SERIAL_XLA_FLAGS, initialize, merge_xla_flags

OWN_FLAGS = [f"{name}={value}" for name, value in SERIAL_XLA_FLAGS.items()]
OVERRIDE = f"{next(iter(SERIAL_XLA_FLAGS))}=128"
HAS_GPU = bool(tf.config.list_physical_devices("GPU"))
DEFERRED_IMPORT_SCRIPT = """
import gc, os, sys
from tf_eddpg.ddpg import runtime
flags = os.getenv("XLA_FLAGS")
runtime.initialize()
assert gc.isenabled() and os.getenv("XLA_FLAGS") == flags
assert sys.modules.keys().isdisjoint(runtime.DEFERRED_MODULES)
from scipy.signal import convolve
from keras.src.legacy.saving.legacy_h5_format import h5py as proxy
import h5py
assert proxy is not h5py and proxy.File is h5py.File
"""
THREAD_COUNT_SCRIPT = """
from pathlib import Path
from tf_eddpg import Config
from tf_eddpg.config.views import RuntimeConfig
from tf_eddpg.ddpg import runtime
runtime.initialize(Config(threads=5, device="cpu").select(RuntimeConfig))
names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
print(sum("XLAEigen" in name for name in names))
"""


@pytest.mark.parametrize(
    ("user_flags", "expected"),
    [
        ("", OWN_FLAGS),
        ("  ", OWN_FLAGS),
        (" --xla_dump_to=dump", [*OWN_FLAGS, "--xla_dump_to=dump"]),
        (OVERRIDE, [*OWN_FLAGS[1:], OVERRIDE]),
        ("flags.txt", ["flags.txt"]),
    ],
)
def test_merge_xla_flags_gives_user_flags_precedence(user_flags, expected):
    assert merge_xla_flags(SERIAL_XLA_FLAGS, user_flags).split() == expected


def test_initialize_defers_imports_and_restores_gc_and_environment():
    process = run_python("-c", DEFERRED_IMPORT_SCRIPT)
    assert process.returncode == 0, process.stderr


@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="reads Linux thread names")
def test_initialize_creates_configured_thread_count():
    process = run_python("-c", THREAD_COUNT_SCRIPT)
    assert process.stdout == "5\n", process.stderr


@pytest.mark.parametrize(
    ("device", "width", "expected"),
    [
        ("cpu", 256, "/CPU:0"),
        ("auto", 64, "/CPU:0"),
        ("auto", 256, "/GPU:0"),
        ("gpu", 64, "/GPU:0"),
    ],
)
def test_initialize_selects_gpu_only_for_large_networks(monkeypatch, device, width, expected):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [kind])
    assert initialize(RuntimeConfig(device, 0, batch_size=64, widest_layer=width)) == expected


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
def test_train_policy_rejects_missing_gpu_before_writing(tmp_path):
    with pytest.raises(UserError, match="finds no GPU"):
        train_policy(TRAINING_CONFIG, device="gpu")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_train_policy_uses_gpu():
    assert train_policy(TRAINING_CONFIG, device="gpu").summary["device"] == "/GPU:0"
