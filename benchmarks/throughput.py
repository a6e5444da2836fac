"""Environment steps per second on Pendulum-v1 after compilation, with equal work on both sides.

Each step makes one update of the actor and of each critic.
"""

import json
import sys
import time
from collections.abc import Mapping
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from benchmarks.common import (
    Ratios,
    build_command,
    build_peer_command,
    create_temporary_directory,
    format_median_and_range,
    print_table,
    read_json_output,
    run_interleaved,
)
from benchmarks.resources import get_peak_megabytes
from tf_eddpg import Config, train_policy
from tf_eddpg.training.callbacks import Progress


class Comparison(NamedTuple):
    """Learners with the same networks and batch size.

    Attributes:
        title: The networks, for the table and the chart.
        learners: Keys of `LEARNER_SETTINGS`.
        timed_steps: The steps that tf-eddpg is timed for; a multiple of 500.
        peer_timed_steps: The same, by peer. Ratios are to the fastest peer.
        updates_per_call: The block size of tf-eddpg and SBX. Two blocks precede the timed steps.
    """

    title: str
    learners: tuple[str, ...]
    timed_steps: int
    peer_timed_steps: Mapping[str, int]
    hidden_sizes: tuple[int, int] = (64, 64)
    batch_size: int = 64
    updates_per_call: int = 500

    @property
    def warmup_steps(self) -> int:
        return UNTIMED_STEPS - 2 * self.updates_per_call


UNTIMED_STEPS = 2_000
LEARNER_SETTINGS: dict[str, dict[str, Any]] = {
    "DDPG": {"algorithm": "ddpg"},
    "E-DDPG": {"algorithm": "eddpg"},
    "TD3": {"algorithm": "ddpg", "twin_critics": True, "target_noise": 0.2},
}
SB3_LIBRARIES = {"SBX": "sbx", "SB3": "stable_baselines3"}
COMPARISONS = {
    "64x64": Comparison("64x64", ("DDPG", "E-DDPG"), 20_000, {"SBX": 10_000, "SB3": 500}),
    "twin_critics": Comparison("64x64, twin critics", ("TD3",), 15_000, {"RLtools": 15_000}),
    "256x256": Comparison("256x256", ("DDPG",), 1_000, {"SBX": 1_000}, (256, 256), 256, 100),
    "400x300": Comparison("400x300", ("DDPG",), 1_000, {"SBX": 700}, (400, 300), 256, 100),
}


def measure_throughput(total_steps: int, **settings: Any) -> dict[str, float]:
    """Trains in this process. Returns the same keys as `benchmarks.peer.measure_throughput`."""
    times_by_step: dict[int, float] = {}

    def record_time(progress: Progress) -> None:
        times_by_step[progress.steps] = time.perf_counter()

    with create_temporary_directory() as path:
        train_policy(
            Config.from_flagfile("original_ddpg.flags"),  # the same work per update as the peers
            total_steps=total_steps,
            eval_every=0,
            run_dir=path,
            callback=record_time,
            **settings,
        )
    seconds = times_by_step[total_steps] - times_by_step[UNTIMED_STEPS]
    steps_per_second = (total_steps - UNTIMED_STEPS) / seconds
    return {"steps_per_second": steps_per_second, "megabytes": get_peak_megabytes()}


def build_learner_command(learner: str, comparison: Comparison) -> list[str]:
    settings = LEARNER_SETTINGS[learner] | {
        "hidden_sizes": comparison.hidden_sizes,
        "batch_size": comparison.batch_size,
        "block_size": comparison.updates_per_call,
        "warmup_steps": comparison.warmup_steps,
        "total_steps": UNTIMED_STEPS + comparison.timed_steps,
    }
    return build_command(__name__, json.dumps(settings))


def build_peer_throughput_command(
    peer: str, comparison: Comparison, peers_python: str
) -> list[str]:
    steps = {"untimed_steps": UNTIMED_STEPS, "timed_steps": comparison.peer_timed_steps[peer]}
    if peer == "RLtools":
        hidden_size, batch_size = comparison.hidden_sizes[0], comparison.batch_size
        settings: dict[str, Any] = {
            "ACTOR_HIDDEN_DIM": hidden_size,
            "CRITIC_HIDDEN_DIM": hidden_size,
            "ACTOR_BATCH_SIZE": batch_size,
            "CRITIC_BATCH_SIZE": batch_size,
            "N_WARMUP_STEPS": comparison.warmup_steps,
            "STEP_LIMIT": sum(steps.values()),
        }
        return build_peer_command(peers_python, "rltools_throughput", settings=settings, **steps)
    if peer == "SB3":  # it compiles nothing, so that larger blocks would only take longer
        comparison = comparison._replace(updates_per_call=50)
    settings = {
        "learning_starts": comparison.warmup_steps,
        "train_freq": comparison.updates_per_call,
        "gradient_steps": comparison.updates_per_call,
        "batch_size": comparison.batch_size,
        "policy_kwargs": {"net_arch": comparison.hidden_sizes},
    }
    return build_peer_command(
        peers_python, "ddpg_throughput", library=SB3_LIBRARIES[peer], settings=settings, **steps
    )


def run_benchmark(comparison: Comparison, peers_python: str) -> Ratios:
    peers = comparison.peer_timed_steps
    commands = {
        peer: build_peer_throughput_command(peer, comparison, peers_python) for peer in peers
    } | {learner: build_learner_command(learner, comparison) for learner in comparison.learners}
    results = run_interleaved(
        {name: partial(read_json_output, command) for name, command in commands.items()}
    )
    rates = {name: [run["steps_per_second"] for run in runs] for name, runs in results.items()}
    best_peer = max(peers, key=lambda peer: median(rates[peer]))
    rows, ratios = [], {}
    for name, learner_rates in rates.items():
        ratio = median(learner_rates) / median(rates[best_peer])
        peak_megabytes = max(run["megabytes"] for run in results[name])
        rate_text = format_median_and_range(learner_rates, ",.0f")
        learner_title = name if name in peers else f"tf-eddpg, {name}"
        rows.append([learner_title, rate_text, f"{ratio:.2f}x", f"{peak_megabytes:,.0f}"])
        if name not in peers:
            ratios[f"{name}, {comparison.title}, vs {best_peer}"] = ratio
    title = f"{comparison.title}, batch {comparison.batch_size}"
    print_table([title, "Steps/s", f"Ratio to {best_peer}", "Peak MB"], rows)
    return ratios


if __name__ == "__main__":
    print(json.dumps(measure_throughput(**json.loads(sys.argv[1]))))
