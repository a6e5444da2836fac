"""Evaluates the policy during training, and keeps the best one."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, replace

from serving.contract.adapter import FALLBACK_LIMIT_MESSAGE
from serving.contract.spaces import Array
from tf_eddpg.config.views import EvaluationConfig
from tf_eddpg.envs.vector import VectorEnv
from tf_eddpg.evaluation.rollout import BatchPolicy, Score, run_episodes
from tf_eddpg.evaluation.snapshot import Evaluation, PolicySnapshot
from tf_eddpg.types import StateDict

logger = logging.getLogger(__name__)


class Evaluator:
    def __init__(self, config: EvaluationConfig, envs: VectorEnv, action_bounds: Array) -> None:
        self._config = config
        self._envs = envs
        self._action_bounds = action_bounds
        self.episode_count = config.eval_episodes
        self._has_reported_fallback_limit = False
        self.history: list[Evaluation] = []
        self.best: PolicySnapshot | None = None
        self.seconds = 0.0

    @property
    def has_reached_stop_return(self) -> bool:
        target = self._config.stop_return
        return target is not None and bool(self.history) and self.history[-1].mean_return >= target

    def evaluate(
        self,
        snapshot: PolicySnapshot,
        policy: BatchPolicy,
        predict_returns: Callable[[Array], Array],
        episode_count: int,
        on_step: Callable[[], None],
    ) -> Evaluation:
        """Scores `policy`, which acts as `snapshot` does. `episode_count` is of training."""
        config, start_time = self._config, time.perf_counter()
        score = self._run_episodes(policy, on_step)
        merit = self._compute_merit(score)
        predicted_returns = predict_returns(score.first_observations) / config.reward_scale
        evaluation = Evaluation(
            steps=snapshot.steps,
            episodes=episode_count,
            mean_return=score.mean_return,
            std_return=float(score.returns.std()),
            chatter=score.chatter,
            merit=merit,
            discounted_return=float(score.discounted_returns.mean()),
            predicted_return=float(predicted_returns.mean()),
            **asdict(score.diagnostics),
        )
        self.history.append(evaluation)
        previous_best = self.best and self.best.evaluation
        if not previous_best or merit >= previous_best.merit or self.has_reached_stop_return:
            self.best = replace(snapshot, evaluation=evaluation)
        self.seconds += time.perf_counter() - start_time
        return evaluation

    def rescore_best(self, policy: BatchPolicy, on_step: Callable[[], None]) -> None:
        """Scores the best policy again, after the environments have changed."""
        assert self.best and self.best.evaluation
        score = self._run_episodes(policy, on_step)
        evaluation = replace(
            self.best.evaluation, mean_return=score.mean_return, merit=self._compute_merit(score)
        )
        self.best = replace(self.best, evaluation=evaluation)

    def _run_episodes(self, policy: BatchPolicy, on_step: Callable[[], None]) -> Score:
        config = self._config
        seeds = range(config.eval_seed, config.eval_seed + config.eval_episodes)
        score = run_episodes(
            self._envs, policy, seeds, config.gamma, on_step, action_bounds=self._action_bounds
        )
        if score.reached_fallback_limit.any() and not self._has_reported_fallback_limit:
            self._has_reported_fallback_limit = True
            logger.warning(FALLBACK_LIMIT_MESSAGE)
        return score

    def _compute_merit(self, score: Score) -> float:
        merit = score.mean_return - self._config.chatter_weight * score.chatter
        return merit + self._config.settling_weight * float(score.tail_returns.min())

    def state_dict(self) -> StateDict:
        return {
            "history": [asdict(evaluation) for evaluation in self.history],
            "best": self.best and self.best.state_dict(),
            "seconds": self.seconds,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self.history = [Evaluation(**fields) for fields in state["history"]]
        self.best = state["best"] and PolicySnapshot.from_state_dict(state["best"])
        self.seconds = state["seconds"]
