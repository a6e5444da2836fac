"""The checks that a model must pass before it is written. None of them needs an environment."""

from pathlib import Path

import keras
import numpy as np
import onnx

from export.onnx_conversion import get_input_sizes
from export.tolerance import compare_actions
from serving.common.errors import UserError, wrap_errors
from serving.contract.metadata import ACTION_OUTPUT
from serving.contract.spaces import Array
from serving.policy import Policy, create_session
from tf_eddpg.runs.saved_policy import SavedPolicy
from tf_eddpg.seeding import Stream, create_rng

DIRECTION_COUNT = 64
STANDARD_DEVIATIONS = (0, 1, 3, 30, 1e6)


def create_test_inputs(policy: SavedPolicy) -> Array:
    """Returns visited inputs, and extreme ones up to the largest float32."""
    mean, scale, *_ = policy.snapshot.normalization
    directions = create_rng(0, Stream.EXPORT).standard_normal((DIRECTION_COUNT, len(mean)))
    perturbed = [mean + distance * directions / scale for distance in STANDARD_DEVIATIONS]
    largest = np.sign(directions) * np.finfo(np.float32).max
    visited = policy.snapshot.visited_observations
    return np.vstack([visited, *perturbed, 0 * largest, largest], dtype=np.float32)


def verify_graph(model: bytes, actor: keras.Model, policy: SavedPolicy, inputs: Array) -> float:
    """Returns the largest difference from Keras on `inputs`, as a fraction of the action range."""
    interface = policy.interface
    with wrap_errors("export failed: the ONNX checker rejects the model"):
        onnx.checker.check_model(model, full_check=True)
    parts = np.hsplit(inputs, [interface.observation_size])
    feeds = dict(zip(get_input_sizes(interface), parts, strict=False))
    with wrap_errors("export failed: onnxruntime cannot run the model"):
        (actions,) = create_session(model).run([ACTION_OUTPUT], feeds)
    with np.errstate(over="ignore", invalid="ignore"):
        keras_error = compare_actions(actions, np.asarray(actor(inputs)), interface, "Keras")
        compare_actions(
            actions, policy.create_batch_policy()(inputs), interface, "the trained actor"
        )
    low, high = interface.get_action_bounds()
    if not ((low <= actions) & (actions <= high)).all():
        raise UserError(f"export failed: an action is outside the bounds {low} to {high}")
    return keras_error


def verify_controller(path: Path, policy: SavedPolicy) -> None:
    """Runs the file in `serving.Policy`, with its observation limits and its action history."""
    controller, interface = Policy(path), policy.interface
    inputs = policy.snapshot.visited_observations
    actions = np.empty((len(inputs), interface.action_size))
    for index, row in enumerate(inputs):
        observation, history = np.split(row, [interface.observation_size])
        for past_action in history.reshape(-1, interface.action_size)[::-1]:
            controller.record_action(past_action)
        actions[index] = controller.compute_action(observation).ravel()
    compare_actions(actions, policy.create_batch_policy()(inputs), interface, "the trained actor")
