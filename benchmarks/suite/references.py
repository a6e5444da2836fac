"""Zero points and reference scores: references.json, and the section that recomputes it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import gymnasium as gym

from benchmarks.common import print_table
from benchmarks.suite.controllers import ConstantAction
from benchmarks.suite.estimates import format_optional
from benchmarks.suite.scoring import ControllerScore, PolicyScore, score_controller, train_and_score
from benchmarks.suite.settings import ReferenceSettings, SuiteSettings
from benchmarks.suite.store import ResultStore
from benchmarks.suite.tasks import (
    COARSE_EPISODES,
    CURVE_EPISODES,
    TASKS,
    Group,
    Task,
    select_tasks,
)
from serving.common.files import write_text_atomically
from tf_eddpg.config import Config

REFERENCES_PATH = Path(__file__).with_name("references.json")
LONG_RUN_STEP_FACTOR = 3


@dataclass(frozen=True)
class Baseline:
    """A score and its source. `mean_returns[n]` is the mean over the first n score seeds."""

    source: str
    mean_returns: dict[str, float]
    action_rms: float | None = None
    upright_share: float | None = None

    def get_mean_return(self, episode_count: int) -> float:
        return self.mean_returns[str(episode_count)]


class Baselines(NamedTuple):
    zero_point: Baseline
    classical: Baseline | None
    published: Baseline | None
    long_run: Baseline | None

    def get_reference(self, task: Task) -> Baseline | None:
        """Returns the highest baseline, or None if `task` needs a long run and has none."""
        if task.needs_long_run and not self.long_run:
            return None
        candidates = filter(None, (self.classical, self.published, self.long_run))
        return max(candidates, key=lambda baseline: baseline.get_mean_return(task.episode_count))


class ScoreScale(NamedTuple):
    zero_point: float
    reference: float

    def normalize(self, score: float) -> float:
        return (score - self.zero_point) / (self.reference - self.zero_point)


def read_baselines() -> dict[str, Baselines]:
    records = json.loads(REFERENCES_PATH.read_bytes()) if REFERENCES_PATH.exists() else {}
    return {
        name: Baselines(**{kind: fields and Baseline(**fields) for kind, fields in record.items()})
        for name, record in records.items()
    }


def write_baselines(baselines_by_name: dict[str, Baselines]) -> None:
    records = {
        task.name: {kind: entry and asdict(entry) for kind, entry in baselines._asdict().items()}
        for task in TASKS
        if (baselines := baselines_by_name.get(task.name))
    }
    write_text_atomically(REFERENCES_PATH, json.dumps(records, indent=1) + "\n")


def read_scale(task: Task, episode_count: int) -> ScoreScale | None:
    """Returns the scale on the first `episode_count` score seeds, or None without a reference."""
    baselines = read_baselines().get(task.name)
    if not baselines or not (reference := baselines.get_reference(task)):
        return None
    return ScoreScale(
        baselines.zero_point.get_mean_return(episode_count),
        reference.get_mean_return(episode_count),
    )


def create_baseline(source: str, score: ControllerScore) -> Baseline:
    counts = len(score.returns), CURVE_EPISODES, COARSE_EPISODES
    mean_returns = {str(count): round(fmean(score.returns[:count]), 5) for count in counts}
    return Baseline(source, mean_returns, round(score.action_rms, 5), score.upright_share)


def measure_baselines(task: Task, long_run: Baseline | None) -> Baselines:
    with gym.make(task.env_id) as env:
        space = env.action_space
    assert isinstance(space, gym.spaces.Box)
    constant_score = score_controller(task, ConstantAction((space.low + space.high) / 2))
    zero_point = create_baseline("constant mid-range action", constant_score)
    classical = published = None
    if task.controller:
        score = score_controller(task, task.controller())
        classical = create_baseline(task.controller.__name__, score)
    if task.published:
        method, mean_return = task.published
        source = f"{method}, published mean at 100,000 steps"
        published = Baseline(source, dict.fromkeys(zero_point.mean_returns, mean_return))
    return Baselines(zero_point, classical, published, long_run)


def run_references(suite: SuiteSettings, settings: ReferenceSettings) -> None:
    """Recomputes the selected tasks' baselines. Without `long_run`, keeps their long runs."""
    tasks = select_tasks(suite.task or ["all"])
    step_count = LONG_RUN_STEP_FACTOR * Config().total_steps
    configs = {
        task.name: Config(env=task.env_id, seed=0, total_steps=step_count)
        for task in tasks
        if settings.long_run
        and task.group is not Group.THIRD_PARTY
        and (task.needs_long_run or task.name in suite.task)
    }
    store = ResultStore(suite, train_and_score, PolicyScore)
    store.run_missing(configs, 1, lambda _, score: f"score {fmean(score.returns):.4g}")
    baselines_by_name, rows = read_baselines(), []
    for task in tasks:
        previous = baselines_by_name.get(task.name)
        long_run = previous.long_run if previous else None
        if task.name in configs and (score := store.read_result(configs[task.name])):
            long_run = create_baseline(f"long run, {step_count:,} steps, seed 0", score)
        baselines_by_name[task.name] = baselines = measure_baselines(task, long_run)
        write_baselines(baselines_by_name)
        scores = [
            format_optional(entry.get_mean_return(task.episode_count) if entry else None, ".4g")
            for entry in baselines
        ]
        reference = baselines.get_reference(task)
        source = reference.source if reference else "none; use --long_run"
        rows.append([task.name, task.group, task.traits, *scores, source])
    score_columns = ["Zero point", "Classical", "Published", "Long run"]
    print_table(["Task", "Group", "Traits", *score_columns, "Reference"], rows)
    store.check_failures()
