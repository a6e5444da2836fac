"""The last evaluation of a run, and resuming after its files were edited or deleted."""

import csv
import io
import shutil
from functools import partial
from pathlib import Path

import pytest
from fake_plants import EPISODE_STEPS, Heater
from run_files import HEATER_CONFIG, read_columns, read_results
from run_helpers import read_files

from tf_eddpg import UserError, train_policy

LOG_FILENAMES = ("evaluations.csv", "episodes.csv")


def format_csv(rows, format_cell=str, prefix="", final_newline=True, **dialect):
    output = io.StringIO()
    writer = csv.writer(output, **{"lineterminator": "\n"} | dialect)
    writer.writerows([rows[0], *(map(format_cell, row) for row in rows[1:])])
    return prefix + (output.getvalue() if final_newline else output.getvalue().rstrip())


SPREADSHEET_FORMATS = {
    "bom_and_crlf": partial(format_csv, prefix="\ufeff", lineterminator="\r\n"),
    "decimal_commas": partial(
        format_csv, delimiter=";", format_cell=lambda cell: cell.replace(".", ",")
    ),
    "quoted": partial(format_csv, quoting=csv.QUOTE_ALL),
    "rounded": partial(format_csv, format_cell=lambda cell: cell and f"{float(cell):.6g}"),
    "no_final_newline": partial(format_csv, final_newline=False),
}


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    return train_policy(HEATER_CONFIG, env=Heater, run_dir=tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def shorter_run(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("run")
    return train_policy(HEATER_CONFIG, env=Heater, run_dir=run_dir, total_steps=650)


@pytest.mark.parametrize(
    ("settings", "expected_steps"),
    [
        ({"total_steps": 599}, [300, 599]),
        ({"total_steps": 600}, [300, 600]),
        ({"total_steps": 200}, [200]),
        ({"total_episodes": 20}, [300, 20 * EPISODE_STEPS]),
    ],
    ids=["between_evaluations", "at_evaluation", "before_first_evaluation", "total_episodes"],
)
def test_train_policy_evaluates_once_at_last_step(settings, expected_steps):
    run = train_policy(HEATER_CONFIG, env=Heater, **settings)
    evaluations = read_columns(run, "evaluations.csv")
    assert evaluations["steps"] == expected_steps
    assert run.summary["best_return"] == max(evaluations["mean_return"])


def test_train_policy_extended_twice_matches_uninterrupted_run(uninterrupted_run):
    train_policy(HEATER_CONFIG, env=Heater, run_dir="run", total_steps=250)
    train_policy(HEATER_CONFIG, env=Heater, run_dir="run", total_steps=599)
    run = train_policy(HEATER_CONFIG, env=Heater, run_dir="run")
    assert read_columns(run, "evaluations.csv")["steps"] == [300, 600, 700]
    assert read_results(run) == read_results(uninterrupted_run)


def test_train_policy_keeps_results_when_complete_run_is_rerun(uninterrupted_run):
    shutil.copytree(uninterrupted_run.path, "run")
    run = train_policy(HEATER_CONFIG, env=Heater, run_dir="run")
    assert read_results(run) == read_results(uninterrupted_run)


@pytest.mark.parametrize("keep_directory", [False, True])
def test_train_policy_refuses_run_with_deleted_checkpoints(keep_directory, shorter_run):
    shutil.copytree(shorter_run.path, "run")
    shutil.rmtree("run/checkpoints")
    if keep_directory:
        Path("run/checkpoints").mkdir()
    contents = read_files("run")
    with pytest.raises(UserError, match="checkpoint"):
        train_policy(HEATER_CONFIG, env=Heater, run_dir="run", total_steps=650)
    assert read_files("run") == contents


@pytest.mark.parametrize("format_rows", SPREADSHEET_FORMATS.values(), ids=SPREADSHEET_FORMATS)
def test_train_policy_resumes_logs_saved_by_spreadsheet(
    format_rows, shorter_run, uninterrupted_run
):
    shutil.copytree(shorter_run.path, "run")
    for filename in LOG_FILENAMES:
        path = Path("run", filename)
        rows = list(csv.reader(path.read_text(encoding="utf-8").splitlines()))
        path.write_text(format_rows(rows), encoding="utf-8", newline="")

    run = train_policy(HEATER_CONFIG, env=Heater, run_dir="run")
    assert {filename: read_columns(run, filename) for filename in LOG_FILENAMES} == {
        filename: {
            name: pytest.approx(values, rel=1e-5)
            for name, values in read_columns(uninterrupted_run, filename).items()
        }
        for filename in LOG_FILENAMES
    }
