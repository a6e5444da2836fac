import csv
from pathlib import Path

import psutil
from helpers import (
    TINY_CONFIG,
    assert_command_refused,
    run_python,
    start_python,
    wait_until,
    write_flagfile,
)


def test_study_command_reports_failures_escapes_names_and_resumes():
    arms = [
        "=good|$x$: --algorithm=ddpg",
        "crashes: --env=helpers:create_crashing_env --max_episode_steps=50",
        "absent: --env=No-v0",
    ]
    flags = [write_flagfile(TINY_CONFIG), "--study_dir=out", "--workers=1", "--solved_return=-9999"]
    result = run_python(
        "-m", "tf_eddpg.study", *flags, "--seeds=1", *(f"--arm={arm}" for arm in arms)
    )
    assert_command_refused(result, "2 runs failed")
    assert "crashes, seed 0, failed: the worker process crashed" in result.stderr
    rows = list(csv.DictReader(Path("out/study.csv").read_text().splitlines()))
    assert [(row["arm"], row["solved"], row["failed"]) for row in rows] == [
        ("'=good|$x$", "1", "0"),
        ("crashes", "0", "1"),
        ("absent", "0", "1"),
    ]
    assert r"| =good\|\$x\$ | 1 of 1 |" in Path("out/study.md").read_text()
    assert Path("out/study.png").stat().st_size > 5000

    modified_times = {path: path.stat().st_mtime_ns for path in Path("out/results").iterdir()}
    assert (
        run_python("-m", "tf_eddpg.study", *flags, "--seeds=2", f"--arm={arms[0]}").returncode == 0
    )
    assert all(path.stat().st_mtime_ns == time for path, time in modified_times.items())
    assert len(list(Path("out/results").iterdir())) == 4


def test_study_command_stops_workers_when_killed():
    config = TINY_CONFIG.replace(total_steps=10**9)
    with start_python("-m", "tf_eddpg.study", write_flagfile(config), "--workers=1") as study:
        wait_until(lambda: len(psutil.Process(study.pid).children()) >= 2, study)
        children = psutil.Process(study.pid).children()
        study.kill()
        study.communicate(timeout=60)  # returns once no process holds its pipes
    assert not psutil.wait_procs(children, timeout=30)[1]
