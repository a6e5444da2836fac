import contextlib
import csv
import logging
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium import spaces
from helpers import FORMAT_1_MODEL

from serving import Policy, SafeActionError, UserError, run_controller
from tests.serving.serving_helpers import (
    FORMAT_1_HISTORY_MODEL,
    TILTED_OBSERVATION,
    ConstantEnv,
    FakePlant,
    requires_posix,
    run_plant,
    write_linear_model,
    write_pendulum_model,
)

FORMAT_1_FIELDS = {"observation_bounds": None, "plant_action_bounds": None}
UNDECLARED_FIELDS = {"plant_action_bounds": [[None], [None]]}  # as after training on logs alone


@pytest.fixture
def model(tmp_path):
    return write_pendulum_model(tmp_path)


@pytest.fixture(scope="module")
def policy_action():
    action = float(Policy(FORMAT_1_MODEL).act(TILTED_OBSERVATION)[0])
    assert action < -1
    return action


def raise_os_error(*_):
    raise OSError("bus error")


def test_run_controller_sends_safe_action_on_faults_and_at_exit(model, tmp_path, policy_action):
    faults = None, [np.nan, 0, 0], [1, 0], [0, 0, 900]
    plant, log_path = FakePlant(TILTED_OBSERVATION, *faults), tmp_path / "ticks.csv"
    report = run_plant(model, plant, steps=6, safe_action=0.25, log=log_path)
    assert plant.sent_actions == [policy_action, *[0.25] * 4, policy_action, 0.25]
    assert plant.close_count == 1
    assert (report.faults, report.faults_by_status) == (4, {"missing": 1, "invalid": 3})
    rows = list(csv.DictReader(log_path.read_text().splitlines()))
    assert [row["status"] for row in rows] == ["ok", "missing", *["invalid"] * 3, "ok"]
    assert [float(row["sent_0"]) for row in rows] == pytest.approx(plant.sent_actions[:-1])
    assert (rows[4]["observation_2"], rows[4]["proposed_0"]) == ("900", "nan")


def test_run_controller_keeps_existing_log(model, tmp_path):
    log_path = tmp_path / "ticks.csv"
    log_path.write_text("earlier run")
    with pytest.raises(UserError, match="never overwrites"):
        run_plant(model, FakePlant(), log=log_path, steps=1)
    assert log_path.read_text() == "earlier run"


def test_run_controller_sends_safe_action_when_observation_is_late(model):
    plant = FakePlant(lambda: time.sleep(0.08) or TILTED_OBSERVATION)
    report = run_plant(model, plant, steps=2, realtime=True, period=0.05, max_faults=1000)
    assert plant.sent_actions[0] == 0
    assert report.faults_by_status["late"] >= 1
    assert report.missed >= 1


@pytest.mark.parametrize(
    ("readings", "message"),
    [
        ([None] * 5, "5 faults in a row"),
        ([[310, -1200, 77]] * 5, r"observation\[0\] is 310"),
        ([None, None, TILTED_OBSERVATION] * 30, "--max_fault_rate=0.25"),
        ([raise_os_error], "failed in read: bus error"),
    ],
)
def test_run_controller_stops_with_safe_action_when_plant_fails(model, readings, message):
    plant = FakePlant(TILTED_OBSERVATION, *readings)
    with pytest.raises(UserError, match=message) as caught:
        run_plant(model, plant, steps=90)
    assert not isinstance(caught.value, SafeActionError)
    assert (plant.sent_actions[-1], plant.close_count) == (0, 1)


def test_run_controller_stops_with_safe_action_on_system_exit(model, policy_action):
    def exit_process():
        raise SystemExit

    plant = FakePlant(TILTED_OBSERVATION, exit_process)
    with pytest.raises(SystemExit):
        run_plant(model, plant)
    assert plant.sent_actions == [policy_action, 0]


@requires_posix
def test_run_controller_sends_safe_action_when_read_blocks(model):
    plant = FakePlant(lambda: time.sleep(60))
    with pytest.raises(UserError, match=r"read\(\) did not return within 0.6 s$"):
        run_plant(model, plant, period=0.1)
    assert plant.sent_actions == [0]


@requires_posix
def test_run_controller_reports_unsent_safe_action_when_write_blocks(model):
    lock = threading.Lock()
    plant = FakePlant(lambda: lock.acquire() and time.sleep(60), write=lambda _: lock.acquire())
    with pytest.raises(SafeActionError, match=r"read\(\) did not return.*safe action was not sent"):
        run_plant(model, plant, period=0.1)
    assert plant.close_count == 1


