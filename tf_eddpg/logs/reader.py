"""Reads the files of `--logs`, and checks that they agree with the spec and with each other."""

from serving.common.errors import UserError
from serving.contract.labels import Labels
from tf_eddpg.logs.labels import extract_labels
from tf_eddpg.logs.names import VECTOR_ROLES, parse_column_options
from tf_eddpg.logs.paths import expand_paths
from tf_eddpg.logs.table import Table, read_table
from tf_eddpg.logs.trajectories import extract_trajectories
from tf_eddpg.logs.types import LogContents, LoggedTrajectory, LogSpec


def read_logs(paths: str, spec: LogSpec) -> LogContents:
    """Reads tick logs and other CSV logs.

    Args:
        paths: Comma-separated paths or glob patterns, in which `~` is expanded.
        spec: The expected sizes and period, and the column mapping. The first file that has a
            value determines each one that is None.

    Returns:
        The trajectories of all files.

    Raises:
        UserError: A file is missing, malformed or ambiguous, has no transition, exceeds a limit,
            or does not match `spec` or the files before it.
    """
    options = parse_column_options(spec.columns)
    sizes = {"observation": spec.observation_size, "action": spec.action_size}
    period = spec.period
    names_by_role: dict[str, list[str]] = {}
    labels: Labels = {}
    trajectories: list[LoggedTrajectory] = []
    for path in expand_paths(paths):
        table = read_table(path, options)
        for role in VECTOR_ROLES:
            names = _get_column_names(table, role, sizes[role])
            sizes[role] = len(names)
            names_by_role.setdefault(role, names)
        if not trajectories:
            labels = extract_labels(table)
        file_trajectories, period = extract_trajectories(table, options, period)
        if not file_trajectories:
            raise UserError(
                f"{path}:{table.line_numbers[0]}: the log has no transition, which needs a row "
                "with an observation and an action, and an observation one period later"
            )
        trajectories += file_trajectories
    return LogContents(
        trajectories, period, names_by_role["observation"], names_by_role["action"], labels
    )


def _get_column_names(table: Table, role: str, expected_size: int | None) -> list[str]:
    names = [table.header[index].text for index in table.indices_by_role[role]]
    if expected_size is not None and len(names) != expected_size:
        raise UserError(
            f"{table.header_location}: the {role} size is {len(names)} "
            f"({', '.join(names):.200}), but the expected size is {expected_size}"
        )
    return names
