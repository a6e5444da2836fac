import pytest
from training_helpers import SCALAR_DIMENSIONS, TRAINING_CONFIG, insert_transitions

from tf_eddpg.config.views import ReplayConfig
from tf_eddpg.replay.ring_buffer import RingBuffer
from tf_eddpg.replay.schedule import RefreshSchedule


@pytest.mark.parametrize(("size", "expected_interval"), [(20, 10), (500, 100), (5000, 200)])
def test_advance_scales_interval_with_buffer_size(size, expected_interval):
    schedule = RefreshSchedule(TRAINING_CONFIG.replace(refresh_steps=10).select(ReplayConfig))
    storage = RingBuffer(10_000, SCALAR_DIMENSIONS, 1)
    insert_transitions(storage, range(size))
    assert schedule.advance(storage, 0)
    insert_transitions(storage, range(expected_interval - 1))
    assert not schedule.advance(storage, 0)
    insert_transitions(storage, [0])
    assert schedule.advance(storage, 0)
