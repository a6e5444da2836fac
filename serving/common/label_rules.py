"""The rules for names and units of signals. Flags use them without importing Gymnasium."""

from collections import Counter

MAX_LABEL_LENGTH = 80


def find_label_error(key: str, labels: object, size: int | None = None) -> str | None:
    """Validates the value of one of `contract.labels.LABEL_KEYS`.

    Args:
        key: Determines whether `labels` are names or units.
        labels: The untrusted value.
        size: The expected number of entries, if it is known.

    Returns:
        The rest of a sentence that begins with `key`, or None if `labels` is valid.
    """
    if not isinstance(labels, list | tuple) or not all(isinstance(item, str) for item in labels):
        return f"must be a list of strings, not {labels!r:.60}"
    role, _, kind = key.partition("_")
    if size is not None and len(labels) != size:
        return f"has {len(labels)} entries, but the flat {role} has {size}"
    for label in labels:
        if not label.isprintable() or "," in label or len(label) > MAX_LABEL_LENGTH:
            return (
                f"has the entry {label!r:.60}; expected at most {MAX_LABEL_LENGTH} printable "
                "characters without a comma"
            )
    if kind == "names":
        for name, count in Counter(labels).items():
            if not name.strip() or name.isdecimal():  # an integer would be taken for an index
                return f"has the entry {name!r}; a name cannot be empty or an integer"
            if count > 1:
                return f"has the duplicate name {name!r}"
    return None
