"""Several instances of an environment, stepped together and reset explicitly."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from serving.common.errors import UserError
from serving.contract.adapter import SCORED_REWARD_KEY, Env, Info, StepResult
from serving.contract.spaces import Array

MAX_MAGNITUDE = 1e18  # its square still fits in float32


class StepBatch(NamedTuple):
    """The results of one step, with a float64 or bool row for each environment stepped.

    Attributes:
        scored_rewards: `info["scored_reward"]` where there is one, otherwise the reward.
        done: Whether the episode terminated or was truncated.
    """

    observations: Array
    rewards: Array
    scored_rewards: Array
    terminated: Array
    done: Array
    infos: Sequence[Info]

    @staticmethod
    def stack(results: Sequence[StepResult]) -> StepBatch:
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        scored = [result[4].get(SCORED_REWARD_KEY, result[1]) for result in results]
        scalars, flags = np.array((rewards, scored)), np.array((terminated, truncated))
        done = flags[0] | flags[1]
        return StepBatch(np.array(observations), scalars[0], scalars[1], flags[0], done, infos)


class VectorEnv(Protocol):
    """Unlike Gymnasium's, it steps any subset of its environments, and never resets by itself."""

    num_envs: int

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int]) -> Array: ...
    def step(self, env_indices: Sequence[int], actions: Array) -> StepBatch: ...
    def close(self) -> None: ...


class SyncVectorEnv:
    def __init__(self, envs: Sequence[Env]) -> None:
        self.num_envs = len(envs)
        self._envs = envs

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int]) -> Array:
        pairs = zip(env_indices, seeds, strict=True)
        return np.array([self._envs[index].reset(seed=seed)[0] for index, seed in pairs])

    def step(self, env_indices: Sequence[int], actions: Array) -> StepBatch:
        envs = self._envs
        results = [envs[index].step(actions[row]) for row, index in enumerate(env_indices)]
        return StepBatch.stack(results)  # type: ignore[arg-type]

    def close(self) -> None:
        for env in self._envs:
            env.close()


def check_observations(observations: Array, context: str, step: int) -> None:
    """Raises UserError for a NaN, an infinity or a value beyond `MAX_MAGNITUDE`."""
    if not np.vdot(observations, observations) < MAX_MAGNITUDE**2:
        row, index = np.unravel_index(np.argmax(np.abs(observations)), observations.shape)
        value = observations[row, index]
        raise UserError(f"the environment's observation[{index}] is {value} at {context} {step}")


def check_step(batch: StepBatch, context: str, step: int) -> None:
    """`check_observations`, for the observations and rewards of a step."""
    check_observations(batch.observations, context, step)
    for reward in (*batch.rewards.tolist(), *batch.scored_rewards.tolist()):
        if not abs(reward) < MAX_MAGNITUDE:
            raise UserError(f"the environment's reward is {reward} at {context} {step}")
