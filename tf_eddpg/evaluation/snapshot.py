"""A policy at one point in training, with what export and fine-tuning need."""

from dataclasses import asdict, dataclass
from typing import Self

from serving.contract.spaces import Array
from tf_eddpg.ddpg.normalization import Normalization
from tf_eddpg.evaluation.diagnostics import Diagnostics
from tf_eddpg.types import StateDict, Weights

UNTRAINED_MESSAGE = (
    "The policy is untrained: its weights have had no update. Raise --total_steps well above "
    "--warmup_steps."
)


@dataclass(frozen=True)
class Evaluation(Diagnostics):
    """One evaluation during training. The field names are the columns of `evaluations.csv`.

    Attributes:
        merit: The criterion for the best policy: `mean_return`, adjusted by `--chatter_weight`
            and `--settling_weight`.
        predicted_return: The critic's estimate of `discounted_return`.
    """

    steps: int
    episodes: int
    mean_return: float
    std_return: float
    chatter: float
    merit: float
    discounted_return: float
    predicted_return: float


@dataclass(frozen=True)
class PolicySnapshot:
    """The contents of `policy.npz`.

    Attributes:
        visited_observations: A sample of the actor's inputs, from the replay buffer.
        observed_range: `[2, observation_size]`, the minimum and maximum seen in training.
        is_trained: Whether the weights have had an update, in this run or the one it started from.
    """

    actor_weights: Weights
    critic_weights: list[Weights]
    normalization: Normalization
    normalizer_state: StateDict
    visited_observations: Array
    observed_range: Array
    steps: int
    is_trained: bool
    evaluation: Evaluation | None = None

    def state_dict(self) -> StateDict:
        return {
            "actor": self.actor_weights,
            "critics": self.critic_weights,
            "normalization": self.normalization.state_dict(),
            "normalizer": self.normalizer_state,
            "visited_observations": self.visited_observations,
            "observed_range": self.observed_range,
            "steps": self.steps,
            "is_trained": self.is_trained,
            "evaluation": self.evaluation and asdict(self.evaluation),
        }

    @classmethod
    def from_state_dict(cls, state: StateDict) -> Self:
        return cls(
            actor_weights=state["actor"],
            critic_weights=state["critics"],
            normalization=Normalization.from_state_dict(state["normalization"]),
            normalizer_state=state["normalizer"],
            visited_observations=state["visited_observations"],
            observed_range=state["observed_range"],
            steps=state["steps"],
            is_trained=state["is_trained"],
            evaluation=state["evaluation"] and Evaluation(**state["evaluation"]),
        )
