"""One call of `train_policy`: validates, then creates or resumes the run directory, and trains."""

import logging
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, NamedTuple

from serving.common.command import quote_argument
from serving.common.errors import SettingError, UserError
from serving.common.signals import Interrupted
from serving.contract.environments import EnvSource
from serving.contract.spaces import Json
from tf_eddpg.config import Config
from tf_eddpg.config.views import RuntimeConfig
from tf_eddpg.ddpg import runtime
from tf_eddpg.envs.pool import EnvPool
from tf_eddpg.envs.task import TaskFunctions
from tf_eddpg.runs import resume
from tf_eddpg.runs.checkpoints import Checkpoint
from tf_eddpg.runs.directory import RunDirectory
from tf_eddpg.runs.fine_tuning import read_fine_tuning_source
from tf_eddpg.runs.sources import AnyTrainer, DataSources, open_sources, open_trainer
from tf_eddpg.training import builder
from tf_eddpg.training.builder import InitialNetworks, NetworkSources
from tf_eddpg.training.callbacks import (
    FunctionCallback,
    ProgressBar,
    ProgressFunction,
    TrainingCallback,
)
from tf_eddpg.training.interrupts import defer_signals, raise_on_sigterm
from tf_eddpg.training.limits import check_size_limits
from tf_eddpg.training.trainer import Trainer

if TYPE_CHECKING:
    from tf_eddpg.runs.writer import RunWriter

NOT_REPEATABLE_MESSAGE = (
    "The environment does not repeat an episode from the same seed and actions, so --seed does "
    "not determine the run. In a simulator, draw all randomness from self.np_random."
)

logger = logging.getLogger(__name__)


class SessionResult(NamedTuple):
    directory: RunDirectory
    config: Config
    summary: Json


def run_session(
    config: Config,
    env: EnvSource | None,
    factories: NetworkSources,
    functions: TaskFunctions,
    progress_function: ProgressFunction | None,
) -> SessionResult:
    """Nothing is written until the settings, the environment and the networks are validated."""
    with ExitStack() as stack:
        stack.enter_context(raise_on_sigterm())
        directory = RunDirectory(config.run_dir) if config.run_dir else None
        stored_run, checkpoint, init_run = None, None, None
        if directory:
            directory.validate_for_training()
        if directory and directory.has_run:
            stored_run = directory
            stack.enter_context(directory.acquire_lock())
            config = resume.resolve_resumed_config(config, directory)
            checkpoint = resume.read_resume_checkpoint(config, directory)
        if config.init_from and not checkpoint:
            init_run = RunDirectory.open(config.init_from)
            config = resume.resolve_fine_tuning_config(config, init_run)
        if stored_run and not (checkpoint or init_run):
            resume.check_factories_given(stored_run, factories)

        config = config.apply_mode_defaults()
        sources = stack.enter_context(
            open_sources(config, env or config.env, functions, is_resumed=bool(checkpoint))
        )
        pool = sources.pool
        logger.info(pool.description)
        if not (pool.traits.repeats_from_seed or config.model_based or pool.is_real_time):
            logger.warning(NOT_REPEATABLE_MESSAGE)
        check_size_limits(config, builder.get_dimensions(pool.interface))
        if stored_run:
            resume.check_sources_unchanged(sources, stored_run, checkpoint)
            if summary := _get_completed_summary(config, stored_run, checkpoint):
                stored_run.mark_as_last_run()
                return SessionResult(stored_run, config, summary)
        init_source = read_fine_tuning_source(init_run, pool.interface, config.model_based)
        networks = create_run_networks(config, pool, factories, stored_run or init_run)

        directory = directory or RunDirectory.create(config.env)
        if not stored_run:
            stack.enter_context(directory.acquire_lock())
            if directory.has_run:
                raise UserError(f"another trainer has just created {directory.path}")
        trainer = stack.enter_context(open_trainer(config, sources, networks, init_source))
        writer = create_writer(config, directory, trainer, sources)
        if checkpoint:
            _restore_checkpoint(directory, writer, checkpoint)
            logger.info("Resuming %s from step %d.", directory.path, trainer.step_count)
        if config.model_based:  # the environment check has moved the plant too
            trainer.collector.step_count += pool.traits.step_count
        directory.write_manifest(pool.interface, networks.architectures)
        if checkpoint:  # before the config, so that an extended run is never marked complete
            writer.save_results()
        directory.write_config(config)
        summary = _train(config, directory, trainer, writer, progress_function)
    return SessionResult(directory, config, summary)


