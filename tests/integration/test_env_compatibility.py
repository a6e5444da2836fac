"""Training, evaluation, export and serving accept the same environments."""

from pathlib import Path

import fake_plants
import numpy as np
import pytest
from fake_plants import DictHeater, Heater, Series, create_converted_class
from run_files import WARMUP_CONFIG

from export import export_policy
from serving import Policy, run_controller
from tf_eddpg import UserError, evaluate_policy, train_policy

EQUIVALENT_ENVS = {
    "reward_array": create_converted_class(reward=lambda reward: np.array([reward])),
    "object_array": create_converted_class(observation=lambda values: values.astype(object)),
    "pandas_row": create_converted_class(observation=Series),
    "size_1_flags": create_converted_class(terminated=np.atleast_1d, truncated=np.atleast_1d),
    "info_none": create_converted_class(info=lambda info: None),
    "lazy_connection": fake_plants.LazyConnectionHeater,
    "failing_close": fake_plants.FailingCloseHeater,
}
MALFORMED_ENVS = {
    "four_tuple": (fake_plants.FourTupleHeater, ["step", "5 values", "4 values"]),
    "four_tuple_id": ("FourTupleHeater-v0", ["step", "5 values", "4 values"]),
    "reset_without_info": (fake_plants.ResetWithoutInfoHeater, ["reset", "info", "ndarray"]),
    "reset_without_info_id": ("ResetWithoutInfoHeater-v0", ["reset", "info", "ndarray"]),
    "legacy_env": (fake_plants.LegacyHeater, ["gymnasium.Env", "gym package"]),
    "legacy_space": (fake_plants.LegacySpaceHeater, ["gym.spaces.box.Box", "gymnasium.spaces"]),
    "missing_observation_space": (fake_plants.MissingObservationSpaceEnv, ["observation_space"]),
    "missing_action_space": (fake_plants.MissingActionSpaceEnv, ["action_space"]),
    "vector_reward": (
        create_converted_class(reward=lambda reward: np.array([-1.5, -2.5])),
        ["reward", "single", "-2.5"],
    ),
    "missing_key": (
        create_converted_class(DictHeater, observation=lambda parts: {"sensors": parts["sensors"]}),
        ["observation", "'setpoint'", "'sensors'"],
    ),
    "wrong_size": (
        create_converted_class(observation=lambda values: values[:2]),
        ["observation", "(3,)", "(2,)"],
    ),
}


def evaluate_and_serve(run, env):
    """Returns the returns of the same two episodes in evaluation and in the controller."""
    score = evaluate_policy(run.path, env, episodes=2, seed=3)
    model = export_policy(run.path, "actor.onnx", env)
    report = run_controller(model, env=env, episodes=2, seed=3, realtime=False)
    return list(score.returns), list(report.returns)


@pytest.fixture(scope="module")
def heater_returns(tmp_path_factory):
    run = train_policy(WARMUP_CONFIG, env=Heater, run_dir=tmp_path_factory.mktemp("heater"))
    return list(evaluate_policy(run, episodes=2, seed=3).returns)


@pytest.mark.parametrize("env", EQUIVALENT_ENVS.values(), ids=EQUIVALENT_ENVS)
def test_pipeline_scores_equivalent_env_like_heater(env, heater_returns):
    run = train_policy(WARMUP_CONFIG, env=env, run_dir="run")
    evaluated_returns, served_returns = evaluate_and_serve(run, env)
    assert evaluated_returns == pytest.approx(heater_returns, rel=1e-6)
    assert served_returns == pytest.approx(heater_returns, rel=1e-3)


@pytest.mark.parametrize("source", ["fake_plants:DictHeater", "plants/oven.py:Oven"])
def test_pipeline_accepts_unregistered_class(source, heater_returns):
    Path("plants").mkdir()
    Path("plants/oven.py").write_text("import fake_plants\nclass Oven(fake_plants.Heater): pass\n")
    run = train_policy(WARMUP_CONFIG, env=source, run_dir="run")
    evaluated_returns, served_returns = evaluate_and_serve(run, source)
    assert evaluated_returns == pytest.approx(heater_returns, rel=1e-6)
    assert served_returns == pytest.approx(heater_returns, rel=1e-3)


@pytest.mark.parametrize(("env", "keywords"), MALFORMED_ENVS.values(), ids=MALFORMED_ENVS)
def test_train_policy_refuses_malformed_env_naming_field(env, keywords):
    with pytest.raises(UserError) as error:
        train_policy(WARMUP_CONFIG, env=env, run_dir="run")
    message = str(error.value)
    assert [keyword for keyword in keywords if keyword not in message] == [], message
    assert "\n" not in message
    assert not Path("run").exists()


def test_pipeline_accepts_env_seeded_in_constructor():
    env = fake_plants.ConstructorSeededHeater
    run = train_policy(WARMUP_CONFIG, env=env, run_dir="run", eval_every=25)
    evaluated_returns, served_returns = evaluate_and_serve(run, env)
    assert len(evaluated_returns) == len(served_returns) == 2


def test_pipeline_accepts_fixed_float64_action():
    env = fake_plants.FixedFanHeater
    run = train_policy(WARMUP_CONFIG, env=env, run_dir="run")
    evaluated_returns, served_returns = evaluate_and_serve(run, env)
    assert served_returns == pytest.approx(evaluated_returns, rel=1e-3)
    assert env.action_space.contains(Policy("actor.onnx").act(np.zeros(3, np.float32)))


def test_pipeline_accepts_stack_of_float_tables():
    env = fake_plants.TableStackHeater
    run = train_policy(WARMUP_CONFIG, env=env, run_dir="run")
    evaluated_returns, served_returns = evaluate_and_serve(run, env)
    assert served_returns == pytest.approx(evaluated_returns, rel=1e-3)
