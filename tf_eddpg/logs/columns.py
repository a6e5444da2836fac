"""Assigns the columns of a header to roles."""

import re

from serving.common.errors import UserError
from serving.common.flag_parsers import suggest_name
from tf_eddpg.logs.names import PATTERNS_BY_ROLE, VECTOR_ROLES, ColumnName, ColumnOptions

TICK_LOG_KEYS = {"seconds", "latenessus", "status", "observation0", "sent0"}


def is_tick_log(header: list[ColumnName]) -> bool:
    """Returns whether `header` is that of a controller's tick log."""
    return TICK_LOG_KEYS.issubset(name.key for name in header)


def count_source_columns(header: list[ColumnName]) -> int:
    """Returns the number of columns before the labeled copies with which a tick log may end."""
    for count, name in enumerate(header[:-1], start=1):
        if name.key == "inferenceus" and header[count].text.startswith("observed "):
            return count if is_tick_log(header[:count]) else len(header)
    return len(header)


def count_known_names(header: list[ColumnName], options: ColumnOptions) -> int:
    """Returns the number of distinct names in `header` that are conventional or mapped."""
    mapped_keys = {name.key for names in options.names_by_role.values() for name in names}
    return sum(
        key in mapped_keys or any(pattern.fullmatch(key) for pattern in PATTERNS_BY_ROLE.values())
        for key in {name.key for name in header if name.text}
    )


def resolve_columns(
    header: list[ColumnName], options: ColumnOptions, location: str
) -> dict[str, list[int]]:
    """Finds the columns of each role. Tick logs ignore `options`.

    Args:
        header: The cells of the header row.
        options: The names that take precedence over the conventional ones.
        location: The header's file and line, for errors.

    Returns:
        Column indices by role, without the roles that have no column. A tick log also has the
        roles "status" and "lateness".

    Raises:
        UserError: A required column is missing, or an assignment is ambiguous.
    """
    names_by_role = options.names_by_role
    if is_tick_log(header):
        names_by_role = {
            "status": [ColumnName("status", "status", "")],
            "lateness": [ColumnName("lateness_us", "latenessus", "")],
        }
    indices_by_role = {
        role: [_find_named_column(header, name, location) for name in names]
        for role, names in names_by_role.items()
    }
    mapped_indices: set[int] = set()
    for indices in indices_by_role.values():
        for index in indices:
            if index in mapped_indices:
                name = header[index].text
                raise UserError(f"{location}: --log_columns uses column {name!r} twice")
            mapped_indices.add(index)
    for role, pattern in PATTERNS_BY_ROLE.items():
        if role not in indices_by_role:
            matches = {
                index: match
                for index, name in enumerate(header)
                if index not in mapped_indices and (match := pattern.fullmatch(name.key))
            }
            indices_by_role[role] = _order_columns(header, role, matches, location)
    for role in VECTOR_ROLES:
        if not indices_by_role[role]:
            raise UserError(
                f"{location}: no {role} column among {_format_names(header)}; name the columns "
                f"{role}_0, {role}_1, ..., or set --log_columns={role}=[NAME,...]"
            )
    return {role: indices for role, indices in indices_by_role.items() if indices}


def _find_named_column(header: list[ColumnName], name: ColumnName, location: str) -> int:
    indices = [index for index, cell in enumerate(header) if cell.text == name.text] or [
        index
        for index, cell in enumerate(header)
        if name.key and cell.key == name.key and name.unit in ("", cell.unit)
    ]
    if not indices:
        hint = suggest_name(name.text, [cell.text for cell in header])
        raise UserError(f"{location}: no column {name.text!r} among {_format_names(header)}{hint}")
    if len(indices) > 1:
        raise UserError(
            f"{location}: columns {indices[0] + 1} and {indices[1] + 1} both match "
            f"{name.text!r}; rename one"
        )
    return indices[0]


def _order_columns(
    header: list[ColumnName], role: str, matches: dict[int, re.Match[str]], location: str
) -> list[int]:
    """Returns the indices of the conventionally named columns of `role`, in vector order."""
    indices = list(matches)
    is_unambiguous = len(indices) <= 1
    if role in VECTOR_ROLES and matches and all(match[2] for match in matches.values()):
        indices.sort(key=lambda index: int(matches[index][2]))
        numbers = [int(matches[index][2]) for index in indices]
        first_number = min(numbers[0], 1)
        is_consecutive = numbers == list(range(first_number, first_number + len(numbers)))
        is_unambiguous = is_consecutive and len({match[1] for match in matches.values()}) == 1
    if not is_unambiguous:
        names = _format_names([header[index] for index in indices])
        expected = "numbered consecutively" if role in VECTOR_ROLES else "unique"
        raise UserError(
            f"{location}: the {role} columns {names} are not {expected}; "
            f"select with --log_columns={role}=..."
        )
    return indices


def _format_names(names: list[ColumnName]) -> str:
    return ", ".join(f"{name.text!r:.40}" for name in names[:12]) + ", ..." * (len(names) > 12)
