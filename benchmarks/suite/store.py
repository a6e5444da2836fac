"""Runs training jobs on persistent workers, and stores each run's raw result as a JSON file."""

import hashlib
import json
from collections.abc import Callable, Mapping
from concurrent.futures import as_completed
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.suite.settings import SuiteSettings
from benchmarks.suite.tasks import TASKS_BY_ENV_ID
from serving.common.errors import UserError, describe_error
from serving.common.files import write_text_atomically
from serving.common.flagfile import format_flags
from tf_eddpg.config import Config
from tf_eddpg.study.workers import open_local_workers

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


class ResultStore[Result: DataclassInstance]:
    """The results of one function, keyed by task, resolved flags and seed, but not by source code.

    Args:
        settings: The study directory and the workers.
        function: Trains with a config, in a worker process. Its name is the subdirectory's.
        result_type: The dataclass that `function` returns.
    """

    def __init__(
        self,
        settings: SuiteSettings,
        function: Callable[[Config], Result],
        result_type: type[Result],
    ) -> None:
        self._settings = settings
        self._function = function
        self._result_type = result_type
        self._failure_count = 0

    def get_path(self, config: Config) -> Path:
        digest = hashlib.sha256(format_flags(config).encode()).hexdigest()[:16]
        directory = Path(self._settings.study_dir, self._function.__name__).expanduser()
        return directory / TASKS_BY_ENV_ID[config.env].name / f"{digest}-seed{config.seed}.json"

    def read_result(self, config: Config) -> Result | None:
        """Returns None if the result is missing or corrupt."""
        try:
            return self._result_type(**json.loads(self.get_path(config).read_bytes())["result"])
        except FileNotFoundError, ValueError, TypeError, KeyError:
            return None

    def read_results(self, config: Config, seed_count: int) -> list[Result]:
        """Returns the stored results of consecutive seeds from `config.seed`."""
        results = (self.read_result(run) for run in list_seed_configs(config, seed_count))
        return [result for result in results if result]

    def run_missing(
        self,
        configs: Mapping[str, Config],
        seed_count: int,
        format_result: Callable[[Config, Result], str],
    ) -> None:
        """Trains and prints each run that has no stored result. Failures are not stored.

        Args:
            configs: The configs, by the label to print.
            seed_count: The number of consecutive seeds from each config's `seed`.
            format_result: Summarizes a run in one line.
        """
        if self._settings.stored_only:
            return
        # Consecutive runs of one config reuse the compiled learner.
        missing_runs = {
            self.get_path(run): (label, run)
            for label, config in configs.items()
            for run in list_seed_configs(config, seed_count)
            if not self.read_result(run)
        }
        with open_local_workers(self._settings.workers) as submit:
            paths = {submit(self._function, run): path for path, (_, run) in missing_runs.items()}
            for count, future in enumerate(as_completed(paths), 1):
                label, config = missing_runs[paths[future]]
                prefix = f"[{count}/{len(paths)}] {label}, seed {config.seed}"
                try:
                    result = future.result()
                except Exception as error:
                    self._failure_count += 1
                    print(f"{prefix} failed: {describe_error(error)}", flush=True)
                    continue
                record = {"flags": format_flags(config), "result": asdict(result)}
                write_text_atomically(paths[future], json.dumps(record))
                print(f"{prefix}: {format_result(config, result)}", flush=True)

    def check_failures(self) -> None:
        """Raises UserError if a run of `run_missing` failed."""
        if self._failure_count:
            raise UserError(
                f"{self._failure_count} runs failed and are not in the tables; a rerun retries them"
            )


def list_seed_configs(config: Config, seed_count: int) -> list[Config]:
    return [config.replace(seed=config.seed + offset) for offset in range(seed_count)]
