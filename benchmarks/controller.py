"""The controller: one action beside SB3's, a 1 kHz loop beside a plain one, and start-up."""

import os
import subprocess
import time
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.common import (
    PROCESS_ENVIRONMENT,
    REPOSITORY_ROOT,
    Ratios,
    build_command,
    build_peer_command,
    print_table,
    read_json_output,
)
from serving import Policy, run_controller
from serving.control.report import Histogram

MODEL_PATH = REPOSITORY_ROOT / "tests" / "stored" / "actor_v1.onnx"
OBSERVATION = np.array([1.0, 0.0, 0.0], np.float32)
PERIOD, LOOP_SECONDS = 1e-3, 60


class LoopTiming(NamedTuple):
    lateness: Histogram
    missed_count: int


class StartupCost(NamedTuple):
    seconds: float
    megabytes: float


class NoOpPlant:
    def read(self) -> object:
        return OBSERVATION

    def write(self, action: object) -> None: ...
    def close(self) -> None: ...


class StartupProbePlant(NoOpPlant):
    """Prints the time of the first action and the peak memory use, then exits."""

    def write(self, action: object) -> None:
        first_action_time = time.time()
        with open("/proc/self/status") as status:
            peak = next(line for line in status if line.startswith("VmHWM"))
        print(first_action_time, peak.split()[1], flush=True)
        os._exit(0)


def measure_act_seconds(policy: Policy) -> float:
    durations = []
    for _ in range(10_000):
        start = time.perf_counter()
        policy.act(OBSERVATION)
        durations.append(time.perf_counter() - start)
    return median(durations)


def run_sleep_loop(policy: Policy, tick_count: int) -> LoopTiming:
    """Sleeps until each absolute deadline, and skips those that have passed."""
    lateness, missed, deadline = Histogram(), 0, time.perf_counter()
    for _ in range(tick_count):
        deadline += PERIOD
        while deadline < time.perf_counter():
            deadline, missed = deadline + PERIOD, missed + 1
        time.sleep(max(deadline - time.perf_counter(), 0))
        lateness.add(max(time.perf_counter() - deadline, 0))
        policy.act(OBSERVATION)
    return LoopTiming(lateness, missed)


def run_controller_loop(policy: Policy, tick_count: int) -> LoopTiming:
    report = run_controller(policy, plant=NoOpPlant(), period=PERIOD, steps=tick_count)
    return LoopTiming(report.lateness, report.missed)


def measure_startup() -> StartupCost:
    start_time = time.time()
    flags = f"--model={MODEL_PATH}", "--plant=benchmarks.controller:StartupProbePlant"
    output = subprocess.check_output(
        build_command("serving", *flags), env=PROCESS_ENVIRONMENT, text=True
    )
    first_action_time, kilobytes = map(float, output.split())
    return StartupCost(first_action_time - start_time, kilobytes * 1024 / 1e6)


def run_benchmark(peers_python: str) -> Ratios:
    policy, predict = Policy(MODEL_PATH), build_peer_command(peers_python, "ddpg_predict")
    pairs = [
        (read_json_output(predict)["median_seconds"], measure_act_seconds(policy)) for _ in range(3)
    ]
    peer_seconds, own_seconds = np.median(pairs, axis=0)
    rows = [
        ["SB3 predict, median", f"{peer_seconds * 1e6:.1f} us"],
        [
            "Policy.act, median",
            f"{own_seconds * 1e6:.1f} us, {peer_seconds / own_seconds:.1f}x faster",
        ],
    ]
    for name, loop in (
        ("Plain sleeping loop", run_sleep_loop),
        ("run_controller", run_controller_loop),
    ):
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        lateness, missed = loop(policy, round(LOOP_SECONDS / PERIOD))
        load = (time.process_time() - cpu_start) / (time.perf_counter() - wall_start)
        result = f"lateness {lateness}; {missed} ticks missed; {load:.0%} of a core"
        rows.append([f"{name}, 1 kHz for {LOOP_SECONDS} s", result])
    delay, megabytes = np.median([measure_startup() for _ in range(5)], axis=0)
    rows.append(["Process start to first action, median", f"{delay:.2f} s, {megabytes:.0f} MB"])
    print_table(["Measure", "Result"], rows)
    return {"Time for one action": float(peer_seconds / own_seconds)}
