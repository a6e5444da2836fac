"""A run is resumed only on an environment that behaves as it did."""

import shutil
from functools import partial

import pytest
from fake_plants import EPISODE_STEPS, ProtectedHeater
from run_files import HEATER_CONFIG, read_columns, read_results
from run_helpers import read_files

from tf_eddpg import UserError, train_policy

EXTENDED_CONFIG = HEATER_CONFIG.replace(run_dir="run", total_steps=900)
CHANGES = {
    "reward": {"error_weight": 1.1},
    "dynamics": {"gain": 1.9},
    "rare_state_reward": {"cold_penalty": 2.0},
    "rare_state_dynamics": {"cold_drift": -0.3},
    "terminal_reward": {"terminal_penalty": 10.0},
}


@pytest.fixture(scope="module")
def original_run(tmp_path_factory):
    run = train_policy(HEATER_CONFIG, env=ProtectedHeater, run_dir=tmp_path_factory.mktemp("run"))
    assert min(read_columns(run, "episodes.csv")["length"]) < EPISODE_STEPS, "no termination"
    return run


@pytest.fixture(autouse=True)
def copy_original_run(original_run, tmp_path):
    shutil.copytree(original_run.path, tmp_path / "run")


@pytest.mark.parametrize("env_kwargs", CHANGES.values(), ids=CHANGES)
def test_train_policy_refuses_to_resume_on_changed_env(env_kwargs):
    contents = read_files("run")
    with pytest.raises(UserError, match="has changed") as error:
        train_policy(EXTENDED_CONFIG, env=partial(ProtectedHeater, **env_kwargs))
    assert "--init_from" in str(error.value)
    assert read_files("run") == contents


def test_train_policy_refuses_changed_env_when_run_is_complete():
    changed_env = partial(ProtectedHeater, **CHANGES["reward"])
    with pytest.raises(UserError, match="has changed"):
        train_policy(HEATER_CONFIG, env=changed_env, run_dir="run")


def test_train_policy_resumes_on_refactored_env_with_same_behavior():
    class RenamedHeater(ProtectedHeater):
        pass

    resumed_run = train_policy(EXTENDED_CONFIG, env=RenamedHeater)
    expected_run = train_policy(EXTENDED_CONFIG, env=ProtectedHeater, run_dir="uninterrupted")
    assert read_results(resumed_run) == read_results(expected_run)


def test_train_policy_fine_tunes_on_changed_env_without_stale_score(original_run):
    changed_env = partial(ProtectedHeater, error_weight=100.0)
    run = train_policy(HEATER_CONFIG, env=changed_env, init_from="run", total_steps=300)
    assert run.summary["best_return"] < 10 * original_run.summary["best_return"] < 0
