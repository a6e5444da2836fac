"""Opens what a run learns from: its environment, its logs, or both."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TYPE_CHECKING, NamedTuple

import gymnasium as gym
import numpy as np

from serving.common.errors import SettingError
from serving.contract.adapter import EnvAdapter
from serving.contract.environments import EnvSource, make_env
from tf_eddpg.config import Config, views
from tf_eddpg.dynamics.data import PlantData
from tf_eddpg.envs.fingerprint import EnvFingerprint, hash_class_sources
from tf_eddpg.envs.pool import EnvPool, create_empty_pool
from tf_eddpg.envs.task import TaskEvaluator, TaskFunctions
from tf_eddpg.evaluation.snapshot import PolicySnapshot
from tf_eddpg.logs import LogContents, LogSpec, read_logs
from tf_eddpg.runs.fine_tuning import FineTuningSource
from tf_eddpg.training import builder
from tf_eddpg.training.logged_data import convert_trajectories, fill_replay_buffer
from tf_eddpg.training.trainer import Trainer

if TYPE_CHECKING:
    from tf_eddpg.training.model_based import ModelBasedTrainer

type AnyTrainer = Trainer | ModelBasedTrainer


class DataSources(NamedTuple):
    pool: EnvPool
    task: TaskEvaluator
    logged_data: PlantData | None

    def get_tasks(self) -> dict[str, TaskEvaluator]:
        """A real plant has its own evaluator, whose functions may differ from the run's."""
        plant = self.pool.real_plant
        return {"run": self.task} | ({"real_plant": plant.task} if plant else {})

    def create_fingerprint(self) -> EnvFingerprint:
        traits, digest = self.pool.traits, hash_class_sources(self.pool.user_classes)
        return EnvFingerprint(traits.probe, traits.repeats_from_seed, digest, self.get_tasks())


@contextmanager
def open_sources(
    config: Config, env: EnvSource, functions: TaskFunctions, is_resumed: bool = False
) -> Iterator[DataSources]:
    """A resumed run has its logs' data in its checkpoint, so it needs them at most for spaces."""
    for name, function in functions._asdict().items():
        if function and not (config.model_based or config.logs or config.has_real_plant):
            raise SettingError(name, "needs --model_based, --logs, --port or --plant")
    if config.is_offline:
        pool, logs = _read_offline_sources(config, env)
        yield _create_sources(pool, functions, logs)
        return
    with builder.open_envs(config, env) as pool:
        interface = pool.interface
        sizes = interface.observation_size, interface.action_size
        spec = LogSpec(*sizes, interface.control_period, config.log_columns)
        needs_logs = config.logs and not is_resumed
        yield _create_sources(pool, functions, read_logs(config.logs, spec) if needs_logs else None)


def _create_sources(
    pool: EnvPool, functions: TaskFunctions, logs: LogContents | None
) -> DataSources:
    task = TaskEvaluator(functions, pool.interface)
    data = convert_trajectories(logs.trajectories, pool.interface, task) if logs else None
    return DataSources(pool, task, data)


def _read_offline_sources(config: Config, env: EnvSource) -> tuple[EnvPool, LogContents]:
    """Takes the spaces from `env` without stepping it, or else from the logs and the settings."""
    env_config = config.select(views.EnvConfig)
    if env:
        with closing(make_env(env, config.env_kwargs, config.max_episode_steps)) as adapter:
            sizes = (
                gym.spaces.flatdim(adapter.observation_space),
                gym.spaces.flatdim(adapter.action_space),
            )
            logs = read_logs(
                config.logs, LogSpec(*sizes, config.control_period, config.log_columns)
            )
            return create_empty_pool(adapter, env_config, logs.period), logs
    logs = read_logs(config.logs, LogSpec(None, None, config.control_period, config.log_columns))
    spaces_only: gym.Env[object, object] = gym.Env()
    spaces_only.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(logs.observation_names),))
    spaces_only.action_space = gym.spaces.Box(-np.inf, np.inf, (len(logs.action_names),))
    spaces_only.metadata = logs.labels
    adapter = EnvAdapter(spaces_only, config.max_episode_steps)
    return create_empty_pool(adapter, env_config, logs.period), logs


def open_trainer(
    config: Config,
    sources: DataSources,
    networks: builder.InitialNetworks,
    init_source: FineTuningSource,
) -> AbstractContextManager[AnyTrainer]:
    if not config.model_based:
        return _open_model_free_trainer(config, sources, networks, init_source.policy)
    from tf_eddpg.training.model_based_builder import open_model_based_trainer

    pool, task, logged_data = sources
    return open_model_based_trainer(
        config, pool, networks, init_source.policy, task, logged_data, init_source.prior_data
    )


@contextmanager
def _open_model_free_trainer(
    config: Config,
    sources: DataSources,
    networks: builder.InitialNetworks,
    initial_policy: PolicySnapshot | None,
) -> Iterator[Trainer]:
    with builder.open_trainer(config, sources.pool, networks, initial_policy) as trainer:
        if data := sources.logged_data:
            storage = trainer.agent.replay_buffer.storage
            fill_replay_buffer(storage, data, config.select(views.CollectorConfig))
            trainer.collector.observed_range.update(data.transitions.observations)
        yield trainer
