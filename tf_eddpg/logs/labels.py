"""Derives the names and units of observations and actions from a log's header."""

import re

from serving.contract.labels import Labels, sanitize_label, sanitize_names
from tf_eddpg.logs.names import PATTERNS_BY_ROLE, UNIT_SUFFIX, VECTOR_ROLES, normalize_name
from tf_eddpg.logs.table import Table

TICK_PREFIXES = {"observation": "observed ", "action": "sent "}
TICK_LABEL = re.compile(r"(.+?)(?: \((.+)\))?")


def extract_labels(table: Table) -> Labels:
    """Returns valid labels. Conventional names, such as `obs0`, are not returned as names."""
    labels: Labels = {}
    for role in VECTOR_ROLES:
        names, units = zip(*_read_role_labels(table, role), strict=True)
        if not all(PATTERNS_BY_ROLE[role].fullmatch(normalize_name(name)) for name in names):
            labels[f"{role}_names"] = sanitize_names(names)
        if any(units):
            labels[f"{role}_units"] = [sanitize_label(unit) for unit in units]
    return labels


def _read_role_labels(table: Table, role: str) -> list[tuple[str, str]]:
    indices, prefix = table.indices_by_role[role], TICK_PREFIXES[role]
    tick_labels = [
        (match[1], match[2] or "")
        for cell in table.labeled_copies
        if cell.startswith(prefix) and (match := TICK_LABEL.fullmatch(cell.removeprefix(prefix)))
    ]
    if len(tick_labels) == len(indices):
        return tick_labels
    labels = []
    for index in indices:
        text = table.header[index].text
        if suffix := UNIT_SUFFIX.search(text):
            labels.append((text[: suffix.start()], suffix[1]))
        else:
            labels.append((text, table.units.get(index, "").strip(" []")))
    return labels
