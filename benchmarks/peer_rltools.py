"""RLtools' SAC and TD3 as a peer learner.

RLtools compiles one C++ module for each combination of settings and environment sizes, and caches
it in the temporary directory. The first construction of a learner fills that cache.
"""

import ctypes
import hashlib
import os
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
import rltools
from numpy.typing import NDArray

from benchmarks.recipes import Recipe

# Small matrix products are fastest on one thread. The library reads these when it is loaded.
BLAS_ENVIRONMENT = {"MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class UnitActionEnv(gym.ActionWrapper):
    """Maps actions from [-1, 1] to the bounds, with less overhead than `RescaleAction`."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        low, high = env.action_space.low, env.action_space.high
        self._center, self._scale = (high + low) / 2, (high - low) / 2
        self.action_space = gym.spaces.Box(-1, 1, low.shape)

    def action(self, action: NDArray[Any]) -> NDArray[Any]:
        return self._center + self._scale * action


def load_libpython() -> None:
    """Loads the library that RLtools links against, which may be outside the loader's path."""
    directory, version = sysconfig.get_config_vars("LIBDIR", "VERSION")
    ctypes.CDLL(str(Path(directory, f"libpython{version}.so")))


def compile_module(recipe: Recipe, env: gym.Env) -> ModuleType:
    """Returns the training module for `env`. Compilation fails if no BLAS is installed."""
    os.environ.update(BLAS_ENVIRONMENT)
    load_libpython()
    sizes = env.observation_space.shape, env.action_space.shape, env.spec.max_episode_steps
    cache_key = repr((sorted(recipe["settings"].items()), sizes))
    return getattr(rltools, recipe["algorithm"])(
        lambda: env,
        interface_name=hashlib.sha256(cache_key.encode()).hexdigest()[:16],
        enable_evaluation=False,
        force_blas=True,
        **recipe["settings"],
    )


class RltoolsLearner:
    def __init__(self, recipe: Recipe, env: gym.Env, seed: int) -> None:
        self._env = UnitActionEnv(env)
        self._env.reset(seed=seed)  # RLtools resets without a seed
        self._state = compile_module(recipe, self._env).State(seed)

    def train(self, step_count: int) -> None:
        for _ in range(step_count):
            if self._state.step():
                raise ValueError("the run has more steps than the recipe's STEP_LIMIT")

    def predict(self, observations: NDArray[Any]) -> NDArray[Any]:
        actions = [self._state.action(row) for row in observations.astype(np.float32)]
        return self._env.action(np.array(actions))
