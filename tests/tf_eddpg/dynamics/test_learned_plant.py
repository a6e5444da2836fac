import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from serving.contract.interface import PolicyInterface
from tf_eddpg import UserError
from tf_eddpg.dynamics.data import PlantData
from tf_eddpg.dynamics.ensemble import EnsembleNetwork, EnsembleTrainer
from tf_eddpg.dynamics.env import LearnedPlantEnv, LearnedPlantVectorEnv
from tf_eddpg.dynamics.model import MEMBER_COUNT, call_ensemble
from tf_eddpg.dynamics.simulator import ModelSimulator, list_discrete_groups
from tf_eddpg.dynamics.validation import (
    compute_held_out_error,
    describe_model_error,
    predict_held_out_segments,
)
from tf_eddpg.envs.task import TaskEvaluator, TaskFunctions
from tf_eddpg.types import Dimensions, TransitionBatch

INTERFACE = PolicyInterface(
    observation_space={"type": "Box", "shape": [2], "dtype": "float32"},
    action_shape=[1],
    action_dtype="float32",
    action_low=[0.0],
    action_high=[10.0],
    action_history=0,
    control_period=0.1,
    env="",
    env_kwargs={},
    max_episode_steps=None,
)
NO_DATA = PlantData.create_empty(Dimensions(2, 1))


def create_data(noise=0.0):
    """x' = 0.9 x + 0.3 u beside a constant. The reward is -|x'|, and x' > 0.7 terminates."""
    rng = np.random.default_rng(0)
    positions, actions = rng.uniform(-1, 1, (2, 600))
    next_positions = 0.9 * positions + 0.3 * actions + noise * rng.standard_normal(600)
    constant = np.full(600, 42.0)
    fields = (
        np.column_stack([positions, constant]),
        actions[:, None],
        -np.abs(next_positions),
        next_positions <= 0.7,
        np.column_stack([next_positions, constant]),
    )
    transitions = TransitionBatch(*(field.astype(np.float32) for field in fields))
    return PlantData(transitions, np.ones(600, bool))


@pytest.fixture(scope="module")
def ensemble():
    return EnsembleTrainer(Dimensions(2, 1), 2, (16,), seed=0)


@pytest.fixture(scope="module")
def model(ensemble):
    return ensemble.fit(create_data(), 1_500)


def step_from(model, position, action, functions=None, disagreement_weight=0):
    env = LearnedPlantEnv(
        INTERFACE, TaskEvaluator(functions or TaskFunctions(), INTERFACE), 5, True
    )
    env.simulator = ModelSimulator(model, create_data(), NO_DATA, INTERFACE, disagreement_weight)
    env.simulator.all_observations = np.float32([[position, 42]])
    env.reset(seed=0)
    return env.step(np.float32([action]))


def test_call_ensemble_matches_keras_network():
    network, rng = EnsembleNetwork(3, (5, 4), 2), np.random.default_rng(0)
    network.set_weights([rng.normal(size=weight.shape) for weight in network.weights])
    inputs = rng.normal(size=(7, 3)).astype(np.float32)
    expected = network(np.stack([inputs] * MEMBER_COUNT))
    assert_allclose(call_ensemble(network.get_ordered_weights(), inputs), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("position", "action", "expected_position", "expected_terminated"),
    [(0.5, 0, 0.15, False), (-0.5, 5, -0.45, False), (0.8, 10, 1.02, True)],
)
def test_step_predicts_observation_reward_and_termination(
    model, position, action, expected_position, expected_terminated
):
    observation, reward, terminated, truncated, _ = step_from(model, position, action)
    assert observation[0] == pytest.approx(expected_position, abs=0.02)
    assert observation[1] == 42
    assert reward == pytest.approx(-abs(expected_position), abs=0.05)
    assert (terminated, truncated) == (expected_terminated, False)


def test_vector_env_steps_subset_exactly_as_whole_batch(model):
    task = TaskEvaluator(TaskFunctions(), INTERFACE)
    envs = [LearnedPlantEnv(INTERFACE, task, 5, True) for _ in range(6)]
    for env in envs:
        env.simulator = ModelSimulator(model, create_data(), NO_DATA, INTERFACE, 1)
    vector_env, actions = LearnedPlantVectorEnv(envs), np.float32(np.c_[:6])
    vector_env.reset(range(6), range(6))
    whole = vector_env.step(range(6), actions)
    vector_env.reset([4], [4])
    subset = vector_env.step([4], actions[4:5])
    assert_array_equal(subset.observations[0], whole.observations[4])
    assert subset.rewards[0] == whole.rewards[4]
    envs[4].reset(seed=4)
    assert_allclose(envs[4].step(actions[4])[0], whole.observations[4], atol=1e-5)


def test_step_prefers_user_functions(model):
    functions = TaskFunctions(lambda old, action, new: old[0] + action[0], lambda *_: True)
    assert step_from(model, 0.5, 2, functions)[1:3] == (2.5, True)


def test_step_refuses_reward_that_is_not_finite(model):
    with pytest.raises(UserError, match="--reward_function returned nan"):
        step_from(model, 0.5, 2, TaskFunctions(lambda *_: np.nan))


def test_step_penalizes_disagreement_more_outside_data(model):
    functions = TaskFunctions(lambda *_: 0.0)
    inside, outside = (step_from(model, x, 5, functions, 1)[1] for x in (0.1, 3))
    assert outside < 3 * inside < 0


def test_predict_held_out_segments_stops_at_episode_end(model):
    segment = predict_held_out_segments(model, create_data())[0]
    assert segment.measured.shape == (2, 2)
    assert_allclose(segment.predicted, segment.measured, atol=0.02)


@pytest.mark.parametrize(("noise", "is_trusted"), [(0, True), (0.3, False)])
def test_describe_model_error_distrusts_unpredictable_plant(ensemble, noise, is_trusted):
    data = create_data(noise)
    description = describe_model_error(compute_held_out_error(ensemble.fit(data, 500), data))
    assert ("too poor to trust" not in description) == is_trusted


def test_fit_extends_few_steps_with_prior_data_of_other_gain(ensemble):
    prior = create_data()
    transitions = prior.transitions.select(np.abs(prior.transitions.observations[:, 0]) < 0.3)
    transitions.next_observations[:, 0] -= 0.1 * transitions.actions[:, 0]  # a gain of 0.2
    data = PlantData(transitions, np.ones(len(transitions.rewards), bool))
    model = ensemble.fit(data, 1_500, prior)
    changes = model.predict_standardized_changes(np.float32([[0, 42], [0.9, 42]]), np.c_[[1, 0]])
    assert_allclose(model.scales.changes.restore(changes)[..., 0], [[0.2, -0.09]] * 3, atol=0.02)


def test_list_discrete_groups_finds_one_hot_vectors_and_bits():
    spaces = gym.spaces
    space = spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Discrete(3), spaces.MultiBinary(2)])
    assert list_discrete_groups(space) == [slice(2, 5), slice(5, 6), slice(6, 7)]
