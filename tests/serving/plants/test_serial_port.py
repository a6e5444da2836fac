import os
import re
import select
import threading
import time
from contextlib import contextmanager

import pytest
from gymnasium import spaces
from helpers import FORMAT_1_MODEL

from serving import SafeActionError, UserError, run_controller
from serving.plants import protocol
from tests.serving.serving_helpers import ConstantEnv, requires_posix, write_linear_model

pytestmark = requires_posix


class FakeDevice:
    """Replies to requests on a pseudo-terminal, and records every message."""

    sizes = (3, 1)
    observation = (0.98, 0.2, 0.0)
    read_seconds = 0.0
    sequence_offset = 0
    ignored_kinds_after_action = ""

    def __init__(self, **attributes):
        self.messages = []
        vars(self).update(attributes)

    def get_actions(self):
        return [message.values[0] for message in self.messages if message.kind == "A"]

    def handle_message(self, message):
        self.messages.append(message)
        if self.get_actions() and message.kind in self.ignored_kinds_after_action:
            return b""
        if message.kind == "H":
            return protocol.encode("S", message.sequence, self.sizes)
        if message.kind == "R":
            time.sleep(self.read_seconds)
            return protocol.encode("O", message.sequence + self.sequence_offset, self.observation)
        return b""

    @contextmanager
    def serve(self):
        device_fd, port_fd = os.openpty()
        stop_event = threading.Event()

        def handle_messages():
            reader = protocol.LineReader()
            while not stop_event.is_set():
                if select.select([device_fd], [], [], 0.02)[0]:
                    for message in reader.feed(os.read(device_fd, 4096)):
                        os.write(device_fd, self.handle_message(message))

        thread = threading.Thread(target=handle_messages)
        thread.start()
        try:
            yield os.ttyname(port_fd)
        finally:
            stop_event.set()
            thread.join()
            os.close(device_fd)
            os.close(port_fd)


def run_device(device, model=FORMAT_1_MODEL, period=30):
    with device.serve() as port:
        return run_controller(model, port=port, period=period, steps=1)


@pytest.mark.parametrize("ignored_kinds", ["", "R"])
def test_run_controller_confirms_safe_action_before_closing_port(ignored_kinds):
    device = FakeDevice(ignored_kinds_after_action=ignored_kinds)
    run_device(device)
    assert device.get_actions()[0] < -1
    assert device.get_actions()[-1] == 0
    assert device.messages[-1].kind in {"R", "H"} - set(ignored_kinds)


def test_run_controller_reports_unconfirmed_safe_action():
    with pytest.raises(SafeActionError, match=r"not confirmed \(no reply on"):
        run_device(FakeDevice(ignored_kinds_after_action="RH"))


def test_run_controller_refuses_round_trip_longer_than_period():
    device = FakeDevice(read_seconds=0.016)
    with pytest.raises(UserError, match="control period of 10 ms allows 8 ms") as caught:
        run_device(device, period=0.01)
    assert float(re.search(r"takes ([\d.]+) ms", str(caught.value))[1]) >= 16
    assert device.get_actions() == []


def test_run_controller_refuses_device_with_other_sizes():
    with pytest.raises(UserError, match=r"does not fit.*\[4, 1\]"):
        run_device(FakeDevice(sizes=(4, 1)))


def test_run_controller_ignores_stale_reply():
    device = FakeDevice(sequence_offset=-1)
    assert run_device(device, period=0.25).faults_by_status == {"missing": 1}
    assert set(device.get_actions()) == {0}


@pytest.mark.parametrize(
    ("observation", "expected_faults"), [((0.5, 0, 1), {}), ((0.5, 0, 0), {"invalid": 1})]
)
def test_run_controller_validates_one_hot_reply(tmp_path, observation, expected_faults):
    space = spaces.Tuple([spaces.Box(-1, 1, (1,)), spaces.Discrete(2)])
    model = write_linear_model(tmp_path, ConstantEnv(observation_space=space))
    report = run_device(FakeDevice(observation=observation), model)
    assert report.faults_by_status == expected_faults
