import csv
from functools import partial

from serving import run_controller
from tests.serving.serving_helpers import ConstantEnv, write_linear_model


def test_run_controller_logs_episode_reward_and_inference_time(tmp_path):
    model, path = write_linear_model(tmp_path, ConstantEnv()), tmp_path / "ticks.csv"
    run_controller(
        model, env=partial(ConstantEnv, reward=2.5), episodes=2, realtime=False, log=path
    )
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert list(rows[0])[-4:] == ["sent_0", "episode", "reward", "inference_us"]
    assert [row["episode"] for row in rows] == ["0"] * 4 + ["1"] * 4
    assert {row["reward"] for row in rows} == {"2.5"}
    assert all(0 < float(row["inference_us"]) <= float(row["latency_us"]) for row in rows)
