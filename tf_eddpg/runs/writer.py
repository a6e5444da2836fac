"""The callback that saves checkpoints, the best policy and the summary while a run trains."""

import time
from dataclasses import asdict

import numpy as np

from serving.contract.spaces import Json
from tf_eddpg.envs.fingerprint import EnvFingerprint
from tf_eddpg.evaluation.diagnostics import (
    DIAGNOSTIC_NAMES,
    diagnose_policy,
    diagnose_trend,
    diagnose_values,
)
from tf_eddpg.evaluation.snapshot import PolicySnapshot
from tf_eddpg.runs.checkpoints import save_checkpoint
from tf_eddpg.runs.directory import RunDirectory
from tf_eddpg.runs.metrics import MetricsLogger
from tf_eddpg.runs.sources import AnyTrainer
from tf_eddpg.training.callbacks import Progress, TrainingCallback
from tf_eddpg.training.trainer import get_next_multiple
from tf_eddpg.types import StateDict

MIN_CHECKPOINT_INTERVAL_SECONDS = 20.0
MAX_CHECKPOINT_TIME_FRACTION = 0.02


class RunWriter(TrainingCallback):
    def __init__(
        self,
        directory: RunDirectory,
        trainer: AnyTrainer,
        env_fingerprint: EnvFingerprint,
        checkpoint_every: int,
        gamma: float,
    ) -> None:
        """`checkpoint_every` is in steps. With 0, checkpoints are scheduled by time."""
        self._directory = directory
        self._trainer = trainer
        self._env_fingerprint = env_fingerprint
        self._checkpoint_every = checkpoint_every
        self._gamma = gamma
        self._start_time = time.perf_counter()
        self._next_checkpoint_time = self._start_time + MIN_CHECKPOINT_INTERVAL_SECONDS
        self._checkpoint_step = 0
        self._checkpoint_seconds = 0.0
        self.metrics = MetricsLogger(directory.path, self._get_seconds)

    def on_evaluation_end(self, progress: Progress, best: PolicySnapshot) -> None:
        if best.steps == progress.steps:
            self._directory.write_policy(best)

    def on_iteration_end(self, step_count: int) -> None:
        if self._checkpoint_every:
            is_due = step_count >= get_next_multiple(self._checkpoint_step, self._checkpoint_every)
        else:
            is_due = time.perf_counter() >= self._next_checkpoint_time
        if is_due:
            self._save_checkpoint()

    def on_loop_end(self) -> None:
        self._save_checkpoint()

    def save_results(self) -> Json:
        """Writes the best policy and the summary, and returns the summary."""
        best = self._trainer.get_best_policy()
        self._directory.write_policy(best)
        summary = asdict(self._trainer.get_summary()) | self._diagnose_run(best)
        summary |= {"seconds": self._get_seconds(), "checkpoint_seconds": self._checkpoint_seconds}
        self._directory.write_summary(summary)
        return summary

    def _diagnose_run(self, best: PolicySnapshot) -> Json:
        """Returns the summary's measurements of `best`, and its warnings."""
        evaluator, evaluation = self._trainer.evaluator, best.evaluation
        returns, lengths = self.metrics.episodes.get_columns("return", "length")
        has_fixed_length = len(lengths) > 1 and lengths.min() == lengths.max()
        fixed_episode_length = int(lengths[0]) if has_fixed_length else None
        diagnostics, warnings = None, {}
        if evaluation:
            diagnostics = {
                name: getattr(evaluation, name) for name in ("chatter", *DIAGNOSTIC_NAMES)
            }
        if evaluation and best.is_trained:
            history = evaluator.history
            mean_returns = [entry.mean_return for entry in history]
            mean_lengths = [entry.episode_length or np.inf for entry in history]
            returns, lengths = np.append(returns, mean_returns), np.append(lengths, mean_lengths)
            warnings = diagnose_policy(evaluation, fixed_episode_length)
            warnings |= diagnose_values(history[-1].predicted_return, returns, lengths, self._gamma)
            if not evaluator.has_reached_stop_return:
                warnings |= diagnose_trend(mean_returns)
        return {
            "diagnostics": diagnostics,
            "warnings": warnings,
            "fixed_episode_length": fixed_episode_length,
        }

    def _save_checkpoint(self) -> None:
        start_time = time.perf_counter()
        self._checkpoint_step = self._trainer.step_count
        directory = self._directory.checkpoint_directory
        save_checkpoint(directory, self._checkpoint_step, self.state_dict())
        self.save_results()
        seconds = time.perf_counter() - start_time
        self._checkpoint_seconds += seconds
        interval = max(MIN_CHECKPOINT_INTERVAL_SECONDS, seconds / MAX_CHECKPOINT_TIME_FRACTION)
        self._next_checkpoint_time = start_time + interval

    def _get_seconds(self) -> float:
        return time.perf_counter() - self._start_time

    def state_dict(self) -> StateDict:
        return {
            "trainer": self._trainer.state_dict(),
            "metrics": self.metrics.state_dict(),
            "env_fingerprint": self._env_fingerprint.state_dict(),
            "seconds": self._get_seconds(),
            "checkpoint_seconds": self._checkpoint_seconds,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._trainer.load_state_dict(state["trainer"])
        self.metrics.load_state_dict(state["metrics"])
        self._start_time = time.perf_counter() - state["seconds"]
        self._checkpoint_seconds = state["checkpoint_seconds"]
        self._checkpoint_step = self._trainer.step_count
