"""Greedy farthest-point (k-center) selection under the L1 distance."""

import numpy as np
from scipy.spatial.distance import cdist

from serving.contract.spaces import Array

MAX_CELL_SIZE = 128


def select_farthest_points(points: Array, count: int) -> Array:
    """Returns the sorted indices of `count` points that lie far from one another.

    The exact algorithm compares every pair. This one partitions the points into k-d tree cells,
    ranks each cell exactly, and keeps the points that were farthest from those selected before.
    """
    if len(points) <= count:
        return np.arange(len(points))
    cells = _partition(points, np.arange(len(points)))
    cell_size = max(map(len, cells))
    distances = np.zeros((len(cells), cell_size, cell_size), np.float32)
    members = np.full((len(cells), cell_size), -1)
    for index, cell in enumerate(cells):
        distances[index, : len(cell), : len(cell)] = cdist(points[cell], points[cell], "cityblock")
        members[index, : len(cell)] = cell

    priorities = np.zeros(len(points))
    # The distance to the nearest selected point, or -1 for padding and for selected points.
    min_distances = np.where(members >= 0, np.float32(np.inf), np.float32(-1))
    cell_indices = np.arange(len(cells))
    for _ in range(cell_size):
        selected = min_distances.argmax(axis=1)
        selected_distances = min_distances[cell_indices, selected]
        is_valid = selected_distances >= 0
        priorities[members[cell_indices, selected][is_valid]] = selected_distances[is_valid]
        np.minimum(min_distances, distances[cell_indices, selected], out=min_distances)
        min_distances[cell_indices, selected] = -1
    return np.sort(np.argsort(-priorities, kind="stable")[:count])


def _partition(points: Array, indices: Array) -> list[Array]:
    if len(indices) <= MAX_CELL_SIZE:
        return [indices]
    split_axis = points[indices[:: len(indices) // 64]].var(axis=0).argmax()
    sorted_indices = indices[np.argsort(points[indices, split_axis], kind="stable")]
    middle = len(sorted_indices) // 2
    return _partition(points, sorted_indices[:middle]) + _partition(points, sorted_indices[middle:])
