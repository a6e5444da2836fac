"""Compiles the generated files on the host, and compares their results with the reference."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from export.c.names import SourceNames
from export.c.reference import ReferenceController, Status
from export.c.rendering import render_template
from export.c.toolchain import find_compiler, run_program
from export.c.vectors import Vector
from export.tolerance import compare_actions
from serving.common.errors import UserError
from serving.contract.spaces import Array


def verify_sources(
    sources: Mapping[str, str],
    names: SourceNames,
    reference: ReferenceController,
    vectors: Sequence[Vector],
    sequence: Array,
) -> float:
    """Builds the sources in a temporary directory, and runs them and their self-test.

    Args:
        sources: The text of each file, by file name.
        names: The file names and the identifier prefix.
        reference: Computes the expected results for `sequence`.
        vectors: Independent calls, with their expected results.
        sequence: `[n, observation_size]`: the observations of consecutive calls.

    Returns:
        The largest difference from the reference, as a fraction of the action range.

    Raises:
        UserError: The code does not build or run, or a result differs.
    """
    records = [np.hstack([v.observation, v.past_actions, v.previous_action]) for v in vectors]
    inputs = np.hstack([*records, sequence.ravel()], dtype=np.float32)
    outputs, selftest_result = _run_driver(sources, names, inputs, len(vectors))
    statuses, actions = np.hsplit(outputs.reshape(len(vectors) + len(sequence), -1), [1])

    expected = [*vectors, *_replay_sequence(reference, sequence, actions[len(vectors) :])]
    for vector, status in zip(expected, statuses.ravel(), strict=True):
        if status != vector.status:
            raise UserError(
                f"export failed: the C code returns status {status:g} for the observation "
                f"{vector.observation}, expected {vector.status.value} ({vector.status.name})"
            )
    expected_actions = np.array([vector.action for vector in expected], np.float32)
    error = compare_actions(actions, expected_actions, reference.spec.interface, "onnxruntime")
    if selftest_result:
        raise UserError(f"export failed: vector {selftest_result} of the self-test fails")
    if not any(vector.status == Status.OK for vector in vectors):
        raise UserError("export failed: the policy returns a fault for every test observation")
    return error


def _run_driver(
    sources: Mapping[str, str], names: SourceNames, inputs: Array, vector_count: int
) -> tuple[Array, int]:
    """Returns the driver's flat output, and the result of the self-test."""
    driver_name = f"{names.prefix}_driver.c"
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for name, text in {**sources, driver_name: render_template("driver.c", names)}.items():
            (directory / name).write_text(text, encoding="ascii")
        inputs.tofile(directory / "input")
        program = str(directory / "driver.exe")  # Windows needs the suffix
        arguments = ["-std=c99", "-O2", names.source, names.selftest, driver_name, "-lm"]
        run_program(
            [*find_compiler(), *arguments, "-o", program],
            directory,
            "export failed: the C compiler rejects the generated code",
        )
        selftest_result = run_program(
            [program, "input", "output", str(vector_count)],
            directory,
            "export failed: the compiled code does not run; CC must compile for this host",
        )
        return np.fromfile(directory / "output", np.float32), int(selftest_result)


def _replay_sequence(
    reference: ReferenceController, sequence: Array, sent_actions: Array
) -> list[Vector]:
    """Returns the expected result of each call, given the actions that the C code sent before it.

    With the reference's own actions, the action history would amplify rounding differences.
    """
    interface = reference.spec.interface
    past_actions = np.tile(interface.get_neutral_action(), interface.action_history)
    previous_action = reference.spec.safe_action
    reference.reset_limits()
    vectors = []
    for observation, sent_action in zip(sequence, sent_actions, strict=True):
        result = reference.compute_action(observation, past_actions, previous_action)
        vectors.append(Vector(observation, past_actions, previous_action, *result))
        past_actions = np.hstack([sent_action, past_actions])[: past_actions.size]
        previous_action = sent_action
    return vectors
