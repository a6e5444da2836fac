import re
from pathlib import Path

from helpers import TINY_CONFIG, assert_command_refused, run_python, write_flagfile
from run_helpers import read_run_state

from tf_eddpg import train, train_policy

# Runs a command, and exits with status 99 at any Python-level connection or name lookup.
OFFLINE_SCRIPT = """
import os, runpy, sys
def audit(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        print(event, arguments, file=sys.stderr, flush=True)
        os._exit(99)
sys.addaudithook(audit)
del sys.argv[0]
module_name = sys.argv[0]
try:
    runpy.run_module(module_name, run_name="__main__", alter_sys=True)
finally:
    import psutil
    assert not psutil.Process().net_connections("inet")
    assert "onnxruntime" not in sys.modules or os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    assert module_name != "serving" or {"tensorflow", "tf_eddpg"}.isdisjoint(sys.modules)
"""


def run_offline(*arguments):
    result = run_python("-c", OFFLINE_SCRIPT, *arguments)
    assert result.returncode == 0, result.stderr
    assert not re.search("Warning|WARNING|Traceback", result.stderr)
    return result.stdout


def get_next_command(output):
    return output.splitlines()[-1].removeprefix("Next: python -m ").split()


def test_suggested_commands_balance_pendulum_offline(monkeypatch):
    """Relies on the preset deliberately: this is the documented quick start."""
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    flags = "--flagfile=pendulum.flags", "--total_steps=3000", "--noprogress"
    output = run_offline(*get_next_command(run_offline("tf_eddpg.train", *flags)))
    output = run_offline(*get_next_command(output), "--norealtime", "--episodes=20", "--seed=10000")
    assert float(re.search(r"mean return: (\S+)", output)[1]) > -200


def test_offline_script_detects_name_lookup():
    Path("lookup.py").write_text("import sys; sys.audit('socket.getaddrinfo')")
    assert run_python("-c", OFFLINE_SCRIPT, "lookup").returncode == 99


def test_train_command_gives_same_run_as_train_policy():
    result = run_python("-m", "tf_eddpg.train", write_flagfile(TINY_CONFIG), "--run_dir=run")
    assert result.returncode == 0, result.stderr
    assert read_run_state("run") == read_run_state(train_policy(TINY_CONFIG))


def test_train_command_reports_constructor_error_in_one_line():
    Path("rig.py").write_text("def connect():\n    raise OSError('no licence')\n")
    result = run_python("-m", "tf_eddpg.train", "--env=rig.py:connect")
    assert_command_refused(result, "rig.py:connect", "no licence")
    assert not Path("runs").exists()


def test_main_reports_stop_return(capsys):
    train.main(TINY_CONFIG.replace(stop_return=-5000, device="auto"))
    assert re.search("Trained for 300 steps.*reached --stop_return", capsys.readouterr().out, re.S)
