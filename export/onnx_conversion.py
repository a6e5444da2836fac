"""Converts the complete Keras policy to one ONNX graph that follows the contract."""

import importlib.metadata
import logging

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from serving.common.errors import wrap_errors
from serving.contract import metadata as contract
from serving.contract.interface import PolicyInterface
from serving.contract.spaces import Json
from tf_eddpg.runs.saved_policy import SavedPolicy


def get_input_sizes(interface: PolicyInterface) -> dict[str, int]:
    sizes = {
        contract.OBSERVATION_INPUT: interface.observation_size,
        contract.PAST_ACTIONS_INPUT: interface.input_size - interface.observation_size,
    }
    return {name: size for name, size in sizes.items() if size}


def convert_to_onnx(
    actor: keras.Model, metadata: contract.ModelMetadata, policy: SavedPolicy
) -> bytes:
    def compute_action(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return {contract.ACTION_OUTPUT: actor(tf.concat(list(inputs), 1))}

    input_sizes = get_input_sizes(metadata.interface)
    signature = [tf.TensorSpec((None, size), name=name) for name, size in input_sizes.items()]
    function = tf.function(compute_action, input_signature=signature, autograph=False)
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # verification reports any failure
    with wrap_errors("export failed: tf2onnx cannot convert the actor"):
        # `from_keras` does not support Keras 3.
        model, _ = tf2onnx.convert.from_function(function, signature, opset=contract.OPSET)
    _replace_erfc(model.graph)
    model.ir_version = contract.IR_VERSION
    model.graph.name, model.graph.doc_string = "actor", ""
    standard_opsets = [opset for opset in model.opset_import if not opset.domain]
    model.ClearField("opset_import")
    model.opset_import.extend(standard_opsets)
    for tensor in (*model.graph.input, *model.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.helper.set_model_props(model, contract.encode_metadata(metadata, _get_provenance(policy)))
    return contract.embed_checksum(model.SerializeToString())


def _replace_erfc(graph: onnx.GraphProto) -> None:
    """Rewrites TensorFlow's Erfc, which GELU uses and ONNX lacks, as 1 - Erf."""
    nodes = []
    for node in graph.node:
        if node.op_type != "Erfc":
            nodes.append(node)
            continue
        one, erf = f"{node.name}/one", f"{node.name}/erf"
        graph.initializer.append(onnx.numpy_helper.from_array(np.ones((), np.float32), one))
        nodes.append(onnx.helper.make_node("Erf", node.input, [erf]))
        nodes.append(onnx.helper.make_node("Sub", [one, erf], node.output))
    graph.ClearField("node")
    graph.node.extend(nodes)


def _get_provenance(policy: SavedPolicy) -> Json:
    evaluation = policy.snapshot.evaluation
    gymnasium_version = importlib.metadata.version("gymnasium")
    return {
        "algorithm": policy.config.algorithm,
        "seed": policy.config.seed,
        "steps": policy.snapshot.steps,
        "is_trained": policy.snapshot.is_trained,
        "evaluation_return": evaluation and evaluation.mean_return,
        "versions": {"tensorflow": tf.__version__, "gymnasium": gymnasium_version},
    }
