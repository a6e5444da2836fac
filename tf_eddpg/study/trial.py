"""One training run of a study. It writes no files, so workers need no shared file system."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from serving.common.errors import describe_error
from tf_eddpg.config import Config
from tf_eddpg.envs.task import TaskFunctions
from tf_eddpg.runs import resume
from tf_eddpg.runs.directory import RunDirectory
from tf_eddpg.runs.fine_tuning import read_fine_tuning_source
from tf_eddpg.runs.session import create_run_networks
from tf_eddpg.runs.sources import open_sources, open_trainer
from tf_eddpg.training import builder
from tf_eddpg.training.callbacks import TrainingCallback
from tf_eddpg.training.collector import EpisodeResult
from tf_eddpg.training.limits import check_size_limits


@dataclass(frozen=True)
class TrialResult:
    """The learning curve of one config and seed. It is stored as JSON.

    Attributes:
        steps: The environment step count at each evaluation.
        episodes: The training episode count at each evaluation.
        returns: The mean return of each evaluation.
        training_returns: The return of each training episode.
        seconds: The wall-clock time of training and evaluation.
        replay_seconds: The part of `seconds` spent maintaining the replay buffer.
        error: Why the trial failed, or "" if it completed.
    """

    steps: list[int] = field(default_factory=list)
    episodes: list[int] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    training_returns: list[float] = field(default_factory=list)
    seconds: float = 0.0
    replay_seconds: float = 0.0
    error: str = ""


class _ReturnRecorder(TrainingCallback):
    def __init__(self) -> None:
        self.returns: list[float] = []

    def on_episodes_end(self, episodes: Sequence[EpisodeResult]) -> None:
        self.returns += [round(episode.episode_return, 3) for episode in episodes]


def inherit_network_settings(config: Config) -> Config:
    """Returns `config` with the network settings of its `init_from` run, if it has one.

    Raises:
        UserError: That run is unreadable, or `config` explicitly sets a different network.
    """
    if not config.init_from:
        return config
    return resume.resolve_fine_tuning_config(config, RunDirectory.open(config.init_from))


def run_trial(config: Config) -> TrialResult:
    """Trains with `config`, and returns its learning curve or the error that ended it."""
    try:
        return _run_training(config.replace(threads=config.threads or 1))  # one worker per core
    except Exception as error:
        return TrialResult(error=describe_error(error) or type(error).__name__)


def _run_training(config: Config) -> TrialResult:
    config = inherit_network_settings(config)
    init_run = RunDirectory.open(config.init_from) if config.init_from else None
    recorder = _ReturnRecorder()
    config = config.apply_mode_defaults()
    functions = TaskFunctions.load(config.reward_function, config.termination_function)
    with open_sources(config, config.env, functions) as sources:
        pool = sources.pool
        check_size_limits(config, builder.get_dimensions(pool.interface))
        init_source = read_fine_tuning_source(init_run, pool.interface, config.model_based)
        networks = create_run_networks(config, pool, builder.get_network_sources(config), init_run)
        with open_trainer(config, sources, networks, init_source) as trainer:
            start_time = time.perf_counter()
            trainer.train([recorder])
            seconds = time.perf_counter() - start_time
    evaluations = trainer.evaluator.history
    return TrialResult(
        steps=[evaluation.steps for evaluation in evaluations],
        episodes=[evaluation.episodes for evaluation in evaluations],
        returns=[evaluation.mean_return for evaluation in evaluations],
        training_returns=recorder.returns,
        seconds=seconds,
        replay_seconds=trainer.get_summary().upkeep_seconds,
    )
