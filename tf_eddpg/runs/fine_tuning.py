"""Reads what a new run inherits from its `--init_from` run."""

import logging
import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from serving.common.errors import UserError
from serving.contract.interface import PolicyInterface
from tf_eddpg.ddpg.policy import ActionRescaler
from tf_eddpg.dynamics.data import PlantData
from tf_eddpg.evaluation.snapshot import PolicySnapshot
from tf_eddpg.runs.directory import RunDirectory
from tf_eddpg.types import TransitionBatch

MAX_PRIOR_STEPS = 5_000

logger = logging.getLogger(__name__)


class FineTuningSource(NamedTuple):
    """`prior_data` is a sample of that run's steps, from which a new model also learns."""

    policy: PolicySnapshot | None = None
    prior_data: PlantData | None = None


def read_fine_tuning_source(
    source: RunDirectory | None, interface: PolicyInterface, is_model_based: bool
) -> FineTuningSource:
    if not source:
        return FineTuningSource()
    stored = source.read_interface()
    if (
        stored.observation_space != interface.observation_space
        or stored.action_size != interface.action_size
    ):
        raise UserError(
            f"cannot start from {source.path}: it has other observation or action spaces"
        )
    policy = source.read_policy()
    return FineTuningSource(policy, _read_prior_data(source, interface) if is_model_based else None)


def _read_prior_data(source: RunDirectory, interface: PolicyInterface) -> PlantData | None:
    stored = source.read_interface()
    stored_period, period = stored.control_period, interface.control_period
    is_comparable = not (stored_period and period) or math.isclose(
        stored_period, period, rel_tol=0.01
    )
    transitions = _read_one_step_transitions(source) if is_comparable else None
    if not transitions:
        logger.info(
            "The model cannot learn from the steps of %s. That needs its checkpoint, --n_step=1 "
            "and the same control period.",
            source.path,
        )
        return None
    stride = len(transitions.rewards) // MAX_PRIOR_STEPS + 1
    sample = transitions.select(np.s_[::stride])
    # Stored actions are relative to the action bounds, which may differ between the runs.
    actions = ActionRescaler(interface).invert(ActionRescaler(stored)(sample.actions))
    logger.info("The model also learns from %d steps of %s.", len(actions), source.path)
    return PlantData(sample._replace(actions=actions), np.zeros(len(actions), bool))


def _read_one_step_transitions(source: RunDirectory) -> TransitionBatch | None:
    """Returns None if the run has no intact checkpoint, or stored n-step transitions."""
    checkpoint, config = None, source.read_config()
    with suppress(UserError):
        checkpoint = source.read_checkpoint()
    if not checkpoint or not (config.model_based or (config.n_step == 1 and config.gamma > 0)):
        return None
    with source.wrap_checkpoint_errors():
        state = checkpoint.state["trainer"]
        if config.model_based:
            return PlantData.from_state_dict(state["data"]).transitions
        stored = TransitionBatch.from_state_dict(
            state["agent"]["replay_buffer"]["storage"]["transitions"]
        )
    return stored._replace(
        rewards=stored.rewards / config.reward_scale, discounts=np.sign(stored.discounts)
    )
