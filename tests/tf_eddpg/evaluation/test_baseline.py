from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from helpers import STORED_DIRECTORY
from PIL import Image

from serving.contract.spaces import flatten_observation, serialize_space
from tf_eddpg import UserError, evaluate, evaluate_policy
from tf_eddpg.api import load_policy
from tf_eddpg.evaluation.observations import unflatten_observation

RUN_PATH = STORED_DIRECTORY / "run_v1"
HISTORY_RUN_PATH = STORED_DIRECTORY / "run_v1_twin_critics"


class RecordingController:
    def __init__(self, compute_action=lambda observation: 0.0):
        self.compute_action = compute_action
        self.episodes = []

    def reset(self):
        self.episodes.append([])

    def act(self, observation):
        self.episodes[-1].append(observation)
        return self.compute_action(observation)


def test_evaluate_policy_gives_baseline_same_starts_and_noise_without_history():
    options = {"episodes": 2, "max_episode_steps": 5, "sensor_noise": 0.1}
    controller = RecordingController()
    evaluate_policy(HISTORY_RUN_PATH, baseline=controller, **options)
    expected = evaluate_policy(HISTORY_RUN_PATH, **options).first_observations[:, :3]
    assert np.shape(controller.episodes) == (2, 5, 3)
    np.testing.assert_array_equal(np.array(controller.episodes)[:, 0], expected)


def test_evaluate_policy_scores_baseline_that_copies_policy_equally():
    policy = load_policy(RUN_PATH).create_batch_policy()
    controller = RecordingController(lambda observation: policy(observation[None])[0])
    options = {"episodes": 2, "max_episode_steps": 20, "action_delay": 2}
    score = evaluate_policy(RUN_PATH, baseline=controller, **options)
    assert score.returns == pytest.approx(evaluate_policy(RUN_PATH, **options).returns)


def test_evaluate_policy_clips_baseline_actions():
    controller = RecordingController(lambda _: 100 * (-1) ** len(controller.episodes[-1]))
    assert evaluate_policy(RUN_PATH, episodes=1, baseline=controller).chatter == 4


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        (RecordingController(lambda _: [0, 0]), r"must return shape \(1,\), not \(2,\)"),
        (RecordingController(lambda _: np.nan), "finite numbers, not nan"),
        (RecordingController(lambda _: None), "finite numbers, not None"),
        (RecordingController(lambda _: ([0], None)), "must return an array"),
        (RecordingController(lambda _: 1 / 0), "failed in act: ZeroDivisionError"),
        (dict, "must have the methods reset"),
        ("math:Missing", "cannot create the baseline 'math:Missing'"),
        ("Pid", "expected module:name"),
    ],
)
def test_evaluate_policy_reports_invalid_baseline(baseline, expected):
    with pytest.raises(UserError, match=expected):
        evaluate_policy(RUN_PATH, episodes=1, baseline=baseline)


def test_main_adds_baseline_to_each_plant_and_writes_trajectory(capsys):
    Path("pid.py").write_text("class Full:\n def reset(self): ...\n def act(self, _): return 2\n")
    settings = evaluate.EvaluateSettings(
        run_dir=str(RUN_PATH),
        episodes=1,
        max_episode_steps=10,
        baseline=("pid.py:Full",),
        plant=("a", "b: --action_delay=1"),
        trajectory="plot.png",
    )
    evaluate.main(settings)
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:6]]
    assert [row[1] for row in rows] == ["policy", "pid.py:Full"] * 2
    assert rows[3][5:8] == ["10", "0%", "100%"]
    with Image.open("plot.png") as image:
        assert image.format == "PNG"


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 1, (2, 3), np.float64),
        spaces.Box(0, 9, (2,), np.int32),
        spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -1]]),
        spaces.Dict(b=spaces.Box(0, 1, (2,)), a=spaces.Tuple([spaces.MultiBinary(3)])),
    ],
    ids=str,
)
def test_unflatten_observation_inverts_flattening(space):
    space.seed(0)
    expected = space.sample()
    values = flatten_observation(space, expected).astype(float)
    actual = unflatten_observation(serialize_space(space), values)
    assert data_equivalence(actual, expected, exact=True)


def test_unflatten_observation_decodes_noisy_one_hot():
    space = serialize_space(spaces.Discrete(3, start=5))
    assert unflatten_observation(space, np.array([0.1, 0.9, -0.1])) == 6
