"""Feeds mutated input to a parser, which must return a value or raise UserError within a timeout.

Usage: python -m benchmarks.fuzz flagfile|metadata|serial|logs [SECONDS]
"""

import faulthandler
import itertools
import logging
import math
import random
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx

from benchmarks.common import REPOSITORY_ROOT, create_temporary_directory, print_table
from serving import Policy, UserError
from serving.common.flagfile import format_flags
from serving.contract import metadata
from serving.plants import protocol
from tf_eddpg import Config
from tf_eddpg.logs import LogSpec, read_logs

TIMEOUT_SECONDS = 30
PRESET_PATHS = sorted((REPOSITORY_ROOT / "tf_eddpg" / "presets").glob("*.flags"))
MODEL_PATH = REPOSITORY_ROOT / "tests" / "stored" / "actor_v1.onnx"
FORMAT_2_PROPERTIES = {
    metadata.VERSION_KEY: "2",
    metadata.OBSERVED_RANGE_KEY: "[[-1.0, -1.0, -8.0], [1.0, 1.0, 8.0]]",
}
TOKENS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"#'*,-./:=[\\]^`e{}~\xff"),
    *b"-- --no --flagfile= --randomize= --env_kwargs= --run_dir= nan NaN Infinity null".split(),
    *b"1e999 1e-999 -1 0 99999999999999999999 [] {} [[ \\ud800 Dict Tuple Discrete items".split(),
    b"e99",  # after a number, it exceeds the range of float32 but not of float64
    *(text.encode() for text in ("\ufeff", "\u2013", "\u201c", "\u2028", "\u0663", "\u6446")),
]
LOG_FORMATS = (  # a header, and the template of a row
    (
        "seconds,lateness_us,latency_us,status,observation_0,proposed_0,sent_0,episode,reward",
        "{time:.6f},0.3,80.0,ok,{value},0.5,0.5,0,-1",
    ),
    ("Rig 2\ntime;obs0;u;done\nms;rad;V;", "{index}0;{index},5;-0,25;false"),
    ('# bench\n"t (ms)"|state_1|u [V]|rew|terminated', '{index}0|"{value:.3e}"|1,234.5|-2|0'),
    ("time obs0 obs1 action episode", "14:30:{time:06.3f} {value}  {index} 1 a"),
    ("timestamp\tobs\taction", "2026-01-31T14:30:{time:06.3f}Z\t{value}\t1"),
)
LOG_COLUMN_OPTIONS = ({}, {}, {}, {"decimal": "point"}, {"decimal": "comma"}, {"time_unit": "ms"})

# Parses one mutated input, which it may write to the path. Returns whether it was accepted.
type FuzzTarget = Callable[[random.Random, Path], bool]


def mutate_bytes(rng: random.Random, data: bytes) -> bytes:
    for _ in range(rng.choice((1, 1, 1, 2, 4, 12))):
        start = rng.randint(0, len(data))
        stop = start + rng.choice((0, 0, 1, 1, 3, 20))
        copy_start = rng.randint(0, len(data))
        fragments = b"", rng.randbytes(1), rng.choice(TOKENS), data[copy_start : copy_start + 15]
        replacement = rng.choice(fragments) * rng.choice((*[1] * 30, 2, 3000))
        data = data[:start] + replacement + data[stop:]
    return data


def fuzz_flagfile(rng: random.Random, input_path: Path) -> bool:
    text = rng.choice(PRESET_PATHS).read_text("utf-8")
    if rng.random() < 0.3:
        text = "\n".join(rng.sample(format_flags(Config()).splitlines(), 3))
    encoding = rng.choice(("utf-8", "utf-8", "utf-8", "utf-16"))
    input_path.write_bytes(mutate_bytes(rng, text.encode(encoding)))
    config = Config.from_flagfile(input_path)
    input_path.write_text(format_flags(config), encoding="utf-8")
    try:
        assert Config.from_flagfile(input_path) == config
    except UserError as error:
        raise AssertionError("Config.from_flagfile rejects the output of format_flags") from error
    return True


