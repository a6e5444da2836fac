"""Turns one-step transitions into n-step transitions."""

import numpy as np

from serving.contract.spaces import Array
from tf_eddpg.types import Dimensions, StateDict, TransitionBatch


class NStepAccumulator:
    """Extends each transition over `n_step` steps, or to the end of its episode."""

    def __init__(self, n_step: int, env_count: int, dimensions: Dimensions) -> None:
        self._n_step = n_step
        self._pending = TransitionBatch.zeros((0, env_count), dimensions)
        self._pending_ends = np.zeros((0, env_count), bool)

    def push(self, steps: TransitionBatch, episode_ends: Array) -> tuple[TransitionBatch, Array]:
        """Takes one-step transitions `[time, env]`, and holds back the last `n_step - 1` times.

        Returns:
            The completed transitions along one axis, and which of them end an episode.
        """
        steps = TransitionBatch.concatenate([self._pending, steps])
        episode_ends = np.concatenate([self._pending_ends, episode_ends])
        count = max(len(episode_ends) - self._n_step + 1, 0)
        self._pending, self._pending_ends = steps.select(np.s_[count:]), episode_ends[count:]

        result, has_ended = steps.take(np.arange(count)), episode_ends[:count].copy()
        for offset in range(1, self._n_step):
            is_open = ~has_ended
            later = steps.select(np.s_[offset : offset + count]).select(is_open)
            result.rewards[is_open] += result.discounts[is_open] * later.rewards
            result.discounts[is_open] *= later.discounts
            result.next_observations[is_open] = later.next_observations
            has_ended |= episode_ends[offset : offset + count]
        flat_fields = (field.reshape(has_ended.size, *field.shape[2:]) for field in result)
        return TransitionBatch(*flat_fields), has_ended.ravel()

    def truncate_episode(self, env_index: int) -> None:
        """Marks the newest pending step of one environment as the end of its episode."""
        self._pending_ends[-1:, env_index] = True

    def state_dict(self) -> StateDict:
        return {"transitions": self._pending.state_dict(), "episode_ends": self._pending_ends}

    def load_state_dict(self, state: StateDict) -> None:
        self._pending = TransitionBatch.from_state_dict(state["transitions"])
        self._pending_ends = state["episode_ends"]
