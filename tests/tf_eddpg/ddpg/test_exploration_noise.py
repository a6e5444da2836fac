from itertools import islice

import numpy as np
import pytest

from tf_eddpg.ddpg.noise import NOISE_GENERATORS, OU_DT, OU_THETA


def sample_noise(kind, action_size=64):
    generator = NOISE_GENERATORS[kind](np.random.default_rng(0), action_size)
    return np.array(list(islice(generator, 4096)))


@pytest.mark.parametrize(("kind", "expected_slope"), [("gaussian", 0), ("pink", -1)])
def test_generate_noise_has_expected_spectrum_and_unit_variance(kind, expected_slope):
    noise = sample_noise(kind)
    power = (np.abs(np.fft.rfft(noise[:1024], axis=0)) ** 2).mean(axis=1)[1:]
    slope = np.polyfit(np.log(np.arange(1, 513)), np.log(power), 1)[0]
    assert slope == pytest.approx(expected_slope, abs=0.05)
    assert noise.std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("kind", ["gaussian", "ou", "pink"])
def test_generate_noise_has_independent_dimensions(kind):
    assert abs(np.corrcoef(np.diff(sample_noise(kind)[:, :2], axis=0).T)[0, 1]) < 0.06


def test_generate_ou_noise_starts_at_zero_and_reaches_stationary_variance():
    noise = sample_noise("ou", action_size=500)
    assert noise[0].std() == pytest.approx(OU_DT**0.5, rel=0.1)
    assert noise[-1].std() == pytest.approx((2 * OU_THETA) ** -0.5, rel=0.1)
