import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    TINY_CONFIG,
    FakeEnv,
    assert_command_refused,
    run_python,
    start_python,
    wait_until,
    write_flagfile,
)
from run_helpers import (
    copy_run,
    read_csv_rows,
    read_files,
    read_json,
    read_run_state,
    read_transitions,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from export import export_policy
from tf_eddpg import Config, UserError, evaluate_policy, train_policy
from tf_eddpg.runs.archive import load_archive, save_archive
from tf_eddpg.runs.directory import RunDirectory

requires_posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and limits")

STATEFUL_SETTINGS = {
    "env": "tf_eddpg.envs:PaperPendulum-v0",
    "expected_rewards": "kept",
    "num_envs": 3,
    "n_step": 3,
    "noise": "ou",
    "replay_size": 400,
    "action_delay": (0, 2),
    "sensor_noise": 0.01,
    "randomize": {"m": [0.9, 1.1]},
    "action_history": 2,
    "target_noise": 0.1,
    "twin_critics": True,
    "updates_per_step": 0.7,
}
TRAIN_WITH_FILE_SIZE_LIMIT = """
import resource, runpy, sys
limit = int(sys.argv.pop(1))
resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
runpy.run_module("tf_eddpg.train", run_name="__main__", alter_sys=True)
"""
# Sends itself SIGKILL when the named file is about to be renamed into place.
TRAIN_UNTIL_RENAME = """
import os, runpy, signal, sys
filename = sys.argv.pop(1)
def audit(event, arguments):
    if event == "os.rename" and os.path.basename(arguments[1]) == filename:
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(audit)
runpy.run_module("tf_eddpg.train", run_name="__main__", alter_sys=True)
"""


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("reference"))
        return train_policy(TINY_CONFIG, run_dir=Path("run").resolve())


def get_newest_checkpoint():
    return max(Path("run").glob("checkpoints/*.npz"))


def test_train_policy_writes_documented_files(reference_run):
    path, summary = reference_run.path, read_json(reference_run.path / "summary.json")
    assert Config.from_flagfile(path / "config.flags") == TINY_CONFIG
    assert (summary["steps"], summary["episodes"], summary["updates"]) == (700, 3, 600)
    evaluations = read_csv_rows(path / "evaluations.csv")
    assert [row["steps"] for row in evaluations] == ["300", "600", "700"]
    assert summary["best_return"] == max(float(row["mean_return"]) for row in evaluations)
    assert evaluate_policy(path, episodes=2, seed=20_000).mean_return == summary["best_return"]
    assert (path / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert set(EventAccumulator(str(path / "tensorboard")).Reload().Tags()["scalars"]) >= {
        *("loss/critic", "value/q_at_start", "value/real_discounted_return"),
        *("pools/threshold", "pools/diversity_age", "pools/high_error_size"),
    }


def test_train_policy_gives_another_run_for_another_seed(reference_run):
    assert read_run_state(train_policy(TINY_CONFIG, seed=1)) != read_run_state(reference_run)


@pytest.mark.parametrize("settings", [{}, STATEFUL_SETTINGS], ids=["plain", "stateful"])
def test_train_policy_extended_in_pieces_equals_uninterrupted_run(settings):
    expected = read_run_state(train_policy(TINY_CONFIG, **settings, total_steps=900))
    for total_steps in (43, 317, 600, 600, 900):
        train_policy(TINY_CONFIG, **settings, total_steps=total_steps, run_dir="run")
    assert read_run_state("run") == expected
    assert len(os.listdir("run/checkpoints")) == 2


def test_train_policy_resumes_after_callback_stops_it(reference_run):
    reports = []

    def stop_at_500_steps(progress):
        reports.append((progress.steps, bool(progress.evaluation)))
        return progress.steps >= 500

    summary = train_policy(TINY_CONFIG, run_dir="run", callback=stop_at_500_steps).summary
    assert reports == [(300, True), (500, False)]
    assert (summary["steps"], summary["complete"]) == (500, False)
    assert read_run_state(train_policy(TINY_CONFIG, run_dir="run")) == read_run_state(reference_run)


def test_train_policy_warns_when_resumed_episode_does_not_repeat(caplog):
    def create_env():
        return FakeEnv(get_observation=lambda _: np.random.default_rng().random(1))

    config = TINY_CONFIG.replace(run_dir="run", max_episode_steps=70, eval_every=0)
    train_policy(config, env=create_env, total_steps=50)
    assert train_policy(config, env=create_env, total_steps=90).summary["steps"] == 90
    assert "did not repeat" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": 0.5, "seed": 3}, r"--seed \(was 0, now 3\), --gamma \(was 0.99, now 0.5\)"),
        ({"total_steps": 500}, "--total_steps is below the 700"),
    ],
)
def test_train_policy_changes_no_file_when_refusing_settings(settings, message, reference_run):
    with pytest.raises(UserError, match=message):
        train_policy(TINY_CONFIG, run_dir=copy_run(reference_run), **settings)
    assert read_files("run") == read_files(reference_run.path)


