"""Records an environment's rendered frames as a GIF."""

import math
from pathlib import Path
from typing import Any

import gymnasium as gym

from serving.common.errors import UserError, wrap_errors
from serving.common.files import write_atomically
from serving.contract.adapter import Env

MAX_FRAMES = 1_000
MAX_SIDE_PIXELS = 320
PALETTE_SIZE = 64
DEFAULT_RENDER_FPS = 30
MIN_FRAME_SECONDS = 0.02  # viewers lengthen shorter frames


class GifRecorder(gym.Wrapper[Any, Any, Any, Any]):
    """Captures a frame before each step, up to `MAX_FRAMES`.

    Args:
        env: An environment with `render_mode="rgb_array"`.
        period: Seconds per step, or None to use the environment's `render_fps`.
    """

    def __init__(self, env: Env, period: float | None) -> None:
        super().__init__(env)
        step_seconds = period or 1 / (env.metadata.get("render_fps") or DEFAULT_RENDER_FPS)
        self._steps_per_frame = max(math.ceil(MIN_FRAME_SECONDS / step_seconds - 1e-9), 1)
        # A GIF stores the duration as 16 bits of centiseconds.
        self._frame_milliseconds = min(1000 * step_seconds * self._steps_per_frame, 655_350)
        self._frames: list[Any] = []
        self._step_count = 0

    def step(self, action: Any) -> Any:
        if self._step_count % self._steps_per_frame == 0 and len(self._frames) < MAX_FRAMES:
            self._capture_frame()
        self._step_count += 1
        return self.env.step(action)

    def save(self, path: Path) -> None:
        """Writes the frames to `path` atomically.

        Raises:
            UserError: No frame was captured, or the file cannot be written.
        """
        if not self._frames:
            raise UserError(f"cannot write {path}: no frame was recorded")
        first_frame, *other_frames = self._frames
        with write_atomically(path) as temporary_path:
            first_frame.save(
                temporary_path,
                "GIF",
                save_all=True,
                append_images=other_frames,
                duration=self._frame_milliseconds,
                loop=0,
            )

    def _capture_frame(self) -> None:
        with wrap_errors("cannot record a GIF frame"):
            from PIL import Image  # not a dependency of the controller-only install

            pixels: Any = self.env.render()
            if pixels is None:
                raise UserError("cannot record a GIF: the environment's render() returned None")
            frame = Image.fromarray(pixels)
            frame.thumbnail((MAX_SIDE_PIXELS, MAX_SIDE_PIXELS))
            self._frames.append(frame.quantize(PALETTE_SIZE, Image.Quantize.FASTOCTREE))
