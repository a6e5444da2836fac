import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from tf_eddpg.replay.eddpg.selection import select_farthest_points


def compute_nearest_distances(points, indices):
    return cdist(points, points[indices], "cityblock").min(axis=1)


@given(st.integers(0, 2**32), st.integers(1, 700), st.integers(1, 300))
def test_select_farthest_points_returns_unique_indices_among_duplicates(seed, size, count):
    points = np.random.default_rng(seed).integers(3, size=(size, 2)).astype(float)
    indices = select_farthest_points(points, count)
    assert len(set(indices.tolist())) == len(indices) == min(size, count)


def test_select_farthest_points_is_exact_within_one_cell():
    points, expected = np.random.default_rng(0).standard_normal((100, 3)), [0]
    while len(expected) < 10:
        expected.append(compute_nearest_distances(points, expected).argmax())
    assert select_farthest_points(points, 10).tolist() == sorted(expected)


def test_select_farthest_points_has_smaller_covering_radius_than_random_subset():
    points = np.random.default_rng(0).standard_normal((3000, 2)) ** 3
    radius = compute_nearest_distances(points, select_farthest_points(points, 300)).max()
    assert radius < compute_nearest_distances(points, np.arange(300)).max() / 10
