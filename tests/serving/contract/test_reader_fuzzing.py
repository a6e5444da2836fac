"""Mutated input gives a valid value or a `UserError`. The examples are the same in each run."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from helpers import STORED_DIRECTORY, TINY_CONFIG
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.fuzz import fuzz_serial, mutate_bytes
from serving import Policy, UserError
from serving.common.flagfile import format_flags
from serving.contract import metadata
from tf_eddpg import Config
from tf_eddpg.config import FLAGFILES

FLAGFILE_TEXTS = [
    *(path.read_text("utf-8") for path in sorted(FLAGFILES.presets_directory.glob("*.flags"))),
    (STORED_DIRECTORY / "run_v1" / "config.flags").read_text("utf-8"),
    format_flags(TINY_CONFIG),
]

fuzz = settings(derandomize=True, max_examples=200, deadline=None, database=None)
random_generators = st.randoms(use_true_random=True)  # seeded by Hypothesis, and uniform


def read_as_file(reader, data):
    """Returns None if `reader` refuses the data."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "input")
        path.write_bytes(data)
        try:
            return reader(path)
        except UserError:
            return None


def test_from_flagfile_refuses_or_round_trips_mutated_file():
    outcomes = set()

    @fuzz
    @given(random_generators)
    def check_example(rng):
        data = rng.choice(FLAGFILE_TEXTS).encode(rng.choice(("utf-8", "utf-8", "utf-16")))
        config = read_as_file(Config.from_flagfile, mutate_bytes(rng, data))
        outcomes.add(config is not None)
        if config:
            assert read_as_file(Config.from_flagfile, format_flags(config).encode()) == config

    check_example()
    assert outcomes == {True, False}


def test_policy_refuses_mutated_metadata_or_acts_finitely():
    outcomes = set()

    @fuzz
    @given(random_generators)
    def check_example(rng):
        model = onnx.load(STORED_DIRECTORY / "actor_v1.onnx")
        properties = {entry.key: entry.value for entry in model.metadata_props}
        properties[metadata.OBSERVED_RANGE_KEY] = "[[-1, -1, -8], [1, 1, 8]]"
        properties[metadata.CHECKSUM_KEY] = metadata.BLANK_CHECKSUM
        key = rng.choice([metadata.INTERFACE_KEY] * 5 + list(properties))
        properties[key] = mutate_bytes(rng, properties[key].encode()).decode(errors="replace")
        onnx.helper.set_model_props(model, properties)
        data = metadata.embed_checksum(model.SerializeToString())
        action = read_as_file(lambda path: Policy(path).act([1.0, 0.0, 0.0]), data)
        outcomes.add(action is not None)
        assert action is None or np.isfinite(action).all()

    check_example()
    assert outcomes == {True, False}


@fuzz
@given(random_generators)
def test_line_reader_gives_finite_values_and_recovers_after_mutated_line(rng):
    fuzz_serial(rng, Path())
