"""Generates the C files for an ONNX model, verifies them, and only then writes them."""

from pathlib import Path
from typing import NamedTuple

import onnx

from export.c.files import check_replaceable, write_files
from export.c.names import derive_names
from export.c.network import check_generator_installed, generate_network
from export.c.reference import ReferenceController
from export.c.rendering import render_sources
from export.c.spec import create_spec
from export.c.toolchain import find_compiler
from export.c.vectors import create_sequence, create_vectors, select_selftest_vectors
from export.c.verification import verify_sources
from serving.contract.metadata import decode_metadata
from serving.contract.spaces import Array
from serving.control.settings import ControlSettings


class CExportResult(NamedTuple):
    """Verified C files.

    Attributes:
        paths: The source, the header and the self-test.
        action_error: The largest difference from onnxruntime, as a fraction of the action range.
        observation_count: The number of observations on which that was measured.
    """

    paths: tuple[Path, ...]
    action_error: float
    observation_count: int

    def __str__(self) -> str:
        return (
            f"{', '.join(path.name for path in self.paths)}: compiled on this host, actions match "
            f"onnxruntime within {self.action_error:.1e} of their range, on "
            f"{self.observation_count:,} valid and invalid observations."
        )


def check_prerequisites(path: Path) -> None:
    """Checks what needs no model, so that an export fails before its slow steps.

    Args:
        path: The `.c` file to write.

    Raises:
        UserError: The `c` extra or the compiler is missing, or a file may not be written.
    """
    check_replaceable(map(path.with_name, derive_names(path).filenames))
    check_generator_installed()
    find_compiler()


def export_c(
    model_bytes: bytes, path: Path, inputs: Array, settings: ControlSettings
) -> CExportResult:
    """Writes a model as a C source file, with a header and a self-test beside it.

    Args:
        model_bytes: A serialized model that follows the ONNX contract.
        path: The `.c` file to write. Its stem is the prefix of the public identifiers.
        inputs: `[n, input_size]`: finite inputs for the verification, visited ones first.
        settings: Supplies `safe_action`, `max_change`, `observation_low` and `observation_high`.

    Returns:
        The files, and what their verification measured.

    Raises:
        UserError: A prerequisite is missing, a setting is invalid, a layer is not supported, or
            verification failed. Existing files are then unchanged.
    """
    check_prerequisites(path)
    names = derive_names(path)
    properties = onnx.load_from_string(model_bytes).metadata_props
    metadata = decode_metadata({entry.key: entry.value for entry in properties}, "the model")
    spec = create_spec(metadata, settings)
    network = generate_network(model_bytes)

    reference = ReferenceController(model_bytes, spec)
    vectors, sequence = create_vectors(reference, inputs), create_sequence(spec, inputs)
    sources = render_sources(names, spec, network, select_selftest_vectors(vectors))
    action_error = verify_sources(sources, names, reference, vectors, sequence)

    texts_by_path = {path.with_name(name): text for name, text in sources.items()}
    write_files(texts_by_path)
    return CExportResult(tuple(texts_by_path), action_error, len(vectors) + len(sequence))
