"""Measurements of how a policy behaves, and the warnings that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from serving.contract.spaces import Array

EARLY_TERMINATION = "early_termination"
SATURATION = "saturation"
CHATTER = "chatter"
VALUE_DIVERGENCE = "value_divergence"
RISING_SCORE = "rising_score"

FAILURE_THRESHOLD = 0.1  # share of episodes
SATURATION_THRESHOLD = 0.8  # share of the tail's steps
CHATTER_THRESHOLD = 0.15  # share of the action range, per step
MIN_STEADY_STATE_STEPS = 20
MAX_HORIZON = 1_000
DIVERGENCE_MARGIN = 0.5  # share of the range of observed returns
MIN_TREND_EVALUATIONS = 3
MIN_RELATIVE_GAIN = 0.05
GOAL_BONUS_RATIO = 2.0
GOAL_COST_RATIO = 0.1

type Warnings = dict[str, str]  # messages, by the keys above


@dataclass(frozen=True, kw_only=True)
class Diagnostics:
    """Means over the episodes of one evaluation. All are None in a run of format 1.

    Attributes:
        episode_length: The number of steps.
        terminated_share: The share of episodes that terminated, at a goal or not.
        failure_share: The share of episodes that terminated without reaching a goal.
        success_share: The share that ended with `info["is_success"]`; None without that key.
        saturation: The share of the tail's steps at an action bound, for the worst action.
        relative_chatter: The change per step in the tail as a share of the action range, for the
            worst action.
        termination_incentive: The discounted return that a failed episode gained by ending a
            sequence of negative rewards, net of its final reward.
    """

    episode_length: float | None = None
    terminated_share: float | None = None
    failure_share: float | None = None
    success_share: float | None = None
    saturation: float | None = None
    relative_chatter: float | None = None
    termination_incentive: float | None = None


DIAGNOSTIC_NAMES = tuple(field.name for field in fields(Diagnostics))


def get_horizon(gamma: float) -> float:
    """Returns the effective horizon `1 / (1 - gamma)` in steps, at most `MAX_HORIZON`."""
    return 1 / max(1 - gamma, 1 / MAX_HORIZON)


def is_goal_termination(rewards: Array) -> bool:
    """Infers from an episode's last rewards whether it terminated at a goal.

    Args:
        rewards: `[steps]`, in order, ending with the reward of the terminal step.

    Returns:
        True for a final bonus, a cost that has fallen to near zero, or a constant time penalty.
    """
    earlier, final = rewards[:-1], rewards[-1]
    if not len(earlier):
        return bool(final > 0)
    has_bonus = final > GOAL_BONUS_RATIO * max(earlier.max(), 0)
    has_costs = earlier.mean() < 0
    has_converged = final >= max(earlier.max(), GOAL_COST_RATIO * earlier.mean())
    is_time_penalty = len(earlier) > 1 and earlier.min() == earlier.max() <= final
    return bool(has_bonus or (has_costs and (has_converged or is_time_penalty)))


def compute_termination_incentive(rewards: Array, gamma: float) -> float:
    """Returns what terminating gained over continued negative `rewards`, `[steps]`, or 0."""
    step_reward = rewards[:-1].mean() if len(rewards) > 1 else rewards[0]
    gain = rewards[-1] - step_reward * get_horizon(gamma)
    return float(max(gain, 0)) if step_reward < 0 else 0.0


def diagnose_policy(diagnostics: Diagnostics, fixed_episode_length: int | None = None) -> Warnings:
    """Checks for early termination, saturation and chatter.

    Args:
        diagnostics: The measurements of one policy.
        fixed_episode_length: The length of all training episodes, if they had the same one. A
            termination at that step is the environment's time limit.

    Returns:
        The warnings that apply.
    """
    length = diagnostics.episode_length
    if length is None:
        return {}
    warnings = {}
    has_fixed_length = length == fixed_episode_length
    if (diagnostics.failure_share or 0) >= FAILURE_THRESHOLD and not has_fixed_length:
        warnings[EARLY_TERMINATION] = _describe_early_termination(diagnostics)
    # The tail of an episode that terminates is a transient, in which full effort may be optimal.
    reaches_time_limit = has_fixed_length or (diagnostics.terminated_share or 0) < 0.5
    if not reaches_time_limit or length < MIN_STEADY_STATE_STEPS:
        return warnings
    if (diagnostics.relative_chatter or 0) >= CHATTER_THRESHOLD:
        warnings[CHATTER] = (
            f"The actuator chatters: late in an episode, an action changes by "
            f"{diagnostics.relative_chatter:.0%} of its range per step. Raise --smoothness_cost "
            "and --chatter_weight."
        )
    elif (diagnostics.saturation or 0) >= SATURATION_THRESHOLD:
        warnings[SATURATION] = (
            f"The actuator saturates: late in an episode, an action is at its bound on "
            f"{diagnostics.saturation:.0%} of steps. Raise --saturation_cost, add an action cost "
            "to the reward, or check that the action bounds suffice for the task."
        )
    return warnings


def _describe_early_termination(diagnostics: Diagnostics) -> str:
    finding = (
        f"Episodes end early: {diagnostics.failure_share:.0%} terminate without reaching a goal "
        f"(mean episode length {diagnostics.episode_length:.0f})."
    )
    if diagnostics.termination_incentive:
        advice = (
            "Terminating stops the negative rewards, so the policy may fail on purpose. Add a "
            "constant that makes rewards positive, or a termination penalty above "
            f"{diagnostics.termination_incentive:,.3g}."
        )
    else:
        advice = "Raise --total_steps, or add a termination penalty to the reward."
    if diagnostics.success_share is None:
        advice += " If this is the goal, set info['is_success']."
    return f"{finding} {advice}"


def diagnose_values(
    predicted_return: float, returns: Array, lengths: Array, gamma: float
) -> Warnings:
    """Checks whether the critic's estimate is far outside the range of observed returns.

    Args:
        predicted_return: The critic's latest estimate of the discounted return.
        returns: `[episodes]`, the undiscounted returns observed during the run.
        lengths: `[episodes]`, their lengths.
        gamma: The discount factor.

    Returns:
        The warning, if it applies.
    """
    # The critic bootstraps past the time limit, so short episodes are extended to the horizon.
    extended_returns = returns * np.maximum(get_horizon(gamma) / lengths, 1)
    low, high = extended_returns.min(initial=0), extended_returns.max(initial=0)
    margin = DIVERGENCE_MARGIN * (high - low)
    if low == high or low - margin <= predicted_return <= high + margin:
        return {}
    return {
        VALUE_DIVERGENCE: (
            f"Values diverge: the critic predicts a return of {predicted_return:.4g}, but the "
            f"rewards allow about {low:.4g} to {high:.4g}. Lower --critic_lr, --updates_per_step "
            "or --gamma, and use --twin_critics and --layer_norm."
        )
    }


def diagnose_trend(mean_returns: Sequence[float]) -> Warnings:
    """Checks whether the last quarter of a run's evaluations improved on all earlier ones.

    Args:
        mean_returns: The mean return of each evaluation, in order.

    Returns:
        The warning, if it applies.
    """
    if len(mean_returns) < MIN_TREND_EVALUATIONS:
        return {}
    window_size = max(len(mean_returns) // 4, 1)
    earlier_best, recent = max(mean_returns[:-window_size]), np.mean(mean_returns[-window_size:])
    scale = max(np.ptp(mean_returns), abs(earlier_best))
    if recent - earlier_best <= MIN_RELATIVE_GAIN * scale:
        return {}
    return {
        RISING_SCORE: (
            f"The score is still rising: {recent:.4g} at the end, after at most "
            f"{earlier_best:.4g} earlier. Resume the run with a larger --total_steps."
        )
    }
