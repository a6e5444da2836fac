"""A state dict as one .npz file. Loading runs no code, and checks the CRC of each array."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from serving.common.errors import wrap_errors
from serving.common.files import write_atomically
from serving.contract.spaces import Array
from tf_eddpg.types import StateDict

ARRAY_KEY = "$array"


def save_archive(path: Path, state: StateDict) -> None:
    arrays: dict[str, Array] = {}

    def encode_array(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = f"array_{len(arrays)}"
        arrays[name] = value
        return {ARRAY_KEY: name}

    document = np.frombuffer(json.dumps(state, default=encode_array).encode(), np.uint8)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, tree=document, **arrays)


def load_archive(path: Path) -> StateDict:
    with wrap_errors(f"{path} is damaged"), path.open("rb") as file, np.load(file) as arrays:
        state: StateDict = json.loads(
            arrays["tree"].tobytes(),
            object_hook=lambda node: arrays[node[ARRAY_KEY]] if ARRAY_KEY in node else node,
        )
    return state
