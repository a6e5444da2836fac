import csv
import gc
import signal
import time
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from threading import Event

import gymnasium as gym
import numpy as np
import pytest
from helpers import run_python, start_python
from real_plant_helpers import CountingPlant, create_untimed_env
from training_helpers import IDENTITY_NORMALIZATION

from serving.contract.adapter import APPLIED_ACTION_KEY, FAULTY_STEP_KEY
from tests.serving.serving_helpers import requires_posix
from tf_eddpg import Config, UserError
from tf_eddpg.config.views import CollectorConfig
from tf_eddpg.ddpg.policy import ActorPolicy
from tf_eddpg.envs.furuta import FurutaPendulum
from tf_eddpg.envs.real_plant.source import create_real_plant_source
from tf_eddpg.training.builder import open_envs
from tf_eddpg.training.collector import Collector
from tf_eddpg.training.interrupts import defer_signals

ZERO_POLICY = ActorPolicy(lambda inputs: 0 * inputs[:, :1], IDENTITY_NORMALIZATION)


def collect_experience(plant, step_count, should_stop=lambda: False, arguments=None, **settings):
    config = Config(n_step=1).replace(**settings)
    with open_envs(config, partial(create_untimed_env, plant, **arguments or {})) as pool:
        collector = Collector(config.select(CollectorConfig), pool)
        experience = collector.collect(ZERO_POLICY, step_count, should_stop)
        assert collector.is_between_episodes
        assert plant.sent_actions[-1] == 0.25
    return experience


@pytest.mark.parametrize(
    ("arguments", "expected_flags"),
    [
        ({"max_episode_steps": 2}, (False, True)),
        (
            {"termination_function": lambda _, action, observation: observation[0] > 2},
            (True, False),
        ),
    ],
)
def test_step_applies_safe_action_at_episode_end(arguments, expected_flags):
    plant = CountingPlant()
    with create_untimed_env(plant, **arguments) as env:
        env.reset()
        assert env.step([1.0])[1:] == (1.0, False, False, {})
        assert not gc.isenabled()
        assert env.step([-1.0])[2:4] == expected_flags
        assert plant.sent_actions == [1, -1, 0.25, 0.25]
        assert gc.isenabled()
        with pytest.raises(UserError, match="no open episode"):
            env.step([1.0])
    assert plant.close_count == 1


@pytest.mark.parametrize(
    ("events", "action", "message"),
    [
        ({2: lambda: 1 / 0}, 1.0, "ZeroDivisionError"),
        ({2: lambda: None, 3: lambda: [1e6]}, 1.0, "2 faults in a row.*outside its limits"),
        ({}, np.nan, "must be finite"),
    ],
)
def test_step_applies_safe_action_on_error(events, action, message):
    plant = CountingPlant(events)
    with create_untimed_env(plant, max_faults=2) as env:
        env.reset()
        with pytest.raises(UserError, match=message):
            env.step([action])
        assert plant.sent_actions[-1] == 0.25


def test_step_reports_missed_tick_as_faulty():
    with create_untimed_env(CountingPlant(), realtime=True, period=0.05, max_faults=100) as env:
        env.reset()
        time.sleep(0.12)
        info = env.step([1.0])[4]
    assert info[FAULTY_STEP_KEY]
    assert info[APPLIED_ACTION_KEY].tolist() == [0.25]


def test_reset_passes_commands_of_reset_function_through_limits():
    plant = CountingPlant()
    arguments = {"reset_function": lambda handle: (handle.write([9]), handle.write([9]))}
    with create_untimed_env(plant, max_change=1, **arguments) as env:
        assert env.reset()[0].tolist() == [3]
        assert plant.sent_actions == [1.25, 2]


@pytest.mark.parametrize(("moving_tick_count", "expected_tick_count"), [(3, 8), (100, 20)])
def test_reset_waits_for_rest_or_settling_time(moving_tick_count, expected_tick_count):
    events = {index + 1: partial(np.array, [index % 2 * 900 + 900]) for index in range(100)}
    plant = CountingPlant({key: events[key] for key in range(1, moving_tick_count + 1)})
    with create_untimed_env(plant, settling_time=600) as env:
        env.reset()
        assert plant.sent_actions == [0.25] * expected_tick_count


