import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from training_helpers import SCALAR_DIMENSIONS, create_transitions

from tf_eddpg.replay.eddpg.high_error_pool import HighErrorPool
from tf_eddpg.types import ReplaySample


def update_pool(pool, member_errors, other_ids, other_errors):
    """Reports one batch that holds every member, followed by `other_ids`."""
    ids = np.concatenate([pool.ids, other_ids])[None]
    sample = ReplaySample(create_transitions(ids), ids, len(pool.ids))
    pool.update_members(sample, np.concatenate([member_errors, other_errors])[None])


@given(st.integers(0, 2**32), st.integers(1, 12), st.sampled_from([None, 0.5]))
def test_update_members_keeps_bounded_unique_ids_above_threshold(seed, capacity, threshold):
    rng, pool = np.random.default_rng(seed), HighErrorPool(capacity, threshold, SCALAR_DIMENSIONS)
    for _ in range(10):
        member_ids, other_ids, errors = pool.ids, rng.integers(40, size=30), rng.uniform(-1, 1, 40)
        update_pool(pool, errors[member_ids], other_ids, errors[other_ids])
        eligible_ids = {i for i in (*member_ids, *other_ids) if abs(errors[i]) > pool.threshold}
        assert set(pool.ids) <= eligible_ids
        assert len(set(pool.ids)) == len(pool.ids) == min(capacity, len(eligible_ids))
        assert_array_equal(pool.transitions.observations[:, 0], pool.ids)


def test_update_members_excludes_members_from_automatic_threshold():
    pool, ids = HighErrorPool(50, None, SCALAR_DIMENSIONS), np.arange(100)
    for _ in range(30):
        update_pool(pool, np.full(len(pool.ids), 1e6), ids, ids / 100)
    assert pool.threshold == pytest.approx(0.9)
