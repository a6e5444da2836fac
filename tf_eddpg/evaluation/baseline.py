"""Runs a user's own controller, such as a PID or an LQR, in place of the policy."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from serving.common.errors import UserError, wrap_errors
from serving.common.imports import import_user_object
from serving.contract.interface import PolicyInterface
from serving.contract.spaces import Array
from tf_eddpg.envs.vector import VectorEnv
from tf_eddpg.evaluation.observations import unflatten_observation
from tf_eddpg.evaluation.rollout import Score, concatenate_scores, run_episodes


class Controller(Protocol):
    """A controller that takes the environment's observations, and returns its actions."""

    def reset(self) -> object: ...
    def act(self, observation: Any, /) -> Any: ...


type BaselineSource = str | Controller | Callable[[], Controller]


class Baseline:
    """A `Controller` whose actions are validated, and clipped to the policy's bounds."""

    def __init__(self, name: str, controller: Controller, interface: PolicyInterface) -> None:
        self._subject = f"the baseline {name!r}"
        self._controller = controller
        self._interface = interface
        self._action_bounds = interface.get_action_bounds()

    def run_episodes(self, envs: VectorEnv, seeds: Sequence[int], gamma: float) -> Score:
        """Runs one episode at a time, because the controller has the state of one episode."""
        scores = []
        for seed in seeds:
            with wrap_errors(f"{self._subject} failed in reset"):
                self._controller.reset()
            scores.append(
                run_episodes(
                    envs,
                    self._compute_action,
                    [seed],
                    gamma,
                    action_bounds=np.array(self._action_bounds, float),
                    observation_dtype=float,
                )
            )
        return concatenate_scores(scores)

    def _compute_action(self, observations: Array) -> Array:
        observation = unflatten_observation(self._interface.observation_space, observations[0])
        with wrap_errors(f"{self._subject} failed in act"):
            result = self._controller.act(observation)
        with wrap_errors(f"{self._subject} must return an array of numbers"):
            action = np.asarray(result)
        if action.dtype.kind not in "iuf" or not np.isfinite(action).all():
            description = " ".join(repr(result).split())
            raise UserError(f"{self._subject} must return finite numbers, not {description:.60}")
        shape, size = tuple(self._interface.action_shape), self._interface.action_size
        if action.squeeze().shape not in {tuple(n for n in shape if n != 1), (size,)}:
            raise UserError(f"{self._subject} must return shape {shape}, not {action.shape}")
        return np.asarray(np.clip(action.astype(float).reshape(1, size), *self._action_bounds))


def load_baseline(source: BaselineSource, interface: PolicyInterface) -> Baseline:
    """Imports and constructs a user's controller.

    Args:
        source: `module:Class`, `path/file.py:Class`, a class, a factory function or an instance.
        interface: The spaces of the policy that it is compared with.

    Returns:
        The baseline.

    Raises:
        UserError: The controller cannot be created, or lacks `reset` or `act`.
    """
    name = source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)
    with wrap_errors(f"cannot create the baseline {name!r}"):
        controller: Any = import_user_object(source) if isinstance(source, str) else source
        is_factory = callable(controller) and not hasattr(controller, "act")
        if is_factory or isinstance(controller, type):
            controller = controller()
    if not all(callable(getattr(controller, method, None)) for method in ("reset", "act")):
        raise UserError(f"the baseline {name!r} must have the methods reset() and act(observation)")
    return Baseline(name, controller, interface)
