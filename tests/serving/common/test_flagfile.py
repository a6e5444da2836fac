import re
from pathlib import Path

import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from serving.common.flag_values import parse_flags
from serving.common.flagfile import MAX_BYTES, MAX_DEPTH, format_flags
from serving.common.settings import get_settings
from tf_eddpg import Config, UserError
from tf_eddpg.study.settings import StudySettings

PRINTABLE = st.characters(exclude_categories=["Cc", "Cs"]) | st.sampled_from(" '\"#\\-/=")
CANONICAL = (
    "--seed=12\n--tau=0.5\n--hidden_sizes=8,24\n--total_steps=20000\n--layer_norm\n--noise=ou\n"
)
EXPECTED = Config(
    seed=12, tau=0.5, hidden_sizes=(8, 24), total_steps=20000, layer_norm=True, noise="ou"
)


def read_config(text, encoding="utf-8"):
    Path("my.flags").write_bytes(text.encode(encoding))
    return Config.from_flagfile("my.flags")


@pytest.mark.parametrize(
    "text",
    [
        CANONICAL.replace("\n", "\r\n"),
        CANONICAL.replace("\n", "\r"),
        CANONICAL.replace("\n", "  # why --seed=1\n\n\t// and\n").rstrip(),
        CANONICAL.replace("\n", " #tight\n"),
        CANONICAL.replace("=", " "),
        CANONICAL.replace("=", "\t=\N{NO-BREAK SPACE}"),
        CANONICAL.replace("\n", " "),
        *(CANONICAL.replace("\n", f" {continuation}\n   ") for continuation in "\\`^"),
        *(re.sub("=(.*)", rf"={a}\1{b}", CANONICAL) for a, b in ('""', "''", "\u201c\u201d")),
        CANONICAL.replace("--", "\N{EN DASH}"),
        CANONICAL.replace("--", "-").replace("_", "-"),
        CANONICAL.replace("8,24", "[8, 24]").replace("20000", "2e4").replace("0.5", ".5"),
        CANONICAL.replace("8,24", "8 24").replace("20000", "20_000").replace("norm", "norm=True"),
        "--seed=1\n--nolayer_norm\n" + CANONICAL,
    ],
)
def test_tokenizer_accepts_syntax_variants(text):
    assert read_config(text) == EXPECTED


@pytest.mark.parametrize(
    ("encoding", "comment"),
    [
        *((name, "倒立摆 é") for name in ("utf-8", "utf-8-sig", "utf-16")),
        ("gbk", "倒立摆的训练参数"),
        ("gbk", "摆"),
        ("big5", "訓練參數"),
        ("shift_jis", "学習の設定表"),
        ("cp1252", "réglé à l\u2019œil, très précis…"),
        ("cp1252", "é"),
    ],
)
def test_tokenizer_decodes_encodings(encoding, comment):
    assert (
        read_config(f"# {comment}\n{CANONICAL}".replace("=12", f"=12 # {comment}"), encoding)
        == EXPECTED
    )


@pytest.mark.parametrize(
    "value", ["my runs/take#2", "C:\\runs\\new", "C:\\runs\\", "take #2", "a - b", "l'été", "a=b"]
)
def test_tokenizer_preserves_unquoted_paths(value):
    assert read_config(f"--run_dir={value}\n").run_dir == value
    assert read_config(f"--run_dir={value}  # here\n").run_dir == value


@pytest.mark.parametrize("value", ["é", "实验", "a\u2013\u0663\u6446\u201c", "ÃÃÃ©©©" * 40])
def test_tokenizer_prefers_utf_8_to_code_pages(value):
    assert read_config(f"--run_dir={value}").run_dir == value


def test_tokenizer_refuses_non_ascii_value_in_code_page():
    with pytest.raises(UserError, match=r"my\.flags:1: .*UTF-8"):
        read_config("--run_dir=runs/modèle", "cp1252")


def test_tokenizer_keeps_flags_inside_unquoted_arm():
    Path("my.flags").write_text("--arm=a: --seed=1 --tau=0.5  # first\n--arm=b\n")
    study, base = parse_flags([StudySettings, Config], ["--flagfile=my.flags"])
    assert base.parse_variants(study.arm) == {"a": Config(seed=1, tau=0.5), "b": Config()}


