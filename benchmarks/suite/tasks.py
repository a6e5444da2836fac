"""The suite's tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from benchmarks.suite import controllers
from serving.common.errors import SettingError
from tf_eddpg.evaluation.rollout import SCORE_EPISODES

CURVE_EPISODES = 20
COARSE_EPISODES = 10
THIRD_PARTY_EPISODES = 20


class Group(StrEnum):
    TUNING = "tuning"
    HELD_OUT = "held_out"
    THIRD_PARTY = "third_party"


@dataclass(frozen=True)
class Task:
    """A task. Its zero point and reference scores are in references.json.

    Attributes:
        name: The Gymnasium id, without its module and version.
        group: Whether default settings may be tuned on the task.
        traits: What makes the task difficult.
        controller: Creates the classical controller, if there is one.
        is_controller_near_optimal: Whether `controller` is a reference without a long run.
        published: The source and value of a published score.
        module: The module that registers the environment.
    """

    name: str
    group: Group
    traits: str
    controller: Callable[[], controllers.Controller] | None = None
    is_controller_near_optimal: bool = True
    published: tuple[str, float] | None = None
    module: str = "benchmarks.suite"

    @property
    def env_id(self) -> str:
        return f"{self.module}:{self.name}-v0"

    @property
    def episode_count(self) -> int:
        return THIRD_PARTY_EPISODES if self.group is Group.THIRD_PARTY else SCORE_EPISODES

    @property
    def needs_long_run(self) -> bool:
        return not (self.published or (self.controller and self.is_controller_near_optimal))


TASKS = (
    Task("CartPoleSwingUp", Group.TUNING, "underactuated, terminations"),
    Task("PlanarQuadrotor", Group.TUNING, "unstable, terminations, 2 actions"),
    Task("Heater", Group.TUNING, "tracking, 200-step time constant", controllers.HeaterDeadbeat),
    Task(
        "CurrentLoop",
        Group.TUNING,
        "tracking, 2-step time constant",
        controllers.CurrentLoopDeadbeat,
    ),
    Task("SparsePendulum", Group.TUNING, "underactuated, sparse reward"),
    Task("NoisyPendulum", Group.TUNING, "underactuated, noisy reward"),
    Task("TwoLinkArm", Group.TUNING, "goal reaching, 2 actions"),
    Task(
        "Furuta",
        Group.TUNING,
        "underactuated, quantized encoders, arm stop",
        controllers.FurutaSwingUpLqr,
        is_controller_near_optimal=False,
        module="tf_eddpg.envs",
    ),
    Task("BallAndBeam", Group.HELD_OUT, "tracking, unstable, terminations"),
    Task("GantryCrane", Group.HELD_OUT, "underactuated, oscillatory", controllers.GantryCraneLqr),
    Task("CoupledTanks", Group.HELD_OUT, "tracking, 2 actions", controllers.CoupledTanksDeadbeat),
    Task("SatelliteAttitude", Group.HELD_OUT, "coupled axes, 3 actions"),
    # The best of the means that DR.Q, SimbaV2 and XQC publish at 100,000 steps.
    Task("DmCartpoleSwingup", Group.THIRD_PARTY, "underactuated", published=("SimbaV2", 880)),
    Task("DmReacherHard", Group.THIRD_PARTY, "sparse reward, 2 actions", published=("XQC", 936)),
    Task("DmFingerSpin", Group.THIRD_PARTY, "contacts, 2 actions", published=("DR.Q", 819)),
    Task(
        "GemCurrentControl",
        Group.THIRD_PARTY,
        "moving set-point, terminations",
        controllers.GemCurrentPi,
    ),
)
TASKS_BY_ENV_ID = {task.env_id: task for task in TASKS}


def select_tasks(names: Sequence[str]) -> list[Task]:
    """Returns the tasks that match any of `names`: task names, group names or "all".

    Raises:
        SettingError: A name matches no task.
    """
    valid_names = ["all", *Group, *(task.name for task in TASKS)]
    for name in names:
        if name not in valid_names:
            raise SettingError("task", f"must be one of {', '.join(valid_names)}, not {name!r}")
    return [task for task in TASKS if {"all", task.group, task.name}.intersection(names)]
