"""Small environments with the traits of users' own plants.

`Heater` has the observation and action sizes of Pendulum-v1, so runs share one compiled learner.
"""

import itertools
import random
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

# Not a divisor of `eval_every` or `total_steps`, so evaluations and checkpoints occur mid-episode.
EPISODE_STEPS = 23


class Heater(gym.Env):
    """Two first-order lags in series. Observes the temperature, the heat flow and the setpoint."""

    observation_space = spaces.Box(-10, 10, (3,))
    action_space = spaces.Box(-1, 1, (1,))
    dt = 0.1

    def __init__(self, gain=2.0, error_weight=1.0, disturbance=0.0):
        self.gain = gain
        self.error_weight = error_weight
        self.disturbance = disturbance
        self.state = np.zeros(3)

    def sample_uniform(self):
        return self.np_random.uniform(-1, 1)

    def get_observation(self):
        return self.state.astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:] = self.sample_uniform(), 0.0, 0.5 * self.sample_uniform()
        return self.get_observation(), {}

    def step(self, action):
        temperature, heat_flow, setpoint = self.state
        heat_flow += 0.5 * (self.gain * float(action[0]) - heat_flow)
        temperature += 0.2 * (heat_flow + self.disturbance - temperature)
        self.state[:2] = temperature, heat_flow
        reward = -self.error_weight * abs(temperature - setpoint)
        return self.get_observation(), float(reward), False, False, {}


class Mixer(gym.Env):
    """Exact rewards on i.i.d. observations. The optimal action is linear in two of 24 features."""

    observation_space = spaces.Box(-1, 1, (24,))
    action_space = spaces.Box(-1, 1, (2,))

    def sample_concentrations(self):
        self.concentrations = self.np_random.uniform(-1, 1, 24).astype(np.float32)
        return self.concentrations

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.sample_concentrations(), {}

    def step(self, action):
        reward = -float(np.abs(action + 0.9 * self.concentrations[[5, 17]]).sum())
        return self.sample_concentrations(), reward, False, False, {}


class NoisyRewardHeater(Heater):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + self.np_random.normal(0, 5), *rest


class ProtectedHeater(Heater):
    """Starts one episode in ten far below the normal range, and terminates when it overheats."""

    COLD_TEMPERATURE = -3.0
    MAX_TEMPERATURE = 1.5

    def __init__(self, cold_penalty=0.0, cold_drift=0.0, terminal_penalty=1.0, **kwargs):
        super().__init__(**kwargs)
        self.cold_penalty = cold_penalty
        self.cold_drift = cold_drift
        self.terminal_penalty = terminal_penalty

    def reset(self, **kwargs):
        super().reset(**kwargs)
        if self.np_random.random() < 0.1:
            self.state[0] = -5.0
        return self.get_observation(), {}

    def step(self, action):
        is_cold = bool(self.state[0] < self.COLD_TEMPERATURE)
        self.state[0] += is_cold * self.cold_drift
        observation, reward, _, truncated, info = super().step(action)
        terminated = bool(self.state[0] > self.MAX_TEMPERATURE)
        reward -= is_cold * self.cold_penalty + terminated * self.terminal_penalty
        return observation, reward, terminated, truncated, info


# Instances


class SharedStateHeater(Heater):
    """All instances drive one simulator."""

    simulator_state = np.zeros(3)

    def __init__(self):
        super().__init__()
        self.state = self.simulator_state


def create_singleton_factory():
    """Returns a function that returns the same `Heater` on every call."""
    heater = Heater()
    return lambda: heater


def create_limited_class(max_instance_count):
    """Returns a `Heater` class whose constructor fails while `max_instance_count` are open."""

    class LimitedHeater(Heater):
        open_instances = set()  # noqa: RUF012

        def __init__(self):
            if len(self.open_instances) >= max_instance_count:
                raise RuntimeError(f"all {max_instance_count} licenses are in use")
            super().__init__()
            self.open_instances.add(self)

        def step(self, action):
            if self not in self.open_instances:
                raise RuntimeError("step() was called after close()")
            return super().step(action)

        def close(self):
            self.open_instances.discard(self)

    return LimitedHeater


