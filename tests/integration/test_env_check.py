"""The check before training: its cost and report, the period, wrappers and float32 precision."""

import logging
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
from fake_plants import (
    CallLog,
    CenterObservation,
    DeclarePeriod,
    FilterObservation,
    Float64Heater,
    Heater,
    HoldAction,
    RescaleReward,
)
from gymnasium import wrappers
from run_files import HEATER_CONFIG, WARMUP_CONFIG, read_interface

from tf_eddpg import UserError, train_policy

MAX_CHECK_STEPS = 20


def create_heater_with_dt(dt):
    heater = Heater()
    heater.dt = dt
    return heater


def create_frozen_wrapper(wrapper_class):
    env = wrapper_class(Heater())
    env.update_running_mean = False
    return env


def find_log_lines(caplog, prefix):
    lines = "\n".join(caplog.messages).splitlines()
    return [line for line in lines if line.startswith(prefix)]


KNOWN_PERIODS = {
    "repeat_action": (lambda: wrappers.RepeatAction(Heater(), 4), 0.4),
    "max_and_skip": (lambda: wrappers.MaxAndSkipObservation(Heater(), 3), 0.3),
    "custom_repeat": (lambda: HoldAction(Heater(), 5), 0.5),
    "nested_repeats": (lambda: wrappers.RepeatAction(HoldAction(Heater(), 3), 2), 0.6),
    "wrapper_dt": (lambda: DeclarePeriod(Heater(), 0.25), 0.25),
    "wrapper_dt_over_repeat": (lambda: DeclarePeriod(HoldAction(Heater(), 2), 0.2), 0.2),
    "repeat_over_wrapper_dt": (lambda: HoldAction(DeclarePeriod(Heater(), 0.25), 3), 0.75),
    "timedelta": (lambda: create_heater_with_dt(timedelta(minutes=15)), 900),
}
UNKNOWN_PERIODS = {
    "no_dt": lambda: create_heater_with_dt(None),
    "varying_repeat": lambda: HoldAction(Heater(), 2, 3),
}
RUNNING_STATISTICS_WRAPPERS = [
    (wrappers.NormalizeObservation, "normalize_observations"),
    (wrappers.NormalizeReward, "normalize_rewards"),
    (CenterObservation, "normalize_observations"),
    (RescaleReward, "normalize_rewards"),
]
REPEATABLE_WRAPPERS = {
    "frozen_observation": partial(create_frozen_wrapper, wrappers.NormalizeObservation),
    "frozen_reward": partial(create_frozen_wrapper, wrappers.NormalizeReward),
    "episode_statistics": lambda: wrappers.RecordEpisodeStatistics(Heater()),
    "low_pass_filter": lambda: FilterObservation(Heater()),
}


@pytest.fixture(autouse=True)
def capture_info_logs(caplog):
    caplog.set_level(logging.INFO, logger="tf_eddpg")


@pytest.mark.parametrize("episode_steps", [5, 200])
def test_train_policy_limits_check_steps(episode_steps):
    log = CallLog()
    train_policy(WARMUP_CONFIG, env=log.env_class, total_steps=1, max_episode_steps=episode_steps)
    check_step_count = log.step_count - 1
    assert 0 < check_step_count <= min(MAX_CHECK_STEPS, episode_steps)


def test_train_policy_logs_check_report(caplog):
    train_policy(WARMUP_CONFIG, env=Heater)
    prefixes = ("Observations:", "Actions:", "Control period:", "Instances:")
    line_counts = {prefix: len(find_log_lines(caplog, prefix)) for prefix in prefixes}
    assert line_counts == dict.fromkeys(prefixes, 1)
    assert "does not repeat" not in caplog.text


@pytest.mark.parametrize(("env", "period"), KNOWN_PERIODS.values(), ids=KNOWN_PERIODS)
def test_train_policy_records_control_period(env, period, caplog):
    run = train_policy(WARMUP_CONFIG, env=env)
    assert read_interface(run)["control_period"] == pytest.approx(period)
    assert find_log_lines(caplog, f"Control period: {period} s, from ")


@pytest.mark.parametrize("env", UNKNOWN_PERIODS.values(), ids=UNKNOWN_PERIODS)
def test_train_policy_records_no_period_when_unknown(env, caplog):
    run = train_policy(WARMUP_CONFIG, env=env)
    assert read_interface(run)["control_period"] is None
    assert find_log_lines(caplog, "Control period: unknown (")


def test_train_policy_prefers_control_period_setting(caplog):
    run = train_policy(WARMUP_CONFIG, env="RepeatedHeater-v0", control_period=0.05)
    assert read_interface(run)["control_period"] == 0.05
    assert find_log_lines(caplog, "Control period: 0.05 s, from ")


@pytest.mark.parametrize(("wrapper_class", "setting_name"), RUNNING_STATISTICS_WRAPPERS)
def test_train_policy_refuses_running_statistics(wrapper_class, setting_name):
    def create_env():
        return wrappers.RecordEpisodeStatistics(wrapper_class(Heater()))

    with pytest.raises(UserError, match=wrapper_class.__name__) as error:
        train_policy(WARMUP_CONFIG, env=create_env)
    assert setting_name in str(error.value)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("env", REPEATABLE_WRAPPERS.values(), ids=REPEATABLE_WRAPPERS)
def test_train_policy_accepts_wrapper_without_running_statistics(env, caplog):
    assert train_policy(WARMUP_CONFIG, env=env).summary["complete"]
    assert "does not repeat" not in caplog.text


@pytest.mark.parametrize(("offset", "total_steps"), [(8e6, 300), (-1.7e9, 3000)])
def test_train_policy_refuses_offset_beyond_float32_precision(offset, total_steps):
    log = CallLog(Float64Heater)
    env = partial(log.env_class, offset)
    with pytest.raises(UserError, match=r"observation\[1\]") as error:
        train_policy(HEATER_CONFIG, env=env, total_steps=total_steps, eval_every=0)
    assert "float32" in str(error.value)
    assert log.step_count <= 1000 + MAX_CHECK_STEPS


@pytest.mark.parametrize(
    ("offset", "scale"),
    [(293.15, 1), (8e6, 1e5), (8e6 + 0.1, 0)],
    ids=["small", "wide", "constant"],
)
def test_train_policy_accepts_offset_within_float32_precision(offset, scale):
    env = partial(Float64Heater, offset, scale)
    assert train_policy(HEATER_CONFIG, env=env, total_steps=1100).summary["complete"]
