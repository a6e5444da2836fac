"""Records the peers' learning curves on suite tasks, each until it first reaches the threshold.

Usage: python -m benchmarks.suite.record_peers PEERS_PYTHON SEED TASK...

Stores them in benchmarks/peer_runs/suite.jsonl. The recipes that are tuned for wall time are
recorded by the section `time_to_solve` instead.
"""

import sys

from benchmarks.common import build_peer_command, read_json_output
from benchmarks.suite.peers import compute_stop_return, store_peer_curve
from benchmarks.suite.tasks import select_tasks

RECIPE_NAMES = ("suite_sac", "suite_td3", "suite_crossq")


def main(peers_python: str, seed: str, *task_names: str) -> None:
    for task in select_tasks(task_names):
        overrides = {"env": task.env_id, "stop_return": compute_stop_return(task)}
        for name in RECIPE_NAMES:
            command = build_peer_command(peers_python, name, [int(seed)], **overrides)
            store_peer_curve(read_json_output(command))


if __name__ == "__main__":
    main(*sys.argv[1:])
