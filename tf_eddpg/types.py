"""The data that flows from the environment to the learner."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from serving.contract.spaces import Array

type StateDict = dict[str, Any]  # nested arrays and JSON values, as stored in a checkpoint
type Weights = list[Array]  # in the order of `keras.Model.weights`

TRANSITION_KEYS = ("observations", "actions", "rewards", "discounts", "next_observations")


def flatten_weights(weights: Weights) -> Array:
    return np.concatenate([np.asarray(weight).ravel() for weight in weights])


class Dimensions(NamedTuple):
    """The sizes of the actor's input, including any action history, and of its output."""

    observation_size: int
    action_size: int


class TransitionBatch(NamedTuple):
    """Transitions as float32 arrays or tensors that share their leading axes.

    Attributes:
        observations: `[..., observation_size]`.
        actions: `[..., action_size]`, between -1 and 1.
        rewards: `[...]`, the discounted sum of up to `n_step` rewards.
        discounts: `[...]`, gamma to the number of steps, or 0 after a termination.
        next_observations: `[..., observation_size]`, the observation after those steps.
    """

    observations: Array
    actions: Array
    rewards: Array
    discounts: Array
    next_observations: Array

    @classmethod
    def zeros(cls, shape: tuple[int, ...], dimensions: Dimensions) -> Self:
        observation, action = (dimensions.observation_size,), (dimensions.action_size,)
        field_shapes = (observation, action, (), (), observation)
        return cls(*(np.zeros(shape + field_shape, np.float32) for field_shape in field_shapes))

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def take(self, indices: Array) -> Self:
        """Gathers along the first axis. Faster than `select` for integer indices."""
        return type(self)(*[field.take(indices, axis=0) for field in self])

    def select(self, key: Any) -> Self:
        """Applies a NumPy index, such as a slice or a mask, to the leading axes."""
        return type(self)(*[field[key] for field in self])

    def state_dict(self) -> StateDict:
        return dict(zip(TRANSITION_KEYS, self, strict=True))

    @classmethod
    def from_state_dict(cls, state: StateDict) -> Self:
        return cls(*(state[key] for key in TRANSITION_KEYS))


class ReplaySample(NamedTuple):
    """A block of batches from a replay buffer, with leading axes `[update, batch]`.

    Attributes:
        transitions: The stored values, before normalization.
        ids: For each transition, the number of transitions inserted before it.
        high_error_count: How many transitions at the start of each batch are from E-DDPG's
            high-error pool.
    """

    transitions: TransitionBatch
    ids: Array
    high_error_count: int = 0
