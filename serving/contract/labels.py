"""Derives valid names of observations and actions from Dict keys and other text."""

from collections.abc import Iterable, Iterator

from gymnasium import spaces

from serving.common.label_rules import MAX_LABEL_LENGTH
from serving.contract.spaces import Json, deserialize_space

LABEL_KEYS = ("observation_names", "observation_units", "action_names", "action_units")
MAX_KEY_PATH_LENGTH = 64  # leaves room for suffixes

type Labels = dict[str, list[str]]  # by the keys in `LABEL_KEYS`


def derive_observation_names(space: Json) -> list[str] | None:
    """Returns a valid name for each flat entry of a serialized Dict space, or else None."""
    return sanitize_names(_iterate_key_paths(space, "")) if space["type"] == "Dict" else None


def _iterate_key_paths(space: Json, path: str) -> Iterator[str]:
    if space["type"] in ("Dict", "Tuple"):
        items = space["items"] if space["type"] == "Dict" else enumerate(space["items"])
        for key, item in items:
            yield from _iterate_key_paths(item, f"{path}_{key}" if path else str(key))
        return
    size, path = spaces.flatdim(deserialize_space(space)), path[-MAX_KEY_PATH_LENGTH:]
    yield from [path] if size == 1 else (f"{path}_{index}" for index in range(size))


def sanitize_label(text: str) -> str:
    """Replaces commas and unprintable characters with underscores, and truncates the text."""
    printable = "".join(character if character.isprintable() else "_" for character in text)
    return printable.replace(",", "_")[:MAX_LABEL_LENGTH].strip()


def sanitize_names(texts: Iterable[str]) -> list[str]:
    """Converts texts that were not written as names, such as Dict keys, to valid unique names."""
    names: dict[str, None] = {}
    for index, text in enumerate(texts):
        stem = sanitize_label(text)
        name = sanitize_label(f"_{stem}") if not stem or stem.isdecimal() else stem
        suffix = index
        while name in names:
            name, suffix = f"{stem[:MAX_KEY_PATH_LENGTH]}_{suffix}", suffix + 1
        names[name] = None
    return list(names)
