"""The controller's settings."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from serving.common.errors import SettingError
from serving.common.settings import Settings, setting

type LimitValues = str | float | Iterable[str | float | None] | None

AUTOMATIC_LIMIT = "auto"
OBSERVATION_LOW_HELP = (
    "A reading below this hard limit is a fault. One value, or one for each observation: a "
    "number replaces the automatic limit, auto keeps it, and -inf removes it."
)
OBSERVATION_HIGH_HELP = "The upper counterpart of --observation_low; inf removes a limit."
LIMIT_SETTINGS = ("observation_low", "observation_high")
SIMULATION_SETTINGS = ("env_kwargs", "render", "gif", "episodes", "seed")


def parse_limits(name: str, values: LimitValues) -> list[float | None]:
    """Parses the value of `observation_low` or `observation_high`.

    Args:
        name: The setting's name, for error messages.
        values: A number, a sequence, or comma-separated text. Infinities are valid.

    Returns:
        At least one entry. None, written as `auto` in text, selects the automatic limit.

    Raises:
        SettingError: An entry is NaN or is not a number.
    """
    if isinstance(values, str):
        values = re.split(r"\s*,\s*|\s+", values.strip("[]() ").removesuffix(",") or "auto")
    items = list(values) if isinstance(values, Iterable) else [values]
    return [_parse_limit(name, item) for item in items] or [None]


def _parse_limit(name: str, item: str | float | None) -> float | None:
    if item is None or (isinstance(item, str) and item.lower() == AUTOMATIC_LIMIT):
        return None
    try:
        limit = float(item)
    except TypeError, ValueError, OverflowError:
        limit = math.nan
    if math.isnan(limit):
        raise SettingError(name, f"takes numbers, inf, -inf or auto, not {item!r:.60}")
    return limit


@dataclass(frozen=True)
class ControlSettings(Settings):
    """The flags of `python -m serving`, and the keywords of `run_controller`."""

    model: str = setting("actor.onnx", "The exported policy.", path=True)
    env: str = setting(
        "", "Simulate this id, module:Class or file.py:Class instead of the model's environment."
    )
    env_kwargs: dict[str, Any] = setting({}, "Overrides the environment's constructor arguments.")
    plant: str = setting(
        "", "Drive module:Class or file.py:Class, an object with read, write and close."
    )
    port: str = setting("", "Drive the device on this serial port.", path=True)
    baud: int = setting(115_200, "The serial port's baud rate.", low=50, high=100_000_000)
    episodes: int = setting(1, "Episodes to simulate.", low=1)
    seed: int = setting(0, "Simulated episode i starts from seed + i.", low=0)
    steps: int | None = setting(None, "Stop after this many ticks.", low=1)
    realtime: bool = setting(True, "Keep the control period. --norealtime does not wait.")
    period: float | None = setting(
        None, "Seconds between ticks, instead of the model's period.", low=1e-5, high=3600
    )
    safe_action: tuple[float, ...] = setting(
        (),
        "Sent on any fault and at exit. The default is zero; a real plant whose action bounds "
        "exclude zero requires a value.",
        low=-1e30,
        high=1e30,
    )
    observation_low: str = setting(AUTOMATIC_LIMIT, OBSERVATION_LOW_HELP)
    observation_high: str = setting(AUTOMATIC_LIMIT, OBSERVATION_HIGH_HELP)
    max_faults: int = setting(5, "Stop after this many consecutive faults.", low=1)
    max_fault_rate: float = setting(
        0.25,
        "Stop when more than this fraction of the last 100 ticks are faults. 1 disables the limit.",
        low=1e-6,
        high=1,
    )
    max_change: tuple[float, ...] = setting(
        (), "The maximum change of the action per tick, in the plant's units.", above=0
    )
    close_timeout: float = setting(
        5.0, "Seconds that a real plant's close() may take.", above=0, high=86_400
    )
    dry_run: bool = setting(False, "Print the policy's actions, and send only the safe action.")
    log: str = setting("", "Write every tick to this new CSV file.", path=True)
    render: bool = setting(False, "Show the simulation in a window.")
    gif: str = setting("", "Record the simulation to this file.", path=True)

    def __post_init__(self) -> None:
        # Stored as text, because a list of numbers can hold neither `auto` nor an infinity.
        for name in LIMIT_SETTINGS:
            limits = parse_limits(name, getattr(self, name))
            text = ",".join(AUTOMATIC_LIMIT if limit is None else repr(limit) for limit in limits)
            object.__setattr__(self, name, text)
        super().__post_init__()

        sources = [name for name in ("env", "plant", "port") if getattr(self, name)]
        if len(sources) > 1:
            raise SettingError(sources[1], f"cannot be combined with --{sources[0]}")
        if self.render and self.gif:
            raise SettingError("gif", "cannot be combined with --render")
        if self.port and not self.realtime:
            raise SettingError(
                "port", "cannot be combined with --norealtime: a device needs the control period"
            )
        if not self.is_simulation:
            defaults = ControlSettings()
            for name in SIMULATION_SETTINGS:
                if getattr(self, name) != getattr(defaults, name):
                    raise SettingError(name, "applies to simulations only")

    @property
    def is_simulation(self) -> bool:
        return not (self.plant or self.port)
