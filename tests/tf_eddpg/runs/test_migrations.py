"""Format 1 runs, written by release 0.1, must open with nothing lost."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import STORED_DIRECTORY
from PIL import Image
from run_helpers import copy_run, get_leaves, read_csv_rows, read_files, read_json, read_run_state

from export import export_policy
from serving.common.command import parse_flags
from serving.contract.metadata import decode_metadata
from tf_eddpg import Config, evaluate_policy, load_actor, load_critic, train_policy
from tf_eddpg.api import load_policy
from tf_eddpg.config import FLAGFILES, migration
from tf_eddpg.envs.task import TaskFunctions
from tf_eddpg.evaluation.diagnostics import DIAGNOSTIC_NAMES
from tf_eddpg.reporting.maps import draw_maps
from tf_eddpg.runs import migrations
from tf_eddpg.runs.directory import RunDirectory
from tf_eddpg.runs.session import create_writer
from tf_eddpg.runs.sources import open_sources
from tf_eddpg.training import builder

COMMON_FLAGS = "--batch_size=8 --diversity_size=20 --eval_episodes=2"
# The flags that differed from the defaults of release 0.1, except the removed --precision.
ORIGINAL_FLAGS = {
    "run_v1": "--warmup_steps=100 --hidden_sizes=4 --n_step=2 --replay_size=300 --eval_every=200",
    "run_v1_twin_critics": "--num_envs=3 --seed=5 --warmup_steps=150 --hidden_sizes=4,4 --n_step=3 "
    "--twin_critics --policy_delay=2 --target_noise=0.1 --layer_norm --replay_size=500 "
    "--refresh_steps=200 --error_size=30 --action_delay=0,1 --sensor_noise=0.01 "
    "--action_history=2 --eval_every=300",
}
LOG_NAMES = ("episodes.csv", "evaluations.csv")
NETWORK_STATE_KEYS = ("online", "target", "adam_m", "adam_v", "adam_step")
UNCLIPPED = 1e18


@pytest.fixture(params=ORIGINAL_FLAGS)
def stored_path(request):
    return STORED_DIRECTORY / request.param


@pytest.fixture
def run_path(stored_path):
    return copy_run(stored_path)


def read_format_1_file(path):
    """Reads an archive with NumPy and JSON only."""
    with np.load(path) as arrays:
        return json.loads(
            arrays["tree"].tobytes(),
            object_hook=lambda node: arrays[node["$array"]] if "$array" in node else node,
        )


def read_format_1_checkpoint(run_path):
    return read_format_1_file(max(run_path.glob("checkpoints/*.npz")))


@contextmanager
def restore_trainer(run_path):
    directory = RunDirectory.open(run_path)
    config = directory.read_config()
    with (
        open_sources(config, config.env, TaskFunctions()) as sources,
        builder.open_trainer(config, sources.pool) as trainer,
    ):
        writer = create_writer(config, directory, trainer, sources)
        writer.load_state_dict(directory.read_checkpoint().state)
        yield trainer, writer.state_dict()


def to_rows(transitions):
    columns = [transitions["observations"], transitions["actions"]]
    columns += [transitions["rewards"][..., None], transitions["discounts"][..., None]]
    return np.concatenate([*columns, transitions["next_observations"]], axis=-1)


def to_scaling(normalization):
    """Returns an offset, a gain and a limit for each column of a Pendulum row."""
    mean, scale = normalization["observation_mean"], normalization["observation_scale"]
    observation = [mean, scale, np.full_like(mean, normalization["observation_clip"])]
    scalars = [[0, 0, 0], [1, normalization["reward_scale"], 1], [UNCLIPPED] * 3]
    return np.hstack([observation, np.float32(scalars), observation])


def to_scaler(normalizer):
    return {
        "count": normalizer["count"],
        "mean": normalizer["mean"],
        "mean_square_deviation": normalizer["variance"],
        "mean_square_reward": normalizer["reward_mean_square"],
    }


def to_format_1_evaluation(evaluation):
    return {name: value for name, value in evaluation.items() if value is not None}


def to_format_1_policy(policy):
    return {
        "networks": [policy["actor"], *policy["critics"]],
        "scaler": to_scaler(policy["normalizer"]),
        "scaling": to_scaling(policy["normalization"]),
        "visited": policy["visited_observations"],
        "steps": policy["steps"],
        "evaluation": to_format_1_evaluation(policy["evaluation"]),
    }


def to_format_1_replay(buffer, input_size):
    storage, diversity, high_error = buffer["storage"], buffer["diversity"], buffer["high_error"]
    unfitted_reward_model = {
        "noise_share": 0.0,
        "_scaling": np.zeros((3, input_size + 1), np.float32),
        "_coefficients": np.zeros(128, np.float32),
        "_range": [0.0, 0.0],
    }
    return {
        "raw": {
            "added": storage["insert_count"],
            "rows": to_rows(storage["transitions"]),
            "ended": storage["episode_ends"],
        },
        "reward_model": buffer["reward_model"] or unfitted_reward_model,
        "_rng": buffer["rng"],
        "_next_refresh": buffer["next_refresh"],
        "diversity": {
            "ids": diversity["ids"],
            "rows": to_rows(diversity["transitions"]),
            "_windows": diversity["reward_windows"],
            "_considered": diversity["first_unseen_id"],
        },
        "high_error": {
            "ids": high_error["ids"],
            "rows": to_rows(high_error["transitions"]),
            "threshold": high_error["threshold"],
        },
    }


def to_format_1_agent(agent, step_count):
    block, learner = agent["last_block"], agent["learner"]
    networks = [learner["actor"], *learner["critics"]]
    critic_loss = pytest.approx(np.mean(block["td_errors"] ** 2), rel=1e-5)
    return {
        "learner": {"networks": [[state[key] for key in NETWORK_STATE_KEYS] for state in networks]},
        "replay": to_format_1_replay(agent["replay_buffer"], len(agent["normalizer"]["mean"])),
        "scaler": to_scaler(agent["normalizer"]),
        "updates": agent["updates"],
        "losses": agent["losses"],
        "upkeep_seconds": agent["replay_seconds"],
        "_scaled": agent["normalized_count"],
        "_rng": agent["noise_rng"],
        "_last_block": {
            "steps": step_count,  # both stored runs end on an update
            "scaling": to_scaling(block["normalization"]),
            "draw": [to_rows(block["transitions"]), block["ids"], block["high_error_count"]],
            "td_errors": block["td_errors"],
            "losses": {"critic": critic_loss, "actor": block["actor_loss"]},
            "weights": block["actor"],
        },
        "explorer": [agent["behavior_actor"], to_scaling(agent["behavior_normalization"])],
    }


def to_format_1_checkpoint(trainer, state, stored_seconds):
    """The inverse of the migration, written without its code."""
    collector, evaluator = state["trainer"]["collector"], state["trainer"]["evaluator"]
    metrics, episodes = state["metrics"], collector["open_episodes"]
    evaluations = [to_format_1_evaluation(evaluation) for evaluation in evaluator["history"]]
    evaluation_header = ",".join([*evaluations[0], "seconds\n"])
    evaluation_bytes = len(metrics["evaluations"]) - len(evaluations) * len(DIAGNOSTIC_NAMES)
    return {
        "trainer": {
            "agent": to_format_1_agent(state["trainer"]["agent"], collector["steps"]),
            "collector": {
                "steps": collector["steps"],
                "episodes": collector["episodes"],
                "_begun": collector["episode_indices"],
                "_outcomes": np.array([episode["observation"] for episode in episodes]),
                "_pending": to_rows(collector["n_step"]["transitions"]),
                "_pending_ended": collector["n_step"]["episode_ends"],
                "actions": [episode["actions"] for episode in episodes],
            },
            "best": to_format_1_policy(evaluator["best"]),
            "evaluations": evaluations,
            "evaluation_seconds": evaluator["seconds"],
            "_next_evaluation": state["trainer"]["next_evaluation"],
            "_next_report": state["trainer"]["next_report"],
            "_reached_goal": trainer.evaluator.has_reached_stop_return,
        },
        "log_lengths": {
            "episodes.csv": len("episode,steps,length,return\n") + len(metrics["episodes"]),
            "evaluations.csv": len(evaluation_header) + evaluation_bytes,
            "tensorboard/events.out.tfevents.0": metrics["event_bytes"],
        },
        "seconds": min(state["seconds"], stored_seconds),  # the clock continues from there
        "recent_returns": metrics["recent_returns"],
        "checkpoint_seconds": state["checkpoint_seconds"],
    }


def find_differing_leaves(stored, restored):
    """Returns the paths whose values differ, or that only one of the trees has."""

    def is_equal(expected, actual):
        if isinstance(expected, np.ndarray):
            return expected.dtype == actual.dtype and np.array_equal(expected, actual)
        return expected == actual

    stored, restored = get_leaves(stored), get_leaves(restored)
    common_paths = stored.keys() & restored.keys()
    equal_paths = {path for path in common_paths if is_equal(stored[path], restored[path])}
    return sorted((stored.keys() | restored.keys()) - equal_paths)


def find_unrestored_leaves(run_path):
    stored = read_format_1_checkpoint(run_path)
    # The last four columns are the last step's rewards and flags, which replaying it reproduces.
    collector = stored["trainer"]["collector"]
    collector["_outcomes"] = collector["_outcomes"][:, :-4]
    with restore_trainer(run_path) as (trainer, state):
        restored = to_format_1_checkpoint(trainer, state, stored["seconds"])
    return find_differing_leaves(stored, restored)


def test_read_checkpoint_restores_every_stored_leaf(run_path):
    assert find_unrestored_leaves(run_path) == []


@pytest.mark.parametrize("key", NETWORK_STATE_KEYS)
def test_leaf_comparison_detects_migration_that_loses_network_state(key, monkeypatch):
    convert_agent = migrations._convert_agent

    def convert_agent_incompletely(*arguments):
        agent = convert_agent(*arguments)
        agent["learner"]["critics"][0][key] *= 0
        return agent

    monkeypatch.setattr(migrations, "_convert_agent", convert_agent_incompletely)
    expected_path = f"trainer/agent/learner/networks/1/{NETWORK_STATE_KEYS.index(key)}"
    assert find_unrestored_leaves(copy_run(STORED_DIRECTORY / "run_v1")) == [expected_path]


def test_read_checkpoint_restores_keras_weights_in_stored_order(run_path):
    stored = read_format_1_checkpoint(run_path)["trainer"]
    with restore_trainer(run_path) as (trainer, _):
        learner = trainer.agent.learner
        networks = [network.online.get_weights() for network in (learner.actor, *learner.critics)]
    assert find_differing_leaves(stored["agent"]["_last_block"]["weights"], networks[0]) == []
    flat_weights = [np.concatenate(weights, axis=None) for weights in networks]
    stored_weights = [state[0] for state in stored["agent"]["learner"]["networks"]]
    assert find_differing_leaves(stored_weights, flat_weights) == []


def test_read_policy_restores_every_stored_leaf(run_path):
    restored = to_format_1_policy(RunDirectory.open(run_path).read_policy().state_dict())
    assert find_differing_leaves(read_format_1_file(run_path / "policy.npz"), restored) == []


def evaluate_as_in_training(run_path):
    config = RunDirectory.open(run_path).read_config()
    plant = {"action_delay": config.action_delay, "sensor_noise": config.sensor_noise}
    return evaluate_policy(run_path, episodes=config.eval_episodes, seed=config.eval_seed, **plant)


def test_evaluate_policy_gives_stored_score(run_path):
    expected = read_json(run_path / "summary.json")["best_return"]
    assert evaluate_as_in_training(run_path).mean_return == pytest.approx(expected, rel=1e-3)


def test_load_actor_and_critic_give_stored_predicted_return(run_path):
    observations = evaluate_as_in_training(run_path).first_observations
    actions = np.asarray(load_actor(run_path)(observations))
    values = load_critic(run_path)([observations, actions])
    expected = read_format_1_file(run_path / "policy.npz")["evaluation"]["predicted_return"]
    assert np.mean(values) == pytest.approx(expected, rel=0.02)  # one run computed it in bfloat16


def export_metadata(run_path):
    model = onnx.load(export_policy(run_path).path)
    return decode_metadata({entry.key: entry.value for entry in model.metadata_props}, "model")


def test_export_policy_records_declared_bounds_and_buffer_range(run_path, stored_path):
    interface, (low, high) = export_metadata(run_path)
    assert interface.observation_bounds == [[-1, -1, -8], [1, 1, 8]]
    assert interface.plant_action_bounds == [[-2], [2]]
    trainer = read_format_1_checkpoint(run_path)["trainer"]
    replay, size = trainer["agent"]["replay"], interface.input_size
    rows = np.vstack([replay[name]["rows"] for name in ("raw", "diversity", "high_error")])
    inputs = np.vstack([rows[:, :size], rows[:, -size:], trainer["best"]["visited"]])[:, :3]
    assert np.array_equal([low, high], [inputs.min(axis=0), inputs.max(axis=0)])
    assert read_files(run_path) == read_files(stored_path)


def test_export_policy_uses_visited_range_when_checkpoint_is_damaged(run_path):
    max(run_path.glob("checkpoints/*.npz")).write_bytes(b"")
    visited = read_format_1_file(run_path / "policy.npz")["visited"][:, :3]
    expected = [visited.min(axis=0), visited.max(axis=0)]
    assert np.array_equal(export_metadata(run_path).observed_range, expected)


@pytest.mark.parametrize(
    ("env", "has_bounds"),
    [("tf_eddpg.envs:PaperPendulum-v0", True), ("Uninstalled-v0", False), ("user:Rig", False)],
)
def test_export_policy_reads_bounds_only_from_available_env(env, has_bounds):
    manifest_path = copy_run(STORED_DIRECTORY / "run_v1") / "run.json"
    manifest_path.write_text(manifest_path.read_text().replace("Pendulum-v1", env))
    assert bool(export_policy("run").interface.observation_bounds) == has_bounds


def test_draw_maps_reads_format_1_pools(run_path):
    draw_maps(load_policy(run_path), Path("maps.png"))
    with Image.open("maps.png") as image:
        assert image.format == "PNG"


def test_train_policy_fine_tunes_format_1_run(run_path):
    settings = {"total_steps": 10, "warmup_steps": 100, "eval_every": 100, "eval_episodes": 2}
    run = train_policy(init_from=run_path, eval_seed=7, progress=False, **settings)
    expected = evaluate_policy(run_path, episodes=2, seed=7).mean_return
    assert float(read_csv_rows(run.path / "evaluations.csv")[0]["mean_return"]) == expected
    assert run.summary["is_trained"]


def resume_run(run_path, *flags):
    total_steps = read_json(run_path / "summary.json")["steps"] + 300
    arguments = [*flags, f"--run_dir={run_path}", f"--total_steps={total_steps}", "--noprogress"]
    return train_policy(parse_flags([Config], arguments, FLAGFILES)[0])


def test_train_policy_resumes_by_run_dir_and_extends_logs(run_path, stored_path):
    stored_summary, summary = read_json(stored_path / "summary.json"), resume_run(run_path).summary
    assert summary["updates"] == stored_summary["updates"] + 300
    stored_episodes = (stored_path / "episodes.csv").read_bytes()
    assert (run_path / "episodes.csv").read_bytes().startswith(stored_episodes)
    empty_cells = dict.fromkeys(DIAGNOSTIC_NAMES, "")
    expected_rows = [row | empty_cells for row in read_csv_rows(stored_path / "evaluations.csv")]
    assert read_csv_rows(run_path / "evaluations.csv")[: len(expected_rows)] == expected_rows
    assert len(read_csv_rows(run_path / "episodes.csv")) == summary["episodes"]
    assert read_csv_rows(run_path / "evaluations.csv")[-1]["steps"] == str(summary["steps"])
    assert not list(run_path.glob("*.edited-*"))
    assert resume_run(run_path).summary["updates"] == stored_summary["updates"] + 600


@pytest.mark.parametrize("flag_source", ["original command", "config.flags"])
def test_train_policy_resumes_identically_with_stored_flags(flag_source, run_path, stored_path):
    flags = [f"--flagfile={run_path / 'config.flags'}"]
    if flag_source == "original command":
        flags = f"{COMMON_FLAGS} {ORIGINAL_FLAGS[stored_path.name]}".split()
    expected = read_run_state(resume_run(copy_run(stored_path, "reference")))
    assert read_run_state(resume_run(run_path, *flags)) == expected


SPREADSHEET_EDITS = {
    "BOM and CRLF": lambda text: "\ufeff" + text.strip().replace("\n", "\r\n"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted cells": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "added column": lambda text: "".join(f"note,{line}\n" for line in text.splitlines()),
    "added total row": lambda text: text + "total," * text.splitlines()[0].count(",") + "1\n",
}


@pytest.mark.parametrize("edit_name", SPREADSHEET_EDITS)
def test_train_policy_resumes_format_1_logs_saved_by_spreadsheet(edit_name):
    stored_path = STORED_DIRECTORY / "run_v1"
    run_path = copy_run(stored_path)
    for name in LOG_NAMES:
        edited_text = SPREADSHEET_EDITS[edit_name]((run_path / name).read_text())
        (run_path / name).write_bytes(edited_text.encode())
    expected = read_run_state(resume_run(copy_run(stored_path, "reference")))
    assert read_run_state(resume_run(run_path)) == expected


def test_train_policy_restarts_format_1_run_killed_before_first_checkpoint():
    run_path = copy_run(STORED_DIRECTORY / "run_v1")
    for path in (run_path / "summary.json", *run_path.glob("checkpoints/*")):
        path.unlink()
    assert train_policy(run_dir=run_path, progress=False).summary["updates"] == 150
    assert [row["steps"] for row in read_csv_rows(run_path / "episodes.csv")] == ["200"]


@pytest.mark.parametrize("name", migration.FORMAT_1_IMPLICIT_VALUES)
def test_migrate_flagfile_gives_setting_that_format_1_lacked(name, stored_path):
    assert name in Config.from_flagfile(stored_path / "config.flags").explicit_names


def test_migrate_flagfile_takes_values_from_table(stored_path, monkeypatch):
    assert Config.from_flagfile(stored_path / "config.flags").critic_activation == "relu"
    monkeypatch.setitem(migration.FORMAT_1_IMPLICIT_VALUES, "critic_activation", "elu")
    assert Config.from_flagfile(stored_path / "config.flags").critic_activation == "elu"


def test_migrate_flagfile_keeps_line_that_user_added(run_path):
    path = run_path / "config.flags"
    path.write_text(path.read_text() + "--critic_activation=tanh\n", newline="\r\n")
    assert Config.from_flagfile(path).critic_activation == "tanh"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("--seed=0", "--seed=1", "none"),
        ("Pendulum-v1", "tf_eddpg.envs:PaperPendulum-v0", "kept"),
        ("--init_from=", "--init_from=runs/PaperPendulum-v0_1", "none"),
        ("=kept", "=target", "target"),
    ],
)
def test_migrate_flagfile_keeps_reward_estimate_only_where_intended(old, new, expected):
    text = (STORED_DIRECTORY / "run_v1" / "config.flags").read_text()
    Path("old.flags").write_text(text.replace(old, new))
    assert Config.from_flagfile("old.flags").expected_rewards == expected
