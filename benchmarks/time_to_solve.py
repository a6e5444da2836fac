"""Wall time from process start to the first solved evaluation, on five tasks of the control suite.

tf-eddpg's defaults run beside each peer's best single recipe, with the same evaluations. Runs
accumulate in a file, and the tables cover all of its seeds. RLtools' compilation is not timed.
"""

import csv
import math
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.common import (
    FIRST_SEED,
    Ratios,
    build_command,
    build_peer_command,
    create_temporary_directory,
    format_median_and_range,
    print_table,
    read_json_output,
    run_process,
)
from benchmarks.recipes import RECIPES
from benchmarks.records import Record, read_records, store_record
from benchmarks.sample_efficiency import get_steps_to_solve
from benchmarks.suite.compare import SCORE_THRESHOLD, STEPS_COLUMN
from benchmarks.suite.estimates import INTERVAL_NOTE, estimate_ratio, format_estimate
from benchmarks.suite.peers import compute_stop_return, store_peer_curve
from benchmarks.suite.tasks import TASKS_BY_ENV_ID, Task, select_tasks
from tf_eddpg.evaluation.rollout import SCORE_SEED

TASK_NAMES = ("CartPoleSwingUp", "Furuta", "PlanarQuadrotor", "TwoLinkArm", "BallAndBeam")
TIMEOUT_SECONDS = 60
PROTOCOL = RECIPES["suite_protocol"]
OWN_RECIPE = "defaults"
PEERS_BY_RECIPE = {"suite_sbx_fastest": "SBX", "suite_rltools_fastest": "RLtools"}
LEARNERS_BY_RECIPE = {OWN_RECIPE: "tf-eddpg"} | PEERS_BY_RECIPE
# How a ratio is qualified, by whether its numerator and its denominator are lower bounds.
BOUND_NOTES = {
    (False, False): "",
    (True, False): " (lower bound)",
    (False, True): " (upper bound)",
    (True, True): " (both sides capped)",
}

type RunsByTask = dict[str, list[Record]]


