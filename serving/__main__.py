"""Runs an exported policy on a simulation, a serial device or your own plant class.

Usage: python -m serving --model=actor.onnx
"""

import os
from dataclasses import asdict

from serving.common.command import run_command
from serving.control.settings import ControlSettings


def main(settings: ControlSettings) -> None:
    """Runs the controller and prints its report."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    from serving.control.controller import run_controller

    print(run_controller(**asdict(settings)))


if __name__ == "__main__":
    run_command(__doc__, [ControlSettings], main)
