from pathlib import Path

import pytest
from absl import flags
from helpers import run_python

from serving.common.errors import SettingError
from serving.common.flag_values import define_flags, parse_flags
from serving.control.settings import ControlSettings
from tf_eddpg import Config, UserError
from tf_eddpg.study.settings import StudySettings

RELOAD_SCRIPT = """
import importlib
from absl import flags
import serving.common.command
from tf_eddpg.config import config

importlib.reload(config).Config.from_flagfile("pendulum.flags")
print(list(flags.FLAGS))
"""


def test_define_flags_parses_argv_with_absl_alone():
    values = define_flags([Config(layer_norm=True, seed=4), StudySettings()])
    values(["program", "--tau", "0.5", "--nolayer_norm", "--arm=a", "--arm=b"])
    assert (values.tau, values.layer_norm, values.seed, values.arm) == (0.5, False, 4, ["a", "b"])


def test_define_flags_enforces_bounds():
    with pytest.raises(flags.IllegalFlagValueError, match="gamma"):
        define_flags([Config()])(["program", "--gamma=2"])


def test_define_flags_registers_validators():
    with pytest.raises(SettingError, match="needs evaluations"):
        define_flags([Config()])(["program", "--stop_return=1", "--eval_every=0"])


def test_parse_flags_validates_only_final_combination():
    arguments = ["--eval_every=0", "--stop_return", "-140", "--eval_every=5"]
    (config,) = parse_flags([Config], arguments)
    assert config == Config(stop_return=-140, eval_every=5)
    assert config.explicit_names == {"stop_return", "eval_every"}


def test_parse_flags_locates_invalid_occurrence_of_repeated_flag():
    Path("my.flags").write_text("--seed=1\n--seed=-1\n--seed=2\n")
    with pytest.raises(UserError, match=r"^my\.flags:2: --seed"):
        parse_flags([Config], ["--flagfile=my.flags"])


def test_parse_flags_locates_error_from_constructor():
    Path("my.flags").write_text("--env=a\n--port=b\n")
    with pytest.raises(UserError, match=r"^my\.flags:2: --port cannot be combined"):
        parse_flags([ControlSettings], ["--flagfile=my.flags"])


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("--precision=bfloat16 --seed=3", ["--undefok=precision"]),
        ("--precision bfloat16\n--seed=3\n--undefok=precision", []),
        ("--seed=3", ["--nocache", "--undefok", "precision,cache", "--precision", "float32"]),
        ("--seed=3\n--arm=a: --seed=4 --tau=0.5", ["--undefok=arm"]),
    ],
)
def test_parse_flags_ignores_undefok_flags(text, arguments):
    Path("my.flags").write_text(text)
    assert parse_flags([Config], ["--flagfile=my.flags", *arguments]) == [Config(seed=3)]


def test_parse_flags_refuses_unknown_flag_not_in_undefok():
    with pytest.raises(UserError, match="unknown flag --gama"):
        parse_flags([Config], ["--undefok=precision", "--precision=float32", "--gama=1"])


def test_parse_flags_defines_no_global_flags_after_reload():
    result = run_python("-c", RELOAD_SCRIPT)
    assert result.stdout == "[]\n", result.stderr
