"""A run's best policy, as NumPy functions and as Keras models."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from serving.common.errors import wrap_errors
from serving.contract.adapter import FALLBACK_LIMIT_MESSAGE, Env, EnvAdapter
from serving.contract.environments import EnvSource, make_recorded_env
from serving.contract.gif_recorder import GifRecorder
from serving.contract.interface import PolicyInterface
from serving.contract.spaces import Json
from tf_eddpg.config import Config
from tf_eddpg.config.views import PlantConfig
from tf_eddpg.ddpg import runtime
from tf_eddpg.ddpg.policy import ActionRescaler, ActorPolicy, NumpyMlp
from tf_eddpg.envs.check import Instances, check_env
from tf_eddpg.envs.pendulum import UprightIndicator, is_pendulum
from tf_eddpg.envs.pool import MAX_EVALUATION_ENVS, open_instances
from tf_eddpg.envs.vector import SyncVectorEnv, VectorEnv
from tf_eddpg.envs.wrappers import apply_wrappers
from tf_eddpg.evaluation.baseline import Baseline
from tf_eddpg.evaluation.diagnostics import Diagnostics, Warnings, diagnose_policy
from tf_eddpg.evaluation.rollout import BatchPolicy, Score, run_episodes
from tf_eddpg.evaluation.snapshot import PolicySnapshot
from tf_eddpg.evaluation.trajectory import Trajectory, TrajectoryRecorder
from tf_eddpg.runs.directory import RunDirectory
from tf_eddpg.training.builder import create_networks

if TYPE_CHECKING:
    import keras

    from tf_eddpg.ddpg.networks import Networks

NOMINAL_PLANT = Config().select(PlantConfig)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SavedPolicy:
    """`env` is the environment that the user named, or None for the recorded one."""

    directory: RunDirectory
    interface: PolicyInterface
    config: Config
    snapshot: PolicySnapshot
    architectures: dict[str, Json]
    env: EnvSource | None

    @classmethod
    def load(cls, path: str, env: EnvSource | None = None) -> Self:
        run = RunDirectory.open(path)
        contents = run.read_interface(), run.read_config(), run.read_policy()
        return cls(run, *contents, run.read_architectures(), env)

    def create_batch_policy(self) -> BatchPolicy:
        """Returns the policy on NumPy arrays. Only a user's own actor needs TensorFlow."""
        create_actor: Any = NumpyMlp
        if "actor" in self.architectures:
            actor = self._load_networks().actor
            from tf_eddpg.ddpg.architecture import CompiledActor

            create_actor = CompiledActor(actor, self.interface.input_size)
        with self._wrap_weight_errors():
            policy = ActorPolicy(
                create_actor(self.snapshot.actor_weights), self.snapshot.normalization
            )
            output_size = policy(np.zeros((1, self.interface.input_size), np.float32)).shape[1]
            if output_size != self.interface.action_size:
                raise ValueError(f"actor output size is {output_size}")
        rescale = ActionRescaler(self.interface)
        return lambda observations: rescale(policy(observations))

    def load_actor(self) -> keras.Model:
        actor = self._load_networks().actor
        from tf_eddpg.ddpg.models import build_policy_model

        rescaler = ActionRescaler(self.interface)
        return build_policy_model(actor, self.snapshot.normalization, rescaler)

    def load_critic(self) -> keras.Model:
        critic = self._load_networks().critics[0]
        from tf_eddpg.ddpg.models import build_value_model

        normalization, rescaler = self.snapshot.normalization, ActionRescaler(self.interface)
        output_scale = self.config.value_scale / self.config.reward_scale
        return build_value_model(critic, normalization, rescaler, output_scale)

    def _load_networks(self) -> Networks:
        runtime.initialize()
        networks = create_networks(self.config, self.interface, dict(self.architectures)).networks
        with self._wrap_weight_errors():
            networks.actor.set_weights(self.snapshot.actor_weights)
            for critic, weights in zip(networks.critics, self.snapshot.critic_weights, strict=True):
                critic.set_weights(weights)
        return networks

    def _wrap_weight_errors(self) -> AbstractContextManager[None]:
        return wrap_errors(f"{self.directory.policy_path} does not match the run's settings")

    def make_env(
        self, plant: PlantConfig = NOMINAL_PLANT, render_mode: str | None = None
    ) -> EnvAdapter:
        return make_recorded_env(
            self.interface, self.env, plant.env_kwargs, render_mode, plant.max_episode_steps
        )

    def score(
        self, seeds: range, plant: PlantConfig = NOMINAL_PLANT, baseline: Baseline | None = None
    ) -> Score:
        """Scores the policy, or `baseline` instead, on one episode of `plant` for each seed."""
        with self.open_envs(plant, 1 if baseline else len(seeds)) as envs:
            score = self._run_episodes(envs, seeds, baseline)
        if score.reached_fallback_limit.any():
            logger.warning(FALLBACK_LIMIT_MESSAGE)
        return score

    def record_trajectory(
        self, seed: int, plant: PlantConfig = NOMINAL_PLANT, baseline: Baseline | None = None
    ) -> Trajectory:
        """Records one episode of the policy, or of `baseline` instead."""
        with self.open_envs(plant, 1) as envs:
            recorder = TrajectoryRecorder(envs)
            self._run_episodes(recorder, range(seed, seed + 1), baseline)
        return recorder.trajectory

    def _run_episodes(self, envs: VectorEnv, seeds: range, baseline: Baseline | None) -> Score:
        if baseline:
            return baseline.run_episodes(envs, seeds, self.config.gamma)
        policy, bounds = (
            self.create_batch_policy(),
            np.array(self.interface.get_action_bounds(), float),
        )
        return run_episodes(envs, policy, seeds, self.config.gamma, action_bounds=bounds)

    def get_warnings(self, diagnostics: Diagnostics | None = None) -> Warnings:
        """Diagnoses `diagnostics`, by default those of the evaluation that selected the policy."""
        diagnostics = diagnostics or self.snapshot.evaluation
        if not (diagnostics and self.snapshot.is_trained):
            return {}
        fixed_episode_length = self.directory.read_summary().get("fixed_episode_length")
        return diagnose_policy(diagnostics, fixed_episode_length)

    @contextmanager
    def open_envs(self, plant: PlantConfig, episode_count: int) -> Iterator[SyncVectorEnv]:
        """Checks the environment, and opens as many instances as it allows."""
        create_env = partial(self.make_env, plant)
        bounds = np.array(self.interface.get_action_bounds())
        traits, spare_envs = check_env(create_env, lambda _: bounds)
        is_independent = traits.instances is Instances.INDEPENDENT
        count = min(episode_count, MAX_EVALUATION_ENVS) if is_independent else 1
        with (
            closing(SyncVectorEnv(spare_envs)),
            closing(
                open_instances(spare_envs, create_env, partial(self._wrap_env, plant), count)
            ) as envs,
        ):
            yield envs

    def record_gif(self, path: Path, seed: int, plant: PlantConfig = NOMINAL_PLANT) -> None:
        recorder = GifRecorder(self.make_env(plant, "rgb_array"), self.interface.control_period)
        with closing(SyncVectorEnv([self._wrap_env(plant, recorder)])) as envs:
            run_episodes(envs, self.create_batch_policy(), [seed])
        recorder.save(path)

    def _wrap_env(self, plant: PlantConfig, env: Env) -> Env:
        env = UprightIndicator(env) if is_pendulum(env) else env
        return apply_wrappers(env, self.interface, plant)
