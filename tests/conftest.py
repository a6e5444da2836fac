import contextlib
import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")

import pytest
from helpers import TINY_CONFIG
from hypothesis import settings

from tf_eddpg import train_policy
from tf_eddpg.ddpg import runtime

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
runtime.initialize()


@pytest.fixture(scope="session", autouse=True)
def use_session_working_directory(tmp_path_factory):
    """Session and module fixtures run outside `tmp_path`, and write `.tf_eddpg_last_run`."""
    with contextlib.chdir(tmp_path_factory.mktemp("session")):
        yield


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    return train_policy(TINY_CONFIG, run_dir=tmp_path_factory.mktemp("tiny") / "run")


@pytest.fixture(autouse=True)
def use_test_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
