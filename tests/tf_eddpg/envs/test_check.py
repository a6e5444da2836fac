import copy
import itertools
import time
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

from serving import UserError
from serving.contract.environments import make_env
from tf_eddpg.envs.check import Instances, check_env
from tf_eddpg.envs.vector import SyncVectorEnv


class Integrator(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,))
    dt = 0.1
    gain = 0.0

    def __init__(self, state=None):
        self.state = np.zeros(1) if state is None else state
        self.total_step_count = 0

    def reset(self, *, seed=None, options=None):
        self.state[:] = 0
        return self.state.copy(), {}

    def step(self, action):
        self.total_step_count += 1
        self.state += action
        return self.state.copy(), self.gain, False, False, {}


class SubstepIntegrator(Integrator):
    def step(self, action, is_substep=False):
        return super().step(action) if is_substep else self.step(action, is_substep=True)


class ReadAttribute(gym.Wrapper):
    def step(self, action):
        return self.env.step(action * self.env.dt)


class CheckType(gym.Wrapper):
    def step(self, action):
        assert type(self.env) is Integrator
        return self.env.step(action)


class SetGain(gym.Wrapper):
    def reset(self, **arguments):
        self.env.gain = 3.0
        return self.env.reset(**arguments)


class RecreateOnReset(gym.Wrapper):
    def reset(self, **arguments):
        self.env = Integrator()
        return self.env.reset(**arguments)


class LookAhead(gym.Wrapper):
    def step(self, action):
        copy.deepcopy(self.env).step(action)
        return self.env.step(action)


class RepeatUnwrapped(gym.Wrapper):
    def step(self, action):
        self.unwrapped.step(action)
        return self.unwrapped.step(action)


class CacheStepMethod(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.step = env.step


def run_check(factory, time_limit=100):
    result = check_env(lambda: make_env(factory, {}, time_limit), lambda _: np.array([[-1], [1]]))
    with closing(SyncVectorEnv(result.envs)):
        return result


@pytest.mark.parametrize(
    ("wrapper_class", "period"),
    [
        (ReadAttribute, 0.1),
        (CheckType, 0.1),
        (RecreateOnReset, 0.1),
        (LookAhead, 0.1),
        (RepeatUnwrapped, 0.2),
        (CacheStepMethod, None),
    ],
)
def test_check_env_measures_period_through_user_wrapper(wrapper_class, period):
    traits, envs = run_check(lambda: wrapper_class(Integrator()))
    assert (traits.control_period.seconds, traits.instances) == (period, Instances.INDEPENDENT)
    assert not {"step", "reset"} & vars(envs[0].unwrapped).keys()


def test_check_env_does_not_count_recursive_steps():
    assert run_check(SubstepIntegrator).traits.control_period.seconds == 0.1


def test_check_env_applies_attribute_that_wrapper_sets():
    assert run_check(lambda: SetGain(Integrator())).traits.probe.rewards.tolist() == [3] * 5


@pytest.mark.parametrize("time_limit", [1, 2, 3, 100])
@pytest.mark.parametrize("expected", [Instances.SHARED, Instances.INDEPENDENT])
def test_check_env_detects_shared_state_with_constant_start(expected, time_limit):
    state = np.zeros(1) if expected is Instances.SHARED else None
    assert run_check(lambda: Integrator(state), time_limit).traits.instances is expected


def test_check_env_takes_two_steps_on_slow_simulator(monkeypatch):
    clock = itertools.count(step=10)
    monkeypatch.setattr(time, "perf_counter", lambda: next(clock))
    traits, (env,) = run_check(Integrator)
    assert (traits.instances, env.unwrapped.total_step_count) == (Instances.SLOW, 2)


def test_check_env_closes_env_whose_step_raises():
    env, close_calls = Integrator(), []
    env.step, env.close = lambda _: 1 / 0, lambda: close_calls.append(True)
    with pytest.raises(UserError, match="failed in step: ZeroDivisionError"):
        run_check(lambda: env)
    assert close_calls == [True]
