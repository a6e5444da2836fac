"""Exports the best policy of a run as one verified actor.onnx, or as verified C sources."""

from typing import TYPE_CHECKING

from serving.common.lazy_imports import create_lazy_getattr

if TYPE_CHECKING:
    from export.exporter import export_policy

__all__ = ["export_policy"]
__getattr__ = create_lazy_getattr(__name__, {"export_policy": "exporter"})
