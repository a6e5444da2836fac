import pytest
from helpers import FORMAT_1_MODEL
from PIL import Image

from serving import UserError, run_controller
from serving.contract.adapter import EnvAdapter
from serving.contract.gif_recorder import GifRecorder
from tests.serving.serving_helpers import ConstantEnv


def test_run_controller_records_gif_at_control_period(tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    run_controller(FORMAT_1_MODEL, steps=20, realtime=False, gif=tmp_path / "run.gif")
    with Image.open(tmp_path / "run.gif") as gif:
        assert gif.n_frames >= 20
        assert gif.info["duration"] == 50


def test_step_raises_when_render_returns_none():
    recorder = GifRecorder(EnvAdapter(ConstantEnv(render=lambda: None)), 0.05)
    with pytest.raises(UserError, match="returned None"):
        recorder.step(recorder.action_space.sample())


def test_save_raises_without_frames(tmp_path):
    with pytest.raises(UserError, match="no frame"):
        GifRecorder(EnvAdapter(ConstantEnv()), None).save(tmp_path / "run.gif")
