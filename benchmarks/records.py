"""JSON Lines files of runs, with one record for each environment, recipe and seed."""

import json
from pathlib import Path
from typing import Any

from serving.common.files import write_text_atomically

KEY_FIELDS = ("env", "recipe", "seed")

type Record = dict[str, Any]


def read_records(path: Path) -> list[Record]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return [json.loads(line) for line in lines]


def store_record(path: Path, record: Record) -> None:
    """Adds `record` to the file, and removes any record with the same `KEY_FIELDS`."""
    other_records = [
        stored
        for stored in read_records(path)
        if any(stored[name] != record[name] for name in KEY_FIELDS)
    ]
    lines = [json.dumps(entry) + "\n" for entry in (*other_records, record)]
    write_text_atomically(path, "".join(lines))
