"""Training configurations, and readers for the documented files of a run directory."""

import csv
from pathlib import Path

import numpy as np
from fake_plants import EPISODE_STEPS
from helpers import TINY_CONFIG
from run_helpers import read_json

HEATER_CONFIG = TINY_CONFIG.replace(max_episode_steps=EPISODE_STEPS)
# Ends during the warm-up, without an update or an evaluation.
WARMUP_CONFIG = HEATER_CONFIG.replace(total_steps=50, eval_every=0)


def read_columns(run_dir, filename):
    """Returns the columns of a CSV log as lists of floats, without empty cells and `seconds`."""
    lines = Path(run_dir, filename).read_text(encoding="utf-8-sig").splitlines()
    header, *rows = csv.reader(lines, delimiter=";" if ";" in lines[0] else ",")
    return {
        name: [float(cell.replace(",", ".")) for cell in cells if cell]
        for name, *cells in zip(header, *rows, strict=True)
        if name != "seconds"
    }


def read_policy_arrays(run_dir):
    with np.load(Path(run_dir, "policy.npz")) as archive:
        return {name: archive[name].tobytes() for name in archive.files if name != "tree"}


def read_results(run_dir):
    """Returns a value that is equal for runs with the same policy and logs."""
    return {
        "episodes": read_columns(run_dir, "episodes.csv"),
        "evaluations": read_columns(run_dir, "evaluations.csv"),
        "policy": read_policy_arrays(run_dir),
    }


def read_interface(run_dir):
    return read_json(Path(run_dir, "run.json"))["interface"]
