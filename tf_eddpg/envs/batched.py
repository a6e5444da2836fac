"""A `VectorEnv` that evaluates the paper's tasks with all episodes in one array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from serving.contract.adapter import EnvAdapter
from serving.contract.spaces import Array
from tf_eddpg.envs.vector import StepBatch


class BatchedVectorEnv:
    """Requires an unwrapped task with `state` and `step_batch`. All episodes start together."""

    def __init__(self, env: EnvAdapter, num_envs: int) -> None:
        self.num_envs = num_envs
        self._env = env
        self._task: Any = env.unwrapped
        self._reset_results_by_seed: dict[int, tuple[Array, Array]] = {}
        self._states = np.empty(0)
        self._step_count = 0

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int]) -> Array:
        for seed in set(seeds) - self._reset_results_by_seed.keys():
            self._reset_results_by_seed[seed] = (
                self._env.reset(seed=seed)[0],
                self._task.state.copy(),
            )
        observations, states = zip(
            *(self._reset_results_by_seed[seed] for seed in seeds), strict=True
        )
        self._states, self._step_count = np.array(states), 0
        return np.array(observations)

    def step(self, env_indices: Sequence[int], actions: Array) -> StepBatch:
        indices = np.asarray(env_indices)
        states, observations, rewards, terminated = self._task.step_batch(
            self._states[indices], actions
        )
        self._states[indices] = states
        self._step_count += 1
        done = terminated | (self._step_count == self._env.time_limit)
        infos = [{}] * len(indices)  # type: ignore[var-annotated]
        return StepBatch(observations.astype(float), rewards, rewards, terminated, done, infos)

    def close(self) -> None:
        self._env.close()
