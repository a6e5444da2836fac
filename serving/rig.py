"""A simulated rig that implements the serial protocol. It prints its port, then runs.

Usage: python -m serving.rig [--env=ID]        (Linux and macOS: it needs a pseudo-terminal)
"""

import contextlib
import os
import random
import select
import time
from dataclasses import dataclass
from typing import Any

from serving.common.command import run_command
from serving.common.errors import SettingError, UserError
from serving.common.settings import Settings, get_settings, setting
from serving.contract.environments import make_env
from serving.plants import protocol
from serving.plants.rig_simulations import EnvSimulation, PendulumSimulation
from serving.plants.simulation import get_declared_period

POLL_SECONDS = 0.005
ENV_SETTINGS = ("env_kwargs", "period", "safe_action", "reset_after", "seed")


@dataclass(frozen=True)
class RigSettings(Settings):
    """The flags of `python -m serving.rig`."""

    env: str = setting(
        "", "Simulate this id, module:Class or file.py:Class instead of the built-in pendulum."
    )
    env_kwargs: dict[str, Any] = setting({}, "The environment's constructor arguments.")
    period: float | None = setting(
        None, "Seconds per step of --env. By default its dt attribute.", low=1e-4, high=3600
    )
    safe_action: tuple[float, ...] = setting(
        (), "The action of --env when the watchdog expires. By default zero, within its bounds."
    )
    reset_after: float = setting(
        1.0, "Return --env to a start state after this many seconds without a command.", above=0
    )
    seed: int = setting(0, "Start state i of --env is drawn with seed + i.", low=0)
    angle: float = setting(
        3.1, "The built-in pendulum's initial angle in radians; 0 is upright.", low=-7, high=7
    )
    watchdog: float = setting(
        0.2, "Apply the safe action after this many seconds without a command.", above=0
    )
    garble: float = setting(0.0, "The fraction of replies with a corrupt byte.", low=0, high=1)
    sensor_noise: float = setting(
        0.0, "The standard deviation of Gaussian noise on each observed value.", low=0
    )
    status_every: float = setting(0.5, "Seconds between status lines.", above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("angle",) if self.env else ENV_SETTINGS:
            if getattr(self, name) != get_settings(RigSettings)[name].default:
                raise SettingError(name, f"applies only {'without' if self.env else 'with'} --env")


class Rig:
    """Answers the serial protocol from a simulation that runs with or without commands.

    Args:
        settings: Selects the simulation, and the faults to inject.

    Attributes:
        simulation: The simulated plant.

    Raises:
        UserError: The environment cannot be created, or has no period.
    """

    def __init__(self, settings: RigSettings) -> None:
        self.simulation = _create_simulation(settings)
        self._settings = settings
        self._rng = random.Random(0)

    def handle_message(self, message: protocol.Message) -> bytes:
        """Applies `message`, and returns the reply, which is empty if there is none."""
        simulation, now = self.simulation, time.perf_counter()
        if message.kind == protocol.ACTION and len(message.values) == simulation.action_size:
            simulation.apply_command(message.values, now)
        if message.kind == protocol.HELLO:
            sizes = simulation.observation_size, simulation.action_size
            return protocol.encode(protocol.SIZES, message.sequence, sizes)
        if message.kind != protocol.READ:
            return b""
        observation = [
            self._rng.gauss(value, self._settings.sensor_noise)
            for value in simulation.read_sensors(now)
        ]
        line = bytearray(protocol.encode(protocol.OBSERVATION, message.sequence, observation))
        if self._rng.random() < self._settings.garble:
            line[self._rng.randrange(len(line) - 1)] ^= 0x04
        return bytes(line)


def _create_simulation(settings: RigSettings) -> PendulumSimulation | EnvSimulation:
    if not settings.env:
        return PendulumSimulation(settings.angle, settings.watchdog, time.perf_counter())
    env = make_env(settings.env, settings.env_kwargs, None)
    period = settings.period or get_declared_period(env)
    if not period:
        raise SettingError("period", f"is required, because {settings.env} has no dt attribute")
    return EnvSimulation(
        env, period, settings.safe_action, settings.watchdog, settings.reset_after, settings.seed
    )


def main(settings: RigSettings) -> None:
    """Serves the rig on a new pseudo-terminal until the process is stopped."""
    if not hasattr(os, "openpty"):
        raise UserError("the simulated rig needs a pseudo-terminal; on Windows, run it under WSL")
    import tty

    device_fd, port_fd = os.openpty()
    tty.setraw(port_fd)
    os.set_blocking(device_fd, False)
    rig, line_reader, next_status_time = Rig(settings), protocol.LineReader(), 0.0
    print(os.ttyname(port_fd), flush=True)
    while True:
        poll_time = time.perf_counter()
        readable, _, _ = select.select([device_fd], [], [], POLL_SECONDS)
        for message in line_reader.feed(os.read(device_fd, 4096) if readable else b""):
            with contextlib.suppress(BlockingIOError):  # like a UART, drop output that is not read
                os.write(device_fd, rig.handle_message(message))
        # Every command sent before `poll_time` has been handled, even if this process was stalled.
        rig.simulation.advance(poll_time)
        if time.perf_counter() >= next_status_time:
            next_status_time = time.perf_counter() + settings.status_every
            print(rig.simulation.format_status(), flush=True)


if __name__ == "__main__":
    run_command(__doc__, [RigSettings], main)
