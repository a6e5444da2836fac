import gymnasium as gym
import numpy as np
import pytest

from serving.contract.adapter import EnvAdapter
from serving.plants.rig_simulations import EnvSimulation


class AccumulatorEnv(gym.Env):
    """Observes its step count and the sum of its actions, and terminates at a sum of 100."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-100, 100, (1,))

    def reset(self, *, seed=None, options=None):
        self.state = np.zeros(2)
        return self.state, {}

    def step(self, action):
        self.state += [1, action[0]]
        return self.state, 0.0, self.state[1] >= 100, False, {}


def run_ticks(commands_by_time, end_time):
    """Returns the observation at `end_time`, with a period of 1 s and a time limit of 2 steps."""
    env = EnvAdapter(AccumulatorEnv(), 2)
    simulation = EnvSimulation(env, 1, (), watchdog_seconds=2.5, idle_seconds=10, seed=0)
    for now, command in commands_by_time.items():
        simulation.advance(now)
        simulation.read_sensors(now)
        simulation.advance(now + 0.01)
        simulation.apply_command([command], now + 0.01)
    simulation.advance(end_time)
    return simulation.read_sensors(end_time)


@pytest.mark.parametrize(
    ("commands_by_time", "end_time", "expected_observation"),
    [
        pytest.param({0: 1, 1.9: 2, 2: 4, 3.5: 8}, 4, [4, 15], id="jitter"),
        pytest.param({0: 1, 2.005: 2}, 3, [2, 3], id="no_step_between_read_and_command"),
        pytest.param({0: 1}, 6.5, [6, 3], id="hold_then_watchdog"),
        pytest.param({0: 1}, 11, [0, 0], id="idle_reset"),
        pytest.param({0: 0, 1: 0}, 5, [0, 0], id="start_state_held"),
        pytest.param({0: 100, 1: 1}, 2, [1, 100], id="terminal_state_held"),
        pytest.param({0: 100, 1: 0}, 2, [0, 0], id="reset_after_termination"),
        pytest.param({n / 4: 1 for n in range(40)}, 10, [12, 12], id="fast_controller"),
    ],
)
def test_env_simulation_follows_commands_and_clock(
    commands_by_time, end_time, expected_observation
):
    assert run_ticks(commands_by_time, end_time) == expected_observation
