"""Gives an environment that draws from `np.random` or `random` seeded generators of its own."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

MIN_DETECTION_CALLS, MAX_DETECTION_CALLS = 100, 2_000


class GlobalRngIsolation:
    """Swaps private state into the global generators for the duration of each call.

    A swap costs about as much as a step of a simple environment, so `is_enabled` turns false if
    the first episodes drew nothing.
    """

    _python_state: tuple[Any, ...]

    def __init__(self, seed: int = 0) -> None:
        self.is_enabled = True
        self._call_count = 0
        self._has_drawn = False
        self._set_seed(seed)

    def seed(self, seed: int) -> None:
        self._detect_draws(MIN_DETECTION_CALLS)
        self._set_seed(seed)

    @contextmanager
    def activate(self) -> Iterator[None]:
        numpy_generator, python_state = np.random.get_bit_generator(), random.getstate()
        numpy_state = np.random.get_state(legacy=False)  # noqa: NPY002
        np.random.set_bit_generator(self._numpy_generator)
        random.setstate(self._python_state)
        try:
            yield
        finally:
            self._python_state = random.getstate()
            random.setstate(python_state)
            np.random.set_bit_generator(numpy_generator)
            if numpy_state["has_gauss"]:  # the swap discarded this cached normal sample
                np.random.set_state(numpy_state)  # noqa: NPY002
        self._call_count += 1
        if self._call_count == MAX_DETECTION_CALLS:
            self._detect_draws(MAX_DETECTION_CALLS)

    def _set_seed(self, seed: int) -> None:
        self._numpy_generator = np.random.MT19937(seed)
        self._python_state = random.Random(seed).getstate()
        self._seeded_state = self._get_state()

    def _detect_draws(self, min_call_count: int) -> None:
        self._has_drawn = self._has_drawn or self._get_state() != self._seeded_state
        self.is_enabled = self._has_drawn or self._call_count < min_call_count

    def _get_state(self) -> object:
        numpy_state = self._numpy_generator.state["state"]
        return numpy_state["pos"], numpy_state["key"].tobytes(), self._python_state
