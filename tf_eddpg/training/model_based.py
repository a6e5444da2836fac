"""Model-based training: rounds of plant episodes, model fitting, and training on the model."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from serving.contract.interface import PolicyInterface
from tf_eddpg.config.views import ModelBasedConfig
from tf_eddpg.ddpg.policy import ActionRescaler
from tf_eddpg.dynamics.data import PlantData
from tf_eddpg.dynamics.ensemble import EnsembleTrainer
from tf_eddpg.dynamics.env import LearnedPlantEnv
from tf_eddpg.dynamics.model import PlantModel
from tf_eddpg.dynamics.simulator import ModelSimulator
from tf_eddpg.dynamics.validation import compute_held_out_error
from tf_eddpg.evaluation.evaluator import Evaluator
from tf_eddpg.evaluation.snapshot import Evaluation, PolicySnapshot
from tf_eddpg.training.agent import MAX_VISITED_OBSERVATIONS
from tf_eddpg.training.callbacks import Progress, TrainingCallback
from tf_eddpg.training.collector import Collector
from tf_eddpg.training.trainer import EvaluationCancelled, Trainer, TrainingSummary
from tf_eddpg.types import StateDict

FIRST_ROUND_EPISODE_STEPS = 30
MIN_ROUND_STEPS = 150
ROUND_GROWTH = 0.1  # a round adds at least this share to the data, so long runs have few rounds


class ModelComponents(NamedTuple):
    """`trainer` and `evaluator` step `envs`, whose model `ensemble` fits."""

    trainer: Trainer
    evaluator: Evaluator
    ensemble: EnsembleTrainer
    envs: Sequence[LearnedPlantEnv]


class _ProgressForwarder(TrainingCallback):
    """Forwards each iteration on the model to `callbacks`, which refreshes the progress bar."""

    def __init__(self, callbacks: Sequence[TrainingCallback]) -> None:
        self._callbacks = callbacks

    def on_iteration_end(self, step_count: int) -> None:
        for callback in self._callbacks:
            callback.on_evaluation_step()


class ModelBasedTrainer:
    """Only `collector` moves the plant, for one episode at a time, and nothing learns meanwhile."""

    def __init__(
        self,
        config: ModelBasedConfig,
        interface: PolicyInterface,
        collector: Collector,
        components: ModelComponents,
        logged_data: PlantData,
        prior_data: PlantData,
    ) -> None:
        """`prior_data` is from a similar plant, such as the simulator of an `init_from` run."""
        self.collector = collector
        self.evaluator = components.evaluator
        self.stop_event = components.trainer.stop_event
        self.data = logged_data
        self._prior_data = prior_data
        self.model: PlantModel | None = None
        self.model_error = math.nan
        assert collector.episode_limit
        self._episode_steps = collector.episode_limit
        self._config = config
        self._interface = interface
        self._components = components
        self._agent = components.trainer.agent
        self._rescale = ActionRescaler(interface)
        self._callbacks: Sequence[TrainingCallback] = ()
        self._fitted_count = 0  # of `data`, at the last fit
        self._round_end: int | None = None  # the model's step count, while a round is unfinished
        self._last_plant_return = -math.inf

    @property
    def step_count(self) -> int:
        return self.collector.step_count

    def train(self, callbacks: Sequence[TrainingCallback] = ()) -> None:
        """Trains until the run is complete or `stop_event` is set."""
        self._callbacks = callbacks
        with suppress(EvaluationCancelled):
            while not (self._is_complete() or self.stop_event.is_set()):
                if self._round_end is not None:
                    self._train_policy(self._round_end)
                elif self._is_round_due():
                    self._fit_model()
                else:
                    self._collect_episode()
                for callback in callbacks:
                    callback.on_iteration_end(self.step_count)
        for callback in callbacks:
            callback.on_loop_end()

    def _collect_episode(self) -> None:
        collector = self.collector
        collector.episode_limit = limit = self._get_episode_limit()
        experience = collector.collect(
            self._agent.wait_for_policy(),
            self._config.total_steps - self.step_count,
            lambda: collector.is_between_episodes or self.stop_event.is_set(),
        )
        collector.truncate_episodes()
        experience.episode_ends[-1:] = True
        episode = PlantData(experience.transitions, experience.episode_ends)
        self.data = self.data.append(episode)
        for result in experience.finished_episodes:
            is_shortened = result.length == limit < self._episode_steps
            self._last_plant_return = -math.inf if is_shortened else result.episode_return
        for callback in self._callbacks:
            callback.on_episodes_end(experience.finished_episodes)

    def _get_episode_limit(self) -> int:
        """The first episodes are short, so that the first model sees several starts."""
        if self._config.is_fine_tuning or self.data.step_count >= MIN_ROUND_STEPS:
            return self._episode_steps
        return min(FIRST_ROUND_EPISODE_STEPS, self._episode_steps)

    def _fit_model(self) -> None:
        # The first fit starts from random weights, and the last one determines the final policy.
        factor = 2 if self._is_out_of_steps() or not self._fitted_count else 1
        self._fitted_count = self.data.step_count
        update_count = factor * self._config.model_updates
        self._set_model(self._components.ensemble.fit(self.data, update_count, self._prior_data))
        self._round_end = self._components.trainer.step_count + factor * self._config.model_steps

    def _set_model(self, model: PlantModel) -> None:
        self.model, self.model_error = model, compute_held_out_error(model, self.data)
        weight = self._config.disagreement_weight
        simulator = ModelSimulator(model, self.data, self._prior_data, self._interface, weight)
        for env in self._components.envs:
            env.simulator = simulator

    def _train_policy(self, last_step: int) -> None:
        trainer = self._components.trainer
        if self._config.is_fine_tuning and not self.evaluator.best:
            self._evaluate()  # the initial policy is a candidate too
        trainer.train_until(last_step, [_ProgressForwarder(self._callbacks)])
        if self.stop_event.is_set():
            return
        progress = self._get_progress(self._evaluate())
        trainer.collector.truncate_episodes()  # the next model could not replay them
        self._round_end = None
        best = self.get_best_policy()
        for callback in self._callbacks:
            callback.on_evaluation_end(progress, best)
            callback.on_report(progress)

    def _evaluate(self) -> Evaluation:
        """Compares the newest policy with the best so far, both on the newest model."""
        if best := self.evaluator.best:
            previous_policy = self._agent.create_policy(best)
            self.evaluator.rescore_best(
                lambda observations: self._rescale(previous_policy(observations)), self._check_stop
            )
        policy = self._agent.wait_for_policy()
        return self.evaluator.evaluate(
            self._create_snapshot(),
            lambda observations: self._rescale(policy(observations)),
            self._agent.predict_returns,
            self.collector.episode_count,
            self._check_stop,
        )

    def _check_stop(self) -> None:
        if self.stop_event.is_set():
            raise EvaluationCancelled

    def _is_round_due(self) -> bool:
        new_count = self.data.step_count - self._fitted_count
        round_size = max(MIN_ROUND_STEPS, ROUND_GROWTH * self._fitted_count)
        return new_count >= round_size or (new_count > 0 and self._is_out_of_steps())

    def _is_out_of_steps(self) -> bool:
        is_out_of_episodes = self.collector.episode_count >= (
            self._config.total_episodes or math.inf
        )
        return self.step_count >= self._config.total_steps or is_out_of_episodes

    def _is_complete(self) -> bool:
        if self._round_end is not None or self._is_round_due():
            return False
        # The model's return is an estimate, so the last plant episode must reach `stop_return` too.
        has_reached_stop_return = (
            self.evaluator.has_reached_stop_return
            and self._last_plant_return >= (self._config.stop_return or 0)
        )
        return has_reached_stop_return or self._is_out_of_steps()

    def _create_snapshot(self) -> PolicySnapshot:
        snapshot = self._agent.create_snapshot(
            self.step_count, self.collector.observed_range.bounds
        )
        observations = self.data.transitions.observations
        stride = len(observations) // MAX_VISITED_OBSERVATIONS + 1
        return replace(snapshot, visited_observations=observations[::stride])

    def get_best_policy(self) -> PolicySnapshot:
        best = self.evaluator.best or self._create_snapshot()
        return replace(best, observed_range=self.collector.observed_range.bounds)

    def get_summary(self) -> TrainingSummary:
        best = self.evaluator.best
        return replace(
            self._components.trainer.get_summary(),
            steps=self.step_count,
            episodes=self.collector.episode_count,
            best_return=best.evaluation.mean_return if best and best.evaluation else None,
            best_steps=best.steps if best else None,
            complete=self._is_complete(),
            evaluation_seconds=self.evaluator.seconds,
            model_error=None if math.isnan(self.model_error) else self.model_error,
        )

    def _get_progress(self, evaluation: Evaluation) -> Progress:
        return Progress(
            steps=self.step_count,
            episodes=self.collector.episode_count,
            updates=self._agent.update_count,
            losses=self._agent.losses | {"model_error": self.model_error},
            pools=self._agent.replay_buffer.get_statistics(),
            evaluation=evaluation,
        )

    def state_dict(self) -> StateDict:
        return {
            "collector": self.collector.state_dict(),
            "evaluator": self.evaluator.state_dict(),
            "model_trainer": self._components.trainer.state_dict(),
            "ensemble": self._components.ensemble.state_dict(),
            "data": self.data.state_dict(),
            "prior_data": self._prior_data.state_dict(),
            "fitted_count": self._fitted_count,
            "round_end": self._round_end,
            "last_plant_return": self._last_plant_return,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self.collector.load_state_dict(state["collector"])
        self.evaluator.load_state_dict(state["evaluator"])
        self._components.trainer.load_state_dict(state["model_trainer"])
        self._components.ensemble.load_state_dict(state["ensemble"])
        self.data = PlantData.from_state_dict(state["data"])
        self._prior_data = PlantData.from_state_dict(state["prior_data"])
        self._fitted_count, self._round_end = state["fitted_count"], state["round_end"]
        self._last_plant_return = state["last_plant_return"]
        if self._fitted_count:
            fitted_data = self.data.select(slice(self._fitted_count))
            self._set_model(self._components.ensemble.get_model(fitted_data, self._prior_data))
