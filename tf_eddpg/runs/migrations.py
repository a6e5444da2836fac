"""Converts the policies and checkpoints of run format 1 to the current format, in memory.

Format 1 packed a transition into one row: observation, action, reward, discount, next observation.
Its "scaling" arrays held an offset, a gain and a limit for each column of such a row.
"""

import csv
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from serving.contract.interface import PolicyInterface
from serving.contract.spaces import Array
from tf_eddpg.config import Config
from tf_eddpg.types import TRANSITION_KEYS, StateDict

NETWORK_KEYS = ("online", "target", "adam_m", "adam_v", "adam_step")
NOISY_REWARD_SHARE = 0.5  # above it, format 1 used its reward model
EPISODE_COLUMNS = ("episode", "steps", "length", "return")
EVALUATION_COLUMNS = (
    *("steps", "episodes", "mean_return", "std_return", "chatter", "merit"),
    *("discounted_return", "predicted_return", "seconds"),
)


def is_format_1_policy(state: StateDict) -> bool:
    """Such a policy has no observed range. Its run's checkpoint gives the best estimate."""
    return "networks" in state


def migrate_policy(state: StateDict, interface: PolicyInterface, config: Config) -> StateDict:
    if not is_format_1_policy(state):
        return state
    actor, *critics = state["networks"]
    first_update_step = config.warmup_steps + config.updates_per_block / config.updates_per_step
    return {
        "actor": actor,
        "critics": critics,
        "normalization": _convert_scaling(state["scaling"], interface),
        "normalizer": _convert_scaler(state["scaler"]),
        "visited_observations": state["visited"],
        "observed_range": _get_range(state["visited"], interface),
        "steps": state["steps"],
        "is_trained": config.is_fine_tuning or state["steps"] >= first_update_step - 1e-6,
        "evaluation": state["evaluation"],
    }


def migrate_checkpoint(
    state: StateDict, interface: PolicyInterface, config: Config, run_path: Path
) -> StateDict:
    if "log_lengths" not in state:
        return state
    trainer, lengths = state["trainer"], state["log_lengths"]
    agent, step_count = trainer["agent"], trainer["collector"]["steps"]
    return {
        "trainer": {
            "agent": _convert_agent(agent, interface, config),
            "collector": _convert_collector(trainer, interface),
            "evaluator": {
                "history": trainer["evaluations"],
                "best": trainer["best"] and migrate_policy(trainer["best"], interface, config),
                "seconds": trainer["evaluation_seconds"],
            },
            "next_evaluation": trainer["_next_evaluation"],
            "next_report": trainer["_next_report"],
        },
        "metrics": {
            "episodes": _read_csv_log(run_path / "episodes.csv", EPISODE_COLUMNS, step_count),
            "evaluations": _read_csv_log(
                run_path / "evaluations.csv", EVALUATION_COLUMNS, step_count
            ),
            "event_bytes": lengths["tensorboard/events.out.tfevents.0"],
            "recent_returns": state["recent_returns"],
        },
        "env_fingerprint": None,
        "seconds": state["seconds"],
        "checkpoint_seconds": state["checkpoint_seconds"],
    }


def _convert_agent(agent: StateDict, interface: PolicyInterface, config: Config) -> StateDict:
    actor, *critics = (
        dict(zip(NETWORK_KEYS, values, strict=True)) for values in agent["learner"]["networks"]
    )
    last_block = None
    if block := agent["_last_block"]:
        rows, ids, high_error_count = block["draw"]
        last_block = {
            "transitions": _split_rows(rows, interface),
            "ids": ids,
            "high_error_count": high_error_count,
            "normalization": _convert_scaling(block["scaling"], interface),
            "td_errors": block["td_errors"],
            "actor_loss": block["losses"]["actor"],
            "actor": block["weights"],
        }
    behavior_actor, behavior_scaling = agent["explorer"]
    return {
        "last_block": last_block,
        "learner": {"actor": actor, "critics": critics},
        "replay_buffer": _convert_replay(agent["replay"], interface, config),
        "normalizer": _convert_scaler(agent["scaler"]),
        "normalized_count": agent["_scaled"],
        "behavior_actor": behavior_actor,
        "averaged_actor": behavior_actor,
        "behavior_normalization": _convert_scaling(behavior_scaling, interface),
        "noise_rng": agent["_rng"],
        "updates": agent["updates"],
        "is_pretrained": config.is_fine_tuning,
        "losses": agent["losses"],
        "replay_seconds": agent["upkeep_seconds"],
    }


