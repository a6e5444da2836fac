from math import cos, pi, sin, tau

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tf_eddpg.envs.furuta import ARM_LIMIT, ENCODER_COUNTS, GRAVITY, MAX_VOLTAGE, FurutaPendulum

ENV_ID = "tf_eddpg.envs:Furuta-v0"
ENCODER_RESOLUTION = tau / ENCODER_COUNTS


def compute_energy(plant, state):
    """Returns the mechanical energy, which is 0 at rest hanging."""
    _, angle, arm_speed, speed = state[:4]
    mass, length = plant.pendulum_mass, plant.pendulum_length
    arm_energy = (plant.arm_mass / 3 + mass) * (plant.arm_length * arm_speed) ** 2 / 2
    rotation_energy = mass * length**2 / 6 * (speed**2 + (sin(angle) * arm_speed) ** 2)
    coupling_energy = mass * length / 2 * plant.arm_length * cos(angle) * arm_speed * speed
    potential_energy = mass * GRAVITY * length / 2 * (1 + cos(angle))
    return arm_energy + rotation_energy + coupling_energy + potential_energy


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_env_passes_gymnasium_checker():
    check_env(gym.make(ENV_ID).unwrapped)


def test_energy_is_conserved_without_damping_and_motor():
    plant = FurutaPendulum()
    plant.arm_damping = plant.pendulum_damping = plant.motor_constant = 0.0
    plant.dt = 1e-4  # the integrator's error is proportional to dt
    state = (0.0, 1.0, 3.0, 0.0, 0.0, 1.0)
    expected_energy = compute_energy(plant, state)
    energies = []
    for _ in range(10_000):
        state = plant.advance(state, [0.0])
        energies.append(compute_energy(plant, state))
    np.testing.assert_allclose(energies, expected_energy, rtol=2e-3)


def test_observation_is_quantized_to_encoder_counts():
    plant = FurutaPendulum()
    plant.reset(seed=0)
    for _ in range(10):
        arm, cosine, sine, *speeds = plant.step(np.float32([1.0]))[0]
        angles = [arm, np.arctan2(sine, cosine), *(speed * plant.dt for speed in speeds)]
        counts = np.array(angles) / ENCODER_RESOLUTION
        np.testing.assert_allclose(counts, counts.round(), atol=1e-3)
        assert abs(arm - plant.state[0]) <= ENCODER_RESOLUTION / 2 + 1e-6


@pytest.mark.parametrize("voltage", [-MAX_VOLTAGE, MAX_VOLTAGE])
def test_arm_stop_terminates_episode(voltage):
    env = gym.make(ENV_ID)
    env.reset(seed=0)
    terminated = truncated = False
    while not (terminated or truncated):
        assert abs(env.unwrapped.state[0]) <= ARM_LIMIT
        _, reward, terminated, truncated, _ = env.step(np.float32([voltage]))
        assert reward > 0
    assert terminated
    assert env.unwrapped.state[0] * np.sign(voltage) > ARM_LIMIT


def test_render_draws_upright_pendulum_above_hanging_pendulum():
    plant = FurutaPendulum("rgb_array")
    mean_rows = []
    for angle in (0.0, pi):
        plant.state = (0.0, angle, 0.0, 0.0, 0.0, angle)
        frame = plant.render()
        assert (frame.shape, frame.dtype) == ((400, 400, 3), np.uint8)
        is_red = (frame[..., 0] > 180) & (frame[..., 1] < 100)
        mean_rows.append(np.nonzero(is_red)[0].mean())
    assert mean_rows[0] < 200 < mean_rows[1]


def test_render_returns_none_without_render_mode():
    plant = FurutaPendulum()
    plant.reset(seed=0)
    assert plant.render() is None
