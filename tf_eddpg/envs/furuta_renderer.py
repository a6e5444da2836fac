"""Draws a Furuta pendulum in an orthographic view from the front and above."""

from math import cos, sin

import numpy as np
from PIL import Image, ImageDraw

from serving.contract.spaces import Array

FRAME_SIZE = 400
SUPERSAMPLING = 2  # Pillow's shapes are not antialiased
CAMERA_ELEVATION = 0.4  # rad

type Point = tuple[float, float, float]  # right, towards the camera, and up from the arm's pivot


def draw_frame(
    arm_angle: float,
    pendulum_angle: float,
    arm_length: float,
    pendulum_length: float,
    arm_limit: float,
) -> Array:
    """Draws the base, the arm's range and stops, the arm and the pendulum.

    Args:
        arm_angle: In radians; 0 points at the camera.
        pendulum_angle: In radians; 0 is upright.
        arm_length: In meters.
        pendulum_length: In meters.
        arm_limit: The arm angle of each stop, in radians.

    Returns:
        An RGB image, `[FRAME_SIZE, FRAME_SIZE, 3]` of uint8.
    """
    size = FRAME_SIZE * SUPERSAMPLING
    pixels_per_meter = 0.5 * size / (pendulum_length + 0.7 * arm_length)
    image = Image.new("RGB", (size, size), "white")
    canvas = ImageDraw.Draw(image)

    def project_point(point: Point) -> tuple[float, float]:
        right, forward, up = point
        height = up * cos(CAMERA_ELEVATION) - forward * sin(CAMERA_ELEVATION)
        return size / 2 + pixels_per_meter * right, size / 2 - pixels_per_meter * height

    def draw_rod(start: Point, end: Point, color: str, width: int) -> None:
        pixels = [project_point(start), project_point(end)]
        canvas.line(pixels, color, width * SUPERSAMPLING)
        for pixel in pixels:
            canvas.circle(pixel, width * SUPERSAMPLING / 2, color)

    def get_arm_tip(angle: float) -> Point:
        return arm_length * sin(angle), arm_length * cos(angle), 0.0

    pivot, hinge = (0.0, 0.0, 0.0), get_arm_tip(arm_angle)
    tangential_offset = pendulum_length * sin(pendulum_angle)
    pendulum_tip = (
        hinge[0] + tangential_offset * cos(arm_angle),
        hinge[1] - tangential_offset * sin(arm_angle),
        pendulum_length * cos(pendulum_angle),
    )
    draw_rod(pivot, (0.0, 0.0, -pendulum_length), "#9aa3ab", 40)
    arm_range = [get_arm_tip(angle) for angle in np.linspace(-arm_limit, arm_limit, 60)]
    canvas.line([project_point(point) for point in arm_range], "#c9ced3", 2 * SUPERSAMPLING)
    for stop in (arm_range[0], arm_range[-1]):
        draw_rod(stop, stop, "#222222", 12)
    draw_rod(pivot, hinge, "#1f5fa8", 10)
    draw_rod(hinge, pendulum_tip, "#d1402f", 8)
    return np.array(image.reduce(SUPERSAMPLING))
