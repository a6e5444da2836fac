"""Gymnasium wrappers for sim-to-real training. They take the flat arrays of an `EnvAdapter`."""

import copy
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from serving.common.errors import SettingError, UserError
from serving.common.flag_parsers import suggest_name
from serving.contract.adapter import APPLIED_ACTION_KEY, Env, Info
from serving.contract.interface import PolicyInterface
from serving.contract.spaces import Array
from tf_eddpg.config.views import PerturbationConfig
from tf_eddpg.envs.real_plant.env import RealPlantEnv
from tf_eddpg.seeding import Stream, create_rng

FlatWrapper = gym.Wrapper[Array, Array, Array, Array]


def apply_wrappers(env: Env, interface: PolicyInterface, config: PerturbationConfig) -> Env:
    """Adds the perturbations that `config` enables, and the policy's action history."""
    neutral_action = interface.get_neutral_action()
    if not config.is_nominal:
        if isinstance(env.unwrapped, RealPlantEnv):
            raise UserError("--action_delay, --sensor_noise and --randomize need a simulation")
        rng = np.random.default_rng(0)
        env = DomainRandomization(env, config.randomize, rng)
        env = SensorNoise(env, _get_noise_range(config, interface), rng)
        env = ActionDelay(env, config.action_delay or (0,), neutral_action, rng)
        env = ReseedOnReset(env, rng)
    if interface.action_history:
        env = ActionHistory(env, interface.action_history, neutral_action)
    return env


def _get_noise_range(config: PerturbationConfig, interface: PolicyInterface) -> Array:
    """Returns low and high: `[2]` if all observations share them, else `[2, observation_size]`."""
    if not isinstance(config.sensor_noise, dict):
        return np.resize(config.sensor_noise or (0.0,), 2)
    names = [signal.name for signal in interface.get_observation_signals()]
    std_range = np.zeros((2, len(names)))
    for index, std in resolve_noise_indices(config.sensor_noise, names).items():
        std_range[:, index] = std
    return std_range


def resolve_noise_indices[T](noise: Mapping[str, T], names: Sequence[str]) -> dict[int, T]:
    """Replaces each key of `--sensor_noise`, one of `names` or an index, with its index.

    Raises:
        SettingError: A key is unknown, or two keys refer to the same observation.
    """
    index_by_key = {key: index for index, name in enumerate(names) for key in (name, str(index))}
    noise_by_index: dict[int, T] = {}
    for key, std in noise.items():
        if key not in index_by_key:
            raise SettingError(
                "sensor_noise",
                f"has the key {key!r:.60}, which is neither an index from 0 to {len(names) - 1} "
                f"nor one of {', '.join(names):.200}{suggest_name(key, names)}",
            )
        if (index := index_by_key[key]) in noise_by_index:
            raise SettingError("sensor_noise", f"has two entries for {names[index]!r}")
        noise_by_index[index] = std
    return noise_by_index


class ReseedOnReset(FlatWrapper):
    """Seeds `rng` from each episode's seed, independently of the environment's own generator."""

    def __init__(self, env: Env, rng: np.random.Generator) -> None:
        super().__init__(env)
        self._rng = rng

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        if seed is not None:
            seeded_rng = create_rng(seed, Stream.PERTURBATION)
            self._rng.bit_generator.state = seeded_rng.bit_generator.state
        return self.env.reset(seed=seed)


