from functools import partial
from pathlib import Path

import pytest
from gymnasium import spaces
from helpers import TINY_CONFIG, FakeEnv

from tf_eddpg import UserError, train_policy
from tf_eddpg.api import load_policy
from tf_eddpg.reporting.maps import draw_maps


def train_with_observation_size(size):
    space = spaces.Box(0, 1, (size,))
    env = partial(FakeEnv, space, get_observation=lambda env: env.np_random.random(size))
    return train_policy(TINY_CONFIG, env=env, algorithm="ddpg", total_steps=20, eval_every=0)


def test_draw_maps_needs_no_env_for_two_observations():
    draw_maps(load_policy(train_with_observation_size(2).path), Path("maps.png"))
    assert Path("maps.png").read_bytes().startswith(b"\x89PNG")


def test_draw_maps_refuses_three_observations_without_pendulum():
    with pytest.raises(UserError, match="this plant has 3"):
        draw_maps(load_policy(train_with_observation_size(3)), Path("maps.png"))
