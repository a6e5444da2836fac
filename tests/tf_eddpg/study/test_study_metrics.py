import math

import pytest

from tf_eddpg.study.metrics import compute_metrics, create_arms
from tf_eddpg.study.trial import TrialResult


def create_result(*returns):
    episodes = [10 * (index + 1) for index in range(len(returns))]
    return TrialResult([200 * count for count in episodes], episodes, list(returns), seconds=1)


def compute_arm_metrics(*trials):
    return compute_metrics(create_arms({"arm": trials})["arm"], solved_return=8, converged_return=7)


def test_compute_metrics_matches_expected_values():
    metrics = compute_arm_metrics(
        create_result(0, 10, 0, 10, 10, 10, 10, 10), create_result(0, 0, 10, 10, 10, 10, 10, 6)
    )
    values = {name: estimate.value for name, estimate in metrics.items()}
    assert values == pytest.approx(
        {
            "solved_at": 25,
            "solved_at_steps": 5000,
            "held": (5 / 6 + 4 / 5) / 2,
            "converged_at": 40,
            "final_score": 8,
            "oscillation": 0.8,
            "seconds": 1,
        }
    )
    assert metrics["solved_at"][1:] == (20, 30)


def test_compute_metrics_includes_unsolved_and_failed_trials():
    metrics = compute_arm_metrics(
        create_result(10, 10), create_result(1, 1), TrialResult(error="crashed")
    )
    assert metrics["solved_at"] == (math.inf, 10, math.inf)
    assert metrics["converged_at"].value == math.inf
    assert (metrics["held"].value, metrics["final_score"].value) == pytest.approx((1 / 3, 4))


def test_compute_metrics_accepts_arm_with_only_failed_trials():
    metrics = compute_arm_metrics(TrialResult(error="crashed"))
    assert metrics["converged_at"].value == math.inf
    assert math.isnan(metrics["seconds"].value)
