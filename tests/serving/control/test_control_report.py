import pickle

import numpy as np
import pytest

from serving.control.report import Histogram

DURATIONS = np.random.default_rng(0).lognormal(-10, 1, 50_000)


@pytest.fixture(scope="module")
def histogram():
    histogram = Histogram()
    for duration in DURATIONS:
        histogram.add(duration)
    return histogram


@pytest.mark.parametrize("percent", [50, 99, 100])
def test_percentile_matches_numpy(histogram, percent):
    expected = np.percentile(DURATIONS, percent)
    assert histogram.percentile(percent) == pytest.approx(expected, rel=0.03)


def test_histogram_size_is_bounded(histogram):
    assert len(pickle.dumps(histogram)) < 10_000
