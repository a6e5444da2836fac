"""Detects that an environment no longer behaves as it did when results were stored."""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from serving.contract.adapter import Env, iterate_layers
from tf_eddpg.envs.check import EnvTraits
from tf_eddpg.envs.probe import Trajectory
from tf_eddpg.envs.task import TaskEvaluator
from tf_eddpg.types import StateDict


class EnvFingerprint(NamedTuple):
    """Behaviour is compared where the environment can reproduce it, and source code elsewhere.

    Attributes:
        tasks: The run's evaluators of reward and termination functions, by name. `state_dict`
            includes their current reference transitions.
    """

    probe: Trajectory
    repeats_from_seed: bool
    class_digest: str
    tasks: Mapping[str, TaskEvaluator] = MappingProxyType({})

    def find_change(self, traits: EnvTraits, class_digest: str) -> str | None:
        """Describes how the environment differs from this fingerprint, if it does."""
        expected, actual = self.probe, traits.probe
        # A generator that the constructor seeds repeats the first episode of each new instance.
        has_same_start = np.array_equal(expected.observations[0], actual.observations[0])
        repeats_from_construction = traits.has_random_start and has_same_start
        if (self.repeats_from_seed and traits.repeats_from_seed) or repeats_from_construction:
            step_count = min(len(expected.rewards), len(actual.rewards))
            return expected.truncate(step_count).find_difference(actual.truncate(step_count))
        if class_digest != self.class_digest:
            return "its source code differs, and its episodes do not repeat for a comparison"
        return None

    def state_dict(self) -> StateDict:
        return {
            "probe": self.probe.state_dict(),
            "repeats_from_seed": self.repeats_from_seed,
            "class_digest": self.class_digest,
            "reference_transitions": {
                name: task.references.state_dict() for name, task in self.tasks.items()
            },
        }

    @staticmethod
    def from_state_dict(state: StateDict) -> EnvFingerprint:
        """The result has no `tasks`, because a checkpoint holds no functions."""
        probe = Trajectory.from_state_dict(state["probe"])
        return EnvFingerprint(probe, state["repeats_from_seed"], state["class_digest"])


class ReferenceEpisodes:
    """The most extreme training episodes, which a resume replays to compare the environment.

    They reach the goals, failures and limits that the short probe does not.
    """

    def __init__(self) -> None:
        self._best: dict[str, tuple[float, Trajectory]] = {}

    def add(self, episode: Trajectory) -> None:
        episode_return = episode.rewards.sum()
        criteria = {
            "highest return": episode_return,
            "lowest return": -episode_return,
            "shortest": -len(episode.rewards),
            "largest observation": np.abs(episode.observations).max(),
        }
        for name, value in criteria.items():
            if name not in self._best or value > self._best[name][0]:
                self._best[name] = value, episode

    def get_episodes(self) -> list[Trajectory]:
        return list({episode.seed: episode for _, episode in self._best.values()}.values())

    def state_dict(self) -> StateDict:
        return {
            name: {"value": value, "episode": episode.state_dict()}
            for name, (value, episode) in self._best.items()
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._best = {
            name: (entry["value"], Trajectory.from_state_dict(entry["episode"]))
            for name, entry in state.items()
        }


def get_user_classes(env: Env) -> list[type]:
    """Returns the classes and base classes of the layers of `env` that have a source file."""
    classes = dict.fromkeys(base for layer in iterate_layers(env) for base in type(layer).__mro__)
    libraries = ("builtins", "typing", "abc", "gymnasium", "serving")
    return [cls for cls in classes if cls.__module__.partition(".")[0] not in libraries]


def hash_class_sources(classes: Iterable[type]) -> str:
    """Hashes syntax trees, so that comments and formatting do not count."""
    digest = hashlib.sha256()
    for cls in classes:
        with suppress(OSError, TypeError, SyntaxError):  # no source, as in a notebook
            digest.update(ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(cls)))).encode())
    return digest.hexdigest()
