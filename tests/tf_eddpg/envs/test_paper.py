import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from serving.contract.environments import make_env
from tf_eddpg.envs import PAPER_TASKS
from tf_eddpg.envs.batched import BatchedVectorEnv
from tf_eddpg.envs.vector import SyncVectorEnv
from tf_eddpg.evaluation.rollout import run_episodes


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("task", PAPER_TASKS)
def test_paper_task_passes_gymnasium_checker(task):
    check_env(gym.make(task).unwrapped, skip_render_check=True)


@pytest.mark.parametrize("task", PAPER_TASKS)
def test_batched_vector_env_matches_single_instances(task):
    def follow_velocity(observations):
        return np.tanh(99 * observations[:, -1:])

    batched_envs = BatchedVectorEnv(make_env(task, {}, None), 6)
    single_envs = SyncVectorEnv([make_env(task, {}, None) for _ in range(4)])
    actual = run_episodes(batched_envs, follow_velocity, range(6))
    expected = run_episodes(single_envs, follow_velocity, range(6))
    assert np.array_equal(actual.lengths, expected.lengths)
    assert actual.returns == pytest.approx(expected.returns, rel=1e-4)


def test_paper_pendulum_masks_nine_in_ten_gymnasium_rewards():
    masked, plain = gym.make(PAPER_TASKS[0]).unwrapped, gym.make("Pendulum-v1").unwrapped
    assert np.array_equal(masked.reset(seed=3)[0], plain.reset(seed=3)[0])
    results = [masked.step(np.ones(1)) for _ in range(3000)]
    true_rewards = np.array([plain.step(np.ones(1))[1] for _ in results])
    assert np.array_equal([info["scored_reward"] for *_, info in results], true_rewards)
    rewards = np.array([result[1] for result in results])
    assert np.array_equal(rewards[rewards != 0], true_rewards[rewards != 0])
    assert 250 < np.count_nonzero(rewards) < 350
