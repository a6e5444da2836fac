import pytest

from serving.control import clock


class FakeTime:
    """Each clock read takes 1 us, and each sleep overshoots by 100 us."""

    seconds = 0.0

    def perf_counter(self):
        self.seconds += 1e-6
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds + 1e-4


def test_wait_for_tick_keeps_grid_and_skips_overdue_ticks(monkeypatch):
    fake_time = FakeTime()
    monkeypatch.setattr(clock, "time", fake_time)
    ticker, wake_times = clock.Ticker(0.01), []
    for work_seconds in (0.003, 0.009, 0.025, 0.001, 0):
        assert ticker.wait_for_tick() < 1e-5
        wake_times.append(fake_time.seconds)
        fake_time.seconds += work_seconds
    assert wake_times == pytest.approx([0, 0.01, 0.02, 0.05, 0.06], abs=1e-5)
    assert ticker.missed_count == 2
