"""The inputs on which the C code is verified, at export and in the self-test."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from export.c.reference import ReferenceController, Status
from export.c.spec import ControllerSpec
from serving.contract.spaces import Array
from serving.control.observation_limits import MAX_FLOAT32, OUTWARD

MAX_PROBED_FEATURE_COUNT = 64
MAX_SEQUENCE_SAMPLE_COUNT = 200
SELFTEST_VALID_COUNT = 16
SELFTEST_FAULT_COUNT = 3  # for each non-zero status
RATE_LIMITED_INTERVAL = 4
DRIFT_STEPS = (0.6, 1.3, 1.9, 2.6, 9.0, -0.6, -1.3, -1.9, -9.0)  # in drift margins; 9 is a jump


class Vector(NamedTuple):
    """One call of `act` after a reset, with the given action state, and its expected result."""

    observation: Array
    past_actions: Array
    previous_action: Array
    status: Status
    action: Array


def create_vectors(reference: ReferenceController, inputs: Array) -> list[Vector]:
    """Creates independent vectors with valid, extreme and invalid observations.

    Args:
        reference: Computes the expected results.
        inputs: `[n, input_size]`: observations, each followed by an action history.

    Returns:
        Vectors for `inputs`, for those outside the limits clipped into them, and for readings
        that are at a limit, just beyond it, or not finite.
    """
    spec, interface = reference.spec, reference.spec.interface
    limits, _ = spec.compute_float32_limits()
    observations, histories = np.hsplit(inputs.astype(np.float32), [interface.observation_size])
    history_bounds = np.tile(interface.get_action_bounds(), interface.action_history)
    histories = np.clip(histories, *history_bounds)
    clipped = np.clip(observations, *limits)
    was_clipped = (clipped != observations).any(axis=1)
    cases = [
        *zip(observations, histories, strict=True),
        *zip(clipped[was_clipped], histories[was_clipped], strict=True),
        *((probe, histories[0]) for probe in _create_probes(clipped[0], limits)),
    ]
    vectors = []
    for index, (observation, history) in enumerate(cases):
        # An active rate limit hides the network's output, so most vectors start at that output.
        previous_action = reference.evaluate_network(observation, history)
        if index % RATE_LIMITED_INTERVAL == 0 or not np.isfinite(previous_action).all():
            previous_action = spec.safe_action.astype(np.float32)
        reference.reset_limits()
        result = reference.compute_action(observation, history, previous_action)
        vectors.append(Vector(observation, history, previous_action, *result))
    return vectors


def select_selftest_vectors(vectors: Sequence[Vector]) -> list[Vector]:
    """Returns a few evenly spaced `vectors` of each status, to keep the self-test small."""
    selected = []
    for status in Status:
        candidates = [vector for vector in vectors if vector.status == status]
        count = min(SELFTEST_FAULT_COUNT if status else SELFTEST_VALID_COUNT, len(candidates))
        selected += [candidates[i] for i in np.linspace(0, len(candidates) - 1, count, dtype=int)]
    return selected


def create_sequence(spec: ControllerSpec, inputs: Array) -> Array:
    """Creates consecutive observations that exercise the state between calls.

    Args:
        spec: The limits.
        inputs: `[n, input_size]`, of which the first are visited observations.

    Returns:
        `[m, observation_size]`: valid readings, faults between them, then drifts and jumps.
    """
    limits, drift_margins = spec.compute_float32_limits()
    samples = inputs[:MAX_SEQUENCE_SAMPLE_COUNT, : spec.interface.observation_size]
    observations = np.clip(samples, *limits).astype(np.float32)
    drifts = [observations[0] + step * drift_margins[int(step > 0)] for step in DRIFT_STEPS]
    observations[5::20, -1] = np.nan
    observations[15::20, 0] = MAX_FLOAT32
    return np.vstack([observations, *drifts], dtype=np.float32)


def _create_probes(valid_observation: Array, limits: Array) -> list[Array]:
    """Returns copies of `valid_observation` with one feature replaced by a boundary value."""
    with np.errstate(over="ignore"):
        beyond_limits = np.nextafter(limits, (OUTWARD * np.inf).astype(np.float32))
    size = len(valid_observation)
    probes = []
    for index in np.linspace(0, size - 1, min(size, MAX_PROBED_FEATURE_COUNT), dtype=int):
        for value in (*limits[:, index], *beyond_limits[:, index], np.inf, -np.inf, np.nan):
            probes.append(valid_observation.copy())
            probes[-1][index] = value
    return probes
