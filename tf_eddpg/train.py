"""Trains a policy with E-DDPG. Rerun with the same --run_dir to resume.

Usage: python -m tf_eddpg.train --flagfile=pendulum.flags
"""

from typing import TYPE_CHECKING

from serving.common.command import quote_argument, run_command
from tf_eddpg.config import FLAGFILES, Config

if TYPE_CHECKING:
    from tf_eddpg.api import Run


def main(config: Config) -> None:
    from tf_eddpg.api import train_policy
    from tf_eddpg.ddpg.runtime import hide_gpus
    from tf_eddpg.dynamics.validation import describe_model_error
    from tf_eddpg.evaluation.diagnostics import RISING_SCORE
    from tf_eddpg.evaluation.snapshot import UNTRAINED_MESSAGE
    from tf_eddpg.reporting.tables import format_diagnostics

    if config.device == "cpu":
        hide_gpus()
    run = train_policy(config)
    summary, stop_return = run.summary, run.config.stop_return
    print(f"Trained for {summary['steps']:,} steps in {summary['seconds']:.1f} s.")
    if summary["best_return"] is not None:
        print(f"Best return: {summary['best_return']:.2f}, at step {summary['best_steps']:,}.")
        if measurements := format_diagnostics(summary.get("diagnostics") or {}):
            print(f"Best policy: {measurements}.")
        if stop_return is not None and summary["best_return"] >= stop_return:
            print(
                "The model's estimate of the return has reached --stop_return."
                if run.config.model_based
                else "The run has reached --stop_return. To train further, use --init_from."
            )
    if run.config.model_based:
        print("Returns are the model's estimates.", describe_model_error(summary["model_error"]))
        if (plot_path := run.path / "model.png").is_file():
            print(f"Its predictions are plotted in {plot_path}.")
    if not summary["is_trained"]:
        print(UNTRAINED_MESSAGE)
    for key, message in summary.get("warnings", {}).items():
        print(message)
        if key == RISING_SCORE:
            print(f"Extend it: {format_extension_command(run)}")
    print(f"Next: python -m export --run_dir={quote_argument(run.path)}")


def format_extension_command(run: Run) -> str:
    """Returns the command that resumes `run` with twice its step and episode limits."""
    from serving.contract.environments import requires_import
    from tf_eddpg.runs.resume import FUNCTION_SETTINGS

    config = run.config
    flags: dict[str, object] = {"run_dir": run.path, "total_steps": 2 * config.total_steps}
    if config.total_episodes:
        flags["total_episodes"] = 2 * config.total_episodes
    if requires_import(config.env):  # a resumed run imports no module that only its files name
        flags["env"] = config.env
    for name in ("port", "plant", "tick_log", *FUNCTION_SETTINGS):  # these are not inherited
        if value := getattr(config, name):
            flags[name] = value
    arguments = (f"--{name}={quote_argument(value)}" for name, value in flags.items())
    return f"python -m tf_eddpg.train {' '.join(arguments)}"


if __name__ == "__main__":
    run_command(__doc__, [Config], main, FLAGFILES)
