"""The training loop. All work is scheduled by step count, so pausing cannot change a run."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from threading import Event
from typing import TYPE_CHECKING

from tf_eddpg.config.views import ScheduleConfig
from tf_eddpg.ddpg.policy import ActionRescaler
from tf_eddpg.envs.pool import EnvPool
from tf_eddpg.envs.real_plant.signals import EpisodeInterrupted
from tf_eddpg.evaluation.evaluator import Evaluator
from tf_eddpg.evaluation.schedule import AUTO_INTERVAL, is_within_budget
from tf_eddpg.evaluation.snapshot import Evaluation, PolicySnapshot
from tf_eddpg.training.callbacks import Progress, TrainingCallback
from tf_eddpg.training.collector import Collector
from tf_eddpg.types import StateDict

if TYPE_CHECKING:
    from tf_eddpg.training.agent import Agent

REPORT_INTERVAL = 500
PRECISION_CHECK_STEP = 1_000


class EvaluationCancelled(Exception):
    """A stop was requested during an evaluation."""


@dataclass(frozen=True)
class TrainingSummary:
    """The field names are keys of `summary.json`."""

    steps: int
    episodes: int
    updates: int
    best_return: float | None
    best_steps: int | None
    is_trained: bool
    complete: bool
    device: str
    evaluation_seconds: float
    upkeep_seconds: float
    model_error: float | None = None


class Trainer:
    def __init__(
        self,
        config: ScheduleConfig,
        pool: EnvPool,
        collector: Collector,
        agent: Agent,
        evaluator: Evaluator,
    ) -> None:
        self.collector = collector
        self.agent = agent
        self.evaluator = evaluator
        self.stop_event = Event()
        self._config = config
        self._shares_envs = pool.is_shared
        self._is_real_time = pool.is_real_time
        # An episode that cannot be replayed is not interrupted for an evaluation.
        self._evaluates_between_episodes = (
            pool.is_shared and pool.training.num_envs == 1 and not pool.traits.repeats_from_seed
        )
        self._rescale = ActionRescaler(pool.interface)
        self._callbacks: Sequence[TrainingCallback] = ()
        self._evaluation_interval = config.eval_every or AUTO_INTERVAL
        self._next_evaluation = 0 if config.is_fine_tuning else self._evaluation_interval
        self._next_report = REPORT_INTERVAL

    def train(self, callbacks: Sequence[TrainingCallback] = ()) -> None:
        """Trains until the run is complete or `stop_event` is set."""
        self._callbacks = callbacks
        with suppress(EvaluationCancelled):
            self._run_loop()
        for callback in callbacks:
            callback.on_loop_end()
        # After the last checkpoint, so that an extended run equals an uninterrupted one.
        if self._needs_final_evaluation():
            with suppress(EvaluationCancelled):
                self._evaluate()

    def train_until(self, step_count: int, callbacks: Sequence[TrainingCallback] = ()) -> None:
        """`train`, with `step_count` in place of the configured total."""
        self._config = replace(self._config, total_steps=step_count)
        self.train(callbacks)

    def _run_loop(self) -> None:
        collector, agent, should_stop = self.collector, self.agent, self.stop_event.is_set
        while not (self._has_finished_training() or should_stop()):
            if not (self._is_update_due() or self._is_evaluation_due()):
                if self._is_real_time:
                    agent.wait_for_policy()  # the learner must be idle during an episode
                experience = collector.collect(
                    agent.behavior_policy, self._count_steps_to_collect(), self._should_pause
                )
                agent.replay_buffer.storage.insert(experience.transitions, experience.episode_ends)
                for callback in self._callbacks:
                    callback.on_episodes_end(experience.finished_episodes)

            while self._is_update_due():
                if should_stop():
                    return
                block = agent.sample(collector.episode_count)
                agent.update(block)

            if self._is_evaluation_due():
                if self._is_evaluation_affordable():
                    self._evaluate()
                self._next_evaluation = get_next_multiple(
                    self.step_count, self._evaluation_interval
                )
            self._end_iteration()

    @property
    def step_count(self) -> int:
        return self.collector.step_count

    def get_summary(self) -> TrainingSummary:
        best = self.evaluator.best
        best_evaluation = best.evaluation if best else None
        return TrainingSummary(
            steps=self.step_count,
            episodes=self.collector.episode_count,
            updates=self.agent.update_count,
            best_return=best_evaluation.mean_return if best_evaluation else None,
            best_steps=best.steps if best else None,
            is_trained=best.is_trained if best else self.agent.is_trained,
            complete=self._has_finished_training() and not self._needs_final_evaluation(),
            device=self.agent.learner.device,
            evaluation_seconds=self.evaluator.seconds,
            upkeep_seconds=self.agent.replay_seconds,
        )

    def get_best_policy(self) -> PolicySnapshot:
        """Returns the best evaluated policy, or the newest if there has been no evaluation."""
        best = self.evaluator.best or self._create_snapshot()
        return replace(best, observed_range=self.collector.observed_range.bounds)

    def _has_finished_training(self) -> bool:
        if self._is_update_due() or self._is_evaluation_due():
            return False
        is_out_of_steps = self.step_count >= self._config.total_steps
        return (
            is_out_of_steps or self._is_out_of_episodes() or self.evaluator.has_reached_stop_return
        )

    def _is_out_of_episodes(self) -> bool:
        return self.collector.episode_count >= (self._config.total_episodes or math.inf)

    def _is_update_due(self) -> bool:
        has_transitions = len(self.agent.replay_buffer.storage) > 0
        return has_transitions and self.step_count >= self._get_next_update_step()

    def _get_next_update_step(self) -> int:
        config = self._config
        update_count = self.agent.update_count + config.updates_per_block
        return config.warmup_steps + math.ceil(update_count / config.updates_per_step - 1e-6)

    def _is_evaluation_due(self) -> bool:
        if self._config.eval_every == 0 or self.step_count < self._next_evaluation:
            return False
        return self.collector.is_between_episodes or not self._evaluates_between_episodes

    def _is_evaluation_affordable(self) -> bool:
        if self._config.eval_every or not self.step_count:  # fine-tuning starts with an evaluation
            return True
        evaluation_count = len(self.evaluator.history) + 1
        episode_count = evaluation_count * self.evaluator.episode_count
        return is_within_budget(episode_count * self.collector.max_episode_length, self.step_count)

    def _needs_final_evaluation(self) -> bool:
        history = self.evaluator.history
        is_evaluated = bool(history) and history[-1].steps == self.step_count
        return self._config.eval_every != 0 and self._has_finished_training() and not is_evaluated

    def _count_steps_to_collect(self) -> int:
        """Returns the number of steps until the next scheduled task."""
        config, step_count = self._config, self.step_count
        if self._is_real_time:  # every task waits for the end of the episode
            return config.total_steps - step_count
        next_checkpoint = get_next_multiple(step_count, config.checkpoint_every or REPORT_INTERVAL)
        task_steps = [config.total_steps, self._get_next_update_step(), next_checkpoint]
        task_steps += [self._next_report]
        task_steps += [s for s in (config.warmup_steps, self._next_evaluation) if s > step_count]
        return min(task_steps) - step_count

    def _should_pause(self) -> bool:
        if self._is_real_time and self.collector.is_between_episodes:
            return True
        return self.stop_event.is_set() or self._is_out_of_episodes() or self._is_evaluation_due()

    def _evaluate(self) -> None:
        if self._shares_envs:
            self.collector.suspend_episodes()
        policy = self.agent.wait_for_policy()
        try:
            evaluation = self.evaluator.evaluate(
                self._create_snapshot(),
                lambda observations: self._rescale(policy(observations)),
                self.agent.predict_returns,
                self.collector.episode_count,
                self._on_evaluation_step,
            )
        except EpisodeInterrupted:
            if self.stop_event.is_set():
                raise EvaluationCancelled from None
            raise
        finally:
            if self._is_real_time:
                self.collector.truncate_episodes()
        progress, best = self._get_progress(evaluation), self.get_best_policy()
        for callback in self._callbacks:
            callback.on_evaluation_end(progress, best)

    def _on_evaluation_step(self) -> None:
        if self.stop_event.is_set():
            raise EvaluationCancelled
        if self._is_real_time:  # a write to a blocked terminal would delay the tick
            return
        for callback in self._callbacks:
            callback.on_evaluation_step()

    def _end_iteration(self) -> None:
        step_count = self.step_count
        is_report_due = step_count >= self._next_report
        if step_count >= self._config.total_steps or (
            is_report_due and step_count >= PRECISION_CHECK_STEP
        ):
            self.collector.observed_range.check_float32_precision()
        if is_report_due:
            self._next_report = get_next_multiple(step_count, REPORT_INTERVAL)
            progress = self._get_progress()
            for callback in self._callbacks:
                callback.on_report(progress)
        for callback in self._callbacks:
            callback.on_iteration_end(step_count)

    def _create_snapshot(self) -> PolicySnapshot:
        collector = self.collector
        return self.agent.create_snapshot(collector.step_count, collector.observed_range.bounds)

    def _get_progress(self, evaluation: Evaluation | None = None) -> Progress:
        return Progress(
            steps=self.step_count,
            episodes=self.collector.episode_count,
            updates=self.agent.update_count,
            losses=self.agent.losses,
            pools=self.agent.replay_buffer.get_statistics(),
            evaluation=evaluation,
        )

    def state_dict(self) -> StateDict:
        return {
            "agent": self.agent.state_dict(),
            "collector": self.collector.state_dict(),
            "evaluator": self.evaluator.state_dict(),
            "next_evaluation": self._next_evaluation,
            "next_report": self._next_report,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self.agent.load_state_dict(state["agent"])
        self.collector.load_state_dict(state["collector"])
        self.evaluator.load_state_dict(state["evaluator"])
        self._next_evaluation = state["next_evaluation"]
        self._next_report = state["next_report"]


def get_next_multiple(step_count: int, interval: int) -> int:
    return (step_count // interval + 1) * interval
