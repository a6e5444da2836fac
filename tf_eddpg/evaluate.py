"""Scores a run's best policy, and shows what it learned.

Usage: python -m tf_eddpg.evaluate [--run_dir=DIR] [--baseline=module:Class] [--trajectory=FILE]
"""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from serving.common.command import run_command
from serving.common.settings import Settings, setting
from tf_eddpg.config import FLAGFILES, MAX_SEED, Config
from tf_eddpg.config.views import PlantConfig

if TYPE_CHECKING:
    from tf_eddpg.evaluation.rollout import Score
    from tf_eddpg.runs.saved_policy import SavedPolicy

POLICY_NAME = "policy"


@dataclass(frozen=True)
class EvaluateSettings(Settings):
    run_dir: str = setting("", "The run directory. By default the run trained last.", path=True)
    env: str = setting("", "Score on this environment instead of the run's own.")
    env_kwargs: dict[str, Any] = setting({}, "Changes the environment's constructor arguments.")
    max_episode_steps: int | None = setting(None, "Replaces the run's time limit.", low=1)
    episodes: int = setting(100, "Episodes to score.", low=1, high=100_000)
    seed: int = setting(10_000, "Episode i is reset with seed + i.", low=0, high=MAX_SEED)
    gif: str = setting("", "Record the first episode to this file.", path=True)
    maps: str = setting("", "Draw policy, value and pools to this PNG (2-D plants).", path=True)
    trajectory: str = setting(
        "", "Plot the first episode's observations and actions to this PNG.", path=True
    )
    baseline: tuple[str, ...] = setting(
        (),
        "Also score this controller: module:Class or path/file.py:Class, with reset() and "
        "act(observation). Repeat it for several.",
    )
    plant: tuple[str, ...] = setting(
        (),
        "Score on a perturbed plant: 'name: --action_delay=1 --sensor_noise=0.02 "
        "--randomize=m=1.2'. Repeat it for a table; --flagfile=ten_plants.flags has one.",
    )


def main(settings: EvaluateSettings) -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    from tf_eddpg.api import load_policy
    from tf_eddpg.ddpg.runtime import hide_gpus
    from tf_eddpg.evaluation.baseline import load_baseline
    from tf_eddpg.evaluation.robustness import parse_plants
    from tf_eddpg.evaluation.snapshot import UNTRAINED_MESSAGE
    from tf_eddpg.reporting.tables import format_score_table

    hide_gpus()
    base = Config(env_kwargs=settings.env_kwargs, max_episode_steps=settings.max_episode_steps)
    nominal_plant, plants = base.select(PlantConfig), parse_plants(base, settings.plant)
    policy = load_policy(settings.run_dir, settings.env)
    seeds = range(settings.seed, settings.seed + settings.episodes)
    if not policy.snapshot.is_trained:
        print(UNTRAINED_MESSAGE)
    baselines = {name: load_baseline(name, policy.interface) for name in settings.baseline}
    controllers = {POLICY_NAME: None, **baselines}
    scores = {
        plant_name: {name: policy.score(seeds, plant, controllers[name]) for name in controllers}
        for plant_name, plant in (plants or {"nominal": nominal_plant}).items()
    }
    if plants or baselines:
        print(format_score_table(scores))
    else:
        _print_score(scores["nominal"][POLICY_NAME])
    _print_warnings(policy, {name: scores[name][POLICY_NAME] for name in scores})
    if settings.trajectory:
        from tf_eddpg.reporting.trajectories import draw_trajectories

        trajectories = {
            name: policy.record_trajectory(settings.seed, nominal_plant, baseline)
            for name, baseline in controllers.items()
        }
        draw_trajectories(trajectories, policy.interface, Path(settings.trajectory))
        print(f"Wrote {settings.trajectory}")
    if settings.gif:
        policy.record_gif(Path(settings.gif), settings.seed, nominal_plant)
        print(f"Wrote {settings.gif}")
    if settings.maps:
        from tf_eddpg.reporting.maps import draw_maps

        draw_maps(policy, Path(settings.maps))
        print(f"Wrote {settings.maps}")


def _print_score(score: Score) -> None:
    from tf_eddpg.reporting.tables import format_diagnostics

    upright = "" if math.isnan(score.upright) else f", upright {score.upright:.0%}"
    print(f"mean return: {score.mean_return:.2f} ({len(score.returns)} episodes)")
    print(f"standard deviation {score.returns.std():.2f}, chatter {score.chatter:.3f}{upright}")
    print(format_diagnostics(asdict(score.diagnostics)))


def _print_warnings(policy: SavedPolicy, scores_by_plant: Mapping[str, Score]) -> None:
    """Prints each kind of warning once, with the figures of the first plant that has it."""
    messages_by_key: dict[str, dict[str, str]] = {}
    for plant_name, score in scores_by_plant.items():
        for key, message in policy.get_warnings(score.diagnostics).items():
            messages_by_key.setdefault(key, {})[plant_name] = message
    for messages in messages_by_key.values():
        first_name, *other_names = messages
        others = f" (also {', '.join(other_names)})" if other_names else ""
        prefix = f"On {first_name}{others}: " if len(scores_by_plant) > 1 else ""
        print(prefix + messages[first_name])


if __name__ == "__main__":
    run_command(__doc__, [EvaluateSettings], main, FLAGFILES)
