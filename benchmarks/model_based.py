"""Measures how many steps of the plant model-based training needs.

Usage: python -m benchmarks.model_based --scenario=furuta --seed=100 --seeds=5

Training flags change the scenario's settings, for example --nomodel_based --updates_per_step=8.
After each evaluation the run's best policy is scored on a separate instance of the true plant.
That scoring only ends the measurement: the run does not see it, and its time is not counted.
"""

import csv
import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.common import create_temporary_directory
from benchmarks.suite.references import read_scale
from benchmarks.suite.tasks import CURVE_EPISODES, select_tasks
from serving.common.command import run_command
from serving.common.settings import Settings, setting
from tf_eddpg import Config, evaluate_policy, train_policy
from tf_eddpg.config import FLAGFILES
from tf_eddpg.envs.furuta import FurutaPendulum
from tf_eddpg.evaluation.rollout import Score
from tf_eddpg.training.callbacks import Progress

FURUTA = "tf_eddpg.envs:Furuta-v0"
PID_PLANT = "benchmarks.suite:BallAndBeam-v0"
PENDULUM_SOLVED_RETURN = -138.3
SUITE_THRESHOLD = 0.9
LOG_SECONDS = 60
RIG_PARAMETERS = ("pendulum_length", "pendulum_mass", "arm_mass", "motor_constant")
MAX_FAILING_UPRIGHT_SHARE = 0.5


@dataclass(frozen=True)
class ScenarioSettings(Settings):
    scenario: str = setting(
        "furuta", "furuta, pendulum, adaptation, pid_log, or the name of a task of the suite."
    )
    seeds: int = setting(5, "Runs, with consecutive seeds from --seed.", low=1)


class Criterion(NamedTuple):
    episode_count: int
    is_met: Callable[[Score], bool]


UPRIGHT = Criterion(10, lambda score: score.upright == 1)


def measure_steps(config: Config, criterion: Criterion, env: Any = None) -> str:
    """Trains until the best policy meets `criterion` on the true plant, or the run ends."""
    scores: list[Score] = []
    scoring_seconds = 0.0

    def is_solved(progress: Progress) -> bool:
        nonlocal scoring_seconds
        if not progress.evaluation:
            return False
        start_time = time.perf_counter()
        scores.append(evaluate_policy(path, env or config.env, episodes=criterion.episode_count))
        scoring_seconds += time.perf_counter() - start_time
        return criterion.is_met(scores[-1])

    with create_temporary_directory() as path:
        run = train_policy(config, env=env, run_dir=path, callback=is_solved)
    outcome = "solved at" if criterion.is_met(scores[-1]) else "not solved in"
    seconds = run.summary["seconds"] - scoring_seconds
    returns = " ".join(f"{score.mean_return:.4g}" for score in scores)
    return f"{outcome} {run.summary['steps']} steps, {seconds:.0f} s; returns {returns}"


def create_mismatched_furuta(factors: Sequence[float]) -> gym.Env[Any, Any]:
    """A rig with a dead band of 0.5 V, whose `RIG_PARAMETERS` are `factors` times the nominal."""
    rig = FurutaPendulum(dead_band=0.5)
    for name, factor in zip(RIG_PARAMETERS, factors, strict=True):
        setattr(rig, name, factor * getattr(rig, name))
    return gym.wrappers.TimeLimit(rig, 200)


def measure_adaptation(config: Config) -> str:
    """Adapts to the first rig, in a seeded random order, on which the simulator's policy fails."""
    all_factors = list(itertools.product((0.7, 1.3), repeat=len(RIG_PARAMETERS)))
    with create_temporary_directory() as path:
        simulator_run = train_policy(env=FURUTA, seed=config.seed, run_dir=path, progress=False)
        for factors in np.random.default_rng(config.seed).permutation(all_factors).tolist():
            create_rig = partial(create_mismatched_furuta, factors)
            before = evaluate_policy(simulator_run, create_rig, episodes=UPRIGHT.episode_count)
            if before.upright <= MAX_FAILING_UPRIGHT_SHARE:
                result = measure_steps(config.replace(init_from=path), UPRIGHT, create_rig)
                scores = f"return {before.mean_return:.4g}, upright {before.upright:.0%}"
                return f"factors {factors}; before: {scores}; {result}"
    return "the simulator's policy fails on no rig"


class DetunedPid:
    """Too little damping and too much integral action, so the ball oscillates."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._integral = 0.0

    def act(self, observation: Any) -> Any:
        position, speed, _, set_point = observation
        self._integral += 0.05 * (position - set_point)
        tilt = 0.6 * (position - set_point) + 0.15 * speed + 0.2 * self._integral
        return np.clip([tilt], -0.3, 0.3)


def compute_tracking_reward(observation: Any, action: Any, next_observation: Any) -> float:
    return math.exp(-5 * abs(next_observation[0] - next_observation[3]) - action[0] ** 2)


def write_pid_log(path: Path, seed: int) -> None:
    env, controller = gym.make(PID_PLANT), DetunedPid()
    period, episode = env.get_wrapper_attr("dt"), 0
    observation, _ = env.reset(seed=seed)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["time", "episode", *(f"observation_{i}" for i in range(4)), "action"])
        for step in range(round(LOG_SECONDS / period)):
            action = controller.act(observation)
            writer.writerow([round(step * period, 6), episode, *observation, action[0]])
            observation, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                observation, episode = env.reset()[0], episode + 1
                controller.reset()


def measure_pid_log(config: Config) -> str:
    """The cost is the time limit minus the return, because the reward is at most 1."""
    with create_temporary_directory() as directory:
        write_pid_log(directory / "pid.csv", config.seed)
        run = train_policy(
            config,
            logs=directory / "pid.csv",
            reward_function=compute_tracking_reward,
            action_low=-0.3,
            action_high=0.3,
            run_dir=directory / "run",
        )
        costs = [
            100 - evaluate_policy(run, PID_PLANT, baseline=baseline).mean_return
            for baseline in (None, DetunedPid)
        ]
    ratio, seconds = costs[0] / costs[1], run.summary["seconds"]
    return f"cost {costs[0]:.1f}, against the PID's {costs[1]:.1f}: {ratio:.2f}x; {seconds:.0f} s"


def run_scenario(name: str, config: Config) -> str:
    if name == "furuta":
        return measure_steps(config.replace(env=FURUTA), UPRIGHT)
    if name == "pendulum":
        criterion = Criterion(100, lambda score: score.mean_return >= PENDULUM_SOLVED_RETURN)
        return measure_steps(config.replace(env="Pendulum-v1"), criterion)
    if name == "adaptation":
        return measure_adaptation(config)
    if name == "pid_log":
        return measure_pid_log(config)
    (task,) = select_tasks([name])
    scale = read_scale(task, CURVE_EPISODES)
    assert scale, f"{name} has no reference score"
    criterion = Criterion(
        CURVE_EPISODES, lambda score: scale.normalize(score.mean_return) >= SUITE_THRESHOLD
    )
    return measure_steps(config.replace(env=task.env_id), criterion)


def main(settings: ScenarioSettings, base: Config) -> None:
    base = base.inherit(Config(model_based=True, progress=False), ["model_based", "progress"])
    for seed in range(base.seed, base.seed + settings.seeds):
        result = run_scenario(settings.scenario, base.replace(seed=seed))
        print(f"{settings.scenario}, seed {seed}: {result}", flush=True)


if __name__ == "__main__":
    run_command(__doc__, [ScenarioSettings, Config], main, FLAGFILES)
