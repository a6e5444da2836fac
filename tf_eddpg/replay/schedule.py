"""When a replay buffer refits its reward model and rebuilds its diversity pool."""

import math

from tf_eddpg.config.views import ReplayConfig
from tf_eddpg.replay.ring_buffer import RingBuffer

# A large buffer changes slowly, so the interval grows with it, up to a limit.
INTERVAL_SHARE_OF_BUFFER = 0.2
MAX_INTERVAL_FACTOR = 20


class RefreshSchedule:
    def __init__(self, config: ReplayConfig) -> None:
        self._config = config
        self.next_refresh = 0  # in episodes if `refresh_episodes` is set, otherwise in transitions

    def advance(self, storage: RingBuffer, episode_count: int) -> bool:
        """Returns whether a refresh is due, and if so schedules the next. The first always is."""
        config = self._config
        if (episode_count if config.refresh_episodes else storage.insert_count) < self.next_refresh:
            return False
        if interval := config.refresh_episodes:
            self.next_refresh = (episode_count // interval + 1) * interval
        else:
            proportional = math.ceil(INTERVAL_SHARE_OF_BUFFER * len(storage))
            interval = min(proportional, MAX_INTERVAL_FACTOR * config.refresh_steps)
            self.next_refresh = storage.insert_count + max(config.refresh_steps, interval)
        return True
