"""A resumed or fine-tuned run takes the settings that are not given from config.flags."""

import shutil
from pathlib import Path

import pytest
from fake_plants import Heater
from helpers import TINY_CONFIG, assert_command_refused, run_python
from run_files import WARMUP_CONFIG, read_results
from run_helpers import read_files

from tf_eddpg import Config, UserError, train_policy

CONFIG = TINY_CONFIG.replace(
    env="fake_plants:Heater-v0", env_kwargs={"gain": 1.5}, noise="ou", seed=3
)


@pytest.fixture(scope="module")
def original_run(tmp_path_factory):
    return train_policy(CONFIG, run_dir=tmp_path_factory.mktemp("run"))


@pytest.fixture(autouse=True)
def copy_original_run(original_run, tmp_path):
    shutil.copytree(original_run.path, tmp_path / "run")


def test_train_policy_resumes_with_stored_settings():
    run = train_policy(env=CONFIG.env, run_dir="run", total_steps=900)
    expected_config = CONFIG.replace(total_steps=900)
    assert Config.from_flagfile("run/config.flags") == expected_config
    assert read_results(run) == read_results(train_policy(expected_config))


def test_train_policy_resumes_with_stored_env_id_and_total_steps():
    config = CONFIG.replace(env="Heater-v0", run_dir="stopped")
    assert not train_policy(config, callback=lambda progress: True).summary["complete"]
    summary = train_policy(run_dir="stopped").summary
    assert (summary["steps"], summary["complete"]) == (config.total_steps, True)


@pytest.mark.parametrize(("name", "value"), [("noise", "gaussian"), ("seed", Config().seed)])
def test_train_policy_refuses_only_given_setting_that_differs(name, value):
    contents = read_files("run")
    with pytest.raises(UserError, match=f"--{name}") as error:
        train_policy(env=CONFIG.env, run_dir="run", total_steps=900, **{name: value})
    assert "--batch_size" not in str(error.value)
    assert read_files("run") == contents


def test_train_command_refuses_given_default_that_differs_from_stored_setting():
    flags = [f"--env={CONFIG.env}", "--run_dir=run", f"--seed={Config().seed}"]
    result = run_python("-m", "tf_eddpg.train", *flags)
    assert_command_refused(result, "--seed")
    assert "--batch_size" not in result.stderr


def test_train_policy_requires_env_to_resume_factory_run():
    train_policy(WARMUP_CONFIG, env=Heater, run_dir="factory")
    with pytest.raises(UserError, match="env="):
        train_policy(run_dir="factory", total_steps=80)
    assert train_policy(env=Heater, run_dir="factory", total_steps=80).summary["steps"] == 80


def test_train_policy_takes_only_network_settings_from_init_from():
    run = train_policy(
        env="Heater-v0", init_from="run", batch_size=CONFIG.batch_size, total_steps=50
    )
    config = Config.from_flagfile(run.path / "config.flags")
    assert config.hidden_sizes == CONFIG.hidden_sizes
    assert config.noise == Config().noise


def test_train_policy_refuses_given_network_setting_that_differs_from_init_from():
    with pytest.raises(UserError, match="--hidden_sizes"):
        train_policy(
            env="Heater-v0", init_from="run", run_dir="tuned", hidden_sizes=Config().hidden_sizes
        )
    assert not Path("tuned").exists()
