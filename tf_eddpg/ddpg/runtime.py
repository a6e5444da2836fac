"""Imports TensorFlow with settings that suit small networks, and selects the device."""

import functools
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from serving.common.errors import UserError
from serving.common.lazy_imports import defer_imports
from tf_eddpg.config.views import RuntimeConfig

CPU_DEVICE, GPU_DEVICE = "/CPU:0", "/GPU:0"
CPU_RUNTIME = RuntimeConfig(device="cpu", threads=1, batch_size=1, widest_layer=1)
# Below this many multiplications in a layer, waking a second thread costs more than it saves.
MIN_THREADED_MULTIPLICATIONS = 2**24
# Below this many, a CPU finishes an update before a GPU has launched its hundred or so kernels.
MIN_GPU_MULTIPLICATIONS = 2**22
# TensorFlow and Keras import these for plots, audio files, HDF5 files and HTTP callbacks.
DEFERRED_MODULES = (
    *("matplotlib.patches", "matplotlib.pyplot", "scipy.io.wavfile", "scipy.signal"),
    *("h5py", "requests"),
)
_SHARED_XLA_FLAGS = {
    "--xla_cpu_prefer_vector_width": "512",
    # YNNPACK's set-up costs more than it saves in anything but a matrix product.
    "--xla_cpu_experimental_ynn_fusion_type": "individual_dot",
}
# An update of small networks is a chain of short kernels, so a second thread only delays it.
SERIAL_XLA_FLAGS = _SHARED_XLA_FLAGS | {
    "--xla_cpu_multi_thread_eigen": "false",
    "--xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
# Runs independent kernels concurrently, such as the target and the online networks'.
PARALLEL_XLA_FLAGS = _SHARED_XLA_FLAGS | {
    "--xla_cpu_multi_thread_eigen": "true",
    "--xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_CONCURRENCY_OPTIMIZED",
}


def initialize(config: RuntimeConfig = CPU_RUNTIME) -> str:
    """Imports TensorFlow and Keras, and returns the name of the device to use.

    The thread count and XLA's flags can be set only once in a process, before their first use.
    """
    multiplication_count = config.batch_size * config.widest_layer**2
    is_small = multiplication_count < MIN_THREADED_MULTIPLICATIONS
    thread_count = config.threads or (1 if is_small else 0)
    is_serial = is_small or thread_count == 1
    if "tensorflow" not in sys.modules:
        _import_tensorflow(thread_count, is_serial)
    _configure_xla(is_serial)
    with _override_environment({"KERAS_BACKEND": "tensorflow"}):
        import keras
        import tensorflow as tf

    if keras.backend.backend() != "tensorflow":
        raise UserError(f"Keras is already using the {keras.backend.backend()} backend")
    is_gpu_faster = multiplication_count >= MIN_GPU_MULTIPLICATIONS
    prefers_gpu = config.device == "gpu" or (config.device == "auto" and is_gpu_faster)
    if prefers_gpu and tf.config.list_physical_devices("GPU"):
        return GPU_DEVICE
    if config.device == "gpu":
        raise UserError("--device=gpu, but TensorFlow finds no GPU; install the gpu extra")
    return CPU_DEVICE


def hide_gpus() -> None:
    """Keeps TensorFlow from opening a GPU. For commands only: it affects the whole process."""
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


def merge_xla_flags(defaults: dict[str, str], user_flags: str) -> str:
    """Returns `defaults` and then the user's. A flag that the user sets is not repeated."""
    if user_flags.strip() and not user_flags.lstrip().startswith("-"):
        return user_flags  # XLA reads this as the name of a file of flags
    user_names = {flag.partition("=")[0] for flag in user_flags.split()}
    own_flags = [f"{name}={value}" for name, value in defaults.items() if name not in user_names]
    return " ".join([*own_flags, user_flags]).strip()


def _import_tensorflow(thread_count: int, is_serial: bool) -> None:
    defaults = {
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "TF_ENABLE_ONEDNN_OPTS": "0",  # XLA does not use them, and they log at import
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "TF_NUM_INTRAOP_THREADS": str(thread_count),
    }
    variables = {name: value for name, value in defaults.items() if name not in os.environ}
    with _override_environment(variables | {"KERAS_BACKEND": "tensorflow"}), _disable_gc():
        with defer_imports(DEFERRED_MODULES):
            import tensorflow  # noqa: F401

        _configure_xla(is_serial)  # the first operation reads `variables`
        gc.freeze()  # a full collection, as at shutdown, would take 1 s on TensorFlow's objects


@functools.cache
def _configure_xla(is_serial: bool) -> None:
    """Compiles a trivial function, because XLA reads its flags at the first compilation."""
    import tensorflow as tf

    defaults = SERIAL_XLA_FLAGS if is_serial else PARALLEL_XLA_FLAGS
    flags = merge_xla_flags(defaults, os.environ.get("XLA_FLAGS", ""))
    with _override_environment({"XLA_FLAGS": flags}), tf.device(CPU_DEVICE):
        tf.function(tf.negative, jit_compile=True, autograph=False)(tf.zeros(()))


@contextmanager
def _disable_gc() -> Iterator[None]:
    """An import allocates many objects and little garbage, so collections only slow it down."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _override_environment(variables: dict[str, str]) -> Iterator[None]:
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous)
