"""Builds a `ModelBasedTrainer`: the ordinary trainer on a learned model, around the real plant."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tf_eddpg.config import Config, views
from tf_eddpg.dynamics.data import PlantData
from tf_eddpg.dynamics.ensemble import EnsembleTrainer
from tf_eddpg.dynamics.env import LearnedPlantEnv, LearnedPlantVectorEnv
from tf_eddpg.envs.pool import EnvPool
from tf_eddpg.envs.task import TaskEvaluator
from tf_eddpg.evaluation.snapshot import PolicySnapshot
from tf_eddpg.training import builder
from tf_eddpg.training.collector import Collector
from tf_eddpg.training.model_based import MIN_ROUND_STEPS, ModelBasedTrainer, ModelComponents

TRAINING_ENV_COUNT = 20
EVALUATION_EPISODES = 24
DEFAULT_EPISODE_STEPS = 200  # for a plant without a time limit
MAX_EVALUATION_STEPS = 1_000
RETAINED_ROUNDS = 2  # older transitions came from a worse model
FIRST_ROUND_NOISE = 0.6


@contextmanager
def open_model_based_trainer(
    config: Config,
    plant_pool: EnvPool,
    networks: builder.InitialNetworks,
    initial_policy: PolicySnapshot | None,
    task: TaskEvaluator,
    logged_data: PlantData | None,
    prior_data: PlantData | None,
) -> Iterator[ModelBasedTrainer]:
    interface, dimensions = plant_pool.interface, builder.get_dimensions(plant_pool.interface)
    episode_steps = config.restart_every or plant_pool.time_limit or DEFAULT_EPISODE_STEPS
    evaluation_steps = min(episode_steps, MAX_EVALUATION_STEPS)
    episode_count = config.eval_episodes or EVALUATION_EPISODES
    training_envs = [
        LearnedPlantEnv(interface, task, config.model_horizon, starts_anywhere=True)
        for _ in range(TRAINING_ENV_COUNT)
    ]
    # The plant has had few episodes, and a continuous log has one, so their starts are too few.
    evaluation_envs = [
        LearnedPlantEnv(
            interface, task, evaluation_steps, starts_anywhere=config.is_offline or index % 2 == 1
        )
        for index in range(min(episode_count, EVALUATION_EPISODES))
    ]
    model_pool = replace(
        plant_pool,
        traits=replace(plant_pool.traits, repeats_from_seed=True),
        training=LearnedPlantVectorEnv(training_envs),
        evaluation=LearnedPlantVectorEnv(evaluation_envs),
        real_plant=None,
    )
    learner_config = config.replace(
        model_based=False,
        num_envs=TRAINING_ENV_COUNT,
        total_steps=RETAINED_ROUNDS * config.model_steps,  # the replay buffer's capacity
        total_episodes=None,
        restart_every=None,
        logs="",
        eval_every=0,
        stop_return=None,
    )
    ensemble = EnsembleTrainer(
        dimensions, interface.observation_size, config.model_hidden_sizes, config.seed
    )
    evaluator = builder.create_evaluator(config.replace(eval_episodes=episode_count), model_pool)
    collector = _create_plant_collector(config, plant_pool, episode_steps)
    if initial_policy:
        collector.observed_range.bounds = initial_policy.observed_range
    if logged_data:
        collector.observed_range.update(logged_data.transitions.observations)

    with builder.open_trainer(learner_config, model_pool, networks, initial_policy) as trainer:
        envs = [*training_envs, *evaluation_envs]
        components = ModelComponents(trainer, evaluator, ensemble, envs)
        no_data = PlantData.create_empty(dimensions)
        model_config = config.select(views.ModelBasedConfig)
        yield ModelBasedTrainer(
            model_config,
            interface,
            collector,
            components,
            logged_data or no_data,
            prior_data or no_data,
        )


def _create_plant_collector(config: Config, pool: EnvPool, episode_steps: int) -> Collector:
    """Collects raw one-step transitions, and never replays an action."""
    has_prior_knowledge = bool(config.logs) or config.is_fine_tuning
    collector_config = replace(
        config.select(views.CollectorConfig),
        gamma=1.0,
        n_step=1,
        reward_scale=1.0,
        warmup_steps=0 if has_prior_knowledge else MIN_ROUND_STEPS,
        warmup_noise_scale=FIRST_ROUND_NOISE
        if config.warmup_noise is None
        else config.warmup_noise,
        wide_noise_share=0.0,
        restart_every=episode_steps,
    )
    traits = replace(pool.traits, repeats_from_seed=False)
    return Collector(collector_config, replace(pool, traits=traits))
