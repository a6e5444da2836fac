"""Exports a run's best policy as one verified ONNX file, or as verified C sources.

Usage: python -m export [--run_dir=DIR] [--output=actor.onnx | --output=DIR/actor.c]
"""

from dataclasses import dataclass

from serving.common.command import quote_argument, run_command
from serving.common.settings import Settings, setting
from serving.control.settings import AUTOMATIC_LIMIT, OBSERVATION_HIGH_HELP, OBSERVATION_LOW_HELP


@dataclass(frozen=True)
class ExportSettings(Settings):
    run_dir: str = setting("", "The run directory. By default the run trained last.", path=True)
    output: str = setting(
        "actor.onnx",
        "The file to write. A .c file gets a header and a self-test beside it.",
        path=True,
    )
    env: str = setting("", "Also check that the policy fits the spaces of this environment.")
    safe_action: tuple[float, ...] = setting(
        (),
        "The action on any fault. The default is zero; action bounds that exclude zero require a "
        "value.",
        low=-1e30,
        high=1e30,
        section="Limits compiled into C output",
    )
    max_change: tuple[float, ...] = setting(
        (), "The maximum change of the action per call, in the plant's units.", above=0
    )
    observation_low: str = setting(AUTOMATIC_LIMIT, OBSERVATION_LOW_HELP)
    observation_high: str = setting(AUTOMATIC_LIMIT, OBSERVATION_HIGH_HELP)


def main(settings: ExportSettings) -> None:
    from export.exporter import export_policy
    from serving.contract.environments import requires_import
    from serving.contract.interface import LOG_PERIOD_SOURCE
    from tf_eddpg.ddpg.runtime import hide_gpus

    hide_gpus()
    result = export_policy(
        settings.run_dir,
        settings.output,
        settings.env,
        safe_action=settings.safe_action,
        max_change=settings.max_change,
        observation_low=settings.observation_low,
        observation_high=settings.observation_high,
    )
    print(result)
    if result.c_export:
        print(f"Next: add these files to your firmware; {result.c_export.paths[1]} has the API.")
        return
    interface = result.interface
    is_from_logs = interface.control_period_source == LOG_PERIOD_SOURCE and not interface.env
    if (interface.is_from_real_plant or is_from_logs) and not settings.env:
        print(f"Next: python -m serving --model={quote_argument(result.path)} --port=PORT")
        return
    recorded_env = interface.env
    env = settings.env or (recorded_env if requires_import(recorded_env) else "")
    env_flag = f" --env={quote_argument(env)}" if env else ""
    print(f"Next: python -m serving --model={quote_argument(result.path)}{env_flag}")


if __name__ == "__main__":
    run_command(__doc__, [ExportSettings], main)
