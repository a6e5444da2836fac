import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from real_plant_helpers import CountingPlant, create_untimed_env

from serving.common.flagfile import format_flags
from serving.contract.environments import make_env
from serving.contract.interface import Signal
from tf_eddpg import Config, UserError
from tf_eddpg.config.views import EnvConfig, PerturbationConfig
from tf_eddpg.envs.labels import read_env_labels
from tf_eddpg.envs.observed_range import ObservedRange
from tf_eddpg.envs.pool import open_env_pool
from tf_eddpg.envs.wrappers import apply_wrappers
from tf_eddpg.evaluation.robustness import parse_plants
from tf_eddpg.evaluation.trajectory import Trajectory
from tf_eddpg.logs import LogSpec, read_logs
from tf_eddpg.reporting.trajectories import create_trajectory_figure
from tf_eddpg.runs.directory import RunDirectory
from tf_eddpg.runs.resume import resolve_resumed_config
from tf_eddpg.seeding import Stream, create_rng


class DictEnv(gym.Env):
    observation_space = spaces.Dict(mode=spaces.Discrete(2), speed=spaces.Box(-1, 1, (1,)))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, **metadata):
        self.metadata = metadata

    def reset(self, *, seed=None, options=None):
        return {"mode": 0, "speed": [0]}, {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


def open_pool(source="Pendulum-v1", **settings):
    config = Config(**settings)
    return open_env_pool(source, config.select(EnvConfig), config.select(PerturbationConfig), 0)


def create_interface(source="Pendulum-v1", **settings):
    with open_pool(source, **settings) as pool:
        return pool.interface


def measure_noise(sensor_noise, source="Pendulum-v1"):
    config = Config(sensor_noise=sensor_noise).select(PerturbationConfig)
    noisy = apply_wrappers(make_env(source, {}, None), create_interface(source), config)
    return noisy.reset(seed=3)[0] - make_env(source, {}, None).reset(seed=3)[0]


@pytest.mark.parametrize(
    ("source", "settings", "expected"),
    [
        ("Pendulum-v1", {}, "- torque (N·m)"),
        ("tf_eddpg.envs:Furuta-v0", {}, "pendulum_speed (rad/s)"),
        ("Pendulum-v1", {"observation_names": "a, b,c d"}, "- a, b, c d (rad/s)"),
        (DictEnv, {}, "- mode_0, mode_1, speed\n"),
        (DictEnv, {"env_kwargs": {"observation_names": ["a", "b", "c"]}}, "- a, b, c\n"),
    ],
)
def test_open_env_pool_describes_labels(source, settings, expected):
    with open_pool(source, **settings) as pool:
        assert expected in pool.description


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"observation_units": ["m", ""]}, "--observation_units has 2 entries"),
        ({"observation_names": "a,b,a"}, "duplicate name 'a'"),
        ({"env_kwargs": {"action_names": "u"}}, "environment's action_names must be a list"),
        ({"sensor_noise": {"sped": 1}}, "did you mean speed"),
        ({"sensor_noise": {3: 1}}, "index from 0 to 2"),
        ({"sensor_noise": {2: 1, "speed": 1}}, "two entries for 'speed'"),
    ],
)
def test_open_env_pool_refuses_invalid_labels(settings, cause):
    with pytest.raises(UserError, match=cause):
        create_interface(DictEnv, **settings)


@pytest.mark.parametrize(
    ("wrap", "expected_roles"),
    [
        (wrappers.FlattenObservation, {"observation", "action"}),
        (lambda env: wrappers.FrameStackObservation(env, 2), {"action"}),
        (lambda env: wrappers.RescaleAction(env, np.float32(-1), np.float32(1)), {"observation"}),
    ],
)
def test_read_env_labels_discards_labels_of_transformed_values(wrap, expected_roles):
    labels = read_env_labels(wrap(gym.make("tf_eddpg.envs:Furuta-v0")))
    assert {key.partition("_")[0] for key in labels} == expected_roles


def test_open_env_pool_labels_real_plant_from_attributes_and_settings():
    plant = CountingPlant(dict.fromkeys((1, 2), lambda: [-1e9]))
    plant.observation_units = ["mm"]
    with (
        open_pool(lambda: create_untimed_env(plant, max_faults=1), observation_names="x") as pool,
        pytest.raises(UserError, match=r"x \(observation\[0\]\) is -1e\+09 mm"),
    ):
        pool.real_plant.reset()


