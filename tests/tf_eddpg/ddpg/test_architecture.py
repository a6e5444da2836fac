import json
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers, ops
from numpy.testing import assert_allclose, assert_array_equal
from training_helpers import TRAINING_CONFIG, build_residual_actor

from tf_eddpg import UserError, train_policy
from tf_eddpg.ddpg.architecture import (
    CompiledActor,
    copy_network,
    deserialize_architecture,
    get_architecture_key,
    serialize_architecture,
    validate_network,
)


class CustomLayer(layers.Layer):
    def call(self, inputs):
        return 2 * inputs


class CustomModel(keras.Model):
    pass


class CustomInitializer(keras.initializers.Initializer):
    def __call__(self, shape, dtype=None):
        return ops.full(shape, 0.25, dtype)


def square(values):
    return values * values


def build_sequential(*hidden_layers):
    return keras.Sequential([keras.Input((3,)), *hidden_layers, layers.Dense(1)])


def build_functional(transform):
    inputs = keras.Input((3,))
    return keras.Model(inputs, layers.Dense(1)(transform(inputs)))


def apply_shared_layer(inputs, call_index=0):
    layer = layers.Dense(3)
    outputs = [layer(inputs), layer(2 * inputs)]
    return outputs[0] * outputs[1] + outputs[call_index]


def apply_attention(inputs):
    tokens = layers.Dense(4)(layers.Reshape((3, 1))(inputs))
    return layers.Flatten()(layers.MultiHeadAttention(1, 4)(tokens, tokens))


def build_pretrained():
    encoder = build_sequential(layers.Dense(4))
    encoder.set_weights([np.full_like(weight, 0.5) for weight in encoder.get_weights()])
    encoder.compile("adam", loss=square)
    encoder.trainable = False
    return build_functional(encoder)


def build_with_frozen_kernel():
    model = build_sequential()
    model.layers[0].kernel.trainable = False
    return model


def build_with_replaced_call():
    model = build_sequential(layers.ReLU())
    model.layers[0].call = square
    return model


def build_with_two_inputs():
    inputs = [keras.Input((2,)), keras.Input((1,))]
    return keras.Model(inputs, layers.Dense(1)(layers.Concatenate()(inputs)))


SUPPORTED_MODELS = {
    "sequential": lambda: build_sequential(layers.Dense(4), layers.LayerNormalization()),
    "no_input": lambda: keras.Sequential([layers.Dense(4, "gelu"), layers.Dense(1)]),
    "residual": lambda: build_residual_actor(3, 1),
    "activation_layers": lambda: build_sequential(
        layers.Dense(4, layers.LeakyReLU(0.1)), layers.PReLU(), layers.Activation(ops.tanh)
    ),
    "activation_function": lambda: build_sequential(layers.Dense(4, keras.activations.swish)),
    "custom_initializer": lambda: build_sequential(
        layers.Dense(4, kernel_initializer=CustomInitializer())
    ),
    "constants": lambda: build_functional(lambda x: ops.clip(x * np.float32([1, 2, 3]), -1, 1)),
    "split": lambda: build_functional(lambda x: ops.split(x, 3, axis=1)[1]),
    "shared_layer": lambda: build_functional(apply_shared_layer),
    "nested": lambda: build_functional(build_functional(apply_shared_layer)),
    "attention": lambda: build_functional(apply_attention),
    "pretrained": build_pretrained,
}


def prepare_network(model):
    validate_network("actor_factory", model, 3, 1)
    return copy_network("actor_factory", model, 3)


@pytest.mark.parametrize("name", SUPPORTED_MODELS)
def test_copy_network_preserves_outputs_and_architecture_key(name):
    model, inputs = SUPPORTED_MODELS[name](), np.random.default_rng(1).random((5, 3), np.float32)
    copy, architecture = prepare_network(model)
    assert_allclose(CompiledActor(copy, 3)(copy.get_weights())(inputs), model(inputs), atol=1e-6)
    _, rebuilt_architecture = prepare_network(SUPPORTED_MODELS[name]())
    assert get_architecture_key(rebuilt_architecture) == get_architecture_key(architecture)


