"""The on-policy bisimulation distance, as an L1 distance between vectors.

d(i, j) = (1 - gamma) |r_i - r_j| + gamma d(next i, next j) unrolls into a sum over the two
trajectories, so each transition needs only its own window of discounted rewards.
"""

import numpy as np

from serving.contract.spaces import Array
from tf_eddpg.replay.reward_model import RewardModel
from tf_eddpg.replay.ring_buffer import RingBuffer

WINDOW_LENGTH = 20


def compute_reward_windows(
    storage: RingBuffer, ids: Array, reward_model: RewardModel, discount: float
) -> Array:
    """Returns `[len(ids), WINDOW_LENGTH]`: the next rewards, weighted by (1 - discount) discount^k.

    After a termination the rewards are zero. After a truncation, or at the newest transition, the
    last one is repeated: zeros there would make the ends of episodes look like outliers.
    """
    trajectory_ids = np.empty((len(ids), WINDOW_LENGTH), np.int64)
    for step in range(WINDOW_LENGTH):
        trajectory_ids[:, step] = ids
        ids = storage.get_successor_ids(ids)
    unique_ids, indices = np.unique(trajectory_ids, return_inverse=True)
    transitions = reward_model.replace_rewards(storage.get_transitions(unique_ids))
    rewards = transitions.rewards[indices]
    follows_termination = (transitions.discounts == 0)[indices[:, :-1]]
    rewards[:, 1:][follows_termination] = 0
    step_weights = (1 - discount) * discount ** np.arange(WINDOW_LENGTH)
    return np.asarray(rewards * step_weights, np.float32)


def compute_embeddings(reward_windows: Array, state_actions: Array) -> Array:
    """Returns points whose L1 distance is the reward term plus a state-action term of equal size.

    The second term only adds to the distance, so the value bound still holds. It separates
    transitions that rewards cannot, such as all of MountainCar before the goal is found.
    """
    reward_spread, state_spread = (
        np.abs(part - part.mean(axis=0)).sum(axis=1).mean()
        for part in (reward_windows, state_actions)
    )
    weight = reward_spread / state_spread if reward_spread and state_spread else 1.0
    return np.hstack([reward_windows, weight * state_actions])
