"""An exported actor as an object that takes and returns values as the environment does."""

import logging
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from serving.common.errors import ObservationError, UserError, wrap_errors
from serving.contract.metadata import (
    ACTION_OUTPUT,
    OBSERVATION_INPUT,
    PAST_ACTIONS_INPUT,
    decode_metadata,
    has_valid_checksum,
)
from serving.contract.spaces import Array, deserialize_space, flatten_observation
from serving.control.observation_limits import (
    MISSING_RANGE_MESSAGE,
    ObservationLimits,
    parse_hard_limits,
)
from serving.control.plant_bounds import get_plant_bounds
from serving.control.settings import LimitValues

MAX_MODEL_BYTES = 500_000_000

logger = logging.getLogger(__name__)


def create_session(model_bytes: bytes) -> Any:
    """Returns a single-threaded CPU `onnxruntime.InferenceSession` for a serialized model."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, at import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(
        model_bytes, options, providers=["CPUExecutionProvider"], enable_fallback=0
    )


class OnnxActor:
    """An exported network and its action history. The caller validates the observations.

    Args:
        path: The ONNX file.

    Attributes:
        interface: The model's spaces, period and environment.
        observed_range: `[2, observation_size]`, the training range; infinite in format 1.

    Raises:
        UserError: The file is missing, corrupt, of a newer format or not a tf-eddpg model.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        model_path = Path(path).expanduser()
        if not model_path.is_file():
            raise UserError(f"there is no model at {path}; create one with python -m export")
        if model_path.stat().st_size > MAX_MODEL_BYTES:
            raise UserError(f"{path} is larger than the limit of {MAX_MODEL_BYTES:,} bytes")
        model_bytes = model_path.read_bytes()
        with wrap_errors(f"{path} is damaged or not an ONNX model"):
            self._session = create_session(model_bytes)
            properties = self._session.get_modelmeta().custom_metadata_map
            self.interface, self.observed_range = decode_metadata(properties, str(path))
            if not has_valid_checksum(model_bytes, properties):
                raise UserError(f"{path} is damaged or was edited: its checksum does not match")
            self._convert_action = self.interface.create_action_converter()
            self._bind_buffers()
            self.reset()
            self._session.run_with_iobinding(self._binding)  # warm-up: the first call is slow

    @property
    def has_observed_range(self) -> bool:
        return bool(np.isfinite(self.observed_range).any())

    def _bind_buffers(self) -> None:
        action_size = self.interface.action_size
        self._observation = np.zeros(self.interface.observation_size, np.float32)
        # The history and the output share a buffer, so that one sum detects a NaN in either.
        self._all_actions = np.zeros((self.interface.action_history + 1) * action_size, np.float32)
        self._action, self._past_actions = np.split(self._all_actions, [action_size])
        self._shaped_action = self._action.reshape(self.interface.action_shape)
        self._has_float32_actions = self.interface.action_dtype == "float32"
        self._binding = binding = self._session.io_binding()
        for bind, name, buffer in (
            (binding.bind_input, OBSERVATION_INPUT, self._observation),
            (binding.bind_input, PAST_ACTIONS_INPUT, self._past_actions),
            (binding.bind_output, ACTION_OUTPUT, self._action),
        ):
            if buffer.size:
                bind(name, "cpu", 0, np.float32, [1, buffer.size], buffer.ctypes.data)

    def reset(self) -> None:
        """Fills the action history with the neutral action."""
        neutral_action = self.interface.get_neutral_action()
        self._past_actions[:] = np.tile(neutral_action, self.interface.action_history)

    def compute_action(self, flat_observation: Array) -> Array:
        """Returns a new array in the shape and dtype of the action space.

        Raises:
            ObservationError: The action or the action history is not finite.
        """
        self._observation[...] = flat_observation
        self._session.run_with_iobinding(self._binding)
        if not math.isfinite(sum(self._all_actions.tolist())):
            raise ObservationError(
                f"the action or the action history is not finite: {self._all_actions}"
            )
        if self._has_float32_actions:  # the fast path: the output needs no conversion
            return self._shaped_action.copy()
        return self._convert_action(self._action)

    def record_action(self, action: Array) -> None:
        """Inserts `action` as the newest entry of the action history, if the model has one."""
        if self._past_actions.size:
            action_size = self._action.size
            self._past_actions[action_size:] = self._past_actions[:-action_size]
            self._past_actions[:action_size] = np.asarray(action).ravel()


class Policy:
    """An exported policy with an observation guard. It is not thread-safe.

    Call `reset()` at the start of each episode, and `act(observation)` at each step.

    Args:
        path: The ONNX file.
        observation_low: Hard lower limits: one value, or one for each entry of the flat
            observation. A number replaces the automatic limit, None keeps it, and an infinity
            removes it.
        observation_high: Hard upper limits, in the same form.

    Attributes:
        interface: The model's spaces, period and environment.
        actor: The network, without the observation guard.
        hard_limits: `[2, observation_size]`, NaN where the automatic limit applies.

    Raises:
        UserError: The model cannot be loaded, or a limit is invalid.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        observation_low: LimitValues = None,
        observation_high: LimitValues = None,
    ) -> None:
        self.actor = OnnxActor(path)
        self.interface = interface = self.actor.interface
        size = interface.observation_size
        self.hard_limits = parse_hard_limits(observation_low, observation_high, size)
        self._limits = ObservationLimits(
            self.hard_limits,
            get_plant_bounds(interface).observation,
            self.actor.observed_range,
            interface.get_observation_signals(),
        )
        self._space = deserialize_space(interface.observation_space)
        self._is_flat_box = isinstance(self._space, spaces.Box) and self._space.shape == (size,)
        self._box_shape = self._space.shape if isinstance(self._space, spaces.Box) else None
        self._flat_space = spaces.Box(-np.inf, np.inf, (size,))
        if not self.actor.has_observed_range:
            logger.warning(MISSING_RANGE_MESSAGE)

    def reset(self) -> None:
        """Clears the action history."""
        self.actor.reset()

    def act(self, observation: Any) -> Array:
        """Computes the action for an observation, and records it in the action history.

        Args:
            observation: A value of the environment's observation space.

        Returns:
            A new array in the shape and dtype of the action space.

        Raises:
            ObservationError: The observation has the wrong structure, is not finite, or is
                outside its limits. The action history is unchanged.
        """
        if (
            type(observation) is np.ndarray
            and observation.shape == self._box_shape
            and observation.dtype.kind == "f"
        ):
            flat_observation = observation if self._is_flat_box else observation.ravel()
        else:
            flat_observation = flatten_observation(self._space, observation)
        self._limits.check_observation(flat_observation)
        action = self.actor.compute_action(flat_observation)
        if self.interface.action_history:
            self.actor.record_action(action)
        return action

    def compute_action(self, flat_observation: Any) -> Array:
        """Computes the action for a flat observation, without recording it.

        Args:
            flat_observation: A vector of `interface.observation_size` numbers.

        Returns:
            A new array in the shape and dtype of the action space.

        Raises:
            ObservationError: As in `act`.
        """
        values = flatten_observation(self._flat_space, flat_observation)
        self._limits.check_observation(values)
        return self.actor.compute_action(values)

    def record_action(self, action: Array) -> None:
        """Records the action that was applied, for a policy that observes its past actions."""
        self.actor.record_action(action)