def create_run_networks(
    config: Config, pool: EnvPool, factories: NetworkSources, stored_run: RunDirectory | None
) -> InitialNetworks:
    """Builds the networks. Where a run is continued, `factories` must match its architectures."""
    runtime.initialize(config.select(RuntimeConfig))
    from tf_eddpg.ddpg.architecture import get_architecture_key

    stored = stored_run.read_architectures() if stored_run else {}
    networks = builder.create_networks(config, pool.interface, stored | factories)
    for role, architecture in networks.architectures.items():
        if stored_run and get_architecture_key(architecture) != get_architecture_key(
            stored.get(role, {})
        ):
            raise SettingError(f"{role}_factory", f"builds another network than {stored_run.path}")
    return networks


def _get_completed_summary(
    config: Config, directory: RunDirectory, checkpoint: Checkpoint | None
) -> Json | None:
    """Returns the stored summary if the run is complete, and nothing is left to write."""
    summary = directory.read_summary()
    if not (checkpoint and summary.get("complete") and "is_trained" in summary):
        return None
    has_files = directory.policy_path.is_file() and directory.curve_path.is_file()
    is_current = summary["steps"] == checkpoint.state["trainer"]["collector"]["steps"]
    return summary if has_files and is_current and config == directory.read_config() else None


def create_writer(
    config: Config, directory: RunDirectory, trainer: AnyTrainer, sources: DataSources
) -> RunWriter:
    from tf_eddpg.runs.writer import RunWriter

    pool, fingerprint = sources.pool, sources.create_fingerprint()
    # Steps of a real plant cannot be made again, so each episode is saved.
    interval = 1 if config.model_based or pool.is_real_time else config.checkpoint_every
    return RunWriter(directory, trainer, fingerprint, interval, config.gamma)


def _restore_checkpoint(directory: RunDirectory, writer: RunWriter, checkpoint: Checkpoint) -> None:
    with directory.wrap_checkpoint_errors():
        writer.load_state_dict(checkpoint.state)
    checkpoint.state.clear()  # it holds a second copy of the replay buffer
    for path in checkpoint.damaged_paths:  # or it would be kept in place of an intact one
        path.replace(path.with_name("damaged"))


def _train(
    config: Config,
    directory: RunDirectory,
    trainer: AnyTrainer,
    writer: RunWriter,
    progress_function: ProgressFunction | None,
) -> Json:
    callbacks: list[TrainingCallback] = [writer.metrics, writer]
    with defer_signals(trainer.stop_event) as received_signals:
        with closing(writer.metrics), ExitStack() as stack:
            writer.metrics.open()
            if config.progress:
                bar = ProgressBar(trainer.step_count, config.total_steps)
                callbacks.append(stack.enter_context(closing(bar)))
            if progress_function:
                callbacks.append(FunctionCallback(progress_function, trainer.stop_event))
            trainer.train(callbacks)
        from tf_eddpg.reporting.learning_curve import draw_learning_curve

        episodes = writer.metrics.episodes.get_columns("steps", "return")
        evaluations = writer.metrics.evaluations.get_columns("steps", "mean_return")
        draw_learning_curve(episodes, evaluations, config.env, directory.curve_path)
        if not isinstance(trainer, Trainer) and trainer.model:
            from tf_eddpg.reporting.model_predictions import draw_model_predictions

            signals = directory.read_interface().get_observation_signals()
            path = directory.path / "model.png"
            draw_model_predictions(trainer.model, trainer.data, path, signals)
        summary = writer.save_results()
    if received_signals:
        hint = f"the same command with --run_dir={quote_argument(directory.path)} resumes"
        raise Interrupted(received_signals[0], f"Saved at step {trainer.step_count}; {hint}.")
    return summary