@pytest.mark.parametrize(
    "text",
    [
        "--env_kwargs=g=9.5, mode=a b,v=[1,2] --stop_return -140",
        '--env_kwargs={"g": 9.5, "mode": "a b", "v": [1, 2]}\n--stop_return=-140',
    ],
)
def test_tokenizer_accepts_mappings_and_negative_numbers(text):
    expected = Config(env_kwargs={"g": 9.5, "mode": "a b", "v": [1, 2]}, stop_return=-140)
    assert read_config(text) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--bach_size=3", "unknown flag --bach_size; did you mean --batch_size?"),
        ("--noise=pnk", "did you mean pink?"),
        ("--tau=0,5", "decimal point"),
        ("--total_steps=1,000", "thousands"),
        ("--total_steps=10.000", "separator"),
        ("--sensor_noise=0,02", "decimal point"),
        ("--hidden_sizes=1,024", "thousands"),
        ("--env_kwargs=g=9.81 m=2", "name=value"),
        ("--tau=inf", "finite"),
        ("--stop_return=1e999", "finite"),
        ("--gamma=1.5", "in the range [0, 1]"),
        ("--tau=0", "in the range (0, 1]"),
        ("--total_steps=1e30", "at most"),
        ("--action_delay=2,1", "low,high in that order"),
        ("--precision=float32", "unknown flag --precision"),
        ("--seed=1.5", "an integer"),
        ("--seed=1 2", "finite number"),
        ("--seed", "needs a value"),
        ("--seed --tau=1", "needs a value"),
        ("--hidden_sizes=", "1 to 8 values"),
        ("--hidden_sizes=99999", "in the range [1, 4096]"),
        ("--layer_norm=maybe", "true or false"),
        ("--nolayer_norm=1", "takes no value"),
        ("seed=1", "expected --name=value"),
        ('--env="Pendulum', "quote"),
        ('--env="a" b', "expected --name=value"),
        ("--run_dir=out #old", "part of the path"),
        ("--env_kwargs=g=9,81", "name=value"),
        ("--flagfile=my.flags", "includes itself"),
        ("--flagfile=pendulm.flags", "did you mean pendulum.flags?"),
        ("--diversity_share=0.9 --error_share=0.9", "add up"),
    ],
)
def test_parse_flags_refuses_invalid_line_with_location_and_cause(line, cause):
    with pytest.raises(UserError, match=rf"my\.flags:3: .*{re.escape(cause)}"):
        read_config(f"# fine\n--n_step=2\n{line}\n--warmup_steps=5\n")


def test_tokenizer_prefers_include_beside_including_file():
    Path("a/b").mkdir(parents=True)
    Path("a/top.flags").write_text("--flagfile=b\\middle.flags\n--seed=2")
    Path("a/b/middle.flags").write_text("--flagfile=leaf.flags\n--seed=1")
    Path("a/b/leaf.flags").write_text("--tau=0.5")
    Path("leaf.flags").write_text("--tau=0.1")
    assert Config.from_flagfile("a/top.flags") == Config(seed=2, tau=0.5)


def test_tokenizer_prefers_local_file_to_preset():
    assert Config.from_flagfile("mountaincar.flags").env == "MountainCarContinuous-v0"
    Path("mountaincar.flags").write_text("--seed=9")
    assert Config.from_flagfile("mountaincar.flags") == Config(seed=9)


def test_tokenizer_refuses_oversized_file():
    with pytest.raises(UserError, match="1,000,000 bytes"):
        read_config("#" * (MAX_BYTES + 1))


@pytest.mark.parametrize(
    ("depth", "cause"), [(MAX_DEPTH, "16 files deep"), (MAX_DEPTH - 3, "256 flagfiles")]
)
def test_tokenizer_refuses_excessive_includes(depth, cause):
    for index in range(depth):
        Path(f"{index}.flags").write_text(f"--flagfile={index + 1}.flags\n" * 2)
    Path(f"{depth}.flags").touch()
    with pytest.raises(UserError, match=cause):
        Config.from_flagfile("0.flags")


def create_strategy(setting):
    if setting.name == "sensor_noise":
        interval = st.lists(st.floats(0, 1e299), min_size=1, max_size=2).map(sorted)
        return interval | st.dictionaries(st.text().map("x{}x".format), interval, max_size=2)
    if setting.name.endswith(("_names", "_units")):
        label = st.text("aµ·/ '\"#=[]-", max_size=6).map("{}x".format)
        return st.lists(label, max_size=2, unique_by=str.strip)
    low = next(bound for bound in (setting.low, setting.above, -1e299) if bound is not None)
    high = 1e299 if setting.high is None else setting.high
    scalars = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text()
    strategy = {
        bool: lambda: st.booleans(),
        int: lambda: st.integers(int(low), min(int(high), 2**62)),
        float: lambda: st.floats(low, high, exclude_min=low == setting.above),
        str: lambda: st.sampled_from(setting.choices) if setting.choices else st.text(PRINTABLE),
        dict: lambda: st.dictionaries(st.text(), scalars | st.lists(scalars), max_size=3),
    }[setting.item_type]()
    if setting.name == "randomize":
        strategy = st.dictionaries(st.text(), st.floats(0, 9), max_size=2)
    if setting.is_list:
        strategy = st.lists(strategy, min_size=setting.length[0], max_size=2).map(sorted)
    return strategy | st.none() if setting.is_optional else strategy


STRATEGIES = {name: create_strategy(setting) for name, setting in get_settings(Config).items()}


@given(st.fixed_dictionaries({}, optional=STRATEGIES))
def test_format_flags_round_trips_any_valid_config(values):
    try:
        config = Config(**values)
    except UserError:
        reject()
    assert read_config(format_flags(config)) == config