def test_tick_log_pairs_reward_with_sent_action_and_keeps_existing_file(tmp_path):
    path = tmp_path / "ticks.csv"
    path.write_text("earlier run")
    with create_untimed_env(
        CountingPlant({5: lambda: None}), tick_log=path, settling_time=30
    ) as env:
        env.reset()
        env.step([3.0])
        env.reset(options={})
        env.step([-1.0])
    rows = csv.DictReader((tmp_path / "ticks_2.csv").read_text().splitlines())
    assert [
        (row["episode"], row["observation_0"], row["sent_0"], row["reward"]) for row in rows
    ] == [
        ("0", "2", "2", "2"),
        ("0", "3", "0.25", ""),
        ("1", "6", "-1", "-1"),
        ("1", "7", "0.25", ""),
    ]
    assert path.read_text() == "earlier run"


def test_open_envs_does_not_move_real_plant():
    plant = CountingPlant()
    with open_envs(Config(max_episode_steps=7), partial(create_untimed_env, plant)) as pool:
        assert (pool.is_real_time, pool.is_shared, pool.time_limit) == (True, True, 7)
        assert (plant.read_count, plant.sent_actions, pool.traits.step_count) == (0, [], 0)


@pytest.mark.parametrize(
    "settings",
    [{"num_envs": 2}, {"subprocess_envs": True}, {"control_period": 1}, {"action_delay": 1}],
)
def test_open_envs_refuses_simulation_setting_for_real_plant(settings):
    plant = CountingPlant()
    with (
        pytest.raises(UserError, match=next(iter(settings))),
        open_envs(Config(**settings), partial(create_untimed_env, plant)),
    ):
        pass
    assert plant.close_count == 1


@pytest.mark.parametrize(("eval_every", "expected_step_count"), [(0, 10), (100, 20)])
def test_open_envs_probes_second_instance_only_if_needed(eval_every, expected_step_count):
    with open_envs(Config(eval_every=eval_every, eval_episodes=1), "Pendulum-v1") as pool:
        assert pool.traits.step_count == expected_step_count


def test_collect_omits_faulty_step_and_ends_n_step_chain():
    experience = collect_experience(CountingPlant({4: lambda: None}), 6, n_step=2)
    assert experience.transitions.observations.ravel().tolist() == [1, 2, 5, 6]
    assert experience.transitions.next_observations.ravel().tolist() == [3, 3, 7, 8]


def test_collect_stores_applied_action_in_transition_and_history():
    plant = CountingPlant()
    transitions = collect_experience(
        plant, 5, arguments={"max_change": 0.01}, action_history=1
    ).transitions
    assert plant.sent_actions[:5] == pytest.approx([0.25] * 5, abs=0.051)
    assert 2 * transitions.actions[:, 0] == pytest.approx(plant.sent_actions[:5])
    assert transitions.next_observations[:, 1] == pytest.approx(plant.sent_actions[:5])


def test_collect_applies_safe_action_at_restart_every():
    plant = CountingPlant()
    experience = collect_experience(plant, 3, restart_every=2)
    assert plant.sent_actions[2] == 0.25
    assert experience.episode_ends.tolist() == [False, True, True]


@requires_posix
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGQUIT"])
@pytest.mark.parametrize(("read_count", "expected_transition_count"), [(1, 0), (4, 2)])
def test_collect_returns_transitions_after_stop_signal(
    signal_name, read_count, expected_transition_count
):
    number, stop_event = getattr(signal, signal_name), Event()
    plant = CountingPlant({read_count: partial(signal.raise_signal, number)})
    with defer_signals(stop_event) as received_signals:
        experience = collect_experience(plant, 100, stop_event.is_set)
    assert received_signals == [number]
    assert len(experience.episode_ends) == expected_transition_count


def run_outside_plant(plant, function, location, **arguments):
    """Takes one step with action 1, and calls `function` in the reward function or afterwards."""

    def compute_reward(*_):
        if location == "reward_function":
            function()
        return 0

    with create_untimed_env(plant, reward_function=compute_reward, **arguments) as env:
        env.reset()
        env.step([1.0])
        if location == "caller":
            function()
        return env.step([1.0])


