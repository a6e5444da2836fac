import signal
from contextlib import contextmanager

import numpy as np
import pytest
from helpers import FORMAT_1_MODEL, start_python, wait_for_exit

from serving.plants import protocol
from serving.rig import Rig, RigSettings
from tests.serving.serving_helpers import requires_posix

MAX_STATUS_LINES = 2400  # two minutes


@contextmanager
def start_rig_and_controller(*rig_flags):
    with start_python("-m", "serving.rig", "--status_every=0.05", *rig_flags) as rig:
        port = rig.stdout.readline().strip()
        flags = f"--model={FORMAT_1_MODEL}", f"--port={port}", "--max_faults=40"
        with start_python("-m", "serving", *flags) as controller:
            yield rig, controller


def wait_for_rig_state(rig, condition, consecutive_count=1):
    """Reads status lines until `condition(angle, torque)` holds in `consecutive_count` of them."""
    match_count = 0
    for _ in range(MAX_STATUS_LINES):
        _, angle, _, _, _, torque = rig.stdout.readline().split()
        match_count = match_count + 1 if condition(float(angle), float(torque)) else 0
        if match_count == consecutive_count:
            return
    pytest.fail("the rig did not reach the expected state")


def test_handle_message_adds_sensor_noise():
    rig, request = Rig(RigSettings(angle=0, sensor_noise=0.1)), protocol.Message("R", 1, [])
    readings = [protocol.decode(rig.handle_message(request)[:-1]).values for _ in range(2000)]
    assert np.mean(readings, axis=0) == pytest.approx([1, 0, 0], abs=0.01)
    assert np.std(readings, axis=0) == pytest.approx([0.1] * 3, abs=0.01)


@requires_posix
@pytest.mark.parametrize("flags", [[], ["--garble=0.05", "--sensor_noise=0.02"]])
def test_controller_balances_rig_without_invalid_readings(flags):
    with start_rig_and_controller(*flags) as (rig, controller):
        wait_for_rig_state(rig, lambda angle, _: abs(angle) < 0.2, consecutive_count=30)
        controller.terminate()
        result = wait_for_exit(controller)
    assert result.returncode == 128 + signal.SIGTERM
    assert "invalid" not in result.stderr


@requires_posix
@pytest.mark.parametrize(
    ("signal_name", "cause", "outcome"),
    [("SIGSTOP", "no observation", "not confirmed"), ("SIGKILL", "plant failed", "not sent")],
)
def test_controller_reports_failed_safe_action_when_rig_stops(signal_name, cause, outcome):
    with start_rig_and_controller() as (rig, controller):
        wait_for_rig_state(rig, lambda _, torque: torque != 0)
        rig.send_signal(getattr(signal, signal_name))
        result = wait_for_exit(controller)
    assert result.returncode == 1
    error_line = result.stderr.splitlines()[-1]
    assert cause in error_line
    assert f"the safe action was {outcome}" in error_line


@requires_posix
@pytest.mark.parametrize(("signal_name", "watchdog"), [("SIGKILL", 0.2), ("SIGTERM", 1000)])
def test_rig_torque_is_zero_after_controller_exits(signal_name, watchdog):
    with start_rig_and_controller(f"--watchdog={watchdog}") as (rig, controller):
        wait_for_rig_state(rig, lambda _, torque: abs(torque) > 0.5)
        controller.send_signal(getattr(signal, signal_name))
        wait_for_exit(controller)
        wait_for_rig_state(rig, lambda _, torque: torque == 0, consecutive_count=10)
