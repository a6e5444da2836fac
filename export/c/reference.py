"""The results that the C code must reproduce, from onnxruntime and the controller's own limits."""

from dataclasses import replace
from enum import IntEnum

import numpy as np

from export.c.spec import ControllerSpec
from serving.common.errors import ObservationError
from serving.contract.metadata import ACTION_OUTPUT, OBSERVATION_INPUT, PAST_ACTIONS_INPUT
from serving.contract.spaces import Array
from serving.control.action_limiter import ActionLimiter
from serving.policy import create_session


class Status(IntEnum):
    """The return values of the generated `act` function."""

    OK = 0
    OBSERVATION_NOT_FINITE = 1
    OBSERVATION_OUT_OF_RANGE = 2
    ACTION_NOT_FINITE = 3


class ReferenceController:
    """One tick of `serving`, with the action history and the previous action as arguments.

    Args:
        model_bytes: The serialized ONNX model.
        spec: The limits.
    """

    def __init__(self, model_bytes: bytes, spec: ControllerSpec) -> None:
        self.spec = spec
        self._session = create_session(model_bytes)
        self._interface = replace(spec.interface, action_dtype="float32")
        self.reset_limits()

    def reset_limits(self) -> None:
        """Returns the observation limits to their initial values."""
        self._limits = self.spec.create_observation_limits()

    def evaluate_network(self, observation: Array, past_actions: Array) -> Array:
        """Returns the flat output of onnxruntime, without any limit."""
        feeds = {OBSERVATION_INPUT: observation, PAST_ACTIONS_INPUT: past_actions}
        batch = {name: row[None].astype(np.float32) for name, row in feeds.items() if row.size}
        action: Array = self._session.run([ACTION_OUTPUT], batch)[0][0]
        return action

    def compute_action(
        self, observation: Array, past_actions: Array, previous_action: Array
    ) -> tuple[Status, Array]:
        """Computes one tick. Observation limits that drift keep their state between calls.

        Args:
            observation: A flat float32 observation, valid or not.
            past_actions: The flat action history, newest first.
            previous_action: The action to which the rate limit is relative.

        Returns:
            The status, and the flat action to send.
        """
        spec = self.spec
        if not np.isfinite(observation).all():
            return Status.OBSERVATION_NOT_FINITE, spec.safe_action
        try:
            self._limits.check_observation(observation.astype(float))
        except ObservationError:
            return Status.OBSERVATION_OUT_OF_RANGE, spec.safe_action
        action = self.evaluate_network(observation, past_actions)
        if not np.isfinite(action).all():
            return Status.ACTION_NOT_FINITE, spec.safe_action
        # A limiter starts from its third argument.
        limiter = ActionLimiter(
            self._interface,
            spec.plant_bounds.action,
            previous_action.astype(float),
            spec.max_change,
        )
        return Status.OK, limiter.limit_action(action).ravel()
