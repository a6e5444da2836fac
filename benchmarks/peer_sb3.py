"""The algorithms of Stable-Baselines3 and SBX, which share one interface, as a peer learner."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common import noise
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.recipes import Recipe

NOISE_CLASSES = {"gaussian": noise.NormalActionNoise, "ou": noise.OrnsteinUhlenbeckActionNoise}


def resolve_policy_kwargs(policy_kwargs: dict[str, Any]) -> dict[str, Any]:
    """Replaces the name in `activation_fn` by the function of `jax.nn`, for SBX."""
    if name := policy_kwargs.get("activation_fn"):
        return policy_kwargs | {"activation_fn": getattr(importlib.import_module("jax.nn"), name)}
    return dict(policy_kwargs)


class Sb3Learner:
    def __init__(self, recipe: Recipe, make_env: Callable[[], gym.Env], seed: int) -> None:
        vector_env = DummyVecEnv([make_env] * recipe.get("num_envs", 1))
        if recipe.get("normalize"):
            vector_env = VecNormalize(vector_env, norm_reward=False)
        settings = dict(recipe["settings"])
        settings["policy_kwargs"] = resolve_policy_kwargs(settings.get("policy_kwargs", {}))
        if recipe.get("noise"):
            mean = np.zeros(vector_env.action_space.shape or ())
            noise_class = NOISE_CLASSES[recipe["noise"]]
            settings["action_noise"] = noise_class(mean, np.full_like(mean, recipe["noise_scale"]))
        algorithm = getattr(importlib.import_module(recipe["library"]), recipe["algorithm"])
        self._model = algorithm("MlpPolicy", vector_env, seed=seed, **settings)
        self._normalizer = self._model.get_vec_normalize_env()

    def train(self, step_count: int) -> None:
        self._model.learn(step_count, reset_num_timesteps=False)

    def predict(self, observations: NDArray[Any]) -> NDArray[Any]:
        if self._normalizer:
            observations = self._normalizer.normalize_obs(observations)
        return self._model.predict(observations, deterministic=True)[0]

    def save_checkpoint(self, directory: Path) -> None:
        self._model.save(directory / "model.zip")
        self._model.save_replay_buffer(directory / "replay.pkl")

    def load_checkpoint(self, directory: Path) -> None:
        model = type(self._model).load(directory / "model.zip")
        model.load_replay_buffer(directory / "replay.pkl")
