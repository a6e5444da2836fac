"""Records the observations, actions and rewards of one episode."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from serving.contract.spaces import Array
from tf_eddpg.envs.vector import StepBatch, VectorEnv


@dataclass
class Trajectory:
    """One episode as the controller saw it: after sensor noise, and before any action delay.

    Attributes:
        observations: Flat observations, one more than there are actions.
        actions: Flat actions, in the environment's units.
        rewards: The scored reward of each action.
    """

    observations: list[Array] = field(default_factory=list)
    actions: list[Array] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)


class TrajectoryRecorder:
    """A `VectorEnv` of one instance, which keeps its latest episode in `trajectory`."""

    def __init__(self, envs: VectorEnv) -> None:
        self.num_envs = 1
        self.trajectory = Trajectory()
        self._envs = envs

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int]) -> Array:
        observations = self._envs.reset(env_indices, seeds)
        self.trajectory = Trajectory([observations[0]])
        return observations

    def step(self, env_indices: Sequence[int], actions: Array) -> StepBatch:
        batch = self._envs.step(env_indices, actions)
        self.trajectory.observations.append(batch.observations[0])
        self.trajectory.actions.append(actions[0])
        self.trajectory.rewards.append(float(batch.scored_rewards[0]))
        return batch

    def close(self) -> None:
        self._envs.close()
