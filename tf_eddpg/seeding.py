"""Independent random streams derived from one seed."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    WEIGHTS = 1
    REPLAY = 2
    TARGET_NOISE = 3
    EPISODES = 4
    PERTURBATION = 5
    REWARD_MODEL = 6
    EXPORT = 7
    DYNAMICS = 8


def create_rng(seed: int, stream: Stream, *indices: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *indices)))
