"""Reads tick logs and users' own CSV logs as trajectories. Imports no TensorFlow."""

from tf_eddpg.logs.reader import read_logs
from tf_eddpg.logs.types import LogContents, LoggedTrajectory, LogSpec

__all__ = ["LogContents", "LogSpec", "LoggedTrajectory", "read_logs"]
