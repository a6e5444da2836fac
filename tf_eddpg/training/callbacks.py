"""Callbacks of the training loop: the base class, the progress bar, and the user's function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Event

from tqdm import tqdm

from tf_eddpg.evaluation.snapshot import Evaluation, PolicySnapshot
from tf_eddpg.training.collector import EpisodeResult


@dataclass(frozen=True)
class Progress:
    """The state of a run. `evaluation` is set in the report that follows one."""

    steps: int
    episodes: int
    updates: int
    losses: dict[str, float]
    pools: dict[str, float]
    evaluation: Evaluation | None


type ProgressFunction = Callable[[Progress], bool | None]


class TrainingCallback:
    def on_episodes_end(self, episodes: Sequence[EpisodeResult]) -> None:
        """Called with the training episodes that have just finished."""

    def on_evaluation_step(self) -> None:
        """Called before each step of an evaluation."""

    def on_evaluation_end(self, progress: Progress, best: PolicySnapshot) -> None:
        """Called after each evaluation, with the best policy so far."""

    def on_report(self, progress: Progress) -> None:
        """Called every 500 steps."""

    def on_iteration_end(self, step_count: int) -> None:
        """Called when the trainer's state is consistent, and can be saved."""

    def on_loop_end(self) -> None:
        """Called when the loop has completed or was stopped, before any final evaluation."""


class ProgressBar(TrainingCallback):
    def __init__(self, initial_steps: int, total_steps: int) -> None:
        self._bar = tqdm(
            total=total_steps, initial=initial_steps, unit="step", mininterval=0.5, miniters=0
        )

    def on_evaluation_step(self) -> None:
        self._bar.update(0)  # keeps the elapsed time running

    def on_evaluation_end(self, progress: Progress, best: PolicySnapshot) -> None:
        assert progress.evaluation and best.evaluation
        latest_return, best_return = progress.evaluation.mean_return, best.evaluation.mean_return
        self._bar.set_postfix_str(f"return {latest_return:.4g}, best {best_return:.4g}", False)

    def on_iteration_end(self, step_count: int) -> None:
        self._bar.update(min(step_count, self._bar.total) - self._bar.n)

    def close(self) -> None:
        self._bar.close()


class FunctionCallback(TrainingCallback):
    """Calls the user's function once per reported step, and stops the run if it returns True."""

    def __init__(self, function: ProgressFunction, stop_event: Event) -> None:
        self._function = function
        self._stop_event = stop_event
        self._last_step = -1

    def on_evaluation_end(self, progress: Progress, best: PolicySnapshot) -> None:
        self._invoke_function(progress)

    def on_report(self, progress: Progress) -> None:
        if progress.steps != self._last_step:
            self._invoke_function(progress)

    def _invoke_function(self, progress: Progress) -> None:
        self._last_step = progress.steps
        if self._function(progress):
            self._stop_event.set()
