"""Scores classical controllers and exported policies with the same episodes."""

import time
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import gymnasium as gym
import numpy as np

from benchmarks.common import create_temporary_directory
from benchmarks.suite.controllers import Controller
from benchmarks.suite.tasks import TASKS_BY_ENV_ID, Task
from serving.contract.spaces import Array
from serving.policy import OnnxActor
from tf_eddpg.config import Config
from tf_eddpg.evaluation.rollout import SCORE_SEED, TAIL_STEPS

STEADY_STATE_FRACTION = 0.1


@dataclass(frozen=True)
class ControllerScore:
    """The results on the score seeds. A metric that the plant does not report is None.

    Attributes:
        returns: The return of each episode, without reward noise.
        action_rms: The root mean square action over each episode's last 50 steps.
        upright_share: The share of episodes that are upright for all of their last 50 steps, and
            do not terminate.
        tracking_error: The mean `info["tracking_error"]` over the last 10% of each episode.
    """

    returns: list[float]
    action_rms: float
    upright_share: float | None
    tracking_error: float | None


@dataclass(frozen=True)
class PolicyScore(ControllerScore):
    """The score of an exported policy, and the wall-clock time of its training run."""

    seconds: float
    evaluation_seconds: float


class ExportedController:
    """An ONNX policy without the observation guard, so that every episode has a return."""

    def __init__(self, path: Path) -> None:
        self._actor = OnnxActor(path)

    def reset(self) -> None:
        self._actor.reset()

    def act(self, observation: Array) -> Array:
        action = self._actor.compute_action(observation)
        self._actor.record_action(action)
        return action


def score_controller(task: Task, controller: Controller) -> ControllerScore:
    """Runs `task.episode_count` episodes, with consecutive seeds from `SCORE_SEED`."""
    returns, mean_squares, upright_flags, tracking_errors = [], [], [], []
    with gym.make(task.env_id, disable_env_checker=True) as env:
        for seed in range(SCORE_SEED, SCORE_SEED + task.episode_count):
            observation, _ = env.reset(seed=seed)
            controller.reset()
            actions, infos, episode_return = [], [], 0.0
            terminated = truncated = False
            while not (terminated or truncated):
                actions.append(controller.act(observation))
                observation, reward, terminated, truncated, info = env.step(actions[-1])
                episode_return += float(info.get("scored_reward", reward))
                infos.append(info)
            returns.append(episode_return)
            mean_squares.append(float(np.mean(np.square(actions[-TAIL_STEPS:]))))
            if "upright" in info:
                is_upright = all(entry["upright"] for entry in infos[-TAIL_STEPS:])
                upright_flags.append(is_upright and not terminated)
            if "tracking_error" in info:
                tail = infos[-max(round(STEADY_STATE_FRACTION * len(infos)), 1) :]
                tracking_errors.append(fmean(entry["tracking_error"] for entry in tail))
    return ControllerScore(
        returns=returns,
        action_rms=fmean(mean_squares) ** 0.5,
        upright_share=fmean(upright_flags) if upright_flags else None,
        tracking_error=fmean(tracking_errors) if tracking_errors else None,
    )


def train_and_score(config: Config) -> PolicyScore:
    """Trains in a temporary directory, exports the best policy, and scores the ONNX file."""
    from export import export_policy
    from tf_eddpg import train_policy

    with create_temporary_directory() as directory, chdir(directory):
        start_time = time.perf_counter()
        run = train_policy(config, progress=False)
        seconds = time.perf_counter() - start_time
        model_path = directory / "actor.onnx"
        export_policy(run, model_path)
        score = score_controller(TASKS_BY_ENV_ID[config.env], ExportedController(model_path))
    return PolicyScore(
        **vars(score), seconds=seconds, evaluation_seconds=run.summary["evaluation_seconds"]
    )
