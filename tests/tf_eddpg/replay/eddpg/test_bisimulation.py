from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from training_helpers import SCALAR_DIMENSIONS, create_storage, create_transitions

from tf_eddpg.replay.eddpg import bisimulation
from tf_eddpg.replay.reward_model import RewardModel


def compute_windows(storage, ids, discount, length):
    reward_model = RewardModel(SCALAR_DIMENSIONS, seed=0)
    with patch.object(bisimulation, "WINDOW_LENGTH", length):
        return bisimulation.compute_reward_windows(storage, np.array(ids), reward_model, discount)


@given(st.integers(0, 2**32))
def test_compute_reward_windows_matches_bisimulation_fixed_point(seed):
    rng, gamma, state_count, horizon = np.random.default_rng(seed), 0.7, 7, 60
    terminal = state_count - 1
    successors, rewards = rng.integers(state_count, size=state_count), rng.random(state_count)
    successors[terminal], rewards[terminal] = terminal, 0

    fixed_point, values = np.zeros((state_count, state_count)), np.zeros(state_count)
    for _ in range(200):
        next_distances = fixed_point[np.ix_(successors, successors)]
        fixed_point = (1 - gamma) * np.abs(rewards[:, None] - rewards) + gamma * next_distances
        values = rewards + gamma * values[successors]

    states, episode_ends, start_ids = [], [], []
    for state in range(terminal):
        start_ids.append(len(states))
        for step in range(horizon):
            states.append(state)
            state = successors[state]
            episode_ends.append(state == terminal or step == horizon - 1)
            if episode_ends[-1]:
                break
    discounts = gamma * (successors[states] != terminal)
    storage = create_storage(create_transitions(states, rewards[states], discounts), episode_ends)
    windows = compute_windows(storage, start_ids, gamma, horizon)
    distances = cdist(windows, windows, "cityblock")
    assert_allclose(distances, fixed_point[:-1, :-1], atol=1e-6)

    embeddings = bisimulation.compute_embeddings(windows, np.arange(terminal)[:, None])
    value_differences = (1 - gamma) * np.abs(values[:-1, None] - values[:-1])
    assert (value_differences <= distances + 1e-6).all()
    assert (distances <= cdist(embeddings, embeddings, "cityblock") + 1e-6).all()


def test_compute_reward_windows_is_zero_after_termination_and_repeats_after_truncation():
    transitions = create_transitions(range(4), [1, 2, 3, 4], [0.5, 0, 0.5, 0.5])
    windows = compute_windows(create_storage(transitions, [0, 1, 0, 1]), [0, 2], 0.5, 4)
    assert_allclose(windows / 0.5 ** np.arange(1, 5), [[1, 2, 0, 0], [3, 4, 4, 4]])
