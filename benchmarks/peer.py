"""Measures a peer library. It runs in the peers' environment, which has no TensorFlow.

Usage: python -m benchmarks.peer RECIPE SEED[,SEED...] [OVERRIDES]

Prints one JSON line for each seed. Recipes are in peers.toml, and OVERRIDES is a JSON object.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from benchmarks.recipes import RECIPES, Recipe, merge_recipes
from benchmarks.resources import get_peak_megabytes, measure_seconds

if TYPE_CHECKING:
    from benchmarks.peer_sb3 import Sb3Learner

SCORE_SEED = 10_000
SCORE_EPISODES = 100

type Json = dict[str, Any]


class Learner(Protocol):
    def train(self, step_count: int) -> None:
        """Continues training for `step_count` environment steps."""

    def predict(self, observations: NDArray[Any]) -> NDArray[Any]:
        """Returns the noise-free actions for a batch of observations, in the plant's units."""


def make_env(recipe: Recipe, max_episode_steps: int | None = None) -> gym.Env:
    return gym.make(recipe["env"], max_episode_steps=max_episode_steps, disable_env_checker=True)


def build_learner(recipe: Recipe, seed: int) -> Learner:
    """Imports only the recipe's library, because the import counts in its time to solve."""
    make_training_env = partial(make_env, recipe, recipe.get("restart_every"))
    if recipe["library"] == "rltools":
        from benchmarks.peer_rltools import RltoolsLearner

        return RltoolsLearner(recipe, make_training_env(), seed)
    from benchmarks.peer_sb3 import Sb3Learner

    return Sb3Learner(recipe, make_training_env, seed)


def evaluate_learner(learner: Learner, envs: list[gym.Env]) -> float:
    """Returns the mean noise-free return. The actions of all episodes are computed in one batch."""
    observations = np.stack([env.reset(seed=SCORE_SEED + i)[0] for i, env in enumerate(envs)])
    reward_sum, active_indices = 0.0, set(range(len(envs)))
    while active_indices:
        actions = learner.predict(observations)
        for index in sorted(active_indices):
            observations[index], reward, terminated, truncated, _ = envs[index].step(actions[index])
            reward_sum += float(reward)
            if terminated or truncated:
                active_indices.remove(index)
    return reward_sum / len(envs)


def measure_learning_curve(recipe: Recipe, learner: Learner) -> Json:
    """Trains until `total_steps`, `stop_return`, or the first evaluation after `deadline`.

    `deadline` and the returned `end_time` are Unix times, which other processes can compare.
    """
    envs = [make_env(recipe) for _ in range(recipe["eval_episodes"])]
    curve: list[tuple[int, float]] = []
    interval = recipe["eval_every"]
    for step_count in range(interval, recipe["total_steps"] + 1, interval):
        learner.train(interval)
        mean_return = round(evaluate_learner(learner, envs), 4)
        curve.append((step_count, mean_return))
        is_solved = mean_return >= recipe.get("stop_return", np.inf)
        if is_solved or time.time() >= recipe.get("deadline", np.inf):
            break
    return {"curve": curve, "end_time": time.time()}


def measure_throughput(recipe: Recipe, learner: Learner) -> Json:
    learner.train(recipe["untimed_steps"])
    seconds = measure_seconds(lambda: learner.train(recipe["timed_steps"]))
    return {"steps_per_second": recipe["timed_steps"] / seconds, "megabytes": get_peak_megabytes()}


def measure_predict_latency(recipe: Recipe, learner: Learner) -> Json:
    observation, durations = make_env(recipe).observation_space.sample(), []
    for _ in range(recipe["call_count"]):
        start_time = time.perf_counter()
        learner.predict(observation)
        durations.append(time.perf_counter() - start_time)
    return {"median_seconds": float(np.median(durations))}


def measure_operation_latency(recipe: Recipe, learner: Sb3Learner) -> Json:
    learner.train(recipe["total_steps"])
    envs = [make_env(recipe) for _ in range(SCORE_EPISODES)]
    evaluate_learner(learner, envs)  # excludes compilation from the measurement
    with tempfile.TemporaryDirectory() as directory:
        return {
            "evaluate": measure_seconds(lambda: evaluate_learner(learner, envs)),
            "save_checkpoint": measure_seconds(lambda: learner.save_checkpoint(Path(directory))),
            "load_checkpoint": measure_seconds(lambda: learner.load_checkpoint(Path(directory))),
        }


MEASUREMENTS: dict[str, Callable[[Recipe, Any], Json]] = {
    "none": lambda recipe, learner: {},  # only builds the learner, which fills its caches
    "learning_curve": measure_learning_curve,
    "throughput": measure_throughput,
    "predict_latency": measure_predict_latency,
    "operation_latency": measure_operation_latency,
}


def main(recipe_name: str, seeds: str, overrides: str = "{}") -> None:
    recipe = merge_recipes(RECIPES[recipe_name], json.loads(overrides))
    measure = MEASUREMENTS[recipe.get("measurement", "learning_curve")]
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as output:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # RLtools logs to stdout from C++
        for seed in map(int, seeds.split(",")):
            results = measure(recipe, build_learner(recipe, seed))
            record = {"env": recipe["env"], "recipe": recipe_name, "seed": seed, **results}
            print(json.dumps(record), file=output, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
