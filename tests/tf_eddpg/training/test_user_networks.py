import json
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import REPOSITORY_ROOT, run_python
from keras import layers
from numpy.testing import assert_allclose, assert_array_equal
from run_helpers import read_files
from training_helpers import TRAINING_CONFIG, build_residual_actor, build_sequential_critic

from export import export_policy
from serving import Policy
from serving.common.flagfile import format_flags
from tf_eddpg import Config, UserError, evaluate_policy, load_actor, load_critic, train_policy
from tf_eddpg.api import load_policy
from tf_eddpg.runs.directory import RunDirectory
from tf_eddpg.study.trial import run_trial
from tf_eddpg.training import builder

CONFIG = TRAINING_CONFIG.replace(twin_critics=True, reward_scale=0.5)
FACTORIES = {"actor_factory": build_residual_actor, "critic_factory": build_sequential_critic}
OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (6, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def user_run(tmp_path_factory):
    return train_policy(CONFIG, run_dir=tmp_path_factory.mktemp("user") / "run", **FACTORIES)


@pytest.fixture(scope="module")
def builtin_run(tmp_path_factory):
    return train_policy(CONFIG, run_dir=tmp_path_factory.mktemp("builtin") / "run")


def read_evaluations(run):
    rows = np.genfromtxt(run.path / "evaluations.csv", delimiter=",", names=True)
    return rows[["steps", "mean_return", "predicted_return"]].tolist()


def create_networks(run, seed=0, **sources):
    config = CONFIG.replace(seed=seed)
    return builder.create_networks(config, load_policy(run).interface, sources).networks


def test_train_policy_updates_only_trainable_layers(user_run):
    initial = create_networks(user_run, actor=build_residual_actor).actor
    trained = load_policy(user_run).snapshot.actor_weights
    assert user_run.summary["is_trained"]
    is_changed = [not np.array_equal(*pair) for pair in zip(initial.weights, trained, strict=True)]
    assert is_changed == [False, False] + [True] * 6


@pytest.mark.parametrize("factories", [FACTORIES, {}], ids=["factories", "stored"])
def test_train_policy_resumes_user_networks_exactly(user_run, factories):
    train_policy(CONFIG, run_dir="run", total_steps=200, **FACTORIES)
    resumed = train_policy(CONFIG, run_dir="run", **factories)
    assert read_evaluations(resumed) == read_evaluations(user_run)
    assert_array_equal(load_actor(resumed)(OBSERVATIONS), load_actor(user_run)(OBSERVATIONS))


@pytest.mark.parametrize("factories", [FACTORIES, {}], ids=["factories", "stored"])
def test_train_policy_fine_tunes_user_networks(user_run, factories):
    tuned = train_policy(CONFIG, init_from=user_run.path, run_dir="tuned", **factories)
    best = load_policy(user_run).snapshot.evaluation
    steps, mean_return, _ = read_evaluations(tuned)[0]
    assert (steps, mean_return) == (0, pytest.approx(best.mean_return))
    assert load_policy(tuned).architectures.keys() == {"actor", "critic"}


def copy_unstarted_run(source):
    """Returns a copy of `source` as it was before its first checkpoint."""
    Path("run").mkdir()
    for filename in ("run.json", "config.flags"):
        shutil.copy(source.path / filename, "run")
    return "run"


@pytest.mark.parametrize(
    ("factories", "expected"),
    [
        ({}, "^--actor_factory and --critic_factory must be given again"),
        ({"actor_factory": build_residual_actor}, "^--critic_factory must be given again"),
    ],
    ids=["none", "actor_only"],
)
def test_train_policy_requires_factories_without_checkpoint(user_run, factories, expected):
    files = read_files(copy_unstarted_run(user_run))
    with pytest.raises(UserError, match=expected):
        train_policy(run_dir="run", **factories)
    assert read_files("run") == files


def test_train_policy_restarts_with_factories_without_checkpoint(user_run):
    restarted = train_policy(CONFIG, run_dir=copy_unstarted_run(user_run), **FACTORIES)
    assert read_evaluations(restarted) == read_evaluations(user_run)


def test_train_policy_fine_tunes_without_importing_stored_factory(user_run, tmp_path, monkeypatch):
    Path("stored_models.py").write_text("raise AssertionError('imported')\n")
    monkeypatch.syspath_prepend(tmp_path)
    source = RunDirectory(shutil.copytree(user_run, "source"))
    source.write_config(user_run.config.replace(actor_factory="stored_models:build_actor"))
    tuned = train_policy(CONFIG, init_from=source.path, run_dir="tuned")
    assert tuned.config.actor_factory == ""
    assert load_policy(tuned).architectures == source.read_architectures()
    # Without a checkpoint the weights come from `init_from`, so no factory is required.
    restarted = train_policy(run_dir=copy_unstarted_run(tuned), progress=False)
    assert read_evaluations(restarted) == read_evaluations(tuned)


def test_run_trial_imports_factories_from_settings(user_run):
    references = {name: f"training_helpers:{f.__name__}" for name, f in FACTORIES.items()}
    outcome = run_trial(CONFIG.replace(**references))
    assert outcome.error == ""
    assert outcome.returns == [mean_return for _, mean_return, _ in read_evaluations(user_run)]


@pytest.mark.parametrize("run_fixture", ["user_run", "builtin_run"])
@pytest.mark.parametrize("setting", ["run_dir", "init_from"])
def test_train_policy_rejects_different_architecture(request, run_fixture, setting):
    shutil.copytree(request.getfixturevalue(run_fixture), "run")
    manifest = Path("run/run.json").read_text()
    with pytest.raises(UserError, match="--actor_factory builds"):
        train_policy(
            CONFIG, total_steps=400, actor_factory=build_sequential_critic, **{setting: "run"}
        )
    assert Path("run/run.json").read_text() == manifest


def test_commands_need_no_factory_module_after_training(user_run):
    shutil.copy(REPOSITORY_ROOT / "tests" / "training_helpers.py", "user_models.py")
    flags = [f"--{name}=user_models.py:{factory.__name__}" for name, factory in FACTORIES.items()]
    Path("user.flags").write_text("\n".join([format_flags(CONFIG), *flags]))
    config = Config.from_flagfile("user.flags", progress=False)
    run = train_policy(config, run_dir="run", total_steps=200)
    Path("user_models.py").unlink()
    script = (
        "import export, tf_eddpg;"
        "run = tf_eddpg.train_policy(run_dir='run', total_steps=300, progress=False);"
        "export.export_policy(run, 'actor.onnx');"
        "print(tf_eddpg.evaluate_policy(run, episodes=2).mean_return)"
    )
    process = run_python("-c", script)
    assert process.returncode == 0, process.stderr
    assert read_evaluations(run) == read_evaluations(user_run)
    assert float(process.stdout) == evaluate_policy(user_run, episodes=2).mean_return
    served_actions = list(map(Policy("actor.onnx").act, OBSERVATIONS))
    assert_allclose(served_actions, load_actor(user_run)(OBSERVATIONS), atol=1e-4)


def test_export_policy_converts_gelu_actor():
    def build_actor(observation_size, action_size):
        return keras.Sequential([layers.Dense(4, "gelu"), layers.Dense(action_size)])

    run = train_policy(TRAINING_CONFIG, total_steps=150, eval_every=0, actor_factory=build_actor)
    policy = Policy(export_policy(run, "actor.onnx").path)
    assert_allclose(list(map(policy.act, OBSERVATIONS)), load_actor(run)(OBSERVATIONS), atol=1e-4)


@pytest.mark.parametrize(
    "load",
    [load_actor, evaluate_policy, lambda run: train_policy(run_dir=run, total_steps=400)],
    ids=["load_actor", "evaluate", "resume"],
)
def test_edited_manifest_imports_no_module(user_run, load, tmp_path, monkeypatch):
    Path("marker_module.py").write_text("class Dense: pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    path = Path(shutil.copytree(user_run, "run")) / "run.json"
    manifest = json.loads(path.read_text())
    manifest["architectures"]["actor"]["config"]["layers"][-1]["module"] = "marker_module"
    path.write_text(json.dumps(manifest))
    with pytest.raises(UserError, match=r"actor architecture in run\.json is invalid"):
        load("run")
    assert "marker_module" not in sys.modules


@pytest.mark.parametrize("run_fixture", ["user_run", "builtin_run"])
def test_loaded_models_match_training_after_keras_round_trip(request, run_fixture):
    run = request.getfixturevalue(run_fixture)
    load_actor(run).save("actor.keras")
    load_critic(run).save("critic.keras")
    actor, critic = map(keras.models.load_model, ("actor.keras", "critic.keras"))
    policy = load_policy(run)
    inputs = np.vstack([OBSERVATIONS, 1e3 * OBSERVATIONS])  # the second half is clipped
    assert_allclose(actor(inputs), policy.create_batch_policy()(inputs), atol=1e-5)

    score = evaluate_policy(run, episodes=CONFIG.eval_episodes, seed=CONFIG.eval_seed)
    observations = score.first_observations.astype(np.float32)
    values = critic([observations, actor(observations).numpy()])
    assert np.mean(values) == pytest.approx(policy.snapshot.evaluation.predicted_return, rel=1e-4)


def test_create_networks_seeds_custom_initializers(user_run):
    first, repeated, other = (
        create_networks(user_run, seed, actor=build_residual_actor).actor.get_weights()[-2]
        for seed in (0, 0, 1)
    )
    assert_array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_create_networks_rejects_one_model_as_both_critics(user_run):
    model = build_sequential_critic(3, 1)
    with pytest.raises(UserError, match="must build new layers on each call"):
        create_networks(user_run, critic=lambda *_: model)


def test_create_networks_rejects_equal_twin_critics(user_run):
    def build_critic(*_):
        return keras.Sequential([layers.Dense(1, kernel_initializer="ones")])

    with pytest.raises(UserError, match="equal initial weights"):
        create_networks(user_run, critic=build_critic)


def test_create_networks_rejects_twin_critics_of_different_architectures(user_run):
    activations = iter(["relu", "elu"])
    with pytest.raises(UserError, match="same architecture on each call"):
        create_networks(
            user_run, critic=lambda *_: keras.Sequential([layers.Dense(1, next(activations))])
        )


@pytest.mark.parametrize(
    ("factory", "expected"),
    [
        ("absent_module:build", "No module named 'absent_module'"),
        ("absent.py:build", "no Python file absent.py"),
        ("training_helpers:absent", "no attribute 'absent'"),
        ("build", "expected module:name"),
        (keras.Sequential(), "must be a function that builds a model"),
    ],
)
def test_train_policy_rejects_invalid_factory(factory, expected, tmp_path):
    with pytest.raises(UserError, match=expected):
        train_policy(CONFIG, critic_factory=factory)
    assert not list(tmp_path.iterdir())
