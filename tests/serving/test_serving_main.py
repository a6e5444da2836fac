import signal

import pytest
from helpers import FORMAT_1_MODEL, start_python, wait_for_exit, wait_until

from tests.serving.serving_helpers import requires_posix, write_pendulum_model

PLANT_SOURCE = """
from pathlib import Path

class FileLoggingPlant:
    def read(self):
        return [0.98, 0.2, 0.0]

    def write(self, action):
        with Path(__file__).with_name("actions.txt").open("a") as file:
            print(action[0], file=file)

    def close(self):
        pass
"""


@pytest.fixture
def plant_flag(tmp_path):
    (tmp_path / "my_plant.py").write_text(PLANT_SOURCE)
    return f"--plant={tmp_path / 'my_plant.py'}:FileLoggingPlant"


@requires_posix
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGTSTP"])
def test_main_sends_safe_action_on_signal(tmp_path, plant_flag, signal_name):
    actions_path, number = tmp_path / "actions.txt", getattr(signal, signal_name)
    flags = f"--model={write_pendulum_model(tmp_path)}", plant_flag, "--period=600"
    with start_python("-m", "serving", *flags) as controller:
        wait_until(lambda: actions_path.exists() and "-" in actions_path.read_text())
        controller.send_signal(number)
        result = wait_for_exit(controller)
    assert result.returncode == 128 + number
    assert "Traceback" not in result.stderr
    assert actions_path.read_text().split()[-1] == "0.0"


def test_main_applies_hard_limits_to_plant_from_file(tmp_path, plant_flag):
    flags = plant_flag, "--observation_high=auto,0.1,inf", "--max_faults=1", "--period=600"
    with start_python("-m", "serving", f"--model={FORMAT_1_MODEL}", *flags) as controller:
        result = wait_for_exit(controller)
    assert result.returncode == 1
    assert "observation[1] is 0.2, outside its limits [-2, 0.1]" in result.stderr
    assert "Control period: 600 s, from --period" in result.stderr
    assert result.stderr.count("export it again") == 1
    assert (tmp_path / "actions.txt").read_text().split() == ["0.0", "0.0"]


def test_main_prints_one_line_when_env_does_not_fit():
    flags = f"--model={FORMAT_1_MODEL}", "--env=MountainCarContinuous-v0"
    with start_python("-m", "serving", *flags) as controller:
        result = wait_for_exit(controller)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: the policy does not fit")
