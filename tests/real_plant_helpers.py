"""A plant object and task functions for the tests of real plants."""

import numpy as np
from gymnasium import spaces

from tf_eddpg import RealPlantEnv


class CountingPlant:
    """Observes its number of reads. `events` maps that number to a function that replaces one."""

    observation_space = spaces.Box(0, 10_000, (1,))
    action_space = spaces.Box(-2, 2, (1,))
    dt = 0.01

    def __init__(self, events=None):
        self.events = events or {}
        self.read_count = 0
        self.close_count = 0
        self.sent_actions = []

    def read(self):
        self.read_count += 1
        return self.events.get(self.read_count, lambda: np.array([self.read_count]))()

    def write(self, action):
        self.sent_actions.append(float(action[0]))

    def close(self):
        self.close_count += 1


def get_action_as_reward(observation, action, next_observation):
    return action[0]


def create_untimed_env(plant, **arguments):
    """Does not wait, and has a period so long that load cannot make a reading late."""
    defaults = {
        "reward_function": get_action_as_reward,
        "realtime": False,
        "period": 30,
        "settling_time": 0,
        "safe_action": 0.25,
    }
    return RealPlantEnv(plant, **defaults | arguments)
