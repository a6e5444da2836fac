"""Trains each arm on several seeds, and writes a table and learning curves.

Usage: python -m tf_eddpg.study --flagfile=paper_pendulum_study.flags

Training flags set the base config that each arm changes. A rerun trains only the trials whose
results are missing, failed or stale.
"""

from serving.common.command import run_command
from serving.common.errors import UserError
from tf_eddpg.config import FLAGFILES, Config
from tf_eddpg.study.settings import RunnerSettings, StudySettings

DEFAULT_ARMS = ("DDPG: --algorithm=ddpg", "E-DDPG: --algorithm=eddpg")


def main(study: StudySettings, runner_settings: RunnerSettings, base: Config) -> None:
    """Runs the study and prints its table. Raises UserError if any trial failed."""
    from tf_eddpg.study.runner import check_arms, open_runner

    arms = base.parse_variants(study.arm or DEFAULT_ARMS)
    check_arms(arms)
    with open_runner(base, runner_settings) as runner:
        results = runner.run(arms)

    from tf_eddpg.study.metrics import create_arms
    from tf_eddpg.study.report import write_report

    print(write_report(create_arms(results), study, runner.directory))
    print(f"Wrote {runner.directory / study.study_name}.md, .csv and .png")
    if failure_count := sum(bool(trial.error) for arm in results.values() for trial in arm):
        raise UserError(f"{failure_count} runs failed, and count as unsolved; a rerun retries them")


if __name__ == "__main__":
    run_command(__doc__, [StudySettings, RunnerSettings, Config], main, FLAGFILES)
