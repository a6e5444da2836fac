"""The metrics of a study's arms, each with a bootstrap confidence interval over seeds."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import stats

from serving.contract.spaces import Array
from tf_eddpg.study.trial import TrialResult

SMOOTHING_WINDOW = 5
RESAMPLE_COUNT = 1_000
MAX_GRID_POINTS = 3_000
NOT_REACHED = 1e30  # finite, because interpolating between infinite percentiles gives NaN


class Estimate(NamedTuple):
    """A value and its 95% confidence interval. Infinity is "not reached", and NaN is undefined."""

    value: float
    low: float
    high: float


UNDEFINED = Estimate(math.nan, math.nan, math.nan)


def estimate_statistic(
    samples: Sequence[float] | Array, statistic: Callable[[Array], Any]
) -> Estimate:
    """Computes a statistic and its percentile bootstrap interval.

    Args:
        samples: One value or row per seed.
        statistic: Reduces a selection of `samples` to a number.

    Returns:
        The estimate, or `UNDEFINED` if there are no samples.
    """
    values = np.asarray(samples)
    if not len(values):
        return UNDEFINED
    value = low = high = statistic(values)
    if len(values) > 1:
        low, high = stats.bootstrap(
            (np.arange(len(values)),),
            lambda indices: statistic(values[indices]),
            n_resamples=RESAMPLE_COUNT,
            vectorized=False,
            method="percentile",
            rng=0,
        ).confidence_interval
    # A median or percentile may be interpolated between `NOT_REACHED` and an ordinary value.
    return Estimate(*(math.inf if x > NOT_REACHED / 1e6 else float(x) for x in (value, low, high)))


def smooth_returns(returns: Sequence[float]) -> Array:
    """Returns the centered moving average of `returns`, with a shorter window at both ends."""
    window = np.ones(SMOOTHING_WINDOW)
    centered = slice(SMOOTHING_WINDOW // 2, SMOOTHING_WINDOW // 2 + len(returns))
    counts = np.convolve(np.ones(len(returns)), window)[centered]
    return np.convolve(returns, window)[centered] / counts


@dataclass(frozen=True)
class Arm:
    """The results of one config on each seed.

    Attributes:
        trials: One result per seed.
        worst_return: The study's lowest evaluation return, which a failed trial is assigned.
    """

    trials: Sequence[TrialResult]
    worst_return: float

    @property
    def completed_trials(self) -> list[TrialResult]:
        return [trial for trial in self.trials if not trial.error]

    def compute_curves(self) -> tuple[Array, Array]:
        """Returns episode counts [points], and the smoothed returns at them [seeds, points]."""
        trials = self.completed_trials
        first = max((trial.episodes[0] for trial in trials), default=0)
        last = max((trial.episodes[-1] for trial in trials), default=0)
        grid = np.unique(np.linspace(first, last, MAX_GRID_POINTS).round().astype(int))
        curves = np.full((len(self.trials), len(grid)), self.worst_return)
        for curve, trial in zip(curves, trials, strict=False):
            latest_indices = np.searchsorted(trial.episodes, grid, side="right") - 1
            curve[:] = smooth_returns(trial.returns)[latest_indices]
        return grid, curves

    def estimate_convergence(self, threshold: float) -> Estimate:
        """Returns the episode from which the mean smoothed curve stays above `threshold`."""
        if not self.completed_trials:
            return Estimate(math.inf, math.inf, math.inf)
        grid, curves = self.compute_curves()

        def find_convergence(sampled_curves: Array) -> float:
            below_indices = np.flatnonzero(sampled_curves.mean(axis=0) <= threshold)
            start = below_indices[-1] + 1 if len(below_indices) else 0
            return float(grid[start]) if start < len(grid) else NOT_REACHED

        return estimate_statistic(curves, find_convergence)

    def get_solve_times(self, threshold: float, unit: Literal["episodes", "steps"]) -> list[float]:
        """Returns when each trial's return first reached `threshold`, or `NOT_REACHED`."""
        times = []
        for trial in self.trials:
            index = _find_first_solved(trial, threshold)
            times.append(NOT_REACHED if index is None else getattr(trial, unit)[index])
        return times

    def compute_held_fractions(self, threshold: float) -> list[float]:
        """Returns each trial's fraction of solved evaluations after its first solved one."""
        fractions = []
        for trial in self.trials:
            index = _find_first_solved(trial, threshold)
            if index is None:
                fractions.append(0.0)
                continue
            is_solved = np.array(trial.returns[index + 1 :]) >= threshold
            fractions.append(float(is_solved.mean()) if len(is_solved) else 1.0)
        return fractions

    def get_final_returns(self) -> list[float]:
        """Returns the mean return of each trial's last evaluation."""
        return [self.worst_return if trial.error else trial.returns[-1] for trial in self.trials]

    def compute_oscillations(self, first_episode: float) -> list[float]:
        """Returns each trial's standard deviation of evaluation returns from `first_episode` on."""
        tails = [
            np.array(trial.returns)[np.array(trial.episodes) >= first_episode]
            for trial in self.completed_trials
        ]
        return [float(tail.std()) for tail in tails if len(tail) > 1]


def _find_first_solved(trial: TrialResult, threshold: float) -> int | None:
    return next((index for index, value in enumerate(trial.returns) if value >= threshold), None)


def create_arms(results: Mapping[str, Sequence[TrialResult]]) -> dict[str, Arm]:
    """Returns an `Arm` for each entry of `results`, which holds a whole study."""
    returns = [value for trials in results.values() for trial in trials for value in trial.returns]
    worst_return = min(returns, default=math.nan)
    return {name: Arm(trials, worst_return) for name, trials in results.items()}


def compute_metrics(
    arm: Arm, solved_return: float | None, converged_return: float | None
) -> dict[str, Estimate]:
    """Computes an arm's row of the study's table.

    Args:
        arm: The arm's results.
        solved_return: The return at which an evaluation counts as solved.
        converged_return: The return above which the mean curve counts as converged.

    Returns:
        The estimates by CSV column. Those that need a threshold that is None are `UNDEFINED`.
    """
    metrics = dict.fromkeys(("solved_at", "solved_at_steps", "held", "converged_at"), UNDEFINED)
    if solved_return is not None:
        episodes = arm.get_solve_times(solved_return, "episodes")
        steps = arm.get_solve_times(solved_return, "steps")
        metrics["solved_at"] = estimate_statistic(episodes, np.median)
        metrics["solved_at_steps"] = estimate_statistic(steps, np.median)
        metrics["held"] = estimate_statistic(arm.compute_held_fractions(solved_return), np.mean)
    if converged_return is not None:
        metrics["converged_at"] = arm.estimate_convergence(converged_return)
    oscillations = arm.compute_oscillations(metrics["converged_at"].value)
    seconds = [trial.seconds for trial in arm.completed_trials]
    return metrics | {
        "final_score": estimate_statistic(arm.get_final_returns(), np.mean),
        "oscillation": estimate_statistic(oscillations, np.mean),
        "seconds": estimate_statistic(seconds, np.median),
    }
