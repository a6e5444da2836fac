"""The argument and result types of `read_logs`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from serving.contract.labels import Labels
from serving.contract.spaces import Array


@dataclass(frozen=True)
class LogSpec:
    """What the logs must contain. A value of None is inferred from the files.

    Attributes:
        observation_size: The number of observation columns.
        action_size: The number of action columns.
        period: The sample period in seconds.
        columns: The value of `--log_columns`.
    """

    observation_size: int | None = None
    action_size: int | None = None
    period: float | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class LoggedTrajectory:
    """T >= 1 consecutive transitions.

    Attributes:
        observations: float64, shape [T + 1, observation_size].
        actions: float64, shape [T, action_size], in the plant's units.
        rewards: float64, shape [T]; NaN where unknown.
        terminated: Whether the last observation is a terminal state.
        location: The file and line of the first row, such as "a.csv:17".
    """

    observations: Array
    actions: Array
    rewards: Array
    terminated: bool
    location: str


@dataclass(frozen=True)
class LogContents:
    """The data of one or more logs.

    Attributes:
        trajectories: At least one trajectory, in file order.
        period: `LogSpec.period` if set, else the measured period, else None.
        observation_names: The header cells of the first file's observation columns.
        action_names: The header cells of the first file's action columns.
        labels: The names and units in the first file's header, as environment metadata.
    """

    trajectories: list[LoggedTrajectory]
    period: float | None
    observation_names: list[str]
    action_names: list[str]
    labels: Labels = field(default_factory=dict)
