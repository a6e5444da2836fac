"""Runs episodes from fixed seeds, with the actions of all episodes computed in one batch."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import DTypeLike
from threadpoolctl import threadpool_limits

from serving.common.errors import wrap_errors
from serving.contract.adapter import FALLBACK_LIMIT_KEY, Info
from serving.contract.spaces import Array
from tf_eddpg.envs.pendulum import UPRIGHT_KEY
from tf_eddpg.envs.vector import VectorEnv, check_observations, check_step
from tf_eddpg.evaluation.diagnostics import (
    Diagnostics,
    compute_termination_incentive,
    is_goal_termination,
)

SUCCESS_KEY = "is_success"
SATURATION_MARGIN = 0.01  # an action this close to a bound, as a share of its range, is saturated
TAIL_STEPS = 50
SCORE_SEED = 10_000
SCORE_EPISODES = 100

type BatchPolicy = Callable[[Array], Array]  # float32 observations to the environment's actions


@dataclass(frozen=True)
class Score:
    """Each array has a row for each episode. The tail is an episode's last 50 steps.

    Attributes:
        tail_chatter: The mean absolute change of action per step, in the environment's units.
        tail_upright: 1 if `info["upright"]` held throughout the tail and no termination followed,
            0 if not, NaN if absent.
        tail_saturation: `[episodes, actions]`, the share of steps at a nonzero action bound.
        tail_relative_chatter: `[episodes, actions]`, chatter as a share of the action range.
        terminated: Whether the episode terminated, instead of being truncated.
        failed: Whether it terminated without reaching a goal.
        successes: The last step's `info["is_success"]` as 1 or 0, NaN if absent.
        termination_incentives: What a failed episode gained by ending negative rewards, else 0.
    """

    returns: Array
    lengths: Array
    discounted_returns: Array
    first_observations: Array
    tail_returns: Array
    tail_chatter: Array
    tail_upright: Array
    reached_fallback_limit: Array
    tail_saturation: Array
    tail_relative_chatter: Array
    terminated: Array
    failed: Array
    successes: Array
    termination_incentives: Array

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def chatter(self) -> float:
        return float(self.tail_chatter.mean())

    @property
    def upright(self) -> float:
        return float(self.tail_upright.mean())

    @property
    def diagnostics(self) -> Diagnostics:
        """The means over episodes. `is_success` counts as False where only others report it."""
        has_successes = not np.isnan(self.successes).all()
        saturation = float(self.tail_saturation.mean(axis=0).max())
        relative_chatter = float(self.tail_relative_chatter.mean(axis=0).max())
        failure_count = max(int(self.failed.sum()), 1)
        return Diagnostics(
            episode_length=float(self.lengths.mean()),
            terminated_share=float(self.terminated.mean()),
            failure_share=float(self.failed.mean()),
            success_share=float((self.successes == 1).mean()) if has_successes else None,
            saturation=None if math.isnan(saturation) else saturation,
            relative_chatter=None if math.isnan(relative_chatter) else relative_chatter,
            termination_incentive=float(self.termination_incentives.sum()) / failure_count,
        )


def concatenate_scores(scores: Sequence[Score]) -> Score:
    """Returns one score with the episodes of all `scores`, in order."""
    columns = ([getattr(score, field.name) for score in scores] for field in fields(Score))
    return Score(*map(np.concatenate, columns))


def run_episodes(
    envs: VectorEnv,
    policy: BatchPolicy,
    seeds: Sequence[int],
    gamma: float = 1.0,
    on_step: Callable[[], None] = lambda: None,
    *,
    action_bounds: Array | None = None,
    observation_dtype: DTypeLike = np.float32,
) -> Score:
    """Runs one episode for each seed.

    Args:
        envs: The environments.
        policy: Maps the observations of the unfinished episodes to their actions.
        seeds: The seed of each episode.
        gamma: The discount factor.
        on_step: Called before each step. It may raise an exception to cancel the episodes.
        action_bounds: `[2, action_size]`. Without them, saturation and relative chatter are NaN.
        observation_dtype: The dtype in which `policy` receives observations.

    Returns:
        The results, in the order of `seeds`.

    Raises:
        UserError: An environment failed, or returned an invalid value.
    """
    # The products are small. On a busy machine, each would wait for a second BLAS thread.
    with threadpool_limits(1, "blas"):
        scores = [
            _run_parallel_episodes(
                envs, policy, seed_batch, gamma, on_step, action_bounds, observation_dtype
            )
            for seed_batch in itertools.batched(seeds, envs.num_envs, strict=False)
        ]
    return concatenate_scores(scores)


def _run_parallel_episodes(
    envs: VectorEnv,
    policy: BatchPolicy,
    seeds: Sequence[int],
    gamma: float,
    on_step: Callable[[], None],
    action_bounds: Array | None,
    observation_dtype: DTypeLike,
) -> Score:
    episode_count = len(seeds)
    active = np.arange(episode_count)
    observations = envs.reset(active.tolist(), seeds)
    check_observations(observations, "evaluation step", 0)
    first_observations = observations.astype(np.float32)
    returns, discounted_returns, lengths, successes = np.zeros((4, episode_count))
    reached_fallback_limit, terminated = np.zeros((2, episode_count), bool)
    # Ring buffers. The tail's first action change needs one action more than the tail has.
    tail_rewards = np.zeros((TAIL_STEPS, episode_count))
    tail_upright = np.ones((TAIL_STEPS, episode_count))
    tail_actions = np.empty(0)
    step = 0
    while len(active):
        on_step()
        actions = policy(observations.astype(observation_dtype))
        batch = envs.step(active.tolist(), actions)
        check_step(batch, "evaluation step", step + 1)
        returns[active] += batch.scored_rewards
        discounted_returns[active] += gamma**step * batch.scored_rewards
        tail_index = step % TAIL_STEPS
        tail_rewards[tail_index, active] = batch.scored_rewards
        tail_upright[tail_index, active] = [info.get(UPRIGHT_KEY, np.nan) for info in batch.infos]
        if step == 0:
            tail_actions = np.zeros((TAIL_STEPS + 1, *actions.shape))
        tail_actions[step % len(tail_actions), active] = actions
        step += 1
        observations = batch.observations
        if batch.done.any():
            for row in np.flatnonzero(batch.done).tolist():
                episode, info = active[row], batch.infos[row]
                lengths[episode], terminated[episode] = step, batch.terminated[row]
                successes[episode] = _read_success(info)
                reached_fallback_limit[episode] = FALLBACK_LIMIT_KEY in info
            active, observations = active[~batch.done], observations[~batch.done]

    failed, termination_incentives = np.zeros(episode_count, bool), np.zeros(episode_count)
    for episode in np.flatnonzero(terminated & (successes != 1)):
        rewards = _unroll(tail_rewards[:, episode], int(lengths[episode]))
        if successes[episode] == 0 or not is_goal_termination(rewards):
            failed[episode] = True
            termination_incentives[episode] = compute_termination_incentive(rewards, gamma)
    chatter, relative_chatter, saturation = _measure_actions(tail_actions, lengths, action_bounds)
    return Score(
        returns=returns,
        lengths=lengths,
        discounted_returns=discounted_returns,
        first_observations=first_observations,
        tail_returns=tail_rewards.sum(axis=0),
        tail_chatter=chatter.mean(axis=1),
        tail_upright=tail_upright.min(axis=0) * ~terminated,
        reached_fallback_limit=reached_fallback_limit,
        tail_saturation=saturation,
        tail_relative_chatter=relative_chatter,
        terminated=terminated,
        failed=failed,
        successes=successes,
        termination_incentives=termination_incentives,
    )


def _read_success(info: Info) -> float:
    if (value := info.get(SUCCESS_KEY)) is None:
        return math.nan
    with wrap_errors(f"the environment's info[{SUCCESS_KEY!r}] must be a single bool"):
        return float(bool(value))


def _unroll(ring_buffer: Array, insert_count: int) -> Array:
    """Returns the entries of `ring_buffer`, oldest first."""
    capacity = len(ring_buffer)
    return ring_buffer[np.arange(max(insert_count - capacity, 0), insert_count) % capacity]


def _measure_actions(
    tail_actions: Array, lengths: Array, bounds: Array | None
) -> tuple[Array, Array, Array]:
    """Returns chatter, relative chatter and saturation, each `[episodes, actions]`."""
    capacity = len(tail_actions)
    # `[capacity, episodes]`, oldest first. A short episode repeats its first step at the front.
    steps = lengths.astype(int) + np.arange(-capacity, 0)[:, None]
    actions = tail_actions[np.maximum(steps, 0) % capacity, np.arange(len(lengths))]
    change_counts = np.clip(lengths - 1, 1, TAIL_STEPS)[:, None]
    chatter = np.abs(np.diff(actions, axis=0)).sum(axis=0) / change_counts
    if bounds is None:
        return chatter, np.full_like(chatter, np.nan), np.full_like(chatter, np.nan)
    low, high = bounds
    ranges = high - low
    margins = SATURATION_MARGIN * ranges
    # At a bound of zero, the actuator is off. An action without a range is a constant.
    is_at_low = (actions < low + margins) & (low != 0)
    is_at_high = (actions > high - margins) & (high != 0)
    is_saturated = (is_at_low | is_at_high) & (ranges > 0) & (steps >= 0)[..., None]
    saturation = is_saturated[1:].sum(axis=0) / np.minimum(lengths, TAIL_STEPS)[:, None]
    return chatter, chatter / np.where(ranges > 0, ranges, np.inf), saturation
