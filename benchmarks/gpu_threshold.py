"""Finds the network size from which a GPU trains faster, on a machine that has JAX only.

Usage:
    python -m benchmarks.gpu_threshold export DIRECTORY    # with TensorFlow
    python benchmarks/gpu_threshold.py run DIRECTORY       # with JAX, on the GPU machine

`export` writes the learner's compiled block of updates as StableHLO, for several sizes. `run` times
each program in JAX's XLA client, on the GPU and on the CPU. TensorFlow's own GPU path is not run.
"""

import argparse
import re
import time
from pathlib import Path
from statistics import median

import numpy as np

SIZES = ((64, 64), (128, 64), (128, 128), (256, 128), (256, 256), (512, 256))  # (width, batch)
UPDATE_COUNT = 100
ROUND_COUNT = 7
DTYPES = {"f32": np.float32, "i32": np.int32, "i64": np.int64}


def export_programs(directory: Path) -> None:
    from benchmarks.input_pipeline import create_learner_and_input
    from tf_eddpg import Config
    from tf_eddpg.ddpg import runtime

    runtime.initialize()
    directory.mkdir(parents=True, exist_ok=True)
    for width, batch_size in SIZES:
        config = Config(hidden_sizes=(width, width), batch_size=batch_size, block_size=UPDATE_COUNT)
        learner, block = create_learner_and_input(config)
        program = learner.compiled_update.experimental_get_compiler_ir(block)(stage="stablehlo")
        (directory / f"{width}x{width}_batch_{batch_size}.mlir").write_text(program)


def create_arguments(program: str) -> list[np.ndarray]:
    """Returns small random values for the parameters of the program's entry function."""
    signature = program.partition("@main(")[2].partition(") ->")[0]
    rng, arguments = np.random.default_rng(0), []
    for tensor_type in re.findall(r"tensor<(\w+)>", signature):
        *shape, dtype = tensor_type.split("x")
        arguments.append(np.asarray(0.01 * rng.random(tuple(map(int, shape))), DTYPES[dtype]))
    return arguments


def time_program(program: str, platform: str) -> float:
    """Returns the seconds per update, including the transfers of the block and of one result."""
    import jax
    from jax.extend.backend import get_compile_options

    device = jax.devices(platform)[0]
    executable = device.client.compile_and_load(program, [device], get_compile_options(1, 1))
    values, seconds = create_arguments(program), []
    for _ in range(ROUND_COUNT):
        # In training the weights stay on the device, so only the batches' transfer is timed.
        is_batch = [value.shape[:1] == (UPDATE_COUNT,) for value in values]
        arguments = [
            value if is_timed else jax.device_put(value.copy(), device).block_until_ready()
            for value, is_timed in zip(values, is_batch, strict=True)
        ]
        start_time = time.perf_counter()
        np.asarray(executable.execute(jax.device_put(arguments, device))[0])
        seconds.append(time.perf_counter() - start_time)
    return median(seconds) / UPDATE_COUNT


def run_programs(directory: Path) -> None:
    import jax

    jax.config.update("jax_enable_x64", True)
    platforms = dict.fromkeys([jax.default_backend(), "cpu"])
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; microseconds per update")
    for width, batch_size in SIZES:
        path = directory / f"{width}x{width}_batch_{batch_size}.mlir"
        cells = (f"{name} {1e6 * time_program(path.read_text(), name):.0f}" for name in platforms)
        print(f"{path.stem}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("stage", choices=("export", "run"))
    parser.add_argument("directory", type=Path)
    options = parser.parse_args()
    (export_programs if options.stage == "export" else run_programs)(options.directory)
