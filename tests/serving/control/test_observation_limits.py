from contextlib import nullcontext

import numpy as np
import pytest

from serving import ObservationError, UserError
from serving.control.observation_limits import ObservationLimits, parse_hard_limits

UNBOUNDED = (-np.inf, np.inf)


def create_limits(declared, observed, low=None, high=None, size=1):
    declared, observed = (np.tile(np.c_[list(pair)], size) for pair in (declared, observed))
    return ObservationLimits(parse_hard_limits(low, high, size), declared, observed)


def expect_validity(is_valid):
    return nullcontext() if is_valid else pytest.raises(ObservationError)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize(
    ("declared", "observed", "value", "is_valid"),
    [
        pytest.param((-1, 1), (-1, 1), 1.3, True, id="noise_past_bound"),
        pytest.param((-1, 1), (-1, 1), 5, False, id="far_past_bound"),
        pytest.param((-1, 1), (-1.3, 1.3), -5, False, id="trained_with_noise"),
        pytest.param((-1, 1), (-1, 1), np.nan, False, id="nan"),
        pytest.param((0, 500), (20, 21), 480, True, id="unvisited_state"),
        pytest.param((3, 3), (3, 3), 3.1, True, id="declared_constant"),
        pytest.param((-1, 1), (-1, 30), 90, True, id="placeholder_bound"),
        pytest.param((0, np.inf), (0, 1e-3), -0.05, True, id="noise_below_one_sided_bound"),
        pytest.param((0, np.inf), (0, 10), -300, False, id="far_below_one_sided_bound"),
        pytest.param(UNBOUNDED, (0, 0), 4000, True, id="inactive_in_training"),
        pytest.param(UNBOUNDED, (0, 0), 1e30, False, id="inactive_and_huge"),
        pytest.param(UNBOUNDED, (-0.01, 0.01), 40, True, id="short_training"),
        pytest.param(UNBOUNDED, (-1, 1), 2048, False, id="raw_counts"),
        pytest.param(UNBOUNDED, UNBOUNDED, 2e9, True, id="format_1_timestamp"),
        pytest.param(UNBOUNDED, UNBOUNDED, -1e30, False, id="format_1_huge"),
    ],
)
def test_check_observation_applies_automatic_limits(declared, observed, value, is_valid, size):
    limits = create_limits(declared, observed, size=size)
    observation = np.full(size, np.clip(0.0, *observed))
    observation[-1] = value
    with expect_validity(is_valid):
        limits.check_observation(observation)


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("direction", [-1, 1])
def test_check_observation_accepts_drift_but_rejects_jump(direction, size):
    limits = create_limits(UNBOUNDED, (-1, 1), size=size)
    for position in range(0, 20_000, 10):
        limits.check_observation(np.full(size, direction * float(position)))
    limits.check_observation(np.zeros(size))
    with pytest.raises(ObservationError):
        limits.check_observation(np.full(size, direction * 25_000.0))


def test_check_observation_never_moves_hard_limit():
    limits = create_limits(UNBOUNDED, (-1, 1), high=1000)
    for position in range(1001):
        limits.check_observation(np.float64([position]))
    with pytest.raises(ObservationError):
        limits.check_observation(np.float64([1001]))


@pytest.mark.parametrize(
    ("high", "value", "is_valid"),
    [
        (0.1, 0.1, True),
        (0.1, 0.11, False),
        (50, 49, True),
        ("inf", 1e30, True),
        ("inf", np.inf, False),
        ("auto", 5, False),
        (50, -5, False),
    ],
)
def test_check_observation_applies_hard_limit(high, value, is_valid):
    with expect_validity(is_valid):
        create_limits((-1, 1), (-1, 1), high=high).check_observation(np.float32([value]))


@pytest.mark.parametrize(
    ("low", "high", "message"),
    [
        ([0, 0], None, "--observation_low needs one value, or one for each of the 3"),
        (None, "1,abc,2", "--observation_high takes numbers"),
        (np.nan, None, "--observation_low takes numbers"),
        (1, 0, "lower limit 1 exceeds the upper limit 0"),
    ],
)
def test_observation_limits_rejects_invalid_hard_limits(low, high, message):
    with pytest.raises(UserError, match=message):
        create_limits((-1, 1), (-1, 1), low, high, size=3)
