"""Finds, locks, reads and writes the files of a run directory."""

import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Self

import filelock
import numpy as np

from serving.common.errors import UserError, wrap_errors
from serving.common.files import PARTIAL_SUFFIX, write_text_atomically
from serving.common.flagfile import format_flags
from serving.contract.interface import PolicyInterface
from serving.contract.metadata import check_format_version
from serving.contract.spaces import Json
from tf_eddpg.config import Config
from tf_eddpg.evaluation.snapshot import PolicySnapshot
from tf_eddpg.runs.archive import load_archive, save_archive
from tf_eddpg.runs.checkpoints import Checkpoint, load_checkpoint
from tf_eddpg.runs.migrations import is_format_1_policy, migrate_checkpoint, migrate_policy

FORMAT_VERSION = 2
RUNS_DIRECTORY = Path("runs")
LAST_RUN_PATH = Path(".tf_eddpg_last_run")  # names the last run outside `RUNS_DIRECTORY`
MANIFEST_FILENAME = "run.json"
LOCK_FILENAME = ".tf_eddpg.lock"


def get_env_slug(env: str) -> str:
    return re.sub(r"[^\w-]+", "-", env.split(":")[-1])[:60] or "run"


class RunDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.manifest_path = self.path / MANIFEST_FILENAME
        self.config_path = self.path / "config.flags"
        self.policy_path = self.path / "policy.npz"
        self.summary_path = self.path / "summary.json"
        self.curve_path = self.path / "curve.png"
        self.checkpoint_directory = self.path / "checkpoints"

    @classmethod
    def create(cls, env: str) -> Self:
        """Creates a directory in `runs/` that is named after `env` and the time."""
        name = f"{get_env_slug(env)}_{time.strftime('%Y%m%d-%H%M%S')}"
        RUNS_DIRECTORY.mkdir(exist_ok=True)
        for attempt in itertools.count(1):
            path = RUNS_DIRECTORY / (name if attempt == 1 else f"{name}_{attempt}")
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                break
        return cls(path)

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """Opens the run at `path`. If that is empty, the one trained last from this directory."""
        directory = cls(path or cls._find_last_run())
        if not directory.manifest_path.is_file():
            raise UserError(f"{path} is not a run directory: it has no {MANIFEST_FILENAME}")
        directory.read_interface()
        return directory

    @classmethod
    def _find_last_run(cls) -> Path:
        candidates = [path.parent for path in RUNS_DIRECTORY.glob(f"*/{MANIFEST_FILENAME}")]
        if LAST_RUN_PATH.is_file():
            candidates.append(Path(LAST_RUN_PATH.read_text("utf-8").removesuffix("\n")))
        candidates = [path for path in candidates if cls(path).config_path.is_file()]
        if not candidates:
            raise UserError(f"there is no run in {RUNS_DIRECTORY}/; train one, or give --run_dir")
        return max(candidates, key=lambda path: cls(path).config_path.stat().st_mtime_ns)

    @property
    def has_run(self) -> bool:
        return self.manifest_path.is_file() and self.config_path.is_file()

    def validate_for_training(self) -> None:
        """Raises UserError unless the directory is absent, empty, or a run."""
        if self.manifest_path.exists():
            self.read_interface()
            if not self.config_path.exists() and self.checkpoint_directory.exists():
                raise UserError(f"{self.config_path} is missing, so this run cannot be resumed")
        elif self.path.exists():
            own_name = re.compile(rf"{LOCK_FILENAME}|\.{MANIFEST_FILENAME}\.\d+{PARTIAL_SUFFIX}")
            if not self.path.is_dir() or not all(
                own_name.fullmatch(entry.name) for entry in self.path.iterdir()
            ):
                raise UserError(f"{self.path} exists and is not a run; choose another --run_dir")

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Creates the directory if necessary, and excludes other trainers."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / LOCK_FILENAME).acquire(timeout=0)
        except filelock.Timeout:
            raise UserError(f"another trainer is using {self.path}") from None
        with lock:
            self._remove_partial_files()
            yield

    def _remove_partial_files(self) -> None:
        # Only the trainer's own: an export may be writing here at this moment.
        paths = self.manifest_path, self.config_path, self.policy_path, self.summary_path
        prefixes = [f".{path.name}" for path in (*paths, self.curve_path)]
        for prefix in (*prefixes, f"{self.checkpoint_directory.name}/.step_"):
            for path in self.path.glob(f"{prefix}*{PARTIAL_SUFFIX}"):
                path.unlink()

    def write_manifest(self, interface: PolicyInterface, architectures: dict[str, Json]) -> None:
        manifest = {
            "format_version": FORMAT_VERSION,
            "interface": asdict(interface),
            "architectures": architectures,
        }
        write_text_atomically(self.manifest_path, json.dumps(manifest, indent=2) + "\n")

    def read_interface(self) -> PolicyInterface:
        with self._read_manifest() as manifest:
            return PolicyInterface.from_json(manifest["interface"])

    def read_architectures(self) -> dict[str, Json]:
        """Returns the Keras JSON of the networks that are the user's own, by role."""
        with self._read_manifest() as manifest:
            return {role: dict(value) for role, value in manifest.get("architectures", {}).items()}

    @contextlib.contextmanager
    def _read_manifest(self) -> Iterator[Json]:
        with wrap_errors(f"{self.manifest_path} is damaged, or not a tf-eddpg run's"):
            manifest = json.loads(self.manifest_path.read_bytes())
            check_format_version(manifest["format_version"], FORMAT_VERSION, self.path)
            yield manifest

    def write_config(self, config: Config) -> None:
        """Also marks this run as the one trained last."""
        write_text_atomically(self.config_path, format_flags(config))
        self.mark_as_last_run()

    def mark_as_last_run(self) -> None:
        """Makes this the run that `open` selects by default."""
        with contextlib.suppress(PermissionError):  # the file may belong to another user
            os.utime(self.config_path)
        if self.path.resolve().parent != RUNS_DIRECTORY.resolve():
            with contextlib.suppress(UserError):  # the working directory may be read-only
                if Path.cwd() != self.path.resolve():
                    write_text_atomically(LAST_RUN_PATH, f"{self.path}\n")

    def read_config(self) -> Config:
        return Config.from_flagfile(self.config_path.resolve())

    def write_policy(self, snapshot: PolicySnapshot) -> None:
        save_archive(self.policy_path, snapshot.state_dict())

    def read_policy(self) -> PolicySnapshot:
        """Returns the best evaluated policy, or the last one saved if there was no evaluation."""
        if not self.policy_path.is_file():
            raise UserError(
                f"{self.path} has no policy yet; wait for an evaluation or a checkpoint"
            )
        state, interface = load_archive(self.policy_path), self.read_interface()
        with wrap_errors(f"{self.policy_path} does not belong to this run"):
            migrated_state = migrate_policy(state, interface, self.read_config())
            snapshot = PolicySnapshot.from_state_dict(migrated_state)
            input_size = snapshot.visited_observations.shape[1]
            if input_size != interface.input_size:
                raise ValueError(
                    f"actor input size is {input_size}, but {MANIFEST_FILENAME} specifies "
                    f"{interface.input_size}"
                )
        return self._extend_observed_range(snapshot) if is_format_1_policy(state) else snapshot

    def _extend_observed_range(self, snapshot: PolicySnapshot) -> PolicySnapshot:
        """Includes the checkpoint's range. The policy remains usable without a checkpoint."""
        with contextlib.suppress(UserError), self.wrap_checkpoint_errors():
            if checkpoint := self.read_checkpoint():
                bounds = checkpoint.state["trainer"]["collector"]["observed_range"]["bounds"]
                lows, highs = np.stack([bounds, snapshot.observed_range], axis=1)
                return replace(snapshot, observed_range=np.array([lows.min(0), highs.max(0)]))
        return snapshot

    def read_checkpoint(self) -> Checkpoint | None:
        """Returns the newest intact checkpoint, in the current format."""
        checkpoint = load_checkpoint(self.checkpoint_directory)
        if checkpoint is None:
            return None
        interface, config = self.read_interface(), self.read_config()
        with self.wrap_checkpoint_errors():
            state = migrate_checkpoint(checkpoint.state, interface, config, self.path)
        return checkpoint._replace(state=state)

    def wrap_checkpoint_errors(self) -> contextlib.AbstractContextManager[None]:
        return wrap_errors(f"the checkpoint in {self.checkpoint_directory} is not this run's")

    def write_summary(self, summary: Json) -> None:
        write_text_atomically(self.summary_path, json.dumps(summary, indent=2) + "\n")

    def read_summary(self) -> Json:
        """Returns an empty summary if the file is missing or damaged."""
        with contextlib.suppress(OSError, ValueError, TypeError):
            return dict(json.loads(self.summary_path.read_bytes()))
        return {}
