"""A Gymnasium environment as a plant."""

import logging
import numbers

import numpy as np
from gymnasium import spaces

from serving.common.errors import ObservationError
from serving.contract.adapter import (
    FALLBACK_LIMIT_KEY,
    FALLBACK_LIMIT_MESSAGE,
    SCORED_REWARD_KEY,
    EnvAdapter,
    iterate_layers,
)
from serving.contract.environments import EnvSource, make_recorded_env
from serving.contract.gif_recorder import GifRecorder
from serving.contract.interface import PolicyInterface
from serving.contract.spaces import Array
from serving.control.observation_limits import ObservationLimits
from serving.control.settings import ControlSettings
from serving.plants import EpisodeEnd

UNTHROTTLED_RENDER_FPS = 10_000

logger = logging.getLogger(__name__)


class SimulatedPlant:
    """Steps an environment once per `write`. Call `start_episode` before the first `read`.

    Args:
        env: The environment.
        episode_count: The number of episodes to run.
        seed: Episode i is reset with `seed + i`.
        gif_recorder: A wrapper of `env` to step instead of it.

    Attributes:
        returns: The return of each completed episode.
        last_reward: The reward of the newest step.
        observation_space, action_space: The spaces that the user's environment declares.
        flat_observation_space: The space of the vectors that `read` returns.
        advisory_limits: If set, the first observation outside them is logged as a warning.
    """

    def __init__(
        self,
        env: EnvAdapter,
        episode_count: int,
        seed: int,
        gif_recorder: GifRecorder | None = None,
    ) -> None:
        self.returns: list[float] = []
        self.last_reward: float | None = None
        self.observation_space = env.env.observation_space
        self.action_space = env.env.action_space
        self.flat_observation_space = spaces.Box(-np.inf, np.inf, env.observation_space.shape)
        self.advisory_limits: ObservationLimits | None = None
        self.gif_recorder = gif_recorder
        self._env = gif_recorder or env
        self._episode_count = episode_count
        self._seed = seed
        self._episode_return = 0.0
        self._observation: Array | None = None  # None unless an episode is in progress

    def start_episode(self) -> None:
        """Resets the environment with the next seed."""
        self._observation, _ = self._env.reset(seed=self._seed + len(self.returns))
        self._episode_return = 0.0

    def read(self) -> Array:
        """Returns the flat observation.

        Raises:
            EpisodeEnd: The episode is over. The next one, if any, has been started.
        """
        if self._observation is None:
            is_last = len(self.returns) >= self._episode_count
            if not is_last:
                self.start_episode()
            raise EpisodeEnd(is_last)
        if self.advisory_limits:
            try:
                self.advisory_limits.check_observation(self._observation)
            except ObservationError as error:
                logger.warning("On a real plant this would be a fault: %s", error)
                self.advisory_limits = None
        return self._observation

    def write(self, action: Array) -> None:
        """Steps the environment, unless its episode is over."""
        if self._observation is None:
            return
        self._observation, reward, terminated, truncated, info = self._env.step(action)
        self.last_reward = reward
        self._episode_return += info.get(SCORED_REWARD_KEY, reward)
        if info.get(FALLBACK_LIMIT_KEY):
            logger.warning(FALLBACK_LIMIT_MESSAGE)
        if terminated or truncated:
            self.returns.append(self._episode_return)
            self._observation = None

    def close(self) -> None:
        """Closes the environment."""
        self._env.close()


def create_simulated_plant(
    interface: PolicyInterface,
    source: EnvSource | None,
    settings: ControlSettings,
    period: float | None,
) -> SimulatedPlant:
    """Creates the simulation of a control run.

    Args:
        interface: The policy's interface.
        source: The environment to use instead of the recorded one.
        settings: The simulation settings.
        period: Seconds between ticks, or None if unknown.

    Raises:
        UserError: The environment cannot be created, or does not match `interface`.
    """
    render_mode = "human" if settings.render else "rgb_array" if settings.gif else None
    env = make_recorded_env(interface, source, settings.env_kwargs, render_mode)
    if settings.render and period and settings.realtime:
        # Any layer can own the window, and would delay each step to its own frame rate.
        for layer in iterate_layers(env):
            layer.metadata = {**layer.metadata, "render_fps": UNTHROTTLED_RENDER_FPS}
    gif_recorder = GifRecorder(env, period) if settings.gif else None
    return SimulatedPlant(env, settings.episodes, settings.seed, gif_recorder)


def get_declared_period(env: EnvAdapter) -> float | None:
    """Returns the outermost positive `dt` attribute of `env`, without stepping it."""
    for layer in iterate_layers(env):
        if isinstance(dt := getattr(layer, "dt", None), numbers.Real) and float(dt) > 0:
            return float(dt)
    return None