@pytest.mark.parametrize(
    ("build_model", "expected"),
    [
        (CustomModel, "subclassed model CustomModel"),
        (lambda: build_sequential(CustomLayer()), "CustomLayer is not supported"),
        (lambda: build_sequential(layers.Lambda(lambda x: x)), "Lambda is not supported"),
        (lambda: build_sequential(layers.Dropout(0.1)), "Dropout is not supported"),
        (lambda: build_sequential(layers.GaussianNoise(0.1)), "GaussianNoise is not supported"),
        (lambda: build_sequential(layers.BatchNormalization()), "BatchNormalization is not"),
        (lambda: build_sequential(layers.Dense(2, square)), "square is not supported"),
        (lambda: build_sequential(layers.Dense(2, lambda x: x)), "lambda is not supported"),
        (build_with_replaced_call, "other outputs"),
        (lambda: build_sequential(layers.Dense(2, kernel_regularizer="l2")), "kernel_regularizer"),
        (lambda: build_sequential(layers.Dense(2, bias_constraint="non_neg")), "bias_constraint"),
        (lambda: build_sequential(layers.Dense(2, dtype="float64")), "kernel is float64"),
        (lambda: keras.Sequential([layers.Dense(2)]), r"shape \(1,\), not \(2,\)"),
        (lambda: keras.Sequential([keras.Input((4,)), layers.Dense(1)]), "inputs of size 3"),
        (lambda: keras.Sequential([layers.Dense(1, trainable=False)]), "no trainable weights"),
        (build_with_two_inputs, "one input of size 3, not 2"),
        (build_with_frozen_kernel, "freeze whole layers"),
        (lambda: None, "must return a keras.Model"),
        (lambda: 1 / 0, "failed: ZeroDivisionError"),
    ],
)
def test_train_policy_rejects_unsupported_model_before_writing(build_model, expected, tmp_path):
    with pytest.raises(UserError, match=f"^--actor_factory .*{expected}") as error:
        train_policy(TRAINING_CONFIG, actor_factory=lambda *_: build_model())
    assert "\n" not in str(error.value)
    assert not list(tmp_path.iterdir())


def select_output(index):
    inputs = keras.Input((3,))
    return keras.Model(inputs, ops.split(layers.Dense(2)(inputs), 2, axis=1)[index])


@pytest.mark.parametrize(
    "build_variant",
    [
        pytest.param(lambda i: build_sequential(layers.Dense(4, ["relu", "elu"][i])), id="elu"),
        pytest.param(lambda i: build_sequential(layers.Dense(4, trainable=bool(i))), id="frozen"),
        pytest.param(lambda i: build_functional(lambda x: x[:, i : i + 1]), id="slice"),
        pytest.param(lambda i: build_functional(lambda x: x * np.float32([1, 1, i])), id="array"),
        pytest.param(lambda i: build_functional(lambda x: ops.split(x, 3, 1)[i]), id="tensor"),
        pytest.param(lambda i: build_functional(lambda x: apply_shared_layer(x, i)), id="node"),
        pytest.param(select_output, id="output"),
    ],
)
def test_get_architecture_key_distinguishes_models_with_equal_weight_shapes(build_variant):
    first, second = (serialize_architecture(build_variant(index)) for index in (0, 1))
    assert get_architecture_key(first) != get_architecture_key(second)


@pytest.mark.parametrize("position", ["model", "layer", "activation"])
@pytest.mark.parametrize(
    "node",
    [
        {"module": "marker_module", "class_name": "Marker", "config": {}},
        {"module": "marker_module", "class_name": "function", "config": "mark"},
        {"module": "builtins", "class_name": "function", "config": "print"},
        {"module": "keras.utils", "class_name": "function", "config": "set_random_seed"},
        {"module": "keras.layers", "class_name": "function", "config": "Input"},
        {"module": "keras.layers", "class_name": "ReLU", "registered_name": "Other", "config": {}},
        {"module": "keras.layers", "class_name": "StringLookup", "config": {}},
        {"module": "keras.layers", "class_name": "TFSMLayer", "config": {}},
        {"class_name": "Lambda", "config": {}},
        {"class_name": "TFSMLayer", "config": {}},
        {"class_name": "__lambda__", "config": {}},
    ],
    ids=lambda node: f"{node.get('module')}.{node['class_name']}",
)
def test_deserialize_architecture_rejects_other_modules_and_functions(
    node, position, tmp_path, monkeypatch
):
    Path("marker_module.py").write_text("class Marker: pass\ndef mark(values): return values\n")
    monkeypatch.syspath_prepend(tmp_path)
    architecture = serialize_architecture(build_sequential())
    if position == "model":
        architecture = node
    elif position == "layer":
        architecture["config"]["layers"][1] = node
    else:
        architecture["config"]["layers"][1]["config"]["activation"] = node
    with pytest.raises(ValueError, match="is not supported"):
        deserialize_architecture(architecture)
    assert "marker_module" not in sys.modules


def test_copy_network_keeps_pretrained_weights_out_of_architecture():
    model = build_sequential(layers.Dense(2, kernel_initializer=keras.initializers.Constant(0.125)))
    copy, architecture = prepare_network(model)
    assert_array_equal(copy.get_weights()[0], np.full((3, 2), 0.125))
    assert "0.125" not in json.dumps(architecture)
