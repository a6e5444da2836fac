"""The settings of a study, and those that it shares with `tf_eddpg.tune`."""

import re
from dataclasses import dataclass

from serving.common.errors import SettingError
from serving.common.settings import Settings, setting


@dataclass(frozen=True)
class RunnerSettings(Settings):
    """Where trials run, and where their results are stored."""

    study_dir: str = setting(
        "",
        "The study directory, whose results a rerun reuses. By default studies/ENV.",
        path=True,
        section="Trials",
    )
    seeds: int = setting(
        5, "Runs per config, with consecutive seeds from --seed.", low=1, high=10_000
    )
    workers: int = setting(0, "Local worker processes; 0 is one per CPU core.", low=0, high=1_024)
    scheduler: str = setting("", "The address of a Dask scheduler to use instead of local workers.")


def check_study_name(study_name: str) -> None:
    """Raises SettingError unless `study_name` is a portable file name."""
    if not re.fullmatch(r"\w[\w .-]{0,99}", study_name):
        raise SettingError("study_name", f"must be a plain file name, not {study_name!r:.60}")


@dataclass(frozen=True)
class StudySettings(Settings):
    """The arms of a study, and the thresholds of its report."""

    validators = (check_study_name,)

    arm: tuple[str, ...] = setting(
        (), "An arm, as 'name: --flag=value ...'. By default DDPG and E-DDPG.", section="Study"
    )
    study_name: str = setting("study", "The base name of the table and plot files.")
    solved_return: float | None = setting(
        None, "The mean return at which an evaluation counts as solved."
    )
    converged_return: float | None = setting(
        None, "An arm has converged once its smoothed mean learning curve stays above this return."
    )