# Seeding


class NumpyGlobalRngHeater(Heater):
    def sample_uniform(self):
        return np.random.uniform(-1, 1)  # noqa: NPY002


class PythonGlobalRngHeater(Heater):
    def sample_uniform(self):
        return random.uniform(-1, 1)


class GlobalRngDisturbanceHeater(Heater):
    """Uses `np_random` in `reset`, and the global NumPy generator in `step`."""

    def step(self, action):
        self.disturbance = np.random.normal(0, 0.3)  # noqa: NPY002
        return super().step(action)


class ConstructorSeededHeater(Heater):
    """New instances produce one sequence of episodes, whatever the seed of `reset`."""

    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(7)

    def sample_uniform(self):
        return self.rng.uniform(-1, 1)


class UnseedableHeater(Heater):
    """No two episodes have the same initial state, as with a real device."""

    sample_indices = itertools.count()

    def sample_uniform(self):
        return np.random.default_rng(next(self.sample_indices)).uniform(-1, 1)


# Spaces and connections


class Float64Heater(Heater):
    """Reports the heat flow, `observation[1]`, as `offset + scale * heat_flow`."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)

    def __init__(self, offset, scale=1.0):
        super().__init__()
        self.offset = offset
        self.scale = scale

    def get_observation(self):
        return self.state * [1, self.scale, 1] + [0, self.offset, 0]


class FixedFanHeater(Heater):
    """The second action has `low == high`, at a value that float32 cannot represent."""

    action_space = spaces.Box(np.array([-1, 0.7]), np.array([1, 0.7]), dtype=np.float64)

    def step(self, action):
        if not self.action_space.contains(action):
            raise ValueError(f"action {action!r} is outside {self.action_space}")
        return super().step(action)


class TableStackHeater(Heater):
    observation_space = spaces.Box(-10, 10, (4, 5, 5))

    def get_observation(self):
        return np.resize(super().get_observation(), (4, 5, 5))


class DictHeater(Heater):
    observation_space = spaces.Dict(
        sensors=spaces.Box(-10, 10, (2,)), setpoint=spaces.Box(-10, 10, (1,))
    )

    def get_observation(self):
        observation = super().get_observation()
        return {"sensors": observation[:2], "setpoint": observation[2:]}


class LazyConnectionHeater(Heater):
    """`close` raises AttributeError unless `reset` was called."""

    def reset(self, **kwargs):
        self.connections = ["controller"]
        return super().reset(**kwargs)

    def close(self):
        self.connections.clear()


class FailingCloseHeater(Heater):
    def close(self):
        raise ConnectionError("the simulator closed the connection")


class Series:
    """Emulates a pandas row: indexed by label, and convertible to an object array."""

    def __init__(self, values):
        self._values = dict(zip(("temperature", "heat_flow", "setpoint"), values, strict=True))

    def __array__(self, dtype=None, copy=None):
        return np.array(list(self._values.values()), dtype or object)

    def __getitem__(self, label):
        return self._values[label]

    def __len__(self):
        return len(self._values)


def create_converted_class(base_class=Heater, **converters):
    """Returns a subclass that passes the named fields of `reset` and `step` through functions.

    The keywords are `observation`, `reward`, `terminated`, `truncated` and `info`.
    """

    def convert_fields(names, values):
        return tuple(
            converters[name](value) if name in converters else value
            for name, value in zip(names, values, strict=True)
        )

    class ConvertedHeater(base_class):
        def reset(self, **kwargs):
            return convert_fields(("observation", "info"), super().reset(**kwargs))

        def step(self, action):
            names = ("observation", "reward", "terminated", "truncated", "info")
            return convert_fields(names, super().step(action))

    return ConvertedHeater


# Violations of the Gymnasium API


class FourTupleHeater(Heater):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated or truncated, info


class ResetWithoutInfoHeater(Heater):
    def reset(self, **kwargs):
        observation, _ = super().reset(**kwargs)
        return observation


class MissingObservationSpaceEnv(gym.Env):
    action_space = Heater.action_space


class MissingActionSpaceEnv(gym.Env):
    observation_space = Heater.observation_space


# These emulate classes of the `gym` package, which is not a dependency.
LegacyEnv = type("Env", (), {"__module__": "gym.core"})
LegacyBox = type("Box", (), {"__module__": "gym.spaces.box", "shape": (3,), "dtype": np.float32})


class LegacyHeater(LegacyEnv):
    observation_space = Heater.observation_space
    action_space = Heater.action_space


class LegacySpaceHeater(Heater):
    observation_space = LegacyBox()


# Wrappers


class HoldAction(gym.Wrapper):
    """A custom action repeat. The number of inner steps per action cycles over `step_counts`."""

    def __init__(self, env, *step_counts):
        super().__init__(env)
        self._step_counts = step_counts

    def reset(self, **kwargs):
        self._step_count_cycle = itertools.cycle(self._step_counts)
        return self.env.reset(**kwargs)

    def step(self, action):
        results = [self.env.step(action) for _ in range(next(self._step_count_cycle))]
        observation, _, *rest = results[-1]
        return observation, sum(result[1] for result in results), *rest


class DeclarePeriod(gym.Wrapper):
    def __init__(self, env, dt):
        super().__init__(env)
        self.dt = dt


class CenterObservation(gym.ObservationWrapper):
    """Subtracts a running mean that persists across episodes."""

    def __init__(self, env):
        super().__init__(env)
        self.sample_count = 0
        self.mean = np.zeros(env.observation_space.shape)

    def observation(self, observation):
        self.sample_count += 1
        self.mean += (observation - self.mean) / self.sample_count
        return (observation - self.mean).astype(np.float32)


class RescaleReward(gym.RewardWrapper):
    """Divides by a running root mean square that persists across episodes."""

    def __init__(self, env):
        super().__init__(env)
        self.mean_square = 1.0

    def reward(self, reward):
        self.mean_square += 0.05 * (reward**2 - self.mean_square)
        return reward / self.mean_square**0.5


class FilterObservation(gym.ObservationWrapper):
    """A low-pass filter whose state is cleared by `reset`."""

    def reset(self, **kwargs):
        self.filtered = np.zeros(self.observation_space.shape, np.float32)
        return super().reset(**kwargs)

    def observation(self, observation):
        self.filtered = (self.filtered + observation) / 2
        return self.filtered


# Call recording


class RecordedEpisode(NamedTuple):
    instance: gym.Env
    actions: list[float]


class CallLog:
    """Records the episodes of all instances of `env_class`, a subclass of `base_class`."""

    def __init__(self, base_class=Heater):
        self.episodes = episodes = []

        class RecordingHeater(base_class):
            def reset(self, **kwargs):
                self.episode = RecordedEpisode(self, [])
                episodes.append(self.episode)
                return super().reset(**kwargs)

            def step(self, action):
                self.episode.actions.append(float(action[0]))
                return super().step(action)

        self.env_class = RecordingHeater

    @property
    def step_count(self):
        return sum(len(episode.actions) for episode in self.episodes)


gym.register("Heater-v0", Heater, max_episode_steps=EPISODE_STEPS)
gym.register("FourTupleHeater-v0", FourTupleHeater, max_episode_steps=EPISODE_STEPS)
gym.register("ResetWithoutInfoHeater-v0", ResetWithoutInfoHeater, max_episode_steps=EPISODE_STEPS)
gym.register(
    "RepeatedHeater-v0",
    lambda: gym.wrappers.RepeatAction(Heater(), 4),
    max_episode_steps=EPISODE_STEPS,
)
