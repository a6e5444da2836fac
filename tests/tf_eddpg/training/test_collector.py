import numpy as np
import pytest
from helpers import FakeEnv
from numpy.testing import assert_allclose
from training_helpers import IDENTITY_NORMALIZATION, TRAINING_CONFIG

from tf_eddpg.config.views import CollectorConfig
from tf_eddpg.ddpg.policy import ActorPolicy
from tf_eddpg.training import builder
from tf_eddpg.training.collector import Collector


def collect_experience(step_count, terminate_at=None, **settings):
    """Collects with a policy whose action is zero, so the stored actions are the noise."""
    config = TRAINING_CONFIG.replace(eval_every=0, **settings)
    with builder.open_envs(config, lambda: FakeEnv(episode_steps=terminate_at)) as pool:
        collector = Collector(config.select(CollectorConfig), pool)
        return collector.collect(
            ActorPolicy(np.zeros_like, IDENTITY_NORMALIZATION), step_count, lambda: False
        )


@pytest.mark.parametrize(
    ("settings", "expected_std"),
    [
        ({"warmup_steps": 0, "warmup_noise": 0.2}, 0.1),
        ({"warmup_steps": 1000, "warmup_noise": 0.2}, 0.2),
        ({"warmup_steps": 1000}, 0.86),  # a normal distribution of scale 2, clipped to [-1, 1]
        ({"warmup_steps": 1000, "init_from": "source"}, 0.1),
    ],
)
def test_collect_scales_noise_by_phase(settings, expected_std):
    experience = collect_experience(1000, noise="gaussian", noise_scale=0.1, **settings)
    assert experience.transitions.actions.std() == pytest.approx(expected_std, rel=0.1)


@pytest.mark.parametrize(("noise", "is_correlated"), [("gaussian", 0), ("ou", 1), ("pink", 1)])
def test_collect_uses_configured_noise(noise, is_correlated):
    actions = collect_experience(500, noise=noise).transitions.actions[:, 0]
    assert (np.corrcoef(actions[:-1], actions[1:])[0, 1] > 0.4) == is_correlated


def test_collect_truncates_episodes_at_restart_every():
    experience = collect_experience(9, restart_every=3, gamma=0.5)
    assert [episode.length for episode in experience.finished_episodes] == [3, 3, 3]
    assert_allclose(experience.transitions.discounts, 0.5)


def test_collect_applies_reward_scale_to_transitions_but_not_returns():
    experience = collect_experience(4, terminate_at=2, reward_scale=10, gamma=0.5)
    assert experience.transitions.rewards.tolist() == [10] * 4
    assert experience.transitions.discounts.tolist() == [0.5, 0, 0.5, 0]
    assert [episode.episode_return for episode in experience.finished_episodes] == [2, 2]