def _convert_replay(replay: StateDict, interface: PolicyInterface, config: Config) -> StateDict:
    raw, model = replay["raw"], replay["reward_model"]
    stored = _split_rows(raw["rows"], interface)
    converted = {
        "storage": {
            "insert_count": raw["added"],
            "transitions": stored,
            "episode_ends": raw["ended"],
        },
        "reward_model": {},
        "rng": replay["_rng"],
        "next_refresh": replay["_next_refresh"],
    }
    if model["noise_share"] > NOISY_REWARD_SHARE and config.expected_rewards != "none":
        converted["reward_model"] = {
            "normalization": _convert_scaling(model["_scaling"], interface),
            "coefficients": model["_coefficients"],
            "reward_range": np.array(model["_range"], np.float32),
        }
    for name in {"diversity", "high_error"} & replay.keys():
        pool = replay[name]
        converted[name] = {"ids": pool["ids"], "transitions": _split_rows(pool["rows"], interface)}
        if config.expected_rewards == "none":  # undoes estimates that the user did not ask for
            is_stored = pool["ids"] >= raw["added"] - len(raw["rows"])
            paid_rewards = stored["rewards"][pool["ids"][is_stored] % len(raw["rows"])]
            converted[name]["transitions"]["rewards"][is_stored] = paid_rewards
    if "diversity" in replay:
        converted["diversity"]["reward_windows"] = replay["diversity"]["_windows"]
        converted["diversity"]["first_unseen_id"] = replay["diversity"]["_considered"]
        converted["high_error"]["threshold"] = replay["high_error"]["threshold"]
    return converted


def _convert_collector(trainer: StateDict, interface: PolicyInterface) -> StateDict:
    collector = trainer["collector"]
    observations = collector["_outcomes"][:, : interface.input_size]
    return {
        "steps": collector["steps"],
        "episodes": collector["episodes"],
        "max_episode_length": 0,
        "reward_signal": {"remaining_count": 0, "references": []},
        "episode_indices": collector["_begun"],
        "open_episodes": [
            {"env_index": index, "actions": actions, "observation": observations[index]}
            for index, actions in enumerate(collector["actions"])
            if len(actions)
        ],
        "reference_episodes": {},
        "n_step": {
            "transitions": _split_rows(collector["_pending"], interface),
            "episode_ends": collector["_pending_ended"],
        },
        "observed_range": {
            "bounds": _get_range(_collect_inputs(trainer, interface), interface),
            "is_rounded": np.zeros(interface.observation_size, bool),
        },
    }


def _collect_inputs(trainer: StateDict, interface: PolicyInterface) -> Array:
    """Returns every actor input in a checkpoint, including those evicted from the ring buffer."""
    replay, size = trainer["agent"]["replay"], interface.input_size
    pools = [replay[name]["rows"] for name in ("raw", "diversity", "high_error") if name in replay]
    inputs = [part for rows in pools for part in (rows[:, :size], rows[:, -size:])]
    return np.vstack([*inputs, trainer["best"]["visited"]] if trainer["best"] else inputs)


def _split_rows(rows: Array, interface: PolicyInterface) -> StateDict:
    boundaries = np.cumsum([interface.input_size, interface.action_size, 1, 1])
    fields = np.split(rows, boundaries, axis=-1)
    fields[2], fields[3] = fields[2][..., 0], fields[3][..., 0]
    return {key: field.copy() for key, field in zip(TRANSITION_KEYS, fields, strict=True)}


def _convert_scaling(scaling: Array, interface: PolicyInterface) -> StateDict:
    offsets, gains, limits = scaling
    reward_column = interface.input_size + interface.action_size
    return {
        "observation_mean": offsets[: interface.input_size],
        "observation_scale": gains[: interface.input_size],
        "observation_clip": limits[0],
        "reward_scale": gains[reward_column] if reward_column < len(gains) else 1.0,
    }


def _convert_scaler(scaler: StateDict) -> StateDict:
    return {
        "count": scaler["count"],
        "mean": scaler["mean"],
        "variance": scaler["mean_square_deviation"],
        "reward_mean_square": scaler["mean_square_reward"],
        "return_range": np.array([np.inf, -np.inf]),
    }


def _get_range(rows: Array, interface: PolicyInterface) -> Array:
    observations = rows[:, : interface.observation_size].astype(float)
    return np.array([observations.min(0, initial=np.inf), observations.max(0, initial=-np.inf)])


def _read_csv_log(path: Path, columns: tuple[str, ...], step_count: int) -> Array:
    """Returns the rows up to `step_count`, of a file that a spreadsheet may have saved again.

    Added columns and rows without numbers are omitted. `CsvLog` keeps a copy of such a file.
    """
    lines = path.read_text("utf-8-sig", "replace").splitlines() if path.is_file() else []
    separator = re.search("[,;\t]", lines[0]) if lines else None
    body = []
    for row in csv.DictReader(lines, delimiter=separator[0] if separator else ",", restval=""):
        with suppress(KeyError, ValueError):
            cells = [row[name].replace(",", ".") for name in columns]
            values = dict(zip(columns, map(float, cells), strict=True))
            if values["steps"] <= step_count:
                body.append(",".join(cells) + "\n")
    return np.frombuffer("".join(body).encode(), np.uint8)
