"""One CSV row per tick, written by another thread so that a slow disk cannot delay the loop."""

import csv
import queue
import re
import threading
from pathlib import Path

from serving.common.errors import UserError
from serving.contract.interface import PolicyInterface
from serving.control.tick import Tick

MAX_QUEUED_ROWS = 100_000
CLOSE_TIMEOUT_SECONDS = 60.0


class TickLog:
    """The CSV file of `--log`.

    The numbered columns are the same for every model. If it has names or units, a labeled copy of
    each observation and action column follows the last fixed column, `inference_us`.

    Args:
        path: The file to create.
        interface: Gives the observation and action columns.

    Raises:
        UserError: The file exists.
    """

    def __init__(self, path: Path, interface: PolicyInterface) -> None:
        path = path.expanduser()
        if path.is_file():
            raise UserError(f"{path} exists, and --log never overwrites a file; use another name")
        self._path = path
        self._file = path.open("w", newline="", encoding="utf-8")
        self._header = ["seconds", "lateness_us", "latency_us", "status"]
        for name, size in (
            ("observation", interface.observation_size),
            ("proposed", interface.action_size),
            ("sent", interface.action_size),
        ):
            self._header += [f"{name}_{index}" for index in range(size)]
        self._header += ["episode", "reward", "inference_us"]
        self._has_labels = interface.has_labels
        if self._has_labels:
            self._header += _create_labeled_header(interface)
        self._queue: queue.SimpleQueue[tuple[Tick, int] | None] = queue.SimpleQueue()
        self._newest_tick: Tick | None = None  # not queued yet, because its reward may follow
        self._episode_index = 0
        self._dropped_row_count = 0
        self._write_error: OSError | None = None
        self._writer_thread = threading.Thread(target=self._write_rows, daemon=True)
        self._writer_thread.start()

    def add_tick(self, tick: Tick) -> None:
        """Adds a row without blocking. The caller must not modify the tick's arrays later."""
        self._queue_newest_tick()
        self._newest_tick = tick

    def set_reward(self, reward: float | None) -> None:
        """Records the reward for the action of the newest row."""
        if self._newest_tick:
            self._newest_tick = self._newest_tick._replace(reward=reward)

    def end_episode(self) -> None:
        """Gives later rows the next episode index, unless the current episode has no row."""
        if self._newest_tick:
            self._queue_newest_tick()
            self._episode_index += 1

    def _queue_newest_tick(self) -> None:
        tick, self._newest_tick = self._newest_tick, None
        if tick is None:
            return
        if self._queue.qsize() < MAX_QUEUED_ROWS:
            self._queue.put((tick, self._episode_index))
        else:
            self._dropped_row_count += 1

    def close(self) -> None:
        """Writes the queued rows and closes the file.

        Raises:
            UserError: A row was not written.
        """
        self._queue_newest_tick()
        self._queue.put(None)
        self._writer_thread.join(CLOSE_TIMEOUT_SECONDS)
        if self._write_error:
            cause = str(self._write_error)
        elif self._writer_thread.is_alive():
            cause = f"writing did not finish within {CLOSE_TIMEOUT_SECONDS:g} s"
        elif self._dropped_row_count:
            cause = f"{self._dropped_row_count} rows were dropped because the disk was too slow"
        else:
            return
        raise UserError(f"the log {self._path} is incomplete: {cause}")

    def _write_rows(self) -> None:
        try:
            with self._file:
                writer = csv.writer(self._file)
                writer.writerow(self._header)
                start_time = None
                while (row := self._queue.get()) is not None:
                    tick, episode_index = row
                    if start_time is None:
                        start_time = tick.reading.start_time
                    writer.writerow(_format_row(tick, episode_index, start_time, self._has_labels))
        except OSError as error:
            self._write_error = error


def _create_labeled_header(interface: PolicyInterface) -> list[str]:
    """No cell starts with a user's text, so a spreadsheet evaluates none as a formula."""
    actions = interface.get_action_signals()
    return [
        re.sub("[;|]", "_", f"{prefix} {signal}")  # delimiters in some spreadsheet locales
        for prefix, signals in (
            ("observed", interface.get_observation_signals()),
            ("proposed", actions),
            ("sent", actions),
        )
        for signal in signals
    ]


def _format_row(tick: Tick, episode_index: int, start_time: float, has_labels: bool) -> list[str]:
    reading = tick.reading
    vectors = reading.observation, tick.proposed_action, tick.sent_action
    values = [f"{value:.7g}" for vector in vectors for value in vector.ravel().tolist()]
    return [
        f"{reading.start_time - start_time:.6f}",
        f"{reading.lateness * 1e6:.1f}",
        f"{tick.latency * 1e6:.1f}",
        reading.status,
        *values,
        str(episode_index),
        "" if tick.reward is None else f"{tick.reward:.7g}",
        "" if tick.inference_seconds is None else f"{tick.inference_seconds * 1e6:.1f}",
        *(values if has_labels else ()),
    ]
