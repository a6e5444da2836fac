"""The wall time of whole processes with `pendulum.flags`: single runs, and a study beside SBX."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from benchmarks.common import (
    Ratios,
    build_command,
    build_peer_command,
    create_temporary_directory,
    format_median_and_range,
    pin_to_core,
    print_table,
    run_interleaved,
    run_process,
)
from benchmarks.preset_scores import train_and_score
from benchmarks.recipes import RECIPES
from benchmarks.resources import measure_seconds
from benchmarks.sample_efficiency import get_own_settings

TASK = RECIPES["pendulum"]
PEER_RECIPE = TASK["fastest_recipe"]
PRESET_FLAG = "--flagfile=pendulum.flags"
WORKER_COUNT = 2
STUDY_TIMEOUT_SECONDS = 240


def run_preset_benchmark(seeds: Sequence[int]) -> Ratios:
    """Times the training command with the unchanged preset, and scores the exported models."""
    runs = []
    for seed in seeds:
        runs.append(train_and_score([PRESET_FLAG, f"--seed={seed}"]))
        print(seed, runs[-1], flush=True)
    seconds = [run["Seconds"] for run in runs]
    scores = [run["Score of the exported model"] for run in runs]
    row = [
        format_median_and_range(seconds, ".1f"),
        format_median_and_range(scores, ".1f"),
        f"{sum(score >= TASK['stop_return'] for score in scores)} of {len(runs)}",
        f"{sum(run['Upright, %'] == 100 for run in runs)} of {len(runs)}",
    ]
    print_table(["Seconds", "Score", "Solved", "Upright in every episode"], [row])
    return {}


def measure_study_seconds(seeds: range) -> float:
    with create_temporary_directory() as study_path:
        command = build_command(
            "tf_eddpg.study",
            PRESET_FLAG,
            *(f"--{name}={value}" for name, value in get_own_settings("pendulum").items()),
            f"--seed={seeds.start}",
            f"--seeds={len(seeds)}",
            "--arm=E-DDPG",
            f"--workers={WORKER_COUNT}",
            f"--study_dir={study_path}",
        )
        return run_process(command).seconds


def measure_peer_study_seconds(peers_python: str, seeds: range) -> float:
    commands = [
        pin_to_core(core, build_peer_command(peers_python, PEER_RECIPE, seeds[core::WORKER_COUNT]))
        for core in range(min(WORKER_COUNT, len(seeds)))
    ]
    with ThreadPoolExecutor(WORKER_COUNT) as executor:
        return measure_seconds(lambda: list(executor.map(run_process, commands)))


def run_study_benchmark(peers_python: str, seeds: range) -> Ratios:
    """Times a study in which each seed stops at its first solved evaluation."""
    peer_seconds, own_seconds = run_interleaved(
        {
            "peer": partial(measure_peer_study_seconds, peers_python, seeds),
            "tf-eddpg": partial(measure_study_seconds, seeds),
        },
        STUDY_TIMEOUT_SECONDS,
    ).values()
    ratio = median(peer_seconds) / median(own_seconds)
    title = f"Pendulum study of {len(seeds)} seeds"
    cells = [format_median_and_range(seconds, ".1f") for seconds in (peer_seconds, own_seconds)]
    print_table(
        ["Seconds", "Rounds", RECIPES[PEER_RECIPE]["title"], "tf-eddpg", "Speedup"],
        [[title, len(own_seconds), *cells, f"{ratio:.2f}x"]],
    )
    return {f"{title}, vs SBX": ratio}
