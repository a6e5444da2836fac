import re

import pytest

from serving.common.flag_values import parse_flags
from tf_eddpg.config import FLAGFILES, Config
from tf_eddpg.study.settings import RunnerSettings, StudySettings

PRESETS = sorted(FLAGFILES.presets_directory.glob("*.flags"))
STUDY_PRESETS = [path.name for path in PRESETS if path.stem.endswith("_study")]
TRAINING_PRESETS = [
    path.name
    for path in PRESETS
    if not re.search("--(arm|plant|study_name)=", path.read_text("utf-8"))
]
REPLAY_SETTINGS = [
    "algorithm",
    "diversity_share",
    "error_share",
    "error_threshold",
    "refresh_episodes",
    "expected_rewards",
]


def read_study(name):
    study, _, base = parse_flags(
        [StudySettings, RunnerSettings, Config], [f"--flagfile={name}"], FLAGFILES
    )
    return base, base.parse_variants(study.arm)


@pytest.mark.parametrize("name", TRAINING_PRESETS)
def test_training_preset_has_action_history_only_if_robust(name):
    assert bool(Config.from_flagfile(name).action_history) == (name == "pendulum_robust.flags")


@pytest.mark.parametrize("name", ["pendulum.flags", "mountaincar.flags"])
def test_main_preset_uses_both_pools(name):
    config = Config.from_flagfile(name)
    assert config.algorithm == "eddpg"
    assert 0 not in (config.diversity_share, config.error_share)


@pytest.mark.parametrize("name", STUDY_PRESETS)
def test_study_preset_defines_arms(name):
    _, arms = read_study(name)
    assert arms


@pytest.mark.parametrize("name", [name for name in STUDY_PRESETS if "default" not in name])
def test_paper_study_arms_differ_only_in_replay(name):
    base, arms = read_study(name)
    base_replay = {key: getattr(base, key) for key in REPLAY_SETTINGS}
    configs = [arm.replace(**base_replay) for key, arm in arms.items() if "unnormalized" not in key]
    assert configs == [base] * len(configs)
