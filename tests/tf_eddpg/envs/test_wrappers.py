from functools import partial

import numpy as np
import pytest
from helpers import TINY_CONFIG, FakeEnv

from serving.contract.environments import make_env
from tf_eddpg.config.views import PerturbationConfig
from tf_eddpg.envs.wrappers import apply_wrappers
from tf_eddpg.training.builder import open_envs


def create_wrapped_env(source="Pendulum-v1", **settings):
    config = TINY_CONFIG.replace(**settings)
    with open_envs(config, source) as pool:
        perturbation = config.select(PerturbationConfig)
        return apply_wrappers(make_env(source, {}, None), pool.interface, perturbation)


def test_action_delay_applies_earlier_action():
    source = partial(FakeEnv, get_reward=lambda _, action: float(action[0]))
    env = create_wrapped_env(source, action_delay=2)
    env.reset(seed=0)
    assert [env.step(np.float32([action]))[1] for action in (0.25, 0.5, 1, 0)] == [0, 0, 0.25, 0.5]


def test_action_history_lists_undelayed_actions_newest_first():
    env = create_wrapped_env(FakeEnv, action_delay=2, action_history=2)
    env.reset(seed=0)
    observations = [env.step(np.float32([action]))[0].tolist() for action in (0.25, 0.5, 1)]
    assert observations == [[1, 0.25, 0], [2, 0.5, 0.25], [3, 1, 0.5]]
    assert env.reset(seed=0)[0].tolist() == [0, 0, 0]


def test_domain_randomization_samples_factor_from_episode_seed():
    env = create_wrapped_env(randomize={"m": [0.5, 2]})

    def sample_mass(seed):
        env.reset(seed=seed)
        return env.unwrapped.m

    masses = [sample_mass(seed) for seed in range(30)]
    assert 0.5 <= min(masses) < 0.8
    assert 1.7 < max(masses) <= 2
    assert sample_mass(0) == masses[0]
    env.close()
    assert env.unwrapped.m == 1


def test_sensor_noise_has_given_standard_deviation():
    noisy, nominal = create_wrapped_env(sensor_noise=0.05), create_wrapped_env()
    errors = [noisy.reset(seed=seed)[0] - nominal.reset(seed=seed)[0] for seed in range(300)]
    assert np.std(errors) == pytest.approx(0.05, rel=0.1)