def train_defaults(task: Task, seed: int) -> Record:
    """Runs the training command. Returns the same keys as the peers' `learning_curve`."""
    with create_temporary_directory() as run_path:
        settings = {
            "env": task.env_id,
            "seed": seed,
            "stop_return": compute_stop_return(task),
            "eval_every": PROTOCOL["eval_every"],
            "eval_episodes": PROTOCOL["eval_episodes"],
            "eval_seed": SCORE_SEED,
            "run_dir": run_path,
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        start_time = time.time()
        run_process(build_command("tf_eddpg.train", *flags))
        log_path = run_path / "evaluations.csv"  # each row is written when its evaluation ends
        rows = csv.DictReader(log_path.read_text(encoding="utf-8").splitlines())
        return {
            "curve": [(int(row["steps"]), float(row["mean_return"])) for row in rows],
            "start_time": start_time,
            "end_time": log_path.stat().st_mtime,
        }


def train_peer(peers_python: str, recipe_name: str, task: Task, seed: int) -> Record:
    overrides = {"env": task.env_id, "stop_return": compute_stop_return(task)}
    if RECIPES[recipe_name]["library"] == "rltools":  # compiles, unless the module is cached
        run_process(build_peer_command(peers_python, recipe_name, measurement="none", **overrides))
    start_time = time.time()
    deadline = start_time + TIMEOUT_SECONDS
    command = build_peer_command(peers_python, recipe_name, [seed], deadline=deadline, **overrides)
    return read_json_output(command) | {"start_time": start_time}


def measure_run(peers_python: str, recipe_name: str, task: Task, seed: int) -> Record:
    """Returns the run's record. Its `seconds` are `TIMEOUT_SECONDS` if it did not solve `task`."""
    if recipe_name == OWN_RECIPE:
        result = train_defaults(task, seed)
    else:
        result = train_peer(peers_python, recipe_name, task, seed)
    process_seconds = time.time() - result["start_time"]
    seconds = result["end_time"] - result["start_time"]
    step_count = get_steps_to_solve(result["curve"], compute_stop_return(task))
    is_solved = math.isfinite(step_count) and seconds <= TIMEOUT_SECONDS
    return {
        "env": task.env_id,
        "recipe": recipe_name,
        "seed": seed,
        "is_solved": is_solved,
        "seconds": round(seconds, 2) if is_solved else TIMEOUT_SECONDS,
        "process_seconds": round(process_seconds, 2),
        "steps": step_count if is_solved else None,
        "curve": result["curve"],
    }


def group_runs(records: Sequence[Record]) -> dict[str, RunsByTask]:
    """Returns the runs by recipe and task, for the tasks and seeds that every recipe has run."""
    groups: dict[tuple[str, int], dict[str, Record]] = {}
    for record in records:
        groups.setdefault((record["env"], record["seed"]), {})[record["recipe"]] = record
    runs: dict[str, RunsByTask] = {name: {} for name in LEARNERS_BY_RECIPE}
    for (env_id, _), group in sorted(groups.items()):
        if group.keys() >= runs.keys():
            for name, runs_by_task in runs.items():
                runs_by_task.setdefault(TASKS_BY_ENV_ID[env_id].name, []).append(group[name])
    return runs


def has_capped_run(runs_by_task: RunsByTask) -> bool:
    return any(not run["is_solved"] for runs in runs_by_task.values() for run in runs)


def get_seconds_by_task(runs_by_task: RunsByTask) -> list[list[float]]:
    return [[run["seconds"] for run in runs] for runs in runs_by_task.values()]


def format_runs(runs_by_task: RunsByTask) -> list[str]:
    """Returns the geometric mean of the seconds, the solved count, and the median steps."""
    runs = [run for task_runs in runs_by_task.values() for run in task_runs]
    seconds = geometric_mean(map(geometric_mean, get_seconds_by_task(runs_by_task)))
    return [
        f"{'at least ' if has_capped_run(runs_by_task) else ''}{seconds:.1f}",
        f"{sum(run['is_solved'] for run in runs)} of {len(runs)}",
        format_median_and_range([run["steps"] or math.inf for run in runs], ",.0f"),
    ]


def print_run_table(runs: dict[str, RunsByTask]) -> None:
    rows = [
        [task_name, learner, *format_runs({task_name: runs[name][task_name]})]
        for task_name in runs[OWN_RECIPE]
        for name, learner in LEARNERS_BY_RECIPE.items()
    ]
    rows += [
        ["All", learner, *format_runs(runs[name])] for name, learner in LEARNERS_BY_RECIPE.items()
    ]
    header = ["Task", "Learner", "Seconds, geometric mean", "Solved", f"{STEPS_COLUMN}, median"]
    print_table(header, rows)
    seeds = sorted({run["seed"] for task_runs in runs[OWN_RECIPE].values() for run in task_runs})
    print(
        f"Seeds: {', '.join(map(str, seeds))}. Evaluations of {PROTOCOL['eval_episodes']} episodes "
        f"every {PROTOCOL['eval_every']:,} steps are included, and RLtools' compilation is not. A "
        f"run that does not reach {SCORE_THRESHOLD} within {TIMEOUT_SECONDS} s counts with "
        f"{TIMEOUT_SECONDS} s, a lower bound.\n"
    )


def report_ratios(runs: dict[str, RunsByTask]) -> Ratios:
    """Prints and returns each peer's geometric mean time over tf-eddpg's."""
    own_runs, rows, ratios = runs[OWN_RECIPE], [], {}
    for name, peer in PEERS_BY_RECIPE.items():
        estimate = estimate_ratio(get_seconds_by_task(runs[name]), get_seconds_by_task(own_runs))
        note = BOUND_NOTES[has_capped_run(runs[name]), has_capped_run(own_runs)]
        rows.append([RECIPES[name]["title"], format_estimate(estimate) + note])
        ratios[f"{len(own_runs)} control tasks, vs {peer}{note}"] = estimate.mean
    print_table(["Peer", "Its time over tf-eddpg's"], rows)
    print(INTERVAL_NOTE)
    return ratios


def run_benchmark(
    peers_python: str, seeds: Sequence[int], task_names: Sequence[str], runs_path: Path
) -> Ratios:
    """Runs `seeds`, and replaces their earlier records in `runs_path`."""
    for seed in seeds:
        for task in select_tasks(task_names):
            for recipe_name, learner in LEARNERS_BY_RECIPE.items():
                record = measure_run(peers_python, recipe_name, task, seed)
                store_record(runs_path, record)
                if recipe_name in PEERS_BY_RECIPE and seed >= FIRST_SEED:  # not a tuning seed
                    store_peer_curve(record)
                seconds, _, steps = format_runs({task.name: [record]})
                print(f"{task.name}, seed {seed}, {learner}: {seconds} s, {steps=!s}", flush=True)
    runs = group_runs(read_records(runs_path))
    if not runs[OWN_RECIPE]:
        raise SystemExit(f"{runs_path} has no task and seed with a run of every learner")
    print_run_table(runs)
    return report_ratios(runs)
