"""A study reuses a stored result only if this release and this environment would produce it."""

import csv
import hashlib
import json
from pathlib import Path

import pytest
from helpers import TINY_CONFIG, run_python, write_flagfile
from run_helpers import read_files

# A run without updates has a policy that does not depend on the rewards, and compiles no learner.
CONFIG = TINY_CONFIG.replace(env="oven:Oven-v0", total_steps=50, eval_every=50)
ENV_MODULE = """
import gymnasium
from fake_plants import Heater

gymnasium.register("Oven-v0", lambda: Heater(error_weight={error_weight}), max_episode_steps=20)
"""


def write_env_module(error_weight):
    Path("oven.py").write_text(ENV_MODULE.format(error_weight=error_weight), encoding="utf-8")


def run_study():
    """Returns the final score of a study with one arm and one seed."""
    flags = [write_flagfile(CONFIG), "--study_dir=study", "--arm=base", "--seeds=1", "--workers=1"]
    result = run_python("-m", "tf_eddpg.study", *flags)
    assert result.returncode == 0, result.stderr
    (row,) = csv.DictReader(Path("study/study.csv").read_text(encoding="utf-8").splitlines())
    return float(row["final_score"])


def test_study_command_reruns_trials_only_after_env_change():
    write_env_module(error_weight=1)
    original_score = run_study()
    stored_results = read_files("study/results")
    assert run_study() == original_score
    assert read_files("study/results") == stored_results

    write_env_module(error_weight=10)
    assert run_study() == pytest.approx(10 * original_score, rel=1e-2)


def test_study_command_reruns_trial_stored_by_release_0_1():
    write_env_module(error_weight=1)
    write_flagfile(CONFIG, "trial.flags")
    flags = Path("trial.flags").read_text(encoding="utf-8")
    # `Heater` has no positive reward, so only this record can give a positive score.
    outcome = {"steps": [50], "episodes": [2], "returns": [1000.0], "seconds": 1.0}
    path = Path("study/results", f"{hashlib.sha256(flags.encode()).hexdigest()[:16]}.json")
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"flags": flags, "outcome": outcome}), encoding="utf-8")
    assert run_study() < 0
