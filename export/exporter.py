"""Converts a policy, verifies the result, and only then writes the output file."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from export.c.exporter import CExportResult, check_prerequisites, export_c
from serving.common.errors import SettingError, UserError
from serving.common.files import write_atomically
from serving.contract.environments import EnvSource
from serving.contract.interface import PolicyInterface, encode_bounds
from serving.contract.metadata import ModelMetadata
from serving.contract.spaces import get_flat_bounds, serialize_space
from serving.control.settings import ControlSettings, LimitValues
from tf_eddpg.api import RunSource, load_policy
from tf_eddpg.ddpg import runtime
from tf_eddpg.evaluation.diagnostics import EARLY_TERMINATION
from tf_eddpg.evaluation.snapshot import UNTRAINED_MESSAGE
from tf_eddpg.runs.saved_policy import SavedPolicy

C_SUFFIX = ".c"
OTHER_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".h", ".hpp", ".ino")  # compared in lower case


@dataclass(frozen=True)
class ExportResult:
    """A verified file, usable wherever a path is.

    Attributes:
        action_error: The largest difference from Keras, as a fraction of the action range.
        observation_count: The number of observations on which that was measured.
        termination_warning: A message if the policy's evaluation episodes ended early.
        c_export: The files and their own verification, if the output is C.
    """

    path: Path
    run_dir: Path
    interface: PolicyInterface
    action_error: float
    observation_count: int
    is_trained: bool
    termination_warning: str | None = None
    c_export: CExportResult | None = None

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        lines = [
            f"Exported {self.run_dir} to {self.path}.",
            f"Actions match Keras within {self.action_error:.1e} of their range, on "
            f"{self.observation_count:,} observations.",
            *([str(self.c_export)] if self.c_export else []),
            self.interface.describe_control_period(),
        ]
        if self.termination_warning:
            lines.append(self.termination_warning)
        return "\n".join(lines if self.is_trained else [*lines, UNTRAINED_MESSAGE])


def export_policy(
    run: RunSource = "",
    output: str | os.PathLike[str] = "actor.onnx",
    env: EnvSource | None = None,
    *,
    safe_action: float | Sequence[float] = (),
    max_change: float | Sequence[float] = (),
    observation_low: LimitValues = None,
    observation_high: LimitValues = None,
) -> ExportResult:
    """Exports the best evaluated policy of a run. No environment is reset or stepped.

    Args:
        run: A `Run` or its directory. By default, the run trained last.
        output: The `.onnx` file to write, or a `.c` file, which gets a header and a self-test.
        env: An environment whose spaces the policy must fit.
        safe_action: For C output, the action on any fault. By default zero.
        max_change: For C output, the maximum change of the action per call.
        observation_low: For C output, hard lower limits, as in `serving.Policy`.
        observation_high: For C output, hard upper limits.

    Returns:
        The file, and what its verification measured.

    Raises:
        UserError: The run or a limit is invalid, or verification failed; or C output lacks the
            `c` extra or a compiler. Existing files are then unchanged.
    """
    path = Path(output).expanduser()
    limits = ControlSettings().replace(
        safe_action=safe_action,
        max_change=max_change,
        observation_low=observation_low,
        observation_high=observation_high,
    )
    if path.suffix == C_SUFFIX:
        check_prerequisites(path)
    else:
        _check_onnx_output(output, limits)
    policy = load_policy(run, env)
    interface = policy.interface
    if env:
        interface = _check_env(policy)
    elif interface.observation_bounds is None:
        # Format 1 has no declared bounds. They are read from the environment if it is available.
        with suppress(UserError):
            interface = _check_env(policy)
    observed_range = policy.snapshot.observed_range
    has_observations = observed_range[0] <= observed_range[1]
    metadata = ModelMetadata(
        interface, np.where(has_observations, observed_range, [[-np.inf], [np.inf]])
    )
    runtime.initialize()
    import tensorflow as tf

    from export.onnx_conversion import convert_to_onnx
    from export.verification import create_test_inputs, verify_controller, verify_graph

    inputs = create_test_inputs(policy)
    with tf.device(runtime.CPU_DEVICE):  # a GPU's TF32 arithmetic would exceed the tolerance
        actor = policy.load_actor()
        model = convert_to_onnx(actor, metadata, policy)
        action_error = verify_graph(model, actor, policy, inputs)
    c_export = None
    if path.suffix == C_SUFFIX:
        c_export = export_c(model, path, inputs, limits)
    else:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(model)
            verify_controller(temporary_path, policy)
    is_trained = policy.snapshot.is_trained
    warning = policy.get_warnings().get(EARLY_TERMINATION)
    return ExportResult(
        path,
        policy.directory.path,
        interface,
        action_error,
        len(inputs),
        is_trained,
        warning,
        c_export,
    )


def _check_onnx_output(output: str | os.PathLike[str], limits: ControlSettings) -> None:
    path = Path(output).expanduser()
    if path.exists() and path.suffix.lower() != ".onnx":
        raise UserError(f"{str(output)!r} exists and is not an .onnx file; choose another --output")
    if path.suffix.lower() in OTHER_SOURCE_SUFFIXES:
        raise SettingError("output", f"must end in {C_SUFFIX} for C output, not {path.suffix}")
    defaults = ControlSettings()
    for name in sorted(limits.explicit_names):
        if getattr(limits, name) != getattr(defaults, name):
            raise SettingError(
                name, "applies to C output only; for an ONNX file, give it to python -m serving"
            )


def _check_env(policy: SavedPolicy) -> PolicyInterface:
    """Checks the environment's spaces. Returns the interface, with bounds if it had none."""
    interface = policy.interface
    with closing(policy.make_env()) as adapter:
        observation_space, action_space = adapter.env.observation_space, adapter.env.action_space
    if (
        interface.observation_bounds
        or serialize_space(observation_space) != interface.observation_space
    ):
        return interface
    return replace(
        interface,
        observation_bounds=encode_bounds(get_flat_bounds(observation_space)),
        plant_action_bounds=encode_bounds(get_flat_bounds(action_space)),
    )