@pytest.mark.parametrize(
    ("method_name", "message"),
    [
        ("write", r"^the plant failed in write: bus error; the safe action was not sent"),
        ("confirm_write", r"^the safe action was not confirmed \(bus error\)"),
    ],
)
def test_run_controller_reports_failed_safe_action(model, method_name, message):
    with pytest.raises(SafeActionError, match=message):
        run_plant(model, FakePlant(**{method_name: raise_os_error}), steps=1)


def test_run_controller_reports_unsent_safe_action_after_signal(model):
    plant = FakePlant(lambda: signal.raise_signal(signal.SIGINT), write=raise_os_error)
    with pytest.raises(KeyboardInterrupt, match=r"SIGINT.*safe action was not sent"):
        run_plant(model, plant)


def test_run_controller_retries_safe_action_after_transient_error(model, policy_action):
    class FlakyPlant(FakePlant):
        write_count = 0

        def write(self, action):
            self.write_count += 1
            if self.write_count == 2:
                raise_os_error()
            super().write(action)

    plant = FlakyPlant()
    run_plant(model, plant, steps=1)
    assert plant.sent_actions == [policy_action, 0]


def test_run_controller_stops_when_plant_suppresses_signal(model, policy_action):
    def suppress_signal():
        with contextlib.suppress(BaseException):
            signal.raise_signal(signal.SIGINT)
        return TILTED_OBSERVATION

    plant = FakePlant(TILTED_OBSERVATION, suppress_signal)
    with pytest.raises(KeyboardInterrupt):
        run_plant(model, plant, steps=30)
    assert plant.sent_actions == [policy_action, 0]


def test_run_controller_completes_safe_action_despite_second_signal(model):
    class InterruptedPlant(FakePlant):
        def write(self, action):
            signal.raise_signal(signal.SIGINT)
            super().write(action)

    plant = InterruptedPlant()
    with pytest.raises(KeyboardInterrupt):
        run_plant(model, plant, steps=30)
    assert plant.sent_actions == [0]


@pytest.mark.parametrize("uses_main_thread", [True, False])
def test_run_controller_times_out_when_close_blocks(model, uses_main_thread):
    release_event = threading.Event()

    def run():
        plant = FakePlant(close=lambda: release_event.wait(60))
        run_plant(model, plant, steps=1, close_timeout=0.1)

    with ThreadPoolExecutor(1) as executor, pytest.raises(UserError, match=r"close_timeout=0\.1"):
        run() if uses_main_thread else executor.submit(run).result()
    release_event.set()


@pytest.mark.parametrize(
    ("readings", "message"), [([], "failed to close: bus error"), ([None] * 5, "faults in a row")]
)
def test_run_controller_reports_first_error_when_close_raises(model, readings, message):
    with pytest.raises(UserError, match=message):
        run_plant(model, FakePlant(*readings, close=raise_os_error), steps=10)


def test_run_controller_limits_change_except_for_safe_action(model):
    plant = FakePlant(*[TILTED_OBSERVATION] * 3, None)
    run_plant(model, plant, steps=5, max_change=0.25)
    assert plant.sent_actions == [-0.25, -0.5, -0.75, 0, -0.25, 0]


def test_run_controller_records_sent_action_in_history():
    plant = FakePlant(None)
    run_plant(FORMAT_1_HISTORY_MODEL, plant, steps=2, safe_action=1.5)
    policy = Policy(FORMAT_1_HISTORY_MODEL)
    policy.record_action(np.array([1.5]))
    assert plant.sent_actions[1] == policy.act(TILTED_OBSERVATION)[0]


def test_run_controller_sends_only_safe_action_in_dry_run(model, policy_action, caplog):
    caplog.set_level(logging.INFO)
    plant = FakePlant()
    run_plant(model, plant, steps=3, dry_run=True)
    assert plant.sent_actions == [0] * 4
    assert f"action [{policy_action:.3f}"[:-1] in caplog.text


def write_actuator_model(directory, plant_bounds, policy_bounds, **interface_fields):
    env = ConstantEnv(action_space=spaces.Box(*plant_bounds, (1,)))
    low, high = policy_bounds
    return write_linear_model(
        directory, env, action_low=[low], action_high=[high], **interface_fields
    )


