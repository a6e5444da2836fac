"""Export verifies a model on stored observations, and uses an environment only for its spaces."""

import pytest
from fake_plants import CallLog, DictHeater
from run_files import HEATER_CONFIG

from export import export_policy
from serving import run_controller
from tf_eddpg import UserError, evaluate_policy, train_policy


@pytest.fixture(scope="module")
def call_log():
    return CallLog()


@pytest.fixture(scope="module")
def factory_run(call_log, tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("run")
    return train_policy(HEATER_CONFIG, env=call_log.env_class, run_dir=run_dir)


@pytest.mark.parametrize("pass_env", [False, True])
def test_export_policy_never_resets_or_steps_env(pass_env, factory_run, call_log):
    call_log.episodes.clear()
    export_policy(factory_run, env=call_log.env_class if pass_env else None)
    assert call_log.episodes == []


def test_export_policy_exports_factory_run_by_path(factory_run, call_log):
    exported = export_policy(factory_run.path, "heater.onnx")
    assert exported.run_dir.samefile(factory_run.path)
    assert exported.action_error <= 1e-5
    assert "untrained" not in str(exported)
    report = run_controller(exported.path, env=call_log.env_class, seed=4, realtime=False)
    expected = evaluate_policy(factory_run, episodes=1, seed=4).mean_return
    assert report.mean_return == pytest.approx(expected, rel=1e-3)


def test_export_policy_refuses_env_with_other_spaces(factory_run, tmp_path):
    with pytest.raises(UserError, match="does not fit"):
        export_policy(factory_run, tmp_path / "heater.onnx", DictHeater)
    assert not (tmp_path / "heater.onnx").exists()


def test_export_policy_verifies_on_cpu_when_default_device_is_gpu(factory_run):
    import tensorflow as tf

    # Without soft placement, an operation that is not pinned to the CPU fails on this device.
    was_soft_placement = tf.config.get_soft_device_placement()
    tf.config.set_soft_device_placement(False)
    try:
        with tf.device("/GPU:99"):
            exported = export_policy(factory_run)
    finally:
        tf.config.set_soft_device_placement(was_soft_placement)
    assert exported.action_error <= 1e-5
