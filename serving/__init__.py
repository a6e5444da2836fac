"""Runs an exported actor.onnx in real time, with onnxruntime and without TensorFlow."""

from typing import TYPE_CHECKING

from serving.common.errors import ObservationError, SafeActionError, UserError
from serving.common.lazy_imports import create_lazy_getattr

if TYPE_CHECKING:
    from serving.control.controller import run_controller
    from serving.policy import Policy

__all__ = ["ObservationError", "Policy", "SafeActionError", "UserError", "run_controller"]
__getattr__ = create_lazy_getattr(
    __name__, {"Policy": "policy", "run_controller": "control.controller"}
)
