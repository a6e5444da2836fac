"""Trains, exports and serves five plants with a known optimum, with default settings.

Usage: python -m benchmarks.default_settings [FIRST_SEED]
"""

import sys
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from benchmarks.common import FIRST_SEED, create_temporary_directory, print_table
from benchmarks.plants import PLANT_IDS, Plant
from export import export_policy
from serving import run_controller
from tf_eddpg import train_policy
from tf_eddpg.evaluation.rollout import SCORE_EPISODES, SCORE_SEED

SEED_COUNT = 3


def get_midpoint_action(plant: Plant) -> np.ndarray:
    return (plant.action_space.low + plant.action_space.high) / 2


def score_baseline(env_id: str, compute_action: Callable[[Plant], np.ndarray]) -> float:
    """Returns the mean return of a controller that reads the plant's state directly."""
    env, reward_sum = gym.make(env_id, disable_env_checker=True), 0.0
    for seed in range(SCORE_SEED, SCORE_SEED + SCORE_EPISODES):
        env.reset(seed=seed)
        is_done = False
        while not is_done:
            action = compute_action(env.unwrapped).astype(env.action_space.dtype)
            _, reward, terminated, truncated, _ = env.step(action)
            reward_sum += float(reward)
            is_done = terminated or truncated
    return reward_sum / SCORE_EPISODES


def train_and_score(env_id: str, seed: int) -> float:
    with create_temporary_directory() as directory:
        run = train_policy(env=env_id, seed=seed, run_dir=directory / "run", progress=False)
        model = export_policy(run, directory / "actor.onnx")
        report = run_controller(
            model, env=env_id, realtime=False, episodes=SCORE_EPISODES, seed=SCORE_SEED
        )
    return report.mean_return


def main(first_seed: int = FIRST_SEED) -> None:
    rows = []
    for env_id in PLANT_IDS:
        scores = [train_and_score(env_id, first_seed + index) for index in range(SEED_COUNT)]
        midpoint_score = score_baseline(env_id, get_midpoint_action)
        optimal_score = score_baseline(env_id, lambda plant: plant.compute_optimal_action())
        normalized_score = (min(scores) - midpoint_score) / (optimal_score - midpoint_score)
        rows.append(
            [
                env_id.partition(":")[2],
                f"{midpoint_score:.4g}",
                f"{optimal_score:.4g}",
                ", ".join(f"{score:.4g}" for score in scores),
                f"{normalized_score:.1%}",
            ]
        )
    print_table(["Plant", "Midpoint action", "Optimum", "Scores", "Lowest normalized score"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
