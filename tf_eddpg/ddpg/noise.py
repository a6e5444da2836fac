"""Exploration noise of unit scale, as endless sequences that restart with each episode."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from serving.contract.spaces import Array

FEEDBACK_GAIN = 1.5
OU_THETA = 0.15
OU_DT = 0.01
PINK_SEQUENCE_LENGTH = 1_024


def generate_gaussian_noise(rng: np.random.Generator, action_size: int) -> Iterator[Array]:
    while True:
        yield from rng.standard_normal((64, action_size), np.float32)


def generate_ou_noise(rng: np.random.Generator, action_size: int) -> Iterator[Array]:
    """Yields an Ornstein-Uhlenbeck process that starts at zero."""
    value = np.zeros(action_size, np.float32)
    for sample in generate_gaussian_noise(rng, action_size):
        value = (1 - OU_THETA * OU_DT) * value + math.sqrt(OU_DT) * sample
        yield value


def generate_pink_noise(rng: np.random.Generator, action_size: int) -> Iterator[Array]:
    """Yields white noise filtered so that its power spectral density falls as 1/f."""
    gain = np.maximum(np.arange(PINK_SEQUENCE_LENGTH // 2 + 1), 1) ** -0.5
    gain /= np.linalg.norm(np.fft.irfft(gain))
    while True:
        spectrum = np.fft.rfft(rng.standard_normal((action_size, PINK_SEQUENCE_LENGTH)))
        yield from np.fft.irfft(spectrum * gain).T.astype(np.float32, order="C")


def sample_feedback_gains(
    rng: np.random.Generator, observation_size: int, action_size: int
) -> Array:
    """Returns a random linear state feedback. It can pump a resonance, which noise rarely does."""
    gains = rng.standard_normal((observation_size, action_size))
    return gains * FEEDBACK_GAIN / math.sqrt(observation_size)


NOISE_GENERATORS: dict[str, Callable[[np.random.Generator, int], Iterator[Array]]] = {
    "gaussian": generate_gaussian_noise,
    "ou": generate_ou_noise,
    "pink": generate_pink_noise,
}
