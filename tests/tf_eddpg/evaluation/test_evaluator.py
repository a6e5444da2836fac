import pytest
from helpers import TINY_CONFIG, FakeEnv
from run_helpers import read_csv_rows

from tf_eddpg import train_policy
from tf_eddpg.api import load_policy


def test_evaluator_selects_best_policy_by_merit():
    config = TINY_CONFIG.replace(chatter_weight=1e4, settling_weight=2, max_episode_steps=80)
    run = train_policy(config, env=FakeEnv)
    rows = read_csv_rows(run.path / "evaluations.csv")
    merits = [float(row["merit"]) for row in rows]
    assert merits == pytest.approx([80 - 1e4 * float(row["chatter"]) + 2 * 50 for row in rows])
    assert len(set(merits)) == 3
    assert load_policy(run).snapshot.evaluation.merit == max(merits)
