"""Translates an ONNX graph to static C99 functions, with emx-onnx-cgen."""

import importlib.util
import math
import os
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from serving.common.errors import UserError, wrap_errors

FUNCTION_NAME = "evaluate_network"
FLOAT_BYTES = 4
# Applied in order to the library's output, which is a translation unit of its own.
SOURCE_REWRITES = (
    # Comments only repeat the declarations.
    (r"(?s)^/\*.*?\*/\n", ""),
    # Internal linkage, so that several policies link together.
    (r"^extern const .*\n", ""),
    (rf"(?s)^_Bool {FUNCTION_NAME}_load\(.*?^}}\n", ""),
    (rf"^(const EMX_UNUSED |void {FUNCTION_NAME}\()", r"static \1"),
    # The library's maximum, minimum and ReLU discard NaN, which would turn a failure inside the
    # network into an action at its bound. These propagate it, as onnxruntime does.
    (r"    return fmaxf\(a, b\);", "    return is_nan(&a) || a > b ? a : b;"),
    (r"    return fminf\(a, b\);", "    return is_nan(&a) || a < b ? a : b;"),
    (r"    return a > 0\.0f \? a : 0\.0f;", "    return a <= 0.0f ? 0.0f : a;"),
    (r"\n{3,}", "\n\n"),
)


class NetworkSource(NamedTuple):
    """The C definition of `evaluate_network`, which calls an `is_nan` that it does not define.

    Attributes:
        code: The weights and functions, all static.
        weight_bytes: The total size of the constant arrays.
        activation_bytes: The total size of the intermediate arrays, which are on the stack.
    """

    code: str
    weight_bytes: int
    activation_bytes: int


class _LazyTemplate:
    """A Jinja template that is compiled on its first use."""

    def __init__(self, get_template: Callable[[str], object], name: str) -> None:
        self._get_template = partial(get_template, name)

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._get_template(), attribute)


def check_generator_installed() -> None:
    """Raises `UserError` if the `c` extra is missing."""
    if importlib.util.find_spec("emx_onnx_cgen") is None:
        raise UserError("C export needs emx-onnx-cgen: pip install 'tf-eddpg[c]'")


def generate_network(model_bytes: bytes) -> NetworkSource:
    """Generates the network for a batch of one.

    Args:
        model_bytes: A serialized model that follows the ONNX contract.

    Returns:
        The code and its memory requirements.

    Raises:
        UserError: A layer is not supported. The message names it.
    """
    with wrap_errors("export failed: emx-onnx-cgen cannot translate the actor"):
        code = _translate_model(_simplify_model(model_bytes))
    for pattern, replacement in SOURCE_REWRITES:
        code = re.sub(pattern, replacement, code, flags=re.M)
    code = re.sub(r"^    node\d+\w*\(.*\);$", _cast_arguments, code, flags=re.M)
    return NetworkSource(
        code.strip(), _sum_array_bytes(code, "weight"), _sum_array_bytes(code, "tmp")
    )


def _simplify_model(model_bytes: bytes) -> onnx.ModelProto:
    """Fixes the batch size at 1, folds shape computations, and fuses each bias into its product."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, at import
    import onnxruntime

    model = onnx.load_from_string(model_bytes)
    model.graph.ClearField("value_info")
    for tensor in (*model.graph.input, *model.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_value = 1
    options = onnxruntime.SessionOptions()
    # Higher levels introduce operators that are specific to onnxruntime.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    with tempfile.TemporaryDirectory() as directory:
        options.optimized_model_filepath = str(Path(directory, "simplified.onnx"))
        onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        graph = onnx.load(options.optimized_model_filepath).graph
    return onnx.helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version
    )


def _translate_model(model: onnx.ModelProto) -> str:
    """Returns the library's translation unit. It renames the tensors and nodes of `model`."""
    from emx_onnx_cgen.compiler import Compiler, CompilerOptions
    from emx_onnx_cgen.errors import CompilerError
    from emx_onnx_cgen.lowering.registry import get_lowering_registry

    # Thresholds of 0 disable heap allocation and external weight files.
    options = CompilerOptions(
        model_name=FUNCTION_NAME, large_temp_threshold_bytes=0, large_weight_threshold=0
    )
    compiler = Compiler(options)  # loads the registry
    # The library compiles the templates of all its 170 operators, which takes seconds.
    environment = compiler._emitter._env
    environment.get_template = partial(_LazyTemplate, environment.get_template)
    messages = [
        f"C export does not support the layer {node.name!r} (ONNX operator {node.op_type})"
        for node in model.graph.node
    ]
    for node, message in zip(model.graph.node, messages, strict=True):
        has_subgraph = any(attribute.HasField("g") for attribute in node.attribute)
        if has_subgraph or node.op_type not in get_lowering_registry():
            raise UserError(message)
    _replace_names(model.graph)
    try:
        return str(compiler.compile(model))
    except CompilerError as error:
        # The operator is known, but not with these attributes, types or shapes.
        if match := re.search(r"\bname=layer(\d+)_", str(error)):
            reason = str(error).partition(" (while ")[0]
            raise UserError(f"{messages[int(match[1])]}: {reason}") from error
        raise


def _replace_names(graph: onnx.GraphProto) -> None:
    """Numbers the tensors and nodes, so that no layer name reaches the C code."""
    names = {tensor.name: tensor.name for tensor in (*graph.input, *graph.output)} | {"": ""}

    def get_new_name(name: str) -> str:
        return names.setdefault(name, f"value{len(names)}")

    graph.ClearField("value_info")
    graph.name, graph.doc_string = "actor", ""
    for initializer in graph.initializer:
        initializer.name = get_new_name(initializer.name)
    for index, node in enumerate(graph.node):
        node.name, node.doc_string = f"layer{index}_{node.op_type}", ""
        node.input[:] = [get_new_name(name) for name in node.input]
        node.output[:] = [get_new_name(name) for name in node.output]


def _cast_arguments(call: re.Match[str]) -> str:
    """C99 has no implicit conversion from `float (*)[n]` to `const float (*)[n]`."""
    return re.sub(r"\b(tmp\d+\w*|action)\b", r"(void *)\1", call[0])


def _sum_array_bytes(code: str, name_prefix: str) -> int:
    declarations = re.findall(rf"(\w+) {name_prefix}\d+\w*((?:\[\d+\])+)(?: =|;)", code)
    return sum(
        (8 if c_type in ("double", "int64_t") else FLOAT_BYTES)
        * math.prod(map(int, re.findall(r"\d+", shape)))
        for c_type, shape in declarations
    )
