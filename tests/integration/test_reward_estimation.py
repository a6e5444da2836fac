"""The learner uses the environment's rewards unless `expected_rewards` requests an estimate."""

from fake_plants import Mixer, NoisyRewardHeater
from run_files import HEATER_CONFIG, read_policy_arrays

from tf_eddpg import evaluate_policy, train_policy

# Without evaluations, policy.npz holds the last weights.
CONFIG = HEATER_CONFIG.replace(eval_every=0)


def train_policy_arrays(**settings):
    return read_policy_arrays(train_policy(CONFIG, env=NoisyRewardHeater, **settings))


def test_train_policy_estimates_noisy_rewards_only_on_request():
    default_arrays = train_policy_arrays()
    assert default_arrays != train_policy_arrays(expected_rewards="kept")
    assert default_arrays == train_policy_arrays(expected_rewards="none")


def test_train_policy_learns_exact_rewards_on_iid_observations():
    config = CONFIG.replace(total_steps=6000, warmup_steps=500, diversity_size=2000, gamma=0.5)
    run = train_policy(config, env=Mixer)
    # A zero action scores about -21, and uniform replay about -1.
    assert evaluate_policy(run, episodes=10).mean_return > -5
