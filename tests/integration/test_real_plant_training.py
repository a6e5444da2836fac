import signal
from functools import partial

import pytest
from helpers import TINY_CONFIG
from real_plant_helpers import CountingPlant, create_untimed_env

from export import export_policy
from serving.common.signals import Interrupted
from tf_eddpg import UserError, evaluate_policy, train_policy
from tf_eddpg.runs.directory import RunDirectory

CONFIG = TINY_CONFIG.replace(run_dir="run", max_episode_steps=40, eval_episodes=1)


@pytest.mark.parametrize("read_count", [60, 140], ids=["training", "evaluation"])
def test_train_policy_saves_on_stop_signal_and_resumes_without_replay(read_count):
    config = CONFIG.replace(total_steps=200, eval_every=100)
    plant = CountingPlant({read_count: partial(signal.raise_signal, signal.SIGTERM)})
    with pytest.raises(Interrupted, match="Saved at step"):
        train_policy(config, env=partial(create_untimed_env, plant))
    assert (plant.read_count, plant.sent_actions[-1]) == (read_count, 0.25)
    saved_step_count = RunDirectory("run").read_summary()["steps"]
    assert saved_step_count == {60: 57, 140: 120}[read_count]

    plant = CountingPlant()
    run = train_policy(config, env=partial(create_untimed_env, plant))
    assert (run.summary["steps"], run.summary["complete"]) == (200, True)
    assert run.summary["updates"] > 0
    # Two evaluations of one episode each.
    assert sum(action != 0.25 for action in plant.sent_actions) == 200 - saved_step_count + 80
    with pytest.raises(UserError, match="trained on a real plant"):
        evaluate_policy(run)


def test_train_policy_resumes_plant_setting_only_when_given_again():
    plant, reward = "real_plant_helpers:CountingPlant", "real_plant_helpers:get_action_as_reward"
    settings = {"max_faults": 100, "max_fault_rate": 1, "settling_time": 0, "safe_action": 0.5}
    train_policy(
        run_dir="run", plant=plant, reward_function=reward, total_steps=10, eval_every=0, **settings
    )
    with pytest.raises(UserError, match=r"--reward_function.*give it again"):
        train_policy(run_dir="run", plant=plant, total_steps=20)
    run = train_policy(
        run_dir="run", plant=plant, reward_function=reward, total_steps=20, max_change=0.5
    )
    assert (run.summary["steps"], run.config.safe_action) == (20, (0.5,))
    assert export_policy(run).interface.control_period == CountingPlant.dt


def test_train_policy_refuses_to_resume_real_plant_run_on_simulator():
    settings = {"max_faults": 100, "max_fault_rate": 1, "settling_time": 0, "eval_every": 0}
    train_policy(
        run_dir="run",
        env="Pendulum-v1",
        plant="real_plant_helpers:CountingPlant",
        reward_function="real_plant_helpers:get_action_as_reward",
        total_steps=5,
        **settings,
    )
    with pytest.raises(UserError, match="requires --port or --plant"):
        train_policy(run_dir="run", total_steps=10)
