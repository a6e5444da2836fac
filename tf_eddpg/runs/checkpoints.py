"""Writes checkpoints, deletes old ones, and loads the newest that is intact."""

import logging
from pathlib import Path
from typing import NamedTuple

from serving.common.errors import UserError
from tf_eddpg.runs.archive import load_archive, save_archive
from tf_eddpg.types import StateDict

MAX_CHECKPOINT_COUNT = 2

logger = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    """`damaged_paths` are the newer checkpoints that could not be loaded."""

    state: StateDict
    damaged_paths: list[Path]


def list_checkpoints(directory: Path) -> list[Path]:
    """Returns the newest first."""
    return sorted(directory.glob(f"step_{'[0-9]' * 12}.npz"), reverse=True)


def save_checkpoint(directory: Path, step_count: int, state: StateDict) -> None:
    save_archive(directory / f"step_{step_count:012d}.npz", state)
    for path in list_checkpoints(directory)[MAX_CHECKPOINT_COUNT:]:
        path.unlink()


def load_checkpoint(directory: Path) -> Checkpoint | None:
    paths = list_checkpoints(directory)
    for index, path in enumerate(paths):
        try:
            return Checkpoint(load_archive(path), paths[:index])
        except UserError as error:
            logger.warning("%s; skipping it.", error)
    if paths:
        raise UserError(
            f"every checkpoint in {directory} is damaged. The saved policy can still be exported, "
            "or used with --init_from and a new --run_dir"
        )
    return None
