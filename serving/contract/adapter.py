"""The one adapter through which training, evaluation, export and serving read an environment."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

from serving.common.errors import UserError, describe_error
from serving.contract.global_rng import GlobalRngIsolation
from serving.contract.spaces import (
    ActionConverter,
    Array,
    deserialize_space,
    flatten_observation,
    get_flat_bounds,
    get_type_name,
    serialize_space,
)

Env = gym.Env[Any, Any]
type Info = dict[str, Any]
type StepResult = tuple[Array, float, bool, bool, Info]

FALLBACK_EPISODE_STEPS = 10_000
FALLBACK_LIMIT_MESSAGE = (
    f"The environment has no time limit, so an episode was truncated at "
    f"{FALLBACK_EPISODE_STEPS:,} steps. Train with --max_episode_steps to set the limit."
)
# Keys of `info`. An environment with a masked or noisy reward reports the true one in the first.
SCORED_REWARD_KEY = "scored_reward"
FALLBACK_LIMIT_KEY = "reached_fallback_limit"
# A real plant sets the first if a step spans a fault or a missed tick, so that it is no transition,
# and the second to the flat action that was sent if a limit changed it.
FAULTY_STEP_KEY = "is_faulty"
APPLIED_ACTION_KEY = "applied_action"

RESET_FIELDS = ("observation", "info")
STEP_FIELDS = ("observation", "reward", "terminated", "truncated", "info")
# `gymnasium.make` adds these. They would hide malformed results behind unpacking errors.
REPLACED_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)

logger = logging.getLogger(__name__)


def iterate_layers(env: Env) -> Iterator[Env]:
    """Yields the wrappers of `env`, outermost first, and then the unwrapped environment."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


class EnvAdapter(gym.Wrapper[Array, Array, Any, Any]):
    """Presents any supported environment with flat arrays and plain Python scalars.

    Observations are new float64 vectors, and actions are flat vectors in the environment's units.
    An exception or a malformed result from the environment becomes a `UserError`.

    Attributes:
        env: The user's environment, with its own spaces.
        time_limit: Steps after which an episode is truncated, or None if there is no limit.
        flattened_space: The space whose order of Dict keys the flat observation follows.
    """

    def __init__(self, env: Env, max_episode_steps: int | None = None) -> None:
        """`max_episode_steps` replaces the environment's own time limits, longer or shorter."""
        env, own_limit = _remove_outer_wrappers(env)
        if max_episode_steps:
            _remove_inner_time_limits(env)
        super().__init__(env)
        self.time_limit = max_episode_steps or own_limit
        has_inner_limit = any(isinstance(x, wrappers.TimeLimit) for x in iterate_layers(env))
        self._fallback_limit = (
            None if self.time_limit or has_inner_limit else FALLBACK_EPISODE_STEPS
        )

        observations, actions = _get_spaces(env)
        self.flattened_space = deserialize_space(serialize_space(observations))
        self._flat_shape = observations.shape if isinstance(observations, spaces.Box) else None
        action_bounds = get_flat_bounds(actions)
        self._convert_action = ActionConverter(actions.shape, actions.dtype, action_bounds)
        self.observation_space = _create_box(get_flat_bounds(observations))
        self.action_space = _create_box(action_bounds)

        self._global_rng = GlobalRngIsolation()
        self._step_count = 0
        self._was_reset = False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        if seed is not None and self._global_rng.is_enabled:
            self._global_rng.seed(seed)
        result = self._call("reset", lambda: self.env.reset(seed=seed))
        self._step_count, self._was_reset = 0, True
        _check_field_count("reset", result, RESET_FIELDS)
        return self._flatten(result[0]), _to_info(result[1])

    def step(self, action: Array) -> StepResult:
        result = self._call("step", self.env.step, self._convert_action(action))
        if type(result) is not tuple or len(result) != len(STEP_FIELDS):
            _check_field_count("step", result, STEP_FIELDS)
        observation, reward, terminated, truncated, info = result
        reward = float(reward) if isinstance(reward, float) else _to_scalar(reward, "reward", float)
        if type(terminated) is not bool:
            terminated = _to_scalar(terminated, "terminated", bool)
        if type(truncated) is not bool:
            truncated = _to_scalar(truncated, "truncated", bool)
        if type(info) is not dict or SCORED_REWARD_KEY in info:
            info = _to_info(info)

        self._step_count += 1
        if self._step_count == self.time_limit:
            truncated = True
        elif self._step_count == self._fallback_limit and not (terminated or truncated):
            truncated, info = True, info | {FALLBACK_LIMIT_KEY: True}
        return self._flatten(observation), reward, terminated, truncated, info

    def close(self) -> None:
        """Logs a failure instead of raising it, which would hide a result or an earlier error."""
        try:
            self.env.close()
        except Exception as error:
            if self._was_reset:  # an environment that connects in `reset` has nothing to close yet
                logger.warning("The environment failed in close: %s", describe_error(error))

    def _call(self, name: str, method: Callable[..., Any], *arguments: Array) -> Any:
        try:
            if not self._global_rng.is_enabled:
                return method(*arguments)
            with self._global_rng.activate():
                return method(*arguments)
        except UserError:
            raise
        except Exception as error:
            message = f"the environment failed in {name}: {describe_error(error)}"
            if isinstance(error, ValueError) and "values to unpack" in str(error):
                fields = RESET_FIELDS if name == "reset" else STEP_FIELDS
                message += f"; {name}() must return ({', '.join(fields)})"
            raise UserError(message) from error

    def _flatten(self, observation: Any) -> Array:
        if (
            type(observation) is np.ndarray
            and observation.shape == self._flat_shape
            and observation.dtype.kind == "f"
        ):
            return observation.astype(np.float64).ravel()
        field = "the environment's observation"
        return flatten_observation(self.flattened_space, observation, field).astype(np.float64)