def test_check_float32_precision_names_observation():
    observed_range = ObservedRange(1, [Signal("pressure", "Pa")])
    observed_range.update(np.array([[1e8 + 0.1], [1e8 + 0.6]]))
    with pytest.raises(UserError, match=r"pressure \(observation\[0\]\) varies by 0.5 Pa"):
        observed_range.check_float32_precision()


def test_create_trajectory_figure_uses_labels():
    interface = create_interface(DictEnv, observation_units=",,$x^^$", action_names="force")
    trajectory = Trajectory([np.ones(3)] * 2, [np.zeros(1)], [0.0])
    figure = create_trajectory_figure({"policy": trajectory}, interface)
    figure.draw_without_rendering()
    titles = [axes.get_title("left") for axes in figure.axes]
    assert titles == ["mode", "speed ($x^^$)", "force", "reward"]


def test_read_logs_returns_column_names_as_labels(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("angle (rad),speed,u [V]\n0,0,1\n1,1,1\n")
    contents = read_logs(str(path), LogSpec(columns={"observation": ["angle", "speed"]}))
    assert contents.labels == {
        "observation_names": ["angle", "speed"],
        "observation_units": ["rad", ""],
        "action_units": ["V"],
    }


@pytest.mark.parametrize("sensor_noise", [(0.02,), (0, 0.05)])
def test_apply_wrappers_draws_one_deviation_for_all_observations(sensor_noise):
    rng = create_rng(3, Stream.PERTURBATION)
    expected = rng.uniform(sensor_noise[0], sensor_noise[-1]) * rng.standard_normal(2)
    np.testing.assert_allclose(measure_noise(sensor_noise, "MountainCarContinuous-v0"), expected)


def test_apply_wrappers_adds_noise_to_listed_observations():
    rng = create_rng(3, Stream.PERTURBATION)
    expected = rng.uniform([0.01, 0, 0.1], [0.01, 0, 0.2]) * rng.standard_normal(3)
    np.testing.assert_allclose(measure_noise({0: 0.01, "speed": (0.1, 0.2)}), expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0,0.05", (0, 0.05)),
        ("angle=0.01,speed=[0,0.2]", {"angle": 0.01, "speed": [0, 0.2]}),
        ("1=[0, 1], x[0]=2,arm speed=3", {"1": [0, 1], "x[0]": 2, "arm speed": 3}),
        ('{"a": [1, 2]}', {"a": [1, 2]}),
    ],
)
def test_parse_plants_reads_sensor_noise(text, expected):
    assert parse_plants(Config(), [f"a: --sensor_noise={text}"])["a"].sensor_noise == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a=0,0.2", "in each entry"),
        ("a=1,a=2", "duplicate"),
        ("a=[2,1]", "in that order for 'a'"),
        ("a=-1", "non-negative"),
        ("a=", "no value"),
        ("=1", "names or indices"),
    ],
)
def test_parse_plants_refuses_invalid_sensor_noise(text, cause):
    with pytest.raises(UserError, match=cause):
        parse_plants(Config(), [f"a: --sensor_noise={text}"])


@pytest.fixture
def noisy_run(tmp_path):
    directory = RunDirectory(tmp_path)
    directory.write_manifest(create_interface(), {})
    config = Config(sensor_noise={"speed": (0, 0.2)}, action_units=["N·m"])
    directory.config_path.write_text(format_flags(config), "utf-8")
    return directory


@pytest.mark.parametrize(
    ("changes", "expected_key"),
    [
        ({"action_units": "V"}, "speed"),
        ({"observation_names": "x,y,z"}, "2"),
        ({"observation_names": "x,y,z", "sensor_noise": {"z": (0, 0.2)}}, "2"),
    ],
)
def test_resolve_resumed_config_allows_new_labels(noisy_run, changes, expected_key):
    config = resolve_resumed_config(Config(**changes), noisy_run)
    assert config.sensor_noise == {expected_key: [0, 0.2]}


def test_resolve_resumed_config_refuses_noise_on_other_observation(noisy_run):
    with pytest.raises(UserError, match="other settings: --sensor_noise"):
        resolve_resumed_config(Config(sensor_noise={0: (0, 0.2)}), noisy_run)
