from pathlib import Path
from statistics import fmean

import pytest
from helpers import TINY_CONFIG, run_python, write_flagfile
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from serving.common.flagfile import format_flags
from tf_eddpg import Config, UserError
from tf_eddpg.study.trial import inherit_network_settings, run_trial
from tf_eddpg.tune import create_trial_config, parse_distribution


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("tau: 1e-3 to 0.1 log", FloatDistribution(1e-3, 0.1, log=True)),
        ("n_step: 1 to 5", IntDistribution(1, 5)),
        ("hidden_sizes: 8 8 | [16]", CategoricalDistribution(["8,8", "16"])),
    ],
)
def test_parse_distribution_accepts_intervals_and_choices(description, expected):
    assert parse_distribution(description) == (description.partition(":")[0], expected)


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ("gama: 0 to 1", "did you mean gamma"),
        ("tau", "setting: values"),
        ("tau: 0.1 to 2", "in the range"),
        ("gamma: 0 to 1 log", "--search="),
    ],
)
def test_parse_distribution_refuses_invalid_description(description, cause):
    with pytest.raises(UserError, match=cause):
        parse_distribution(description)


def test_create_trial_config_inherits_network_settings(tiny_run):
    config = create_trial_config(Config(init_from=tiny_run.path), {"tau": 0.5})
    Path("best.flags").write_text(format_flags(config), encoding="utf-8")
    stored = inherit_network_settings(Config.from_flagfile("best.flags"))
    assert (stored.hidden_sizes, stored.tau) == (TINY_CONFIG.hidden_sizes, 0.5)


def test_create_trial_config_refuses_different_network(tiny_run):
    with pytest.raises(UserError, match="--hidden_sizes=16,16"):
        create_trial_config(Config(init_from=tiny_run.path), {"hidden_sizes": "8"})


def test_tune_command_writes_best_config_as_flagfile():
    search = ["--search=noise_scale: 0.1 to 1 log", "--search=noise: ou | gaussian"]
    result = run_python(
        "-m",
        "tf_eddpg.tune",
        write_flagfile(TINY_CONFIG),
        *search,
        "--trials=3",
        "--seeds=1",
        "--workers=1",
    )
    assert result.returncode == 0, result.stderr
    best = Config.from_flagfile("studies/Pendulum-v1/best.flags")
    assert (
        best == TINY_CONFIG.replace(noise=best.noise, noise_scale=best.noise_scale) != TINY_CONFIG
    )
    scores = [
        float(line.split()[2]) for line in result.stdout.splitlines() if line.startswith("trial")
    ]
    returns = run_trial(best).returns
    assert len(scores) == 3
    assert fmean(returns) == pytest.approx(max(scores), abs=0.01)
