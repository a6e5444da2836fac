"""Runs the controller against the simulated rig with noisy sensors, and counts faults by status.

The exit status is 1 if the controller stops early or rejects a reading as invalid. Missing and
late readings are reported too; they result from --garble and from the load on the machine.

Usage: python -m benchmarks.rig_soak --seconds=600 --model=actor.onnx
"""

import subprocess
import sys
from dataclasses import dataclass

from benchmarks.common import REPOSITORY_ROOT
from serving import Policy, UserError, run_controller
from serving.common.command import run_command
from serving.common.settings import Settings, setting
from serving.control.tick import TickStatus

MODEL_PATH = REPOSITORY_ROOT / "tests" / "stored" / "actor_v1.onnx"


@dataclass(frozen=True)
class SoakSettings(Settings):
    model: str = setting(str(MODEL_PATH), "A Pendulum-v1 policy.", path=True)
    seconds: float = setting(600.0, "The duration of the run.", low=1)
    sensor_noise: float = setting(0.05, "The standard deviation of the rig's noise.", low=0)
    garble: float = setting(0.0, "The fraction of corrupt replies.", low=0, high=1)


def main(settings: SoakSettings) -> None:
    policy = Policy(settings.model)
    period = policy.interface.control_period
    if period is None:
        raise UserError(f"{settings.model} records no control period")
    rig_command = [
        *(sys.executable, "-m", "serving.rig"),
        f"--sensor_noise={settings.sensor_noise}",
        f"--garble={settings.garble}",
        "--status_every=1e9",  # unread status lines would fill the pipe and block the rig
    ]
    with subprocess.Popen(rig_command, stdout=subprocess.PIPE, text=True) as rig:
        try:
            port = rig.stdout.readline().strip()
            if not port:
                raise UserError("the rig did not start")
            report = run_controller(policy, port=port, steps=round(settings.seconds / period))
        finally:
            rig.terminate()

    print(report)
    for status in TickStatus:
        if status is not TickStatus.OK:
            print(f"{status}: {report.faults_by_status[status]}")
    if invalid_count := report.faults_by_status[TickStatus.INVALID]:
        raise UserError(f"{invalid_count} readings of a healthy rig were rejected as invalid")


if __name__ == "__main__":
    run_command(__doc__, [SoakSettings], main)
