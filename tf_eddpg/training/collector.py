"""Steps the training environments with exploration noise, and produces transitions."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from serving.contract.adapter import APPLIED_ACTION_KEY, FAULTY_STEP_KEY
from serving.contract.spaces import Array
from tf_eddpg.config.views import CollectorConfig
from tf_eddpg.ddpg.noise import NOISE_GENERATORS, sample_feedback_gains
from tf_eddpg.ddpg.normalization import Normalization
from tf_eddpg.ddpg.policy import ActionRescaler, ActorPolicy
from tf_eddpg.envs.fingerprint import ReferenceEpisodes
from tf_eddpg.envs.observed_range import ObservedRange
from tf_eddpg.envs.pool import EnvPool
from tf_eddpg.envs.probe import Trajectory
from tf_eddpg.envs.real_plant.signals import EpisodeInterrupted
from tf_eddpg.envs.vector import StepBatch, check_observations, check_step
from tf_eddpg.replay.n_step import NStepAccumulator
from tf_eddpg.seeding import Stream, create_rng
from tf_eddpg.training.reward_signal import MIN_SIGNAL_COUNT, RewardSignalDetector
from tf_eddpg.types import Dimensions, StateDict, TransitionBatch

FEEDBACK_EPISODE_SHARE = 0.5  # of the episodes with wide noise
FEEDBACK_NOISE_SHARE = 0.25
MIN_TRAINING_SEED = 1_000_000  # above the seeds of evaluation episodes

logger = logging.getLogger(__name__)


type _StepRecord = tuple[Array, Array, StepBatch]  # observations, actions, and their results


class EpisodeResult(NamedTuple):
    """A finished training episode: a row of `episodes.csv`."""

    episode: int
    steps: int
    length: int
    episode_return: float


class Experience(NamedTuple):
    transitions: TransitionBatch
    episode_ends: Array
    finished_episodes: list[EpisodeResult]


@dataclass
class _Episode:
    """An episode in progress. `observations` has one more entry than `actions`."""

    seed: int
    noise: Iterator[Array]
    observations: list[Array]
    has_wide_noise: bool = False
    feedback_gains: Array | None = None
    actions: list[Array] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    episode_return: float = 0.0

    def record_step(self, action: Array, batch: StepBatch, row: int) -> None:
        self.actions.append(action)
        self.observations.append(batch.observations[row])
        self.rewards.append(batch.rewards[row])
        self.episode_return += float(batch.scored_rewards[row])

    def to_trajectory(self) -> Trajectory:
        return Trajectory(
            self.seed, *map(np.array, (self.actions, self.observations, self.rewards))
        )


class _SuspendedEpisode(NamedTuple):
    """An episode that continues once its actions have been replayed."""

    actions: Array
    last_observation: Array


class Collector:
    """An episode's seed and noise follow from its index, so its actions suffice to restore it."""

    def __init__(self, config: CollectorConfig, pool: EnvPool) -> None:
        self._config = config
        self._envs = pool.training
        self._real_plant = pool.real_plant
        self._can_replay = pool.traits.repeats_from_seed
        self._rescale = ActionRescaler(pool.interface)
        self._action_size = pool.interface.action_size
        self._dimensions = Dimensions(pool.interface.input_size, self._action_size)
        self._n_step = NStepAccumulator(config.n_step, self._envs.num_envs, self._dimensions)
        self._env_indices = range(self._envs.num_envs)
        self._episode_indices = [0] * self._envs.num_envs
        self._episodes: dict[int, _Episode] = {}
        self._suspended: dict[int, _SuspendedEpisode] = {}
        self.episode_limit = config.restart_every
        self.step_count = 0
        self.episode_count = 0
        self._max_finished_length = 0
        # Until a sparse reward has been found there is little to learn, so the noise stays wide.
        signal_count = MIN_SIGNAL_COUNT if config.wide_noise_share else 0
        self._signal_detector = RewardSignalDetector(signal_count)
        self.observed_range = ObservedRange(
            pool.interface.observation_size, pool.interface.get_observation_signals()
        )
        self._reference_episodes = ReferenceEpisodes()

    @property
    def is_between_episodes(self) -> bool:
        return not (self._episodes or self._suspended)

    @property
    def max_episode_length(self) -> int:
        """The length of the longest training episode so far, finished or not."""
        open_lengths = (len(episode.actions) for episode in self._get_open_episodes().values())
        return max(self._max_finished_length, *open_lengths, 0)

    def collect(
        self, policy: ActorPolicy, step_count: int, should_stop: Callable[[], bool]
    ) -> Experience:
        """Steps every environment together.

        A real plant cannot wait for the next call, so its open episode is truncated on return.

        Args:
            policy: The policy, to whose actions noise is added.
            step_count: The number of steps after which to return.
            should_stop: Called after each step; True returns early.

        Returns:
            The completed transitions, which omit faulty steps, and the finished episodes.

        Raises:
            UserError: An environment failed.
        """
        records: list[_StepRecord] = []
        finished_episodes: list[EpisodeResult] = []
        try:
            self._run_steps(policy, step_count, should_stop, records, finished_episodes)
        except EpisodeInterrupted:
            if not should_stop():
                raise
        finally:
            if self._real_plant:
                self._real_plant.stop_episode()
        if self._real_plant:
            self._end_trajectory(records)
        experience = Experience(*self._create_transitions(records), finished_episodes)
        if self._real_plant:
            self.truncate_episodes()
        return experience

    def truncate_episodes(self) -> None:
        """Ends the open episodes without counting them as finished, and stops a real plant.

        Raises:
            SafeActionError: A real plant's safe action was not sent or not confirmed.
        """
        if self._real_plant:
            self._real_plant.stop_episode()
        for env_index in (*self._episodes, *self._suspended):
            self._n_step.truncate_episode(env_index)
            self._episode_indices[env_index] += 1
        self._episodes, self._suspended = {}, {}

    def _run_steps(
        self,
        policy: ActorPolicy,
        step_count: int,
        should_stop: Callable[[], bool],
        records: list[_StepRecord],
        finished_episodes: list[EpisodeResult],
    ) -> None:
        """Appends to `records` and `finished_episodes`, which stay valid after an interrupt."""
        one = np.ones((), np.float32)
        last_step = self.step_count + step_count
        while True:
            episodes = [self._episodes.get(i) or self._start_episode(i) for i in self._env_indices]
            observations = np.array([episode.observations[-1] for episode in episodes])
            noise = np.array(
                [self._sample_noise(episode, policy.normalization) for episode in episodes]
            )
            actions = policy(observations.astype(np.float32)) + noise
            actions = np.minimum(np.maximum(actions, -one), one)
            env_actions = self._rescale(actions)
            batch = self._envs.step(self._env_indices, env_actions)
            self.step_count += len(episodes)
            check_step(batch, "step", self.step_count)
            if self._signal_detector.is_signal_missing:
                self._signal_detector.update(env_actions, batch)
            # The replay buffer interleaves several environments, so it cannot omit a step of one.
            info = batch.infos[0] if len(episodes) == 1 else {}
            if APPLIED_ACTION_KEY in info:
                actions = self._rescale.invert(info[APPLIED_ACTION_KEY])
            if info.get(FAULTY_STEP_KEY):
                self._end_trajectory(records)
            else:
                records.append((observations, actions, batch))
            for env_index, episode in enumerate(episodes):
                episode.record_step(env_actions[env_index], batch, env_index)
                if batch.done[env_index] or len(episode.actions) == self.episode_limit:
                    batch.done[env_index] = True
                    finished_episodes.append(self._finish_episode(env_index))
            if self.step_count >= last_step or should_stop():
                return

    def _end_trajectory(self, records: list[_StepRecord]) -> None:
        """Marks the only environment's newest transition as having no successor."""
        if records:
            _, _, batch = records[-1]
            batch.done[0] = True
        else:
            self._n_step.truncate_episode(0)

    def _sample_noise(self, episode: _Episode, normalization: Normalization) -> Array:
        config, noise = self._config, next(episode.noise)
        if self.step_count < config.warmup_steps:
            return noise * config.warmup_noise_scale
        if not (episode.has_wide_noise or self._signal_detector.is_signal_missing):
            return noise * config.noise_scale
        if episode.feedback_gains is not None:
            observation = normalization.normalize_observations(episode.observations[-1])
            noise = (FEEDBACK_NOISE_SHARE * noise + observation @ episode.feedback_gains).astype(
                np.float32
            )
        return noise * config.warmup_noise_scale

    def _create_transitions(self, records: list[_StepRecord]) -> tuple[TransitionBatch, Array]:
        if not records:
            return TransitionBatch.zeros((0,), self._dimensions), np.zeros(0, bool)
        observations, actions, batches = zip(*records, strict=True)
        next_observations = np.array([batch.observations for batch in batches])
        rewards = np.array([batch.rewards for batch in batches])
        terminated = np.array([batch.terminated for batch in batches])
        self.observed_range.update(np.concatenate([*observations, *next_observations]))
        transitions = TransitionBatch(
            observations=np.array(observations, np.float32),
            actions=np.array(actions, np.float32),
            rewards=(self._config.reward_scale * rewards).astype(np.float32),
            discounts=(self._config.gamma * ~terminated).astype(np.float32),
            next_observations=next_observations.astype(np.float32),
        )
        return self._n_step.push(transitions, np.array([batch.done for batch in batches]))

    def _start_episode(self, env_index: int) -> _Episode:
        if suspended := self._suspended.pop(env_index, None):
            if self._can_replay and self._replay_episode(env_index, suspended):
                return self._episodes[env_index]
            logger.warning(
                "The environment did not repeat its episode from the same seed and actions. The "
                "run continues with a new episode, and will differ from an uninterrupted one."
            )
            self._n_step.truncate_episode(env_index)
            self._episode_indices[env_index] += 1
        return self._reset_env(env_index)

    def _reset_env(self, env_index: int) -> _Episode:
        config = self._config
        rng = create_rng(config.seed, Stream.EPISODES, env_index, self._episode_indices[env_index])
        seed = int(rng.integers(MIN_TRAINING_SEED, 2**31))
        observations = self._envs.reset([env_index], [seed])
        check_observations(observations, "the reset after step", self.step_count)
        noise = NOISE_GENERATORS[config.noise](rng, self._action_size)
        self._episodes[env_index] = episode = _Episode(seed, noise, [observations[0]])
        if config.wide_noise_share:
            episode.has_wide_noise = rng.random() < config.wide_noise_share
            if rng.random() < FEEDBACK_EPISODE_SHARE:
                episode.feedback_gains = sample_feedback_gains(
                    rng, observations.shape[1], self._action_size
                )
        return episode

    def _replay_episode(self, env_index: int, suspended: _SuspendedEpisode) -> bool:
        episode = self._reset_env(env_index)
        for action in suspended.actions:
            next(episode.noise)
            batch = self._envs.step([env_index], action[None])
            episode.record_step(action, batch, 0)
            if batch.done[0]:
                return False
        return np.array_equal(episode.observations[-1], suspended.last_observation)

    def _finish_episode(self, env_index: int) -> EpisodeResult:
        if self._real_plant:  # it does not know of `episode_limit`
            self._real_plant.stop_episode()
        episode = self._episodes.pop(env_index)
        self._episode_indices[env_index] += 1
        self.episode_count += 1
        if self._can_replay:
            self._reference_episodes.add(episode.to_trajectory())
        length = len(episode.actions)
        self._max_finished_length = max(self._max_finished_length, length)
        return EpisodeResult(self.episode_count, self.step_count, length, episode.episode_return)

    def suspend_episodes(self) -> None:
        """Releases the environments for other use. `collect` restores their episodes."""
        self._suspended, self._episodes = self._get_open_episodes(), {}

    def _get_open_episodes(self) -> dict[int, _SuspendedEpisode]:
        return self._suspended | {
            env_index: _SuspendedEpisode(np.array(episode.actions), episode.observations[-1])
            for env_index, episode in self._episodes.items()
        }

    def state_dict(self) -> StateDict:
        open_episodes = [
            {
                "env_index": index,
                "actions": episode.actions,
                "observation": episode.last_observation,
            }
            for index, episode in sorted(self._get_open_episodes().items())
        ]
        return {
            "steps": self.step_count,
            "episodes": self.episode_count,
            "max_episode_length": self._max_finished_length,
            "reward_signal": self._signal_detector.state_dict(),
            "episode_indices": list(self._episode_indices),
            "open_episodes": open_episodes,
            "reference_episodes": self._reference_episodes.state_dict(),
            "n_step": self._n_step.state_dict(),
            "observed_range": self.observed_range.state_dict(),
        }

    def load_state_dict(self, state: StateDict) -> None:
        self.step_count = state["steps"]
        self.episode_count = state["episodes"]
        self._max_finished_length = state["max_episode_length"]
        self._signal_detector.load_state_dict(state["reward_signal"])
        self._episode_indices = state["episode_indices"]
        self._episodes = {}
        self._suspended = {
            episode["env_index"]: _SuspendedEpisode(episode["actions"], episode["observation"])
            for episode in state["open_episodes"]
        }
        self._reference_episodes.load_state_dict(state["reference_episodes"])
        self._n_step.load_state_dict(state["n_step"])
        self.observed_range.load_state_dict(state["observed_range"])
