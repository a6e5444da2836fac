from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from helpers import FORMAT_1_MODEL

from serving import UserError, run_controller
from tests.serving.serving_helpers import ConstantEnv, write_linear_model


def run_simulation(directory, env, **settings):
    model = write_linear_model(directory, env)
    return run_controller(model, env=lambda: env, realtime=False, **settings)


def test_run_controller_balances_pendulum_with_format_1_model():
    report = run_controller(FORMAT_1_MODEL, episodes=20, seed=10_000, realtime=False)
    assert report.mean_return > -160
    assert report.ticks == 4000


@pytest.mark.parametrize(
    "attributes",
    [
        {"reward": np.ones(1)},
        {"reward": 7.0, "info": {"scored_reward": np.ones(1)}},
        {"terminated": np.zeros(1, bool)},
        {"info": None},
        {"observation": np.array([0.5, False], dtype=object)},
        {
            "observation_space": spaces.Dict(a=spaces.Box(-1, 1, (1,)), b=spaces.Discrete(3)),
            "observation": {"b": 2, "a": [0.5]},
        },
    ],
)
def test_run_controller_accepts_what_env_adapter_accepts(tmp_path, attributes):
    env = ConstantEnv(**attributes)
    assert run_simulation(tmp_path, env, episodes=2).returns == [4, 4]
    assert np.ravel(env.actions).tolist() == [0.5] * 8


def test_run_controller_sends_exact_fixed_float64_action(tmp_path):
    space = spaces.Box(np.array([-1, 0.7]), np.array([1, 0.7]), dtype=np.float64)
    env = ConstantEnv(action_space=space)
    run_simulation(tmp_path, env, steps=1)
    assert np.array(env.actions).tolist() == [[0.5, 0.7], [0, 0.7]]


def test_run_controller_only_warns_when_simulation_exceeds_automatic_limits(tmp_path, caplog):
    env = ConstantEnv(observation=np.float32([0.5, 70]))
    assert run_simulation(tmp_path, env).faults == 0
    assert np.ravel(env.actions).tolist() == [0.5] * 4
    assert caplog.text.count("observation[1] is 70") == 1


def test_run_controller_applies_hard_limits_to_simulation(tmp_path):
    with pytest.raises(UserError, match=r"observation\[0\] is 0.5"):
        run_simulation(tmp_path, ConstantEnv(), observation_high=0.4, max_faults=2)


class ArrayRenderingEnv(ConstantEnv):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__(render_mode=render_mode)

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


@pytest.mark.filterwarnings("ignore:.*HumanRendering")
def test_run_controller_does_not_throttle_rendering_to_env_frame_rate(tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    frame_rates = []
    monkeypatch.setattr("pygame.time.Clock", lambda: SimpleNamespace(tick=frame_rates.append))
    model = write_linear_model(tmp_path, ArrayRenderingEnv(), control_period=0.01)
    run_controller(model, env=ArrayRenderingEnv, render=True)
    assert min(frame_rates) > 1 / 0.01