@requires_posix
@pytest.mark.parametrize("location", ["reward_function", "caller"])
@pytest.mark.parametrize("has_handler", [False, True])
def test_stop_signal_outside_plant_applies_safe_action_at_once(location, has_handler):
    plant, stop_event, actions_after_signal = CountingPlant(), Event(), []

    def raise_signal():
        try:
            signal.raise_signal(signal.SIGINT)
        finally:
            actions_after_signal.extend(plant.sent_actions)

    with (
        defer_signals(stop_event) if has_handler else nullcontext([signal.SIGINT]) as received,
        pytest.raises(KeyboardInterrupt),
    ):
        run_outside_plant(plant, raise_signal, location)
    assert actions_after_signal == [1, 0.25]
    assert plant.sent_actions.count(1) == 1
    assert received == [signal.SIGINT]
    assert gc.isenabled()


@requires_posix
@pytest.mark.parametrize("location", ["reward_function", "caller"])
def test_timeout_outside_plant_applies_safe_action_and_continues(location):
    plant = CountingPlant()

    def wait_for_safe_action():
        deadline = time.monotonic() + 5
        time.sleep(0.11)  # exceeds the period, even if load has caused an earlier safe action
        while plant.sent_actions[-1] != 0.25:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    info = run_outside_plant(plant, wait_for_safe_action, location, period=0.1)[4]
    assert info[FAULTY_STEP_KEY]
    assert info[APPLIED_ACTION_KEY].tolist() == [0.25]


def test_interpreter_exit_applies_safe_action_in_open_episode():
    script = (
        "import atexit, real_plant_helpers as helpers; plant = helpers.CountingPlant();"
        "atexit.register(lambda: print(plant.sent_actions));"
        "env = helpers.create_untimed_env(plant); env.reset(); env.step([1]); 1 / 0"
    )
    assert run_python("-c", script).stdout.strip() == "[1.0, 0.25]"


def test_truncate_episodes_starts_new_simulated_episode():
    config = Config(eval_every=0, n_step=2)
    with open_envs(config, lambda: gym.make("Pendulum-v1")) as pool:
        collector = Collector(config.select(CollectorConfig), pool)
        first = collector.collect(ZERO_POLICY, 2, lambda: False)
        collector.truncate_episodes()
        second = collector.collect(ZERO_POLICY, 2, lambda: False)
    assert second.episode_ends.tolist() == [True, False]
    assert not np.array_equal(first.transitions.observations[0], second.transitions.observations[1])


@requires_posix
def test_real_plant_source_gives_one_period_transitions_from_rig(tmp_path):
    Path(task_path := tmp_path / "task.py").write_text("def get_reward(*_):\n    return 1\n")
    env_id, simulator = "Pendulum-v1", gym.make("Pendulum-v1").unwrapped
    with start_python("-m", "serving.rig", f"--env={env_id}", "--status_every=1000") as rig:
        config = Config(
            port=rig.stdout.readline().strip(),
            env=env_id,
            reward_function=f"{task_path}:get_reward",
            max_faults=100,
            max_fault_rate=1,
        )
        errors = []
        with closing(create_real_plant_source(config)()) as env:
            observation, _ = env.reset()
            for action in np.float32(np.cos(np.arange(30)))[:, None]:
                simulator.state = np.array([np.arctan2(*observation[1::-1]), observation[2]])
                observation, _, _, _, info = env.step(action)
                if not info.get(FAULTY_STEP_KEY):
                    errors.append(np.abs(simulator.step(action)[0] - observation).max())
    assert np.median(errors) < 1e-5


def test_real_plant_source_takes_spaces_period_and_time_limit_from_env():
    config = Config(
        port="unopened",
        env="tf_eddpg.envs:Furuta-v0",
        reward_function="tf_eddpg.envs.furuta:compute_observed_reward",
    )
    with create_real_plant_source(config)() as env:
        assert (env.dt, env.max_episode_steps) == (0.02, 200)
        assert env.observation_space == FurutaPendulum.observation_space
