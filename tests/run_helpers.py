"""Copies run directories and reads their files."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np

from tf_eddpg.runs.archive import load_archive
from tf_eddpg.runs.directory import RunDirectory


def copy_run(source, destination="run"):
    return Path(shutil.copytree(source, destination))


def read_csv_rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_files(directory):
    """Returns the bytes of every file by relative path, except the lock file."""
    paths = [path for path in Path(directory).rglob("*") if path.is_file()]
    return {p.relative_to(directory): p.read_bytes() for p in paths if p.suffix != ".lock"}


def get_leaves(tree, path=""):
    """Returns the arrays and scalars of nested dicts and lists, by slash-separated path."""
    if not isinstance(tree, dict | list | tuple):
        return {path.lstrip("/"): tree}
    leaves = {}
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        leaves |= get_leaves(value, f"{path}/{key}")
    return leaves


def read_run_state(run):
    """Returns a run's final state, policy, summary and logs, without wall-clock times."""
    directory = RunDirectory(os.fspath(run))
    state = {
        "trainer": directory.read_checkpoint().state["trainer"],
        "policy": load_archive(directory.policy_path),
        "summary": read_json(directory.summary_path),
        "episodes": read_csv_rows(directory.path / "episodes.csv"),
        "evaluations": read_csv_rows(directory.path / "evaluations.csv"),
    }
    return {
        path: value.tobytes() if isinstance(value, np.ndarray) else value
        for path, value in get_leaves(state).items()
        if "seconds" not in path
    }


def read_transitions(run):
    """Returns the replay buffer's arrays by field name."""
    state = RunDirectory(os.fspath(run)).read_checkpoint().state
    return state["trainer"]["agent"]["replay_buffer"]["storage"]["transitions"]
