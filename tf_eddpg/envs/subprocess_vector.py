"""A `VectorEnv` with one process for each environment, for slow simulators."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from serving.common.errors import SettingError, UserError, wrap_errors
from serving.contract.adapter import Env
from serving.contract.spaces import Array
from tf_eddpg.envs.vector import StepBatch


class _Worker(gym.Wrapper[Any, Any, Any, Any]):
    """Receives every call in its process, and executes those addressed to its own index."""

    def __init__(self, create_env: Callable[[int], Env], env_index: int, parent_pid: int) -> None:
        if os.getpid() != parent_pid:  # the parent handles signals sent to the process group
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        super().__init__(create_env(env_index))
        self._env_index = env_index

    def call_method(self, name: str, arguments_by_env: dict[int, Any]) -> Any:
        if self._env_index not in arguments_by_env:
            return None
        argument = arguments_by_env[self._env_index]
        try:
            if name == "reset":
                return self.env.reset(seed=argument)[0]
            *values, info = self.env.step(argument)
        except UserError as error:
            return error
        # Other values of `info` are never read, and may be large or impossible to pickle.
        return *values, {key: value for key, value in info.items() if np.isscalar(value)}


class SubprocessVectorEnv:
    def __init__(self, create_env: Callable[[int], Env], num_envs: int) -> None:
        if multiprocessing.current_process().daemon:
            raise SettingError(
                "subprocess_envs",
                "cannot start processes inside a daemonic one; turn it off, or start Dask workers "
                "with DASK_DISTRIBUTED__WORKER__DAEMON=False",
            )
        self.num_envs = num_envs
        self._has_pending_call = False
        workers = [partial(_Worker, create_env, index, os.getpid()) for index in range(num_envs)]
        with wrap_errors("cannot start the environment's processes"):
            # Forking a process that runs TensorFlow's threads is not safe.
            self._vector = gym.vector.AsyncVectorEnv(workers, shared_memory=False, context="spawn")

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int]) -> Array:
        return np.array(self._call("reset", dict(zip(env_indices, seeds, strict=True))))

    def step(self, env_indices: Sequence[int], actions: Array) -> StepBatch:
        return StepBatch.stack(self._call("step", dict(zip(env_indices, actions, strict=True))))

    def close(self) -> None:
        if self._has_pending_call:  # a normal close could block forever
            for process in self._vector.processes:
                process.kill()
            self._vector.closed = True
        self._vector.close()

    def _call(self, name: str, arguments_by_env: dict[int, Any]) -> list[Any]:
        self._has_pending_call = True
        with wrap_errors("an environment's process died"):
            results = self._vector.call("call_method", name, arguments_by_env)
        self._has_pending_call = False
        for result in results:
            if isinstance(result, UserError):
                raise result
        return [results[index] for index in arguments_by_env]
