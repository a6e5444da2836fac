import numpy as np
import pytest

from serving import UserError
from serving.control.fault_monitor import FaultMonitor
from serving.control.settings import ControlSettings


def count_completed_ticks(is_fault_by_tick, **settings):
    config = ControlSettings(**settings)
    monitor = FaultMonitor(config.max_faults, config.max_fault_rate)
    for index, is_fault in enumerate(is_fault_by_tick):
        try:
            monitor.record_tick("no observation arrived" if is_fault else "")
        except UserError:
            return index
    return len(is_fault_by_tick)


@pytest.mark.parametrize(
    ("pattern", "settings", "expected_count"),
    [
        ([1] * 10, {}, 4),
        ([0, 1] * 100, {}, 51),
        ([0] * 1000 + [0, 1] * 100, {}, 1051),
        ([0, 0, 0, 1] * 100, {}, 400),
        ([0, 1, 1, 1, 1] * 100, {"max_fault_rate": 1}, 500),
        ([1] * 59 + [0] * 10, {"max_faults": 60}, 69),
    ],
)
def test_record_tick_stops_when_limit_is_exceeded(pattern, settings, expected_count):
    assert count_completed_ticks(pattern, **settings) == expected_count


def test_record_tick_tolerates_five_percent_random_loss():
    pattern = np.random.default_rng(0).random(72_000) < 0.05
    assert count_completed_ticks(pattern) == len(pattern)
