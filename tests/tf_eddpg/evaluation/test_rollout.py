from functools import partial

import numpy as np
import pytest
from helpers import FakeEnv

from serving.contract.environments import make_env
from tf_eddpg.envs.vector import SyncVectorEnv
from tf_eddpg.evaluation.rollout import run_episodes


def create_envs(*episode_lengths):
    sources = [partial(FakeEnv, episode_steps=length) for length in episode_lengths]
    return SyncVectorEnv([make_env(source, {}, None) for source in sources])


def test_run_episodes_measures_tail_over_last_50_steps():
    def alternate_actions(step_counts):
        return (step_counts % 2) * np.where(step_counts < 25, 1, 0.25)

    score = run_episodes(create_envs(80), alternate_actions, [0], gamma=0.5)
    assert (score.chatter, score.tail_returns[0], score.mean_return) == (0.25, 50, 80)
    assert score.discounted_returns[0] == pytest.approx(2)


@pytest.mark.parametrize(("episode_steps", "expected"), [(None, 1), (60, 0)])
def test_run_episodes_does_not_count_terminated_episode_as_upright(episode_steps, expected):
    class UprightEnv(FakeEnv):
        def step(self, action):
            return *super().step(action)[:4], {"upright": True}

    env = make_env(partial(UprightEnv, episode_steps=episode_steps), {}, 80)
    assert run_episodes(SyncVectorEnv([env]), np.zeros_like, [0]).upright == expected


def test_run_episodes_scores_episodes_of_different_lengths():
    score = run_episodes(create_envs(1, 7), np.zeros_like, range(3))
    assert score.returns.tolist() == score.lengths.tolist() == [1, 7, 1]
    assert score.chatter == 0
