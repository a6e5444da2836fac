"""Models and fake plants for the serving tests. None needs TensorFlow."""

import os
from dataclasses import replace

import gymnasium as gym
import numpy as np
import onnx
import pytest
from helpers import FORMAT_1_MODEL
from onnx import helper, numpy_helper

from serving import run_controller
from serving.contract.interface import PolicyInterface, decode_bounds, encode_bounds
from serving.contract.metadata import (
    IR_VERSION,
    OPSET,
    ModelMetadata,
    decode_metadata,
    embed_checksum,
    encode_metadata,
)
from serving.contract.spaces import get_flat_bounds, serialize_space

FORMAT_1_HISTORY_MODEL = FORMAT_1_MODEL.with_name("actor_v1_history.onnx")
PENDULUM_BOUNDS = [[-1.0, -1.0, -8.0], [1.0, 1.0, 8.0]]
TILTED_OBSERVATION = np.array([0.98, 0.2, 0.0], np.float32)

requires_posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and terminals")


def get_properties(model):
    return {entry.key: entry.value for entry in model.metadata_props}


def save_model(model, path, interface, observed_range, property_overrides=None):
    metadata = ModelMetadata(interface, decode_bounds(observed_range, interface.observation_size))
    helper.set_model_props(model, encode_metadata(metadata, {}) | (property_overrides or {}))
    path.write_bytes(embed_checksum(model.SerializeToString()))
    return path


def write_pendulum_model(
    directory,
    source=FORMAT_1_MODEL,
    observed_range=PENDULUM_BOUNDS,
    property_overrides=None,
    **interface_fields,
):
    """Writes a stored Pendulum-v1 network with format 2 metadata."""
    model = onnx.load(source)
    format_2_fields = {
        "observation_bounds": PENDULUM_BOUNDS,
        "plant_action_bounds": [[-2.0], [2.0]],
        "control_period_source": "the attribute dt",
    }
    interface = decode_metadata(get_properties(model), "stored model").interface
    interface = replace(interface, **format_2_fields | interface_fields)
    return save_model(
        model, directory / "actor.onnx", interface, observed_range, property_overrides
    )


def write_linear_model(directory, env, observed_range=None, **interface_fields):
    """Writes a model for the spaces of `env`: each action is the clipped first observation."""
    action_bounds = get_flat_bounds(env.action_space)
    interface = PolicyInterface(
        observation_space=serialize_space(env.observation_space),
        action_shape=list(env.action_space.shape),
        action_dtype=str(env.action_space.dtype),
        action_low=action_bounds[0].tolist(),
        action_high=action_bounds[1].tolist(),
        action_history=0,
        control_period=0.05,
        env="",
        env_kwargs={},
        max_episode_steps=4,
        observation_bounds=encode_bounds(get_flat_bounds(env.observation_space)),
        plant_action_bounds=encode_bounds(action_bounds),
        control_period_source="the attribute dt",
    )
    interface = replace(interface, **interface_fields)
    weights = np.zeros((interface.observation_size, interface.action_size), np.float32)
    weights[0] = 1
    low, high = interface.get_action_bounds()
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["observation", "weights"], ["product"]),
            helper.make_node("Max", ["product", "low"], ["lower_clipped"]),
            helper.make_node("Min", ["lower_clipped", "high"], ["action"]),
        ],
        "actor",
        [helper.make_tensor_value_info("observation", onnx.TensorProto.FLOAT, [1, len(weights)])],
        [helper.make_tensor_value_info("action", onnx.TensorProto.FLOAT, [1, len(low)])],
        [
            numpy_helper.from_array(value, name)
            for name, value in {"weights": weights, "low": low, "high": high}.items()
        ],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    return save_model(model, directory / "actor.onnx", interface, observed_range)


class ConstantEnv(gym.Env):
    """Always observes `observation`, returns `reward`, and records its actions."""

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))
    observation = np.float32([0.5, 0.0])
    reward = 1.0
    terminated = False

    def __init__(self, **attributes):
        self.info = {}
        self.actions = []
        vars(self).update(attributes)

    def reset(self, *, seed=None, options=None):
        return self.observation, self.info

    def step(self, action):
        self.actions.append(action)
        return self.observation, self.reward, self.terminated, False, self.info


class FakePlant:
    """Returns `readings` in order, calling those that are functions, and records the actions."""

    def __init__(self, *readings, **attributes):
        self.readings = list(readings)
        self.sent_actions = []
        self.close_count = 0
        vars(self).update(attributes)

    def read(self):
        reading = self.readings.pop(0) if self.readings else TILTED_OBSERVATION
        return reading() if callable(reading) else reading

    def write(self, action):
        assert not self.close_count
        self.sent_actions.append(float(action[0]))

    def close(self):
        self.close_count += 1


def run_plant(model, plant, **settings):
    """Runs without waiting, and with a period so long that load cannot make a reading late."""
    return run_controller(model, plant=plant, **{"realtime": False, "period": 30} | settings)