def test_train_policy_changes_no_file_when_checkpoint_cannot_be_restored(reference_run):
    copy_run(reference_run)
    state = load_archive(get_newest_checkpoint())
    state["trainer"]["agent"]["learner"]["critics"] *= 2
    save_archive(get_newest_checkpoint(), state)
    expected = read_files("run")
    with pytest.raises(UserError, match="is not this run's"):
        train_policy(TINY_CONFIG, run_dir="run", total_steps=800)
    assert read_files("run") == expected


def test_train_policy_changes_no_file_when_run_is_complete(reference_run):
    assert train_policy(run_dir=copy_run(reference_run)).summary == reference_run.summary
    assert read_files("run") == read_files(reference_run.path)


def test_train_command_only_marks_complete_run_as_last_without_tensorflow(reference_run):
    directory = RunDirectory(copy_run(reference_run))
    other_config_path = RunDirectory(copy_run(reference_run, "runs/other")).config_path
    other_config_path.touch()
    inode = directory.config_path.stat().st_ino

    result = run_python("-X", "importtime", "-m", "tf_eddpg.train", "--run_dir=run")
    assert f"Trained for {reference_run.summary['steps']:,} steps" in result.stdout
    assert not re.search(r"\| +(tensorflow|matplotlib)$", result.stderr, re.M)
    assert directory.config_path.stat().st_ino == inode
    assert RunDirectory.open("").path == directory.path


@pytest.mark.parametrize("method_name", ["write_policy", "write_summary", "write_config"])
def test_train_policy_extends_run_after_interrupted_start(method_name, reference_run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    train_policy(TINY_CONFIG, run_dir="run", total_steps=50)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunDirectory, method_name, interrupt)
        train_policy(TINY_CONFIG, run_dir="run")
    assert read_run_state(train_policy(TINY_CONFIG, run_dir="run")) == read_run_state(reference_run)


@pytest.mark.parametrize("damage", ["truncation", "bit flip"])
def test_train_policy_skips_damaged_newest_checkpoint(damage, reference_run, caplog):
    train_policy(TINY_CONFIG, run_dir="run", total_steps=250)
    train_policy(TINY_CONFIG, run_dir="run", total_steps=650)
    data = bytearray(get_newest_checkpoint().read_bytes())
    data[data.index(read_transitions("run")["rewards"].tobytes())] ^= 1
    get_newest_checkpoint().write_bytes(data if damage == "bit flip" else data[:5000])
    assert read_run_state(train_policy(TINY_CONFIG, run_dir="run")) == read_run_state(reference_run)
    assert "is damaged" in caplog.text


def test_train_policy_refuses_run_without_intact_checkpoint(reference_run):
    copy_run(reference_run)
    get_newest_checkpoint().write_bytes(b"")
    expected = read_files("run")
    with pytest.raises(UserError, match=r"every checkpoint.*--init_from"):
        train_policy(TINY_CONFIG, run_dir="run")
    assert read_files("run") == expected


@requires_posix
def test_train_command_keeps_last_checkpoint_when_disk_is_full(reference_run):
    train_policy(TINY_CONFIG, run_dir="run", total_steps=250)
    max_bytes = get_newest_checkpoint().stat().st_size
    arguments = max_bytes, write_flagfile(TINY_CONFIG), "--run_dir=run"
    result = run_python("-c", TRAIN_WITH_FILE_SIZE_LIMIT, *arguments)
    assert_command_refused(result, "cannot write", "step_000000000700.npz")
    assert os.listdir("run/checkpoints") == ["step_000000000250.npz"]
    assert read_run_state(train_policy(TINY_CONFIG, run_dir="run")) == read_run_state(reference_run)