class ActionDelay(FlatWrapper):
    """Delays actions by a number of steps that is sampled from `delay_range` for each episode."""

    def __init__(
        self,
        env: Env,
        delay_range: tuple[int, ...],
        initial_action: Array,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(env)
        self._delay_range = delay_range
        self._initial_action = initial_action
        self._rng = rng
        self._queue: deque[Array] = deque()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        delay = self._rng.integers(self._delay_range[0], self._delay_range[-1], endpoint=True)
        self._queue = deque([self._initial_action] * delay)
        return self.env.reset(seed=seed)

    def step(self, action: Array) -> Any:
        self._queue.append(action)
        return self.env.step(self._queue.popleft())


class SensorNoise(gym.ObservationWrapper[Array, Array, Array]):
    """Adds Gaussian noise whose standard deviation is sampled from `std_range` for each episode."""

    def __init__(self, env: Env, std_range: Array, rng: np.random.Generator) -> None:
        """`std_range` is low and high: `[2]`, or `[2, observation_size]` for separate samples."""
        super().__init__(env)
        self._std_range = std_range
        self._rng = rng
        self._std: Array = np.zeros(())
        self._has_noise = False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        self._std = np.asarray(self._rng.uniform(self._std_range[0], self._std_range[1]))
        self._has_noise = bool(self._std.any())
        return super().reset(seed=seed)

    def observation(self, observation: Array) -> Array:
        if not self._has_noise:
            return observation
        return observation + self._std * self._rng.standard_normal(len(observation))


class _Parameter(NamedTuple):
    owner: Any
    name: str
    nominal_value: Any

    def scale(self, factor: float) -> None:
        if isinstance(self.nominal_value, np.ndarray):
            # MuJoCo's arrays are views of its model.
            getattr(self.owner, self.name)[...] = self.nominal_value * factor
        else:
            setattr(self.owner, self.name, self.nominal_value * factor)


class DomainRandomization(FlatWrapper):
    """Multiplies attributes of the environment by factors that are sampled for each episode."""

    def __init__(
        self, env: Env, factors: Mapping[str, float | list[float]], rng: np.random.Generator
    ) -> None:
        """`factors` maps a dotted attribute path to a factor, or to a `[low, high]` range."""
        super().__init__(env)
        self._rng = rng
        self._parameters = [_find_parameter(env.unwrapped, path) for path in factors]
        self._factor_ranges = [np.broadcast_to(factor, 2) for factor in factors.values()]

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        self._scale([float(self._rng.uniform(low, high)) for low, high in self._factor_ranges])
        return self.env.reset(seed=seed)

    def close(self) -> None:
        self._scale([1] * len(self._parameters))  # a shared simulator outlives this instance
        self.env.close()

    def _scale(self, factors: list[float]) -> None:
        for parameter, factor in zip(self._parameters, factors, strict=True):
            parameter.scale(factor)
        for owner in {id(item.owner): item.owner for item in self._parameters}.values():
            if type(owner).__name__ == "MjModel" and type(owner).__module__.startswith("mujoco"):
                import mujoco

                mujoco.mj_setConst(owner, mujoco.MjData(owner))  # recomputes derived constants


def _find_parameter(env: Env, path: str) -> _Parameter:
    *parent_names, name = path.split(".")
    is_private = any(part.startswith("_") for part in (*parent_names, name))
    owner: Any = None if is_private else env
    for parent_name in parent_names:
        owner = getattr(owner, parent_name, None)
    value = getattr(owner, name, None)
    is_number = type(value) is int or isinstance(value, float | np.floating)
    if not (is_number or (isinstance(value, np.ndarray) and value.dtype.kind == "f")):
        raise SettingError("randomize", f"names {path!r}, which is not a numeric attribute")
    if not np.any(value):
        raise SettingError("randomize", f"names {path!r}, which is zero, so no factor changes it")
    descriptor = getattr(type(owner), name, None)
    if is_number and isinstance(descriptor, property) and not descriptor.fset:
        raise SettingError("randomize", f"names {path!r}, which is a read-only property")
    return _Parameter(owner, name, copy.copy(value))


class ActionHistory(FlatWrapper):
    """Appends the last `length` actions to the observation, newest first."""

    def __init__(self, env: Env, length: int, initial_action: Array) -> None:
        super().__init__(env)
        self._initial_history = self._history = np.tile(initial_action, length)
        size = gym.spaces.flatdim(env.observation_space) + self._history.size
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        observation, info = self.env.reset(seed=seed)
        self._history = self._initial_history
        return np.concatenate([observation, self._history]), info

    def step(self, action: Array) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        action = info.get(APPLIED_ACTION_KEY, action)
        self._history = np.concatenate([action, self._history[: -len(action)]])
        return np.concatenate([observation, self._history]), reward, terminated, truncated, info
