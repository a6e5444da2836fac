"""Environments whose instances share a simulator, or are limited in number."""

from pathlib import Path

import pytest
from fake_plants import Heater, SharedStateHeater, create_limited_class, create_singleton_factory
from run_files import HEATER_CONFIG, read_columns, read_policy_arrays

from export import export_policy
from tf_eddpg import UserError, evaluate_policy, train_policy

# More evaluation episodes than any instance limit below.
CONFIG = HEATER_CONFIG.replace(eval_episodes=4)
SHARED_ENVS = {"shared_state": SharedStateHeater, "same_object": create_singleton_factory()}


@pytest.fixture(scope="module")
def independent_run(tmp_path_factory):
    return train_policy(CONFIG, env=Heater, run_dir=tmp_path_factory.mktemp("independent"))


def assert_same_results(run, expected_run):
    assert read_columns(run, "episodes.csv") == read_columns(expected_run, "episodes.csv")
    # The actor's float32 rounding depends on the number of episodes in a batch.
    assert read_columns(run, "evaluations.csv") == {
        name: pytest.approx(values, rel=1e-4, abs=1e-5)
        for name, values in read_columns(expected_run, "evaluations.csv").items()
    }
    assert read_policy_arrays(run) == read_policy_arrays(expected_run)


@pytest.mark.parametrize("env", SHARED_ENVS.values(), ids=SHARED_ENVS)
def test_train_policy_matches_independent_run_on_shared_simulator(env, independent_run):
    assert_same_results(train_policy(CONFIG, env=env), independent_run)


@pytest.mark.parametrize("env", SHARED_ENVS.values(), ids=SHARED_ENVS)
def test_evaluate_policy_matches_independent_score_on_shared_simulator(env, independent_run):
    expected = evaluate_policy(independent_run, episodes=6).returns
    actual = evaluate_policy(independent_run, env, episodes=6).returns
    assert actual == pytest.approx(expected, rel=1e-4)


def test_train_policy_resumes_on_shared_simulator(independent_run):
    train_policy(CONFIG, env=SharedStateHeater, run_dir="run", total_steps=400)
    assert_same_results(train_policy(CONFIG, env=SharedStateHeater, run_dir="run"), independent_run)


@pytest.mark.parametrize("env", SHARED_ENVS.values(), ids=SHARED_ENVS)
def test_train_policy_refuses_num_envs_on_shared_simulator(env):
    with pytest.raises(UserError, match="--num_envs"):
        train_policy(CONFIG, env=env, run_dir="run", num_envs=2)
    assert not Path("run").exists()


@pytest.mark.parametrize("max_instance_count", [1, 2, 3])
def test_pipeline_respects_instance_limit(max_instance_count, independent_run):
    env_class = create_limited_class(max_instance_count)
    run = train_policy(CONFIG, env=env_class)
    assert_same_results(run, independent_run)
    expected = evaluate_policy(independent_run, episodes=6).returns
    assert evaluate_policy(run, episodes=6).returns == pytest.approx(expected, rel=1e-4)
    assert export_policy(run, env=env_class).path.is_file()
    assert not env_class.open_instances