def fuzz_metadata(rng: random.Random, input_path: Path) -> bool:
    model = onnx.load(MODEL_PATH)
    properties = {entry.key: entry.value for entry in model.metadata_props}
    if rng.random() < 0.5:
        properties |= FORMAT_2_PROPERTIES
    # The checksum is computed again, or it would reject every mutation.
    properties[metadata.CHECKSUM_KEY] = metadata.BLANK_CHECKSUM
    key = rng.choice([metadata.INTERFACE_KEY] * 8 + list(properties))
    properties[key] = mutate_bytes(rng, properties[key].encode()).decode(errors="replace")
    onnx.helper.set_model_props(model, properties)
    input_path.write_bytes(metadata.embed_checksum(model.SerializeToString()))
    assert math.isfinite(Policy(input_path).act([1.0, 0.0, 0.0]).sum())
    return True


def fuzz_serial(rng: random.Random, _: Path) -> bool:
    line = protocol.encode("O", rng.randrange(65_536), [rng.gauss(0, 9) for _ in range(3)])
    body = mutate_bytes(rng, line[: line.rindex(b"*")])
    line_with_valid_checksum = b"%s*%04X\n" % (body, protocol.compute_checksum(body))
    stream = rng.choice((mutate_bytes(rng, line), line_with_valid_checksum))
    reader, split_index = protocol.LineReader(), rng.randint(0, len(stream))
    messages = reader.feed(stream[:split_index]) + reader.feed(stream[split_index:] + b"\n")
    assert all(math.isfinite(value) for message in messages for value in message.values)
    assert reader.feed(line) == [protocol.decode(line[:-1])]
    return bool(messages)


def fuzz_logs(rng: random.Random, input_path: Path) -> bool:
    header, template = rng.choice(LOG_FORMATS)
    rows = [template.format(index=i, time=i * 0.01, value=rng.gauss(0, 9)) for i in range(12)]
    encoding = rng.choice(("utf-8", "utf-8", "utf-8", "utf-16", "utf-7"))
    input_path.write_bytes(mutate_bytes(rng, "\n".join([header, *rows, ""]).encode(encoding)))
    spec = LogSpec(period=rng.choice((None, 0.01)), columns=rng.choice(LOG_COLUMN_OPTIONS))
    with warnings.catch_warnings(action="error"):
        contents = read_logs(str(input_path), spec)
    for trajectory in contents.trajectories:
        assert len(trajectory.observations) - 1 == len(trajectory.actions) > 0
        # Training converts the values to float32. A reward is NaN where it is unknown.
        for values in (trajectory.observations, trajectory.actions, trajectory.rewards):
            assert not (np.abs(values) > np.finfo(np.float32).max).any()
        assert not (np.isnan(trajectory.observations).any() or np.isnan(trajectory.actions).any())
    return True


TARGETS: dict[str, FuzzTarget] = {
    "flagfile": fuzz_flagfile,
    "metadata": fuzz_metadata,
    "serial": fuzz_serial,
    "logs": fuzz_logs,
}


def run_cases(target: FuzzTarget, input_path: Path) -> Iterator[bool]:
    """Yields whether each input was accepted. Any exception but UserError propagates."""
    for seed in itertools.count():
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        try:
            yield target(random.Random(seed), input_path)
        except UserError as error:
            assert str(error), f"the error for seed {seed} has no message"
            yield False
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise


def main(target_name: str = "", seconds: str = "600") -> None:
    if target_name not in TARGETS:
        sys.exit(__doc__)
    logging.disable(logging.WARNING)  # each format 1 model would log a warning
    deadline, input_count, accepted_count = time.monotonic() + float(seconds), 0, 0
    with create_temporary_directory() as directory:
        for is_accepted in run_cases(TARGETS[target_name], directory / "input"):
            input_count += 1
            accepted_count += is_accepted
            if time.monotonic() > deadline:
                break
    faulthandler.cancel_dump_traceback_later()
    counts = input_count, accepted_count, input_count - accepted_count
    row = [target_name, seconds, *(f"{count:,}" for count in counts)]
    print_table(["Parser", "Seconds", "Inputs", "Accepted", "Rejected"], [row])


if __name__ == "__main__":
    main(*sys.argv[1:])
