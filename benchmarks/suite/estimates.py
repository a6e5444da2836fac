"""Means over tasks with bootstrap intervals, and the formats of table cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from serving.contract.spaces import Array

RESAMPLE_COUNT = 10_000
INTERVAL_NOTE = "Intervals are 95% bootstrap intervals, with seeds resampled within each task."


class MeanEstimate(NamedTuple):
    mean: float
    resampled_means: Array


def estimate_mean(values_by_task: Sequence[Sequence[float]], seed: int = 0) -> MeanEstimate:
    """Returns the mean of the tasks' means, with a stratified bootstrap distribution."""
    generator = np.random.default_rng(seed)
    resampled_means = [
        generator.choice(values, (RESAMPLE_COUNT, len(values))).mean(axis=1)
        for values in values_by_task
    ]
    mean = float(np.mean([np.mean(values) for values in values_by_task]))
    return MeanEstimate(mean, np.mean(resampled_means, axis=0))


def estimate_ratio(
    numerators: Sequence[Sequence[float]], denominators: Sequence[Sequence[float]]
) -> MeanEstimate:
    """Returns the ratio of geometric means over tasks. The sides are resampled independently."""
    numerator, denominator = (
        estimate_mean([np.log(values).tolist() for values in values_by_task], seed)
        for seed, values_by_task in enumerate((numerators, denominators))
    )
    return MeanEstimate(
        float(np.exp(numerator.mean - denominator.mean)),
        np.exp(numerator.resampled_means - denominator.resampled_means),
    )


def format_estimate(estimate: MeanEstimate) -> str:
    low, high = np.percentile(estimate.resampled_means, [2.5, 97.5])
    return f"{estimate.mean:.3f} ({low:.3f} to {high:.3f})"


def format_optional(value: float | None, format_spec: str) -> str:
    return "n/a" if value is None else format(value, format_spec)
