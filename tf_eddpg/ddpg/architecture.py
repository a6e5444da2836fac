"""Validates a user's Keras networks, and stores their architecture as JSON that runs no code."""

import json
import math
import sys
import warnings
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from serving.common.errors import SettingError, wrap_errors
from serving.contract.spaces import Array, Json, get_type_name
from tf_eddpg.ddpg.policy import ActorFunction
from tf_eddpg.ddpg.runtime import CPU_DEVICE
from tf_eddpg.types import Weights, flatten_weights

# Keras's JSON encodings of the arguments of a layer call.
VALUE_CLASSES = {
    f"__{name}__" for name in ("keras_tensor", "tensor", "numpy", "tuple", "slice", "ellipsis")
}
# The modules that define the supported classes. Other parts of Keras, such as lookup layers and
# `TFSMLayer`, read files or load code when they are deserialized.
SUPPORTED_MODULES = (
    "keras.src.dtype_policies.",
    "keras.src.layers.activations.",
    "keras.src.layers.attention.",
    "keras.src.layers.convolutional.",
    "keras.src.layers.core.",
    "keras.src.layers.merging.",
    "keras.src.layers.normalization.",
    "keras.src.layers.pooling.",
    "keras.src.layers.preprocessing.normalization",
    "keras.src.layers.preprocessing.rescaling",
    "keras.src.layers.reshaping.",
    "keras.src.models.functional",
    "keras.src.models.sequential",
    "keras.src.ops.",
)
TRAINING_MODE_REASON = "the learner never calls a model with training=True"
UNSUPPORTED_REASONS = {
    "Lambda": "it contains Python code; apply keras.ops to the tensors directly",
    "__lambda__": "it contains Python code; use a built-in activation",
    "BatchNormalization": f"{TRAINING_MODE_REASON}; use LayerNormalization",
    "SpectralNormalization": TRAINING_MODE_REASON,
    "Dropout": TRAINING_MODE_REASON,
    "AlphaDropout": TRAINING_MODE_REASON,
    "GaussianDropout": TRAINING_MODE_REASON,
    "GaussianNoise": TRAINING_MODE_REASON,
}
UNAPPLIED_OPTIONS = ("_regularizer", "_constraint", "dropout")  # suffixes of layer arguments


def serialize_architecture(model: keras.Model) -> Json:
    """Returns the model's JSON without initializers and `compile` arguments, which may be code."""

    def remove_keys(node: Json) -> Json:
        return {
            key: value
            for key, value in node.items()
            if key not in ("compile_config", "shared_object_id")
            and not key.endswith("_initializer")
        }

    with warnings.catch_warnings(action="ignore"):  # Keras warns about a lambda as initializer
        architecture: Json = json.loads(model.to_json(), object_hook=remove_keys)
    return architecture


def deserialize_architecture(architecture: Json) -> keras.Model:
    """Builds a model with default initial weights, and imports no module that the JSON names.

    Raises:
        ValueError: `architecture` names an unsupported class or function, or is not a model.
    """
    if problem := _find_unsupported_object(architecture):
        raise ValueError(problem)
    if architecture.get("class_name") not in ("Sequential", "Functional"):
        raise ValueError("class_name must be Sequential or Functional")
    # Keras empties the dictionaries that it reads.
    return keras.saving.deserialize_keras_object(deepcopy(architecture), safe_mode=True)


def _find_unsupported_object(architecture: Json) -> str | None:
    for node in _iterate_objects(architecture):
        for option, value in node.items():
            if value and option.endswith(UNAPPLIED_OPTIONS):
                return f"{option} is not supported: the learner would not apply it"
        if "class_name" not in node or (class_name := str(node["class_name"])) in VALUE_CLASSES:
            continue
        if reason := UNSUPPORTED_REASONS.get(class_name):
            return f"{class_name.strip('_')} is not supported: {reason}"
        if not _is_supported(node):
            name = node.get("config") if class_name == "function" else class_name
            return f"{name} is not supported: use Keras's built-in numeric layers and keras.ops"
    return None


def _is_supported(node: Json) -> bool:
    """Returns whether `node` names a supported class or function of an imported Keras module."""
    is_function, module_name = node["class_name"] == "function", str(node.get("module"))
    name = str(node.get("config") if is_function else node["class_name"])
    if node.get("registered_name") not in (None, name, node["class_name"]):
        return False
    if module_name.partition(".")[0] != "keras" or module_name not in sys.modules:
        return False
    value = vars(sys.modules[module_name]).get(name)
    if is_function:
        return module_name in ("keras.activations", "keras.ops") and value is not None
    return isinstance(value, type) and value.__module__.startswith(SUPPORTED_MODULES)


