from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Barrier

import pytest
from helpers import TINY_CONFIG, start_python, wait_until

from tf_eddpg import UserError
from tf_eddpg.study.dependencies import hash_dependencies
from tf_eddpg.study.runner import Runner, check_arms, open_runner
from tf_eddpg.study.settings import RunnerSettings
from tf_eddpg.study.trial import TrialResult, run_trial


def test_runner_hashes_arms_concurrently_and_reuses_results():
    arms = {str(n_step): TINY_CONFIG.replace(n_step=n_step) for n_step in (1, 2, 3)}
    barrier, trained_configs = Barrier(len(arms), timeout=5), []

    def run_fake_task(function, config):
        if function is hash_dependencies:
            barrier.wait()  # on a timeout, the runner treats every stored result as stale
            return "hash"
        trained_configs.append(config)
        return TrialResult(returns=[config.n_step])

    Path("results").mkdir()
    with ThreadPoolExecutor(len(arms)) as executor:
        runner = Runner(Path(), 1, lambda *task: executor.submit(run_fake_task, *task))
        results = runner.run(arms)
        assert runner.run(arms) == results
    assert results["2"] == [TrialResult(returns=[2])]
    assert len(trained_configs) == len(arms)


def test_hash_dependencies_accepts_stop_return():
    assert hash_dependencies(TINY_CONFIG.replace(stop_return=0)) == hash_dependencies(TINY_CONFIG)


def test_check_arms_refuses_disabled_evaluation():
    with pytest.raises(UserError, match="a: a study needs evaluations"):
        check_arms({"a": TINY_CONFIG.replace(eval_every=0)})


def test_runner_completes_on_dask_cluster_after_worker_is_killed():
    from distributed import LocalCluster

    config = TINY_CONFIG.replace(total_steps=3000, eval_every=1500)
    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with LocalCluster(n_workers=0, processes=False, **options) as cluster:
        flags = [cluster.scheduler_address, "--host=127.0.0.1", "--nthreads=1", "--no-nanny"]
        flags += ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        directories = [Path("first"), Path("second")]
        for directory in directories:
            directory.mkdir()
        command = "-m", "distributed.cli.dask_worker", *flags
        with ExitStack() as stack:
            workers = [
                stack.enter_context(start_python(*command, cwd=path)) for path in directories
            ]
            cluster.wait_for_workers(2, timeout=120)
            settings = RunnerSettings(study_dir="out", seeds=4, scheduler=cluster.scheduler_address)
            with open_runner(config, settings) as runner, ThreadPoolExecutor(1) as executor:
                future = executor.submit(runner.run, {"arm": config})
                states = list(cluster.scheduler.workers.values())
                wait_until(lambda: all(state.processing for state in states))
                workers[0].kill()
                results = future.result(timeout=200)["arm"]
    expected = [run_trial(config.replace(seed=seed)).returns for seed in range(4)]
    assert [result.returns for result in results] == expected
    assert not any(list(directory.rglob("*.json")) for directory in directories)


def test_check_arms_refuses_real_plant():
    with pytest.raises(UserError, match="--port and --plant"):
        check_arms({"a": TINY_CONFIG.replace(port="COM3")})


def test_hash_dependencies_changes_with_log_contents():
    config = TINY_CONFIG.replace(logs="log.csv")
    Path("log.csv").write_text("observation_0,action_0\n0,0\n")
    original_hash = hash_dependencies(config)
    Path("log.csv").write_text("observation_0,action_0\n0,1\n")
    assert hash_dependencies(config) != original_hash
