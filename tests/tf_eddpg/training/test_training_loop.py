import gc
import time
import weakref

import numpy as np
import pytest
import tensorflow as tf
from helpers import FakeEnv
from numpy.testing import assert_array_equal
from training_helpers import TRAINING_CONFIG, open_trainer, train_actor_vector

from tf_eddpg import UserError, train_policy
from tf_eddpg.ddpg.learner import Learner
from tf_eddpg.training import agent as agent_module
from tf_eddpg.training.collector import Collector


@pytest.fixture(scope="module")
def reference_vector():
    return train_actor_vector(TRAINING_CONFIG)


@pytest.mark.parametrize("algorithm", ["ddpg", "eddpg"])
@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize(("terminate_at", "expected"), [(None, 2.0), (2, 1.5)])
def test_train_bootstraps_across_truncations_but_not_terminations(
    algorithm, n_step, terminate_at, expected
):
    config = TRAINING_CONFIG.replace(gamma=0.5, total_steps=1500, max_episode_steps=2, eval_every=0)

    def create_env():
        return FakeEnv(
            episode_steps=terminate_at, get_observation=lambda env: np.float32([env.step_count % 2])
        )

    with open_trainer(config.replace(algorithm=algorithm, n_step=n_step), create_env) as trainer:
        trainer.train()
        assert trainer.agent.predict_returns(np.float32([[0]])) == pytest.approx(expected, rel=0.03)
        assert trainer.agent.learner.compiled_update.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("eval_every", [0, 70])
def test_train_is_independent_of_evaluations(reference_vector, eval_every):
    assert_array_equal(
        train_actor_vector(TRAINING_CONFIG.replace(eval_every=eval_every)), reference_vector
    )


@pytest.mark.parametrize(("owner", "name"), [(Learner, "update"), (Collector, "collect")])
def test_train_is_independent_of_thread_timing(reference_vector, owner, name, monkeypatch):
    method = getattr(owner, name)

    def call_after_delay(*arguments):
        time.sleep(0.05)
        return method(*arguments)

    monkeypatch.setattr(owner, name, call_after_delay)
    assert_array_equal(train_actor_vector(TRAINING_CONFIG), reference_vector)


def test_train_with_zero_pool_shares_equals_ddpg(reference_vector):
    ddpg_vector = train_actor_vector(TRAINING_CONFIG.replace(algorithm="ddpg"))
    eddpg_vector = train_actor_vector(TRAINING_CONFIG.replace(diversity_share=0, error_share=0))
    assert_array_equal(eddpg_vector, ddpg_vector)
    assert not np.array_equal(ddpg_vector, reference_vector)


@pytest.mark.parametrize(("updates_per_step", "expected"), [(0.5, 100), (1, 200), (3, 600)])
def test_get_best_policy_includes_every_update(updates_per_step, expected):
    with open_trainer(
        TRAINING_CONFIG.replace(eval_every=0, updates_per_step=updates_per_step)
    ) as trainer:
        trainer.train()
        saved_kernel = trainer.get_best_policy().actor_weights[0]
        state = trainer.agent.state_dict()
    assert state["learner"]["actor"]["adam_step"] == state["updates"] == expected
    assert_array_equal(saved_kernel, state["last_block"]["actor"][0])
    assert not np.array_equal(saved_kernel, state["behavior_actor"][0])


def test_learner_consumes_output_of_dataset(monkeypatch):
    create_dataset, update = agent_module.create_training_dataset, Learner.update
    received_rewards = []

    @tf.autograph.experimental.do_not_convert
    def overwrite_rewards(block):
        transitions = block.normalized_transitions
        rewards = tf.fill(transitions.rewards.shape, 7.0)
        return block._replace(normalized_transitions=transitions._replace(rewards=rewards))

    def record_update(learner, block, *arguments):
        received_rewards.append(block.transitions.rewards)
        return update(learner, block, *arguments)

    monkeypatch.setattr(
        agent_module,
        "create_training_dataset",
        lambda *arguments: create_dataset(*arguments).map(overwrite_rewards),
    )
    monkeypatch.setattr(Learner, "update", record_update)
    train_actor_vector(TRAINING_CONFIG)
    assert_array_equal(received_rewards, np.full((4, 50, 16), 7))


@pytest.mark.parametrize("algorithm", ["ddpg", "eddpg"])
def test_agent_and_replay_buffer_are_collected_after_run(algorithm):
    with open_trainer(TRAINING_CONFIG.replace(algorithm=algorithm)) as trainer:
        gc.collect()  # the dataset's callbacks must survive a collection during the run
        trainer.train()
    references = [weakref.ref(trainer.agent), weakref.ref(trainer.agent.replay_buffer)]
    del trainer
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_train_policy_raises_on_non_finite_loss():
    config = TRAINING_CONFIG.replace(normalize_observations=False, critic_lr=1, actor_lr=1)
    with pytest.raises(UserError, match=r"critic loss is (inf|nan) by update \d+"):
        train_policy(
            config,
            env=lambda: FakeEnv(episode_steps=3, get_observation=lambda _: np.float32([5e17])),
        )


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"hidden_sizes": (4096,) * 5}, "--hidden_sizes makes"),
        ({"critic_hidden_sizes": (4096,) * 5}, "--critic_hidden_sizes makes"),
        ({"batch_size": 65_536, "block_size": 1_000}, "--batch_size makes a block"),
        ({"replay_size": 10**13}, "--replay_size needs"),
    ],
)
def test_train_policy_rejects_sizes_that_exhaust_memory(settings, expected):
    with pytest.raises(UserError, match=expected):
        train_policy(TRAINING_CONFIG, **settings)
