"""Turns the trajectories of `--logs` into plant data, and into transitions for a replay buffer."""

from collections.abc import Sequence

import numpy as np

from serving.common.errors import UserError
from serving.contract.interface import PolicyInterface
from serving.contract.spaces import Array
from tf_eddpg.config.views import CollectorConfig
from tf_eddpg.ddpg.policy import ActionRescaler
from tf_eddpg.dynamics.data import PlantData
from tf_eddpg.envs.task import TaskEvaluator
from tf_eddpg.logs import LoggedTrajectory
from tf_eddpg.replay.n_step import NStepAccumulator
from tf_eddpg.replay.ring_buffer import RingBuffer
from tf_eddpg.types import TransitionBatch


def convert_trajectories(
    trajectories: Sequence[LoggedTrajectory], interface: PolicyInterface, task: TaskEvaluator
) -> PlantData:
    """The user's reward and termination functions take precedence over the logged columns."""
    parts = [_convert_trajectory(trajectory, interface, task) for trajectory in trajectories]
    transitions, episode_ends = zip(*parts, strict=True)
    return PlantData(TransitionBatch.concatenate(transitions), np.concatenate(episode_ends))


def _convert_trajectory(
    trajectory: LoggedTrajectory, interface: PolicyInterface, task: TaskEvaluator
) -> PlantData:
    actions = np.clip(trajectory.actions, *interface.get_plant_action_bounds())
    episode_ends = np.arange(len(actions)) == len(actions) - 1
    rewards, terminated = trajectory.rewards.copy(), episode_ends & trajectory.terminated
    observations = trajectory.observations
    for step, action in enumerate(actions):
        reward, is_terminal = task.evaluate(observations[step], action, observations[step + 1])
        rewards[step] = rewards[step] if reward is None else reward
        terminated[step] = terminated[step] if is_terminal is None else is_terminal
    if np.isnan(rewards).any():
        raise UserError(
            f"{trajectory.location}: the log has no rewards; add a reward column, or give "
            "--reward_function"
        )
    inputs = np.hstack([observations, _get_action_histories(actions, interface)])
    unit_actions = ActionRescaler(interface).invert(actions)
    fields = inputs[:-1], unit_actions, rewards, ~terminated, inputs[1:]
    transitions = TransitionBatch(*(field.astype(np.float32) for field in fields))
    return PlantData(transitions, episode_ends | terminated)


def _get_action_histories(actions: Array, interface: PolicyInterface) -> Array:
    """Returns a row for each observation: the preceding actions, newest first."""
    length = interface.action_history
    padded = np.vstack([np.tile(interface.get_neutral_action(), (length, 1)), actions])
    indices = np.arange(len(actions) + 1)[:, None] + np.arange(length)[::-1]
    return padded.take(indices, axis=0).reshape(len(actions) + 1, -1)


def fill_replay_buffer(storage: RingBuffer, data: PlantData, config: CollectorConfig) -> None:
    transitions = data.transitions._replace(
        rewards=config.reward_scale * data.transitions.rewards,
        discounts=config.gamma * data.transitions.discounts,
    )
    # Padding releases the last steps, which an accumulator would otherwise hold back.
    padding = TransitionBatch.zeros((config.n_step - 1,), storage.dimensions)
    steps = TransitionBatch.concatenate([transitions, padding]).select(np.s_[:, None])
    episode_ends = np.append(data.episode_ends, np.ones(config.n_step - 1, bool))[:, None]
    accumulator = NStepAccumulator(config.n_step, 1, storage.dimensions)
    # Unlike collected transitions, these are not interleaved across `num_envs` environments.
    storage.prefill(*accumulator.push(steps, episode_ends), successor_offset=config.n_step)
