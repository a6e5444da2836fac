"""Trains a preset on several seeds with the training command, and scores the exported models.

Usage: python -m benchmarks.preset_scores PRESET [SEED_COUNT [FLAG...]]
"""

import math
import sys
from collections.abc import Sequence
from itertools import combinations
from statistics import median

from benchmarks.common import (
    FIRST_SEED,
    build_command,
    create_temporary_directory,
    print_table,
    run_process,
)
from export import export_policy
from serving import run_controller
from serving.common.flag_values import parse_flags
from tf_eddpg import Config
from tf_eddpg.api import load_policy
from tf_eddpg.config import FLAGFILES
from tf_eddpg.config.views import PlantConfig
from tf_eddpg.evaluate import EvaluateSettings
from tf_eddpg.evaluation.robustness import parse_plants
from tf_eddpg.evaluation.rollout import SCORE_EPISODES, SCORE_SEED

MIDPOINT_EPISODES = 10


def load_perturbed_plants() -> dict[str, PlantConfig]:
    (settings,) = parse_flags([EvaluateSettings], ["--flagfile=ten_plants.flags"], FLAGFILES)
    return parse_plants(Config(), settings.plant)


def interpolate_plants(first: PlantConfig, second: PlantConfig) -> PlantConfig:
    """Returns the plant halfway between two, with the delay rounded up."""
    delay, noise = (
        (sum(getattr(first, name)) + sum(getattr(second, name))) / 2
        for name in ("action_delay", "sensor_noise")
    )
    factors = {
        name: (first.randomize.get(name, 1) + second.randomize.get(name, 1)) / 2
        for name in first.randomize | second.randomize
    }
    config = Config(action_delay=(math.ceil(delay),), sensor_noise=(noise,), randomize=factors)
    return config.select(PlantConfig)


def train_and_score(flags: Sequence[str]) -> dict[str, float]:
    """Returns one row of the table, by column title."""
    with create_temporary_directory() as directory:
        run_path = directory / "run"
        training = run_process(build_command("tf_eddpg.train", *flags, f"--run_dir={run_path}"))
        model = export_policy(run_path, directory / "actor.onnx")
        report = run_controller(model, episodes=SCORE_EPISODES, seed=SCORE_SEED, realtime=False)
        policy = load_policy(run_path)
    seeds = range(SCORE_SEED, SCORE_SEED + SCORE_EPISODES)
    is_robust_preset = bool(policy.config.action_history)
    plants = load_perturbed_plants()
    scores = {
        name: policy.score(seeds, plant)
        for name, plant in plants.items()
        if is_robust_preset or name == "nominal"
    }
    row = {"Seconds": training.seconds, "Score of the exported model": report.mean_return}
    if not math.isnan(scores["nominal"].upright):
        row["Upright, %"] = 100 * min(score.upright for score in scores.values())
        row["Chatter"] = scores["nominal"].chatter
    if is_robust_preset:
        row["Score, delay 2"] = scores["delay 2"].mean_return
        row["Score, combined"] = scores["combined"].mean_return
        row["Chatter, combined"] = scores["combined"].chatter
        midpoints = [interpolate_plants(*pair) for pair in combinations(plants.values(), 2)]
        midpoint_scores = [policy.score(seeds[:MIDPOINT_EPISODES], plant) for plant in midpoints]
        row["Upright between plants, %"] = 100 * min(score.upright for score in midpoint_scores)
        all_scores = (*scores.values(), *midpoint_scores)
        row["Chatter, worst plant"] = max(score.chatter for score in all_scores)
    return row


def main(preset: str = "", seed_count: str = "10", *extra_flags: str) -> None:
    if not preset:
        sys.exit(__doc__)
    rows = {}
    for seed in range(FIRST_SEED, FIRST_SEED + int(seed_count)):
        rows[seed] = train_and_score([f"--flagfile={preset}.flags", f"--seed={seed}", *extra_flags])
        print(seed, rows[seed], flush=True)
    columns = list(rows[FIRST_SEED])
    rows["median"] = {column: median(row[column] for row in rows.values()) for column in columns}
    cells = [
        [label, *(format(row[name], ".3f" if "Chatter" in name else ".1f") for name in columns)]
        for label, row in rows.items()
    ]
    print_table(["Seed", *columns], cells)


if __name__ == "__main__":
    main(*sys.argv[1:])
