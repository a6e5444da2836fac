"""Runs the commands of docs/rig.md in order, shortened, against the simulated rig."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest
from helpers import REPOSITORY_ROOT, run_python, start_python

SHORT_LEARNING = [
    *("--model_steps=300", "--model_updates=250", "--model_hidden_sizes=8", "--hidden_sizes=8"),
    *("--warmup_steps=100", "--eval_episodes=2", "--noprogress"),
]
# A loaded test machine delays ticks, which must not stop the loop.
FAULT_TOLERANCE = ["--max_faults=200", "--max_fault_rate=1"]


def read_commands():
    page = (REPOSITORY_ROOT / "docs" / "rig.md").read_text("utf-8")
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.S)).replace("\\\n", "")
    return [shlex.split(line)[1:] for line in script.splitlines()]


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_rig_page_commands_train_export_and_control():
    rig_command, train, export, serve, train_from_log = read_commands()
    with start_python(*rig_command, "--status_every=1000") as rig:
        port = rig.stdout.readline().strip()
        for command in (
            [*train, *SHORT_LEARNING, *FAULT_TOLERANCE, "--total_steps=200", "--settling_time=0.5"],
            export,
            [*serve, *FAULT_TOLERANCE, "--steps=20"],
            [*train_from_log, *SHORT_LEARNING],
        ):
            result = run_python(*(argument.replace("$PORT", port) for argument in command))
            assert result.returncode == 0, result.stderr

    rig_summary, log_summary = (
        json.loads(Path(name, "summary.json").read_text()) for name in ("rig_run", "log_run")
    )
    assert (rig_summary["steps"], log_summary["steps"]) == (200, 0)
    assert rig_summary["is_trained"] and log_summary["is_trained"]
    assert max(rig_summary["model_error"], log_summary["model_error"]) < 0.7
