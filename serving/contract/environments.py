"""Creates environments by id, class or function. Imports no module that only a file names."""

import contextlib
import inspect
import re
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from serving.common.errors import UserError, wrap_errors
from serving.common.imports import import_user_module
from serving.contract.adapter import Env, EnvAdapter
from serving.contract.gif_recorder import DEFAULT_RENDER_FPS
from serving.contract.global_rng import GlobalRngIsolation
from serving.contract.interface import PolicyInterface
from serving.contract.metadata import OMITTED_PATH
from serving.contract.spaces import (
    deserialize_space,
    get_space_structure,
    get_type_name,
    serialize_space,
)

EnvSource = str | Callable[..., Env]

BUILTIN_ENV_MODULE = "tf_eddpg.envs"


def make_env(
    source: EnvSource,
    env_kwargs: dict[str, Any],
    max_episode_steps: int | None,
    render_mode: str | None = None,
    constructor_seed: int = 0,
) -> EnvAdapter:
    """Creates and adapts an environment.

    Args:
        source: A Gymnasium id; `module:Id`, `module:Class` or `path/file.py:Class`; or a function.
        env_kwargs: Constructor arguments.
        max_episode_steps: Replaces the environment's time limit.
        render_mode: The Gymnasium render mode that the environment must have.
        constructor_seed: Seeds `np.random` and `random` while the constructor runs.

    Raises:
        UserError: The environment cannot be created, or is not supported.
    """
    if not isinstance(source, str) and not callable(source):
        raise UserError("env must be an environment id, or a function that returns an environment")
    name = source if isinstance(source, str) else getattr(source, "__name__", "function")
    with wrap_errors(f"cannot make the environment {name!r}"):
        resolved = _resolve_source(source) if isinstance(source, str) else source
        with GlobalRngIsolation(constructor_seed).activate():
            env = _construct_env(resolved, env_kwargs, render_mode)
        try:
            return EnvAdapter(env, max_episode_steps)
        except Exception:
            _close_quietly(env)
            raise


def _resolve_source(source: str) -> EnvSource:
    """Imports the module in `source`. Returns a registered id, or the module's attribute."""
    module_name, _, name = source.rpartition(":")
    if not module_name:
        return source
    attribute = getattr(import_user_module(module_name), name, None)
    # A user's class `Pendulum` takes precedence over Gymnasium's, but not over their own id.
    is_registered_by_user = any(
        spec.name == name and not str(spec.entry_point).startswith("gymnasium.")
        for spec in gym.registry.values()
    )
    if callable(attribute) and not is_registered_by_user:
        factory: Callable[..., Env] = attribute
        return factory
    if name.isidentifier() and not any(spec.name == name for spec in gym.registry.values()):
        raise UserError(f"{module_name} has no class, function or registered id named {name!r}")
    return name


def _construct_env(source: EnvSource, env_kwargs: dict[str, Any], render_mode: str | None) -> Env:
    if render_mode == "human" and _renders_only_arrays(source):
        env = _construct_env(source, env_kwargs, "rgb_array")
        render_fps = env.metadata.get("render_fps") or DEFAULT_RENDER_FPS  # the window needs one
        env.metadata = {**env.metadata, "render_fps": render_fps}
        return gym.wrappers.HumanRendering(env)
    render_kwargs: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
    if isinstance(source, str):
        return gym.make(source, **{"disable_env_checker": True} | env_kwargs | render_kwargs)
    if render_mode and "render_mode" in inspect.signature(source).parameters:
        spec = EnvSpec("UserEnvironment", source, disable_env_checker=True)
        return gym.make(spec, **env_kwargs | render_kwargs)
    env = source(**env_kwargs)
    if not isinstance(env, gym.Env):
        is_legacy = any(re.match(r"gym(\.|$)", base.__module__) for base in type(env).__mro__)
        hint = "port it from the gym package" if is_legacy else "for several copies, set num_envs"
        raise UserError(f"env must return one gymnasium.Env, not a {get_type_name(env)}; {hint}")
    if render_mode and env.render_mode != render_mode:
        raise UserError(f"env must create its environment with render_mode={render_mode!r}")
    return env


def _renders_only_arrays(source: EnvSource) -> bool:
    creator: Any = source
    if isinstance(source, str):
        specs = [spec for spec in gym.registry.values() if source in (spec.id, spec.name)]
        entry_point = specs[-1].entry_point if specs else None
        creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    metadata = getattr(creator, "metadata", None)
    render_modes = metadata.get("render_modes", ()) if isinstance(metadata, dict) else ()
    return "rgb_array" in render_modes and "human" not in render_modes


def _close_quietly(env: Env) -> None:
    with contextlib.suppress(Exception):  # the error that is being raised is the one to report
        env.close()


def requires_import(env_id: str) -> bool:
    """Returns whether creating this environment imports a user's module."""
    return env_id.rpartition(":")[0] not in ("", BUILTIN_ENV_MODULE)


def make_recorded_env(
    interface: PolicyInterface,
    source: EnvSource | None,
    env_kwargs: dict[str, Any] | None = None,
    render_mode: str | None = None,
    max_episode_steps: int | None = None,
) -> EnvAdapter:
    """Creates the environment that a run or model records, or `source` in its place.

    `env_kwargs` are merged over the recorded constructor arguments, which apply unless `source` is
    another environment. `max_episode_steps` replaces the recorded limit.
    """
    if not source and interface.is_from_real_plant:
        raise UserError(
            "this policy was trained on a real plant; name an environment with --env or env=, or "
            "drive the plant with python -m serving and --port or --plant"
        )
    if not source and not interface.env:
        raise UserError("this policy was trained on a Python function; name it with --env or env=")
    if not source and requires_import(interface.env):
        raise UserError(
            f"this policy was trained on {interface.env!r}, which would import a module; "
            "if you trust it, name it with --env"
        )
    source = source or interface.env
    name = source.split(":")[-1] if isinstance(source, str) else ""
    recorded_kwargs = interface.env_kwargs if name == interface.env.split(":")[-1] else {}
    env_kwargs = recorded_kwargs | (env_kwargs or {})
    for key, value in env_kwargs.items():
        if OMITTED_PATH in str(value):
            raise UserError(
                f"a model holds no local paths, so give {key!r} again with --env_kwargs"
            )
    time_limit = max_episode_steps or interface.max_episode_steps
    env = make_env(source, env_kwargs, time_limit, render_mode)
    try:
        check_spaces_match(interface, env.env.observation_space, env.env.action_space)
    except UserError:
        env.close()
        raise
    env.flattened_space = deserialize_space(interface.observation_space)
    return env


def check_spaces_match(
    interface: PolicyInterface, observation_space: Any, action_space: Any
) -> None:
    """Raises UserError unless a plant with these spaces can be driven by the policy."""
    expected = get_space_structure(interface.observation_space)
    actual = get_space_structure(serialize_space(observation_space))
    if actual != expected:
        raise UserError(
            f"the policy does not fit: it observes {expected}, and the plant gives {actual}"
        )
    # Bounds are compared in float32, the precision of the policy's output.
    low, high = np.array([interface.action_low, interface.action_high], np.float32)
    if not (
        isinstance(action_space, gym.spaces.Box)
        and list(action_space.shape) == interface.action_shape
        and np.all(action_space.low.astype(np.float32).ravel() <= low)
        and np.all(action_space.high.astype(np.float32).ravel() >= high)
    ):
        raise UserError(
            f"the policy does not fit: it commands {interface.action_low} to "
            f"{interface.action_high}, and the plant takes {action_space}"
        )