@pytest.mark.parametrize(
    ("plant_bounds", "interface_fields", "plant_attributes", "settings", "expected_action"),
    [
        ((0, 8), {}, {}, {}, 0),
        ((0, 8), {}, {}, {"safe_action": 0}, 0),
        ((0, 8), {}, {}, {"dry_run": True}, 0),
        ((1, 8), {}, {}, {"safe_action": 1}, 1),
        ((1, 8), {}, {"action_space": spaces.Box(0, 8, (1,))}, {}, 0),
        ((0, 8), FORMAT_1_FIELDS, {}, {"safe_action": 0}, 0),
        ((0, 8), UNDECLARED_FIELDS, {}, {"safe_action": 0}, 0),
    ],
)
def test_run_controller_uses_plant_bounds_for_safe_action(
    tmp_path, plant_bounds, interface_fields, plant_attributes, settings, expected_action
):
    model = write_actuator_model(tmp_path, plant_bounds, (2, 6), **interface_fields)
    plant = FakePlant([0, 0], **plant_attributes)
    run_plant(model, plant, steps=1, **settings)
    first_action = expected_action if settings.get("dry_run") else 2
    assert plant.sent_actions == [first_action, expected_action]


@pytest.mark.parametrize(
    ("interface_fields", "settings", "message"),
    [
        ({}, {}, r"--safe_action is required: the plant's bounds \[1, 8\]"),
        (FORMAT_1_FIELDS, {}, r"--safe_action is required: the policy's bounds \[2, 6\]"),
        (UNDECLARED_FIELDS, {}, r"--safe_action is required: the policy's bounds \[2, 6\]"),
        ({}, {"safe_action": 0}, "--safe_action must lie between the plant's bounds 1 and 8"),
    ],
)
def test_run_controller_refuses_to_start_without_valid_safe_action(
    tmp_path, interface_fields, settings, message
):
    model = write_actuator_model(tmp_path, (1, 8), (2, 6), **interface_fields)
    plant = FakePlant([0, 0])
    with pytest.raises(UserError, match=message):
        run_plant(model, plant, steps=1, **settings)
    assert (plant.sent_actions, plant.close_count) == ([], 1)


@pytest.mark.parametrize(
    "plant_attributes",
    [
        {"readings": [np.zeros(4)]},
        {"observation_space": spaces.Box(-1, 1, (4,))},
        {"action_space": spaces.Box(-1, 1, (1,))},
    ],
)
def test_run_controller_refuses_mismatched_plant(model, plant_attributes):
    plant = FakePlant(**plant_attributes)
    with pytest.raises(UserError, match="does not fit"):
        run_plant(model, plant, steps=1)
    assert not any(plant.sent_actions)


def test_run_controller_uses_plant_observation_space_for_format_1(tmp_path):
    level, flow = ("level", spaces.Box(0, 1, (1,))), ("flow", spaces.Box(0, 500, (1,)))
    env = ConstantEnv(observation_space=spaces.Dict([level, flow]))
    model = write_linear_model(tmp_path, env, **FORMAT_1_FIELDS)
    readings = {"level": 0.5, "flow": 400}, {"level": 400, "flow": 0.5}
    plant = FakePlant(*readings, observation_space=spaces.Dict([flow, level]))
    run_plant(model, plant, steps=2)
    assert plant.sent_actions == [0.5, 0, 0]


@pytest.mark.parametrize(
    ("settings", "expected_faults"), [({}, 1), ({"observation_high": np.array([2, 2, 9])}, 0)]
)
def test_run_controller_inherits_hard_limits_from_policy(model, settings, expected_faults):
    policy = Policy(model, observation_high=0.5)
    assert run_plant(policy, FakePlant(), steps=1, **settings).faults == expected_faults


def test_run_controller_refuses_norealtime_with_port(model, tmp_path):
    with pytest.raises(UserError, match="--port cannot be combined with --norealtime"):
        run_controller(model, port=str(tmp_path / "port"), realtime=False)


def test_run_controller_refuses_to_import_recorded_module(tmp_path):
    with pytest.raises(UserError, match="name it with --env"):
        run_controller(write_pendulum_model(tmp_path, env="this:Zen-v0"), realtime=False)


def test_run_controller_logs_long_period_with_norealtime_hint(tmp_path, caplog):
    run_controller(write_pendulum_model(tmp_path, control_period=900.0), steps=1)
    assert "Control period: 900 s, from the attribute dt" in caplog.text
    assert "--norealtime" in caplog.text
