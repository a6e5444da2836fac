"""The policy on NumPy arrays: the fast path for collection and evaluation.

`ddpg.models` defines the same arithmetic in Keras, and export verifies that the two agree.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from serving.contract.interface import PolicyInterface
from serving.contract.spaces import Array
from tf_eddpg.ddpg.normalization import Normalization
from tf_eddpg.types import Weights

type ActorFunction = Callable[[Array], Array]  # normalized observations to pre-tanh actions


class NumpyMlp:
    """The built-in actor. A call costs a tenth of a call into TensorFlow."""

    def __init__(self, weights: Weights) -> None:
        layers = zip(weights[::2], weights[1::2], strict=True)
        *self._hidden_layers, self._output_layer = [(kernel, bias[None]) for kernel, bias in layers]
        self._zero = np.zeros((), np.float32)

    def __call__(self, values: Array) -> Array:
        for kernel, bias in self._hidden_layers:
            values = values.dot(kernel)
            values += bias
            np.maximum(values, self._zero, out=values)
        kernel, bias = self._output_layer
        outputs: Array = values.dot(kernel) + bias
        return outputs


class ActorPolicy(NamedTuple):
    """Maps raw float32 observations `[batch, observation_size]` to actions between -1 and 1."""

    actor: ActorFunction
    normalization: Normalization

    def __call__(self, observations: Array) -> Array:
        return np.tanh(self.actor(self.normalization.normalize_observations(observations)))


class ActionRescaler:
    """Maps actions `[batch, action_size]` from the range -1 to 1 onto the environment's bounds."""

    def __init__(self, interface: PolicyInterface) -> None:
        self.low, self.high = (bound[None] for bound in interface.get_action_bounds())
        self.center = self.low / 2 + self.high / 2
        self.scale = self.high / 2 - self.low / 2

    def __call__(self, actions: Any, ops: Any = np) -> Any:
        """`ops` is `numpy` for arrays, or `keras.ops` for tensors."""
        rescaled = actions * self.scale + self.center
        return ops.minimum(ops.maximum(rescaled, self.low), self.high)  # rounding can exceed them

    def invert(self, actions: Array) -> Array:
        """Maps actions in the environment's units to the range -1 to 1; 0 in a fixed dimension.

        An action outside the policy's bounds, such as a safe action, maps outside that range.
        """
        is_fixed = self.scale == 0
        normalized = (actions - self.center) / np.where(is_fixed, 1, self.scale)
        return np.where(is_fixed, 0, normalized).astype(np.float32)
