"""The learned model as a Gymnasium environment, and as a batch of them."""

from collections.abc import Sequence

import gymnasium as gym
import numpy as np

from serving.contract.adapter import Info, StepResult
from serving.contract.interface import PolicyInterface
from serving.contract.spaces import Array
from tf_eddpg.dynamics.model import MEMBER_COUNT
from tf_eddpg.dynamics.simulator import ModelSimulator, PredictedStep
from tf_eddpg.envs.task import TaskEvaluator
from tf_eddpg.envs.vector import StepBatch, SyncVectorEnv


class LearnedPlantEnv(gym.Env[Array, Array]):
    """Each episode follows one ensemble member. Arrays are flat, as those of an `EnvAdapter`.

    Args:
        interface: The plant's spaces.
        task: The user's reward and termination functions.
        time_limit: Steps after which an episode is truncated.
        starts_anywhere: Start from any recorded observation, not only an episode's first.
    """

    simulator: ModelSimulator

    def __init__(
        self,
        interface: PolicyInterface,
        task: TaskEvaluator,
        time_limit: int,
        starts_anywhere: bool,
    ) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (interface.input_size,))
        self.action_space = gym.spaces.Box(*interface.get_action_bounds())
        self.observation = np.zeros(interface.input_size, np.float32)
        self.member = 0
        self._task = task
        self._time_limit = time_limit
        self._starts_anywhere = starts_anywhere
        self._step_count = 0

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        starts = self.simulator.initial_observations
        if self._starts_anywhere:
            starts = self.simulator.all_observations
        self.observation = starts[self.np_random.integers(len(starts))]
        self.member = int(self.np_random.integers(MEMBER_COUNT))
        self._step_count = 0
        return self.observation.copy(), {}

    def step(self, action: Array) -> StepResult:
        return self.apply_prediction(action, *_predict_steps([self], action[None]))

    def apply_prediction(self, action: Array, predicted: PredictedStep) -> StepResult:
        """Completes a step. The user's functions take precedence over the learned ones."""
        reward, terminated = self._task.evaluate(self.observation, action, predicted.observation)
        reward = (predicted.reward if reward is None else reward) - predicted.penalty
        terminated = predicted.terminated if terminated is None else terminated
        self.observation = predicted.observation
        self._step_count += 1
        return self.observation.copy(), reward, terminated, self._step_count >= self._time_limit, {}


class LearnedPlantVectorEnv(SyncVectorEnv):
    """Steps environments that share one simulator, with one call of the ensemble."""

    _envs: Sequence[LearnedPlantEnv]

    def step(self, env_indices: Sequence[int], actions: Array) -> StepBatch:
        # Rounding depends on the batch size, so an episode replayed alone needs the whole batch.
        all_actions = np.zeros((self.num_envs, actions.shape[1]), np.float32)
        all_actions[np.asarray(env_indices)] = actions
        predictions = _predict_steps(self._envs, all_actions)
        return StepBatch.stack(
            [self._envs[i].apply_prediction(all_actions[i], predictions[i]) for i in env_indices]
        )


def _predict_steps(envs: Sequence[LearnedPlantEnv], actions: Array) -> list[PredictedStep]:
    observations = np.array([env.observation for env in envs])
    return envs[0].simulator.predict(observations, actions, np.array([env.member for env in envs]))
