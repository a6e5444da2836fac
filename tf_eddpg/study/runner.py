"""Runs the trials for which a study directory has no current result."""

import contextlib
import hashlib
import json
import logging
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, as_completed
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from serving.common.errors import SettingError, UserError, describe_error
from serving.common.files import write_text_atomically
from serving.common.flagfile import format_flags
from tf_eddpg.config import Config
from tf_eddpg.runs.directory import get_env_slug
from tf_eddpg.study.dependencies import hash_dependencies
from tf_eddpg.study.settings import RunnerSettings
from tf_eddpg.study.trial import TrialResult, run_trial
from tf_eddpg.study.workers import Submit, open_cluster_workers, open_local_workers

RESULTS_DIRECTORY = "results"

logger = logging.getLogger(__name__)


class Runner:
    """Runs trials on workers, and caches each result under a hash of its config and dependencies.

    Attributes:
        directory: The study directory.
    """

    def __init__(self, directory: Path, seed_count: int, submit: Submit) -> None:
        self.directory = directory
        self._seed_count = seed_count
        self._submit = submit

    def run(self, arms: Mapping[str, Config]) -> dict[str, list[TrialResult]]:
        """Runs each arm on each seed, unless its result is cached.

        Args:
            arms: The configs by name. An arm's seeds count up from its `seed`.

        Returns:
            The result of each seed, by arm name. A failed trial has an `error`, and is logged.
        """
        # Hashed on the workers, because the environment may be installed only there.
        hashes = {name: self._submit(hash_dependencies, config) for name, config in arms.items()}
        trials_by_arm = {name: self._list_trials(arms[name], hashes[name]) for name in arms}
        results = self._run_trials(
            {path: config for trials in trials_by_arm.values() for path, config in trials.items()},
            show_progress=all(config.progress for config in arms.values()),
        )
        for name, trials in trials_by_arm.items():
            for path, config in trials.items():
                if error := results[path].error:
                    logger.warning("%s, seed %d, failed: %s", name, config.seed, error)
        return {name: [results[path] for path in trials] for name, trials in trials_by_arm.items()}

    def _list_trials(self, config: Config, hash_future: Future[str]) -> dict[Path, Config]:
        """Returns the config of each seed, by the path of its result."""
        try:
            dependency_hash = hash_future.result()
        except Exception:  # each trial will report the failure; no stored result may match
            dependency_hash = uuid.uuid4().hex
        trials = {}
        for seed in range(config.seed, config.seed + self._seed_count):
            # The hash covers values only, so defaults that depend on the mode must be resolved.
            trial = config.apply_mode_defaults().replace(seed=seed)
            digest = hashlib.sha256((format_flags(trial) + dependency_hash).encode()).hexdigest()
            trials[self.directory / RESULTS_DIRECTORY / f"{digest[:16]}.json"] = trial
        return trials

    def _run_trials(
        self, trials_by_path: Mapping[Path, Config], show_progress: bool
    ) -> dict[Path, TrialResult]:
        results = {path: result for path in trials_by_path if (result := _read_result(path))}
        paths_by_future = {
            self._submit(run_trial, config): path
            for path, config in trials_by_path.items()
            if path not in results
        }
        for future in tqdm(
            as_completed(paths_by_future),
            total=len(trials_by_path),
            initial=len(results),
            unit="run",
            disable=not show_progress,
        ):
            path = paths_by_future[future]
            try:
                results[path] = future.result()
            except Exception as error:  # the worker crashed, or the cluster lost the task
                results[path] = TrialResult(error=describe_error(error))
            record = {"flags": format_flags(trials_by_path[path]), "outcome": asdict(results[path])}
            write_text_atomically(path, json.dumps(record))
        return results


def _read_result(path: Path) -> TrialResult | None:
    """Returns a stored result, or None if it is missing, corrupt or a failure."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        result = TrialResult(**json.loads(path.read_bytes())["outcome"])
        return None if result.error else result
    return None


@contextlib.contextmanager
def open_runner(base: Config, settings: RunnerSettings) -> Iterator[Runner]:
    """Creates or opens a study directory, and starts or connects to the workers.

    Args:
        base: The base config, whose environment names the default directory.
        settings: The directory, number of seeds and workers.

    Yields:
        The runner. Local workers are stopped when the context exits.

    Raises:
        UserError: `base.run_dir` is set, the directory is not a study's, or the Dask scheduler
            is unreachable.
    """
    if base.run_dir:
        raise SettingError("run_dir", "does not apply to a study; use --study_dir")
    directory = Path(settings.study_dir or f"studies/{get_env_slug(base.env)}").expanduser()
    results_directory = directory / RESULTS_DIRECTORY
    if directory.exists() and not results_directory.is_dir() and any(directory.iterdir()):
        raise UserError(f"{directory} exists and is not a study; choose another --study_dir")
    address = settings.scheduler
    workers = open_cluster_workers(address) if address else open_local_workers(settings.workers)
    with workers as submit:
        results_directory.mkdir(parents=True, exist_ok=True)
        yield Runner(directory, settings.seeds, submit)


def check_arms(arms: Mapping[str, Config]) -> None:
    """Raises UserError if one of `arms` has evaluations disabled, or names a real plant."""
    for name, config in arms.items():
        if config.has_real_plant:
            raise UserError(f"{name}: --port and --plant apply to tf_eddpg.train only")
        if config.eval_every == 0:
            raise UserError(f"{name}: a study needs evaluations, and --eval_every is 0")