def _iterate_objects(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _iterate_objects(item)


def get_architecture_key(architecture: Json) -> str:
    """Returns a string that is equal for two architectures if they differ only in layer names."""
    return json.dumps(_replace_layer_names(architecture, {}), sort_keys=True)


def _replace_layer_names(value: Any, layer_indices: dict[str, int]) -> Any:
    """Keras numbers its layers process-wide, so names differ between two builds of one model."""
    match value:
        case [str(name), int(node_index), int(tensor_index)] if name in layer_indices:
            return [layer_indices[name], node_index, tensor_index]
        case list():
            return [_replace_layer_names(item, layer_indices) for item in value]
        case dict():
            if "output_layers" in value:  # each functional model has its own namespace
                layer_indices = {layer["name"]: i for i, layer in enumerate(value["layers"])}
            return {
                key: _replace_layer_names(item, layer_indices)
                for key, item in value.items()
                if key != "name"
            }
    return value


def validate_network(setting: str, model: Any, input_size: int, output_size: int) -> None:
    """Builds `model` if necessary, and checks its type, shapes and dtypes.

    Raises:
        UserError: A check fails. The message names `setting`.
    """
    if not isinstance(model, keras.Model):
        raise SettingError(setting, f"must return a keras.Model, not a {get_type_name(model)}")
    if type(model).__module__.partition(".")[0] != "keras":
        raise SettingError(
            setting,
            f"returned the subclassed model {type(model).__name__}, which cannot be stored as "
            "data; use keras.Sequential or the functional API",
        )
    if model.built and (input_count := len(model.inputs)) != 1:
        raise SettingError(
            setting, f"must return a model with one input of size {input_size}, not {input_count}"
        )
    with wrap_errors(f"--{setting} returned a model that fails on inputs of size {input_size}"):
        if not model.built:
            model.build((None, input_size))
        model(tf.zeros((1, input_size)))  # the batch size must be free
        outputs = model(tf.zeros((2, input_size)))
    if not tf.is_tensor(outputs) or tuple(outputs.shape) != (2, output_size):
        actual = tuple(outputs.shape[1:]) if tf.is_tensor(outputs) else type(outputs).__name__
        raise SettingError(setting, f"must give outputs of shape ({output_size},), not {actual}")
    if not model.trainable_weights:
        raise SettingError(setting, "returned a model with no trainable weights")
    dtypes = {weight.path: weight.dtype for weight in model.weights}
    for name, dtype in (dtypes | {"the output": outputs.dtype.name}).items():
        if dtype != "float32":
            raise SettingError(setting, f"must return a float32 model, but {name} is {dtype}")


def copy_network(setting: str, model: keras.Model, input_size: int) -> tuple[keras.Model, Json]:
    """Returns `model` rebuilt from its JSON with the same weights, and that JSON.

    The learner trains the copy, so the trained model is the one that a later process loads.

    Raises:
        UserError: The JSON does not reproduce `model`. The message names `setting`.
    """
    subject = "returned a model that cannot be stored as data"
    inputs = np.random.default_rng(0).standard_normal((8, input_size), np.float32)
    with wrap_errors(f"--{setting} {subject}"):
        architecture = serialize_architecture(model)
        if problem := _find_unsupported_object(architecture):
            raise SettingError(setting, f"returned a model in which {problem}")
        copy = deserialize_architecture(architecture)
        if [w.trainable for w in copy.weights] != [w.trainable for w in model.weights]:
            raise SettingError(
                setting,
                f"{subject}: freeze whole layers, and share no layer between nested models",
            )
        copy.set_weights(model.get_weights())
        if not np.allclose(copy(inputs), model(inputs), rtol=1e-4, atol=1e-6, equal_nan=True):
            raise SettingError(setting, f"{subject}: its JSON builds a model with other outputs")
    return copy, architecture


class CompiledActor:
    """Runs a user's actor architecture with any weights, where `NumpyMlp` cannot."""

    def __init__(self, model: keras.Model, observation_size: int) -> None:
        def call(vector: tf.Tensor, observations: tf.Tensor) -> tf.Tensor:
            parts = tf.split(vector, [math.prod(weight.shape) for weight in model.weights])
            values = [
                (w, tf.reshape(p, w.shape)) for w, p in zip(model.weights, parts, strict=True)
            ]
            with keras.StatelessScope(values):
                return model(observations)

        signature = tf.TensorSpec([model.count_params()]), tf.TensorSpec([None, observation_size])
        with tf.device(CPU_DEVICE):
            self._function = tf.function(call, autograph=False).get_concrete_function(*signature)

    def __call__(self, weights: Weights) -> ActorFunction:
        with tf.device(CPU_DEVICE):
            vector = tf.constant(flatten_weights(weights))

        def call_actor(observations: Array) -> Array:
            with tf.device(CPU_DEVICE):
                return np.asarray(self._function(vector, tf.constant(observations)))

        return call_actor
