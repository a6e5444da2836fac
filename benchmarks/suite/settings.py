"""The flags of the suite's sections."""

from dataclasses import dataclass

from serving.common.settings import Settings, setting
from tf_eddpg.config.config import MAX_SEED


@dataclass(frozen=True)
class SuiteSettings(Settings):
    task: tuple[str, ...] = setting(
        (), "A task's name, or tuning, held_out, third_party or all.", section="Suite"
    )
    study_dir: str = setting("studies/suite", "The directory of stored results.", path=True)
    workers: int = setting(0, "Worker processes; 0 is one per CPU core.", low=0, high=1_024)
    stored_only: bool = setting(False, "Train nothing, and report only the stored runs.")


@dataclass(frozen=True)
class ReferenceSettings(Settings):
    long_run: bool = setting(
        False,
        "Also train the long runs: for the tasks that need one, and for any of the suite's own "
        "plants that --task names.",
    )


@dataclass(frozen=True)
class SeedSettings(Settings):
    seeds: int = setting(3, "Runs per task, with consecutive seeds from --seed.", low=1, high=1_000)


@dataclass(frozen=True)
class ScoreSettings(SeedSettings):
    seed: int = setting(0, "The first seed.", low=0, high=MAX_SEED)


@dataclass(frozen=True)
class CompareSettings(SeedSettings):
    arm: tuple[str, ...] = setting((), "An arm, as 'name: --flag=value ...'.")
    coarse: bool = setting(
        False, "Evaluate 10 episodes every 2,000 steps, instead of 20 every 1,000."
    )