@requires_posix
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_train_command_locks_run_and_saves_it_on_signal(signal_number):
    config = TINY_CONFIG.replace(total_steps=10**9, updates_per_step=0.1, eval_every=2000)
    with start_python("-m", "tf_eddpg.train", write_flagfile(config), "--run_dir=run") as process:
        wait_until(Path("run/policy.npz").exists, process)
        process.send_signal(signal.SIGSTOP)  # keeps the run short, however slow the export is
        with pytest.raises(UserError, match="another trainer"):
            train_policy(config, run_dir="run")
        assert export_policy("run").path.is_file()
        process.send_signal(signal_number)
        process.send_signal(signal.SIGCONT)
        _, errors = process.communicate(timeout=120)
    assert process.returncode == 128 + signal_number
    assert "Traceback" not in errors
    step_count = read_json("run/summary.json")["steps"]
    assert f"Saved at step {step_count}" in errors
    config = config.replace(total_steps=step_count + 600)
    expected = read_run_state(train_policy(config))
    assert read_run_state(train_policy(config, run_dir="run")) == expected


@requires_posix
@pytest.mark.parametrize("filename", ["config.flags", "step_000000000400.npz", "summary.json"])
def test_train_policy_resumes_exactly_after_sigkill_inside_write(filename):
    config = TINY_CONFIG.replace(checkpoint_every=100)
    result = run_python("-c", TRAIN_UNTIL_RENAME, filename, write_flagfile(config), "--run_dir=run")
    assert result.returncode == -signal.SIGKILL
    assert list(Path("run").rglob("*.partial"))
    expected = read_run_state(train_policy(config))
    assert read_run_state(train_policy(config, run_dir="run")) == expected
    assert not list(Path("run").rglob("*.partial"))


@pytest.mark.parametrize("filename", ["notes.txt", "config.flags", "run.json"])
def test_train_policy_refuses_directory_that_is_not_a_run(filename):
    Path("other").mkdir()
    Path("other", filename).write_text("{}")
    with pytest.raises(UserError, match="not a"):
        train_policy(TINY_CONFIG, run_dir="other")
    assert os.listdir("other") == [filename]
    assert Path("other", filename).read_text() == "{}"


@pytest.mark.parametrize(
    "open_run", [lambda path: train_policy(run_dir=path), export_policy], ids=["train", "export"]
)
def test_run_directory_refuses_newer_format(open_run, reference_run):
    (copy_run(reference_run) / "run.json").write_text('{"format_version": 7}')
    with pytest.raises(UserError, match="format version 7"):
        open_run("run")


@pytest.mark.parametrize(
    "open_run",
    [lambda path: train_policy(run_dir=path), evaluate_policy],
    ids=["train", "evaluate"],
)
def test_run_directory_does_not_import_recorded_module(open_run, reference_run, monkeypatch):
    Path("recorded.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    for path in (copy_run(reference_run) / "run.json", Path("run/config.flags")):
        path.write_text(path.read_text().replace("Pendulum-v1", "recorded:Pendulum-v1"))
    with pytest.raises(UserError, match=r"recorded:Pendulum-v1.*--env"):
        open_run("run")
    export_policy("run")
    assert not Path("imported").exists()


def test_read_policy_refuses_pickled_data(reference_run):
    np.savez(copy_run(reference_run) / "policy.npz", tree=np.array([{"pickled": 1}]))
    with pytest.raises(UserError, match=r"damaged.*allow_pickle"):
        evaluate_policy("run")


def test_train_policy_fine_tunes_from_source_policy(reference_run):
    plant = {"env_kwargs": {"g": 11}}
    run = train_policy(TINY_CONFIG, init_from=reference_run.path, total_steps=50, **plant)
    expected = evaluate_policy(reference_run, episodes=2, seed=20_000, **plant).mean_return
    first_row = read_csv_rows(run.path / "evaluations.csv")[0]
    assert (first_row["steps"], float(first_row["mean_return"])) == ("0", expected)
