"""The files that grow during a run: two CSV tables and TensorBoard's events."""

import io
import itertools
import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from serving.common.errors import UserError
from serving.common.files import write_atomically
from serving.contract.spaces import Array
from tf_eddpg.evaluation.diagnostics import DIAGNOSTIC_NAMES
from tf_eddpg.evaluation.snapshot import Evaluation, PolicySnapshot
from tf_eddpg.training.callbacks import Progress, TrainingCallback
from tf_eddpg.training.collector import EpisodeResult
from tf_eddpg.types import StateDict

EPISODE_COLUMNS = ("episode", "steps", "length", "return")
EVALUATION_COLUMNS = (
    *(field.name for field in fields(Evaluation) if field.name not in DIAGNOSTIC_NAMES),
    "seconds",
    *DIAGNOSTIC_NAMES,
)
EVALUATION_TAGS = {
    "return/evaluation": "mean_return",
    "value/q_at_start": "predicted_return",
    "value/real_discounted_return": "discounted_return",
    "action/chatter": "chatter",
    "action/relative_chatter": "relative_chatter",
    "action/saturation": "saturation",
    "episode/length": "episode_length",
    "episode/terminated_share": "terminated_share",
    "episode/failure_share": "failure_share",
    "episode/success_share": "success_share",
}

logger = logging.getLogger(__name__)


class AppendOnlyFile:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        if path.is_symlink():
            raise UserError(f"{path} is a symbolic link, and is not written through")
        self._path = path
        self._file = path.open("ab", buffering=0)

    def truncate(self, max_bytes: int) -> int:
        """Returns the resulting size."""
        return self._file.truncate(min(max_bytes, self.sync()))

    def append(self, data: bytes) -> None:
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise UserError(f"cannot write {self._path}: {error.strerror}") from error

    def sync(self) -> int:
        """Flushes the file to disk, and returns its size."""
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()


class CsvLog:
    """A table whose rows are also in each checkpoint, so resuming never depends on the file."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._path = path
        self._columns = columns
        self._file: AppendOnlyFile | None = None
        self.body = bytearray()

    def open(self) -> None:
        """Makes the file hold exactly `body`. A file that was edited is kept under another name."""
        content = _format_rows([self._columns]) + self.body
        self._add_missing_columns()
        existing = self._path.read_bytes() if self._path.is_file() else b""
        if not (existing.startswith(content) or content.startswith(existing)):
            names = (f"{self._path.stem}.edited-{number}.csv" for number in itertools.count(1))
            backup = next(path for path in map(self._path.with_name, names) if not path.exists())
            self._path.rename(backup)
            logger.info("%s was edited, and is kept as %s.", self._path, backup.name)
        self._file = AppendOnlyFile(self._path)
        self._file.append(content[self._file.truncate(len(content)) :])

    def load_body(self, body: bytes) -> None:
        """Restores the rows of a checkpoint. Columns added since then get empty cells."""
        self.body = bytearray(self._pad_rows(body))

    def _add_missing_columns(self) -> None:
        """Upgrades an unedited file whose header lacks the last columns."""
        if not self._path.is_file() or self._path.is_symlink():
            return
        stored_header, _, rows = self._path.read_bytes().partition(b"\n")
        header, rows = _format_rows([self._columns]), self._pad_rows(rows)
        if header.startswith(stored_header + b",") and rows.startswith(self.body):
            with write_atomically(self._path) as temporary_path:
                temporary_path.write_bytes(header + self.body)

    def _pad_rows(self, rows: bytes) -> bytes:
        separator_count = len(self._columns) - 1
        return b"".join(
            row + b"," * (separator_count - row.count(b",")) + b"\n" for row in rows.splitlines()
        )

    def append(self, rows: Iterable[Sequence[object]]) -> None:
        assert self._file
        data = _format_rows(rows)
        self.body += data
        self._file.append(data)

    def get_columns(self, *names: str) -> Array:
        rows = [line.split(",") for line in self.body.decode().splitlines()]
        indices = [self._columns.index(name) for name in names]
        values = [[row[index] for index in indices] for row in rows]
        return np.array(values, float).reshape(-1, len(names)).T

    def close(self) -> None:
        if self._file:
            self._file.close()


def _format_rows(rows: Iterable[Sequence[object]]) -> bytes:
    lines = (",".join("" if cell is None else str(cell) for cell in row) for row in rows)
    return "".join(f"{line}\n" for line in lines).encode()


class MetricsLogger(TrainingCallback):
    def __init__(self, run_path: Path, get_seconds: Callable[[], float]) -> None:
        self.episodes = CsvLog(run_path / "episodes.csv", EPISODE_COLUMNS)
        self.evaluations = CsvLog(run_path / "evaluations.csv", EVALUATION_COLUMNS)
        self._events_path = run_path / "tensorboard" / "events.out.tfevents.0"
        self._events: AppendOnlyFile | None = None
        self._event_bytes = 0
        self._get_seconds = get_seconds
        self._recent_returns: list[float] = []

    def open(self) -> None:
        """Opens the files, and removes whatever was logged after the loaded state."""
        self.episodes.open()
        self.evaluations.open()
        self._events = AppendOnlyFile(self._events_path)
        if not self._events.truncate(self._event_bytes):
            self._write_event(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def on_episodes_end(self, episodes: Sequence[EpisodeResult]) -> None:
        self.episodes.append(episodes)
        self._recent_returns += [episode.episode_return for episode in episodes]

    def on_evaluation_end(self, progress: Progress, best: PolicySnapshot) -> None:
        assert progress.evaluation
        row = asdict(progress.evaluation) | {"seconds": round(self._get_seconds(), 3)}
        self.evaluations.append([[row[name] for name in EVALUATION_COLUMNS]])
        scalars = {tag: row[name] for tag, name in EVALUATION_TAGS.items() if row[name] is not None}
        self._write_scalars(progress.steps, scalars)

    def on_report(self, progress: Progress) -> None:
        scalars = {f"loss/{name}": loss for name, loss in progress.losses.items()}
        scalars |= {f"pools/{name}": value for name, value in progress.pools.items()}
        if self._recent_returns:
            scalars["return/training"] = sum(self._recent_returns) / len(self._recent_returns)
            self._recent_returns = []
        self._write_scalars(progress.steps, scalars)

    def _write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write_event(Event(wall_time=time.time(), step=step, summary=Summary(value=values)))

    def _write_event(self, event: Event) -> None:
        assert self._events
        record = io.BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        self._events.append(record.getvalue())

    def close(self) -> None:
        self.episodes.close()
        self.evaluations.close()
        if self._events:
            self._events.close()

    def state_dict(self) -> StateDict:
        return {
            "episodes": np.frombuffer(bytes(self.episodes.body), np.uint8),
            "evaluations": np.frombuffer(bytes(self.evaluations.body), np.uint8),
            "event_bytes": self._events.sync() if self._events else self._event_bytes,
            "recent_returns": self._recent_returns,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self.episodes.load_body(state["episodes"].tobytes())
        self.evaluations.load_body(state["evaluations"].tobytes())
        self._event_bytes = state["event_bytes"]
        self._recent_returns = state["recent_returns"]
