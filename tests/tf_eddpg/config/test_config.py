import pytest

from tf_eddpg import Config, UserError


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"gamma": 2}, "in the range"),
        ({"seed": "1"}, "a number"),
        ({"seed": True}, "a number"),
        ({"tau": float("nan")}, "finite"),
        ({"noise": "pnk"}, "did you mean pink"),
        ({"layer_norm": 1}, "true or false"),
        ({"diversity_share": 0.9, "error_share": 0.2}, "add up"),
        ({"stop_return": 0, "eval_every": 0}, "needs evaluations"),
        ({"sensor_noise": (0.2, 0.1)}, "in that order"),
        ({"randomize": {"m": [2, 1]}}, "needs a factor"),
    ],
)
def test_config_refuses_invalid_value(changes, cause):
    with pytest.raises(UserError, match=cause):
        Config(**changes)


def test_replace_refuses_unknown_setting():
    with pytest.raises(UserError, match="did you mean gamma"):
        Config().replace(gama=1)


def test_inherit_keeps_explicit_values_equal_to_defaults():
    config = Config(seed=0).inherit(Config(seed=5, tau=0.5, gamma=0.5), ["seed", "tau"])
    assert config == Config(tau=0.5)


def test_parse_variants_changes_base_config():
    variants = Config(seed=3).parse_variants(["a: --tau=0.5", "b"])
    assert variants == {"a": Config(seed=3, tau=0.5), "b": Config(seed=3)}
    assert variants["a"].explicit_names == {"seed", "tau"}


@pytest.mark.parametrize(
    ("descriptions", "cause"),
    [
        (["a: --gama=1"], "a: unknown flag"),
        (["a: --error_share=0.9"], "a: --error_share and --diversity_share"),
        (["a", "a"], "twice"),
        (["--seed=1"], "expected 'name"),
    ],
)
def test_parse_variants_refuses_invalid_description(descriptions, cause):
    with pytest.raises(UserError, match=cause):
        Config(diversity_share=0.5).parse_variants(descriptions)
