"""Keeps the last compiled learner, so that further seeds in one process skip compilation."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from tf_eddpg.config.views import LearnerConfig
from tf_eddpg.ddpg.architecture import get_architecture_key, serialize_architecture
from tf_eddpg.ddpg.learner import Learner
from tf_eddpg.ddpg.networks import Networks

_learner_cache: dict[Hashable, Learner] = {}


@contextmanager
def acquire_learner(config: LearnerConfig, networks: Networks, device: str) -> Iterator[Learner]:
    """Yields a learner that starts from the weights of `networks`, for one run's exclusive use."""
    models = (networks.actor, *networks.critics)
    key = (config, device, *(get_architecture_key(serialize_architecture(m)) for m in models))
    learner = _learner_cache.pop(key, None) or Learner(config, networks, device)
    learner.reset(networks.actor.get_weights(), [model.get_weights() for model in networks.critics])
    yield learner
    _learner_cache.clear()
    _learner_cache[key] = learner