def _create_box(bounds: Array) -> spaces.Box:
    return spaces.Box(bounds[0], bounds[1], dtype=np.float64)


def _remove_outer_wrappers(env: Env) -> tuple[Env, int | None]:
    """Returns `env` without its outer `REPLACED_WRAPPERS`, and their shortest time limit."""
    limits = []
    while isinstance(env, REPLACED_WRAPPERS) and type(env) in REPLACED_WRAPPERS:
        if isinstance(env, wrappers.TimeLimit):
            limits.append(env._max_episode_steps)  # `spec` has it only for a registered environment
        env = env.env
    return env, min(limits, default=None)


def _remove_inner_time_limits(env: Env) -> None:
    for layer in iterate_layers(env):
        while isinstance(layer, gym.Wrapper) and type(layer.env) is wrappers.TimeLimit:
            layer.env = layer.env.env


def _get_spaces(env: Env) -> tuple[spaces.Space[Any], spaces.Box]:
    for name in ("observation_space", "action_space"):
        if getattr(env, name, None) is None:
            raise UserError(f"the environment {type(env.unwrapped).__name__} has no {name}")
    actions = env.action_space
    if not isinstance(actions, spaces.Box) or actions.dtype.kind != "f":
        raise UserError(
            f"the action space {actions} of type {get_type_name(actions)} is not supported; "
            "it must be a gymnasium.spaces.Box of floats"
        )
    return env.observation_space, actions


def _check_field_count(method_name: str, result: object, fields: tuple[str, ...]) -> None:
    if not isinstance(result, tuple | list):
        actual = f"a {get_type_name(result)}"
    elif len(result) != len(fields):
        actual = f"{len(result)} values"
    elif isinstance(result[-1], float | np.floating | np.ndarray):
        actual = f"a {get_type_name(result[-1])} as info"
    else:
        return
    raise UserError(
        f"the environment's {method_name}() must return {len(fields)} values "
        f"({', '.join(fields)}), but returned {actual}"
    )


def _to_scalar[T: (float, bool)](value: Any, field: str, scalar_type: type[T]) -> T:
    try:
        return scalar_type(np.asarray(value).item())
    except TypeError, ValueError:
        raise UserError(
            f"the environment's {field} must be a single {scalar_type.__name__}, not {value!r:.60}"
        ) from None


def _to_info(value: object) -> Info:
    info = dict(value) if isinstance(value, Mapping) else {}
    if SCORED_REWARD_KEY in info:
        field = f"info[{SCORED_REWARD_KEY!r}]"
        info[SCORED_REWARD_KEY] = _to_scalar(info[SCORED_REWARD_KEY], field, float)
    return info
