"""Which run export selects by default, and what the commands report about it."""

from pathlib import Path

import pytest
from fake_plants import create_converted_class
from helpers import run_python, write_flagfile
from run_files import HEATER_CONFIG, WARMUP_CONFIG

from export import export_policy
from tf_eddpg import train_policy

CONFIG = WARMUP_CONFIG.replace(env="Heater-v0")
REPEATED_ENV_FLAG = "--env=fake_plants:RepeatedHeater-v0"
PERIOD_LINE = "Control period: 0.4 s, from "


@pytest.mark.parametrize(
    ("earlier_dir", "later_dir"),
    [("", "my_run"), ("my_run", "")],
    ids=["custom_run_dir_last", "default_run_dir_last"],
)
def test_export_policy_selects_run_trained_last(earlier_dir, later_dir):
    train_policy(CONFIG, run_dir=earlier_dir)
    later_run = train_policy(CONFIG, run_dir=later_dir)
    assert export_policy().run_dir.samefile(later_run.path)


def test_export_policy_selects_run_resumed_last():
    train_policy(CONFIG, run_dir="my_run")
    train_policy(CONFIG)
    train_policy(CONFIG, run_dir="my_run", total_steps=80)
    assert export_policy().run_dir.samefile("my_run")


def test_export_policy_reports_run_without_updates_as_untrained():
    assert "untrained" in str(export_policy(train_policy(CONFIG)))


def test_export_policy_reports_best_policy_before_first_update_as_untrained():
    evaluation_count = 0

    def count_evaluations(progress):
        nonlocal evaluation_count
        evaluation_count += progress.evaluation is not None

    # Only the first evaluation, which precedes the first update, has a return of zero.
    env = create_converted_class(reward=lambda reward: reward if evaluation_count else 0.0)
    config = HEATER_CONFIG.replace(eval_every=90, total_steps=180)
    run = train_policy(config, env=env, callback=count_evaluations)
    assert (run.summary["best_steps"], run.summary["updates"]) == (90, 50)
    assert "untrained" in str(export_policy(run))


def test_commands_report_period_and_untrained_policy_of_run_trained_last():
    train_policy(CONFIG)
    flags = [write_flagfile(WARMUP_CONFIG), REPEATED_ENV_FLAG, "--run_dir=my_run"]
    training = run_python("-m", "tf_eddpg.train", *flags)
    assert training.returncode == 0, training.stderr
    assert PERIOD_LINE in training.stderr
    assert "untrained" in training.stdout + training.stderr

    export = run_python("-m", "export")
    assert export.returncode == 0, export.stderr
    assert "my_run" in export.stdout
    assert "untrained" in export.stdout
    assert PERIOD_LINE in export.stdout + export.stderr
    assert Path("actor.onnx").is_file()

    serving = run_python("-m", "serving", REPEATED_ENV_FLAG, "--norealtime")
    assert serving.returncode == 0, serving.stderr
    assert PERIOD_LINE in serving.stdout + serving.stderr
