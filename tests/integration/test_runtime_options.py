"""Subprocess environments in a daemonic process, and the dependencies for a GPU."""

import multiprocessing
import tomllib

from run_files import WARMUP_CONFIG

from tf_eddpg import UserError, train_policy


def test_train_policy_runs_or_names_subprocess_envs_in_daemonic_process():
    config = WARMUP_CONFIG.replace(env="fake_plants:Heater-v0", num_envs=2, subprocess_envs=True)
    # The workers of a Pool are daemonic, as those of a Dask cluster are by default.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            run = pool.apply_async(train_policy, (config,)).get(timeout=300)
        except UserError as error:
            assert "subprocess_envs" in str(error)
        else:
            assert run.summary["steps"] == config.total_steps


def test_gpu_extra_installs_cuda(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text(encoding="utf-8"))
    requirements = project["project"]["optional-dependencies"]["gpu"]
    assert any("tensorflow[and-cuda]" in requirement for requirement in requirements)
