from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

from serving.contract.environments import make_env


class ArrayRenderingEnv(gym.Env):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.frame_count = 0

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return action, 0.0, False, False, {}

    def render(self):
        self.frame_count += 1
        return np.zeros((8, 8, 3), np.uint8)


@pytest.mark.parametrize("source", [ArrayRenderingEnv, "ArrayRendering-v0"])
def test_make_env_opens_window_for_array_env_without_render_fps(source, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    spec = gym.envs.registration.EnvSpec("ArrayRendering-v0", ArrayRenderingEnv)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with closing(make_env(source, {}, 1, "human")) as env:
        env.reset(seed=0)
        truncated = env.step(np.zeros(1))[3]
    assert (truncated, env.unwrapped.frame_count) == (True, 2)
    assert ArrayRenderingEnv.metadata == {"render_modes": ["rgb_array"]}
