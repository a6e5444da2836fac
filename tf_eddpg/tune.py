"""Searches hyperparameters with Optuna, and writes the best config as a flagfile.

Usage: python -m tf_eddpg.tune --flagfile=pendulum.flags --search="tau: 0.005 to 0.05 log"

Training flags set the base config that each trial changes. The objective is the mean return of all
evaluations.
"""

import importlib.util
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from serving.common.command import quote_argument, run_command
from serving.common.errors import SettingError, UserError, wrap_errors
from serving.common.files import write_text_atomically
from serving.common.flag_parsers import suggest_name
from serving.common.flagfile import format_flags
from serving.common.settings import Settings, get_settings, setting
from tf_eddpg.config import FLAGFILES, Config
from tf_eddpg.study.settings import RunnerSettings

if TYPE_CHECKING:
    from optuna import Study, Trial
    from optuna.distributions import BaseDistribution

    from tf_eddpg.study.runner import Runner

DEFAULT_SEARCH = (
    "actor_lr: 1e-4 to 1e-2 log",
    "critic_lr: 1e-4 to 1e-2 log",
    "tau: 0.005 to 0.2 log",
    "noise_scale: 0.05 to 1 log",
    "n_step: 1 to 5",
)


@dataclass(frozen=True)
class TuneSettings(Settings):
    """The search space and budget of `python -m tf_eddpg.tune`."""

    search: tuple[str, ...] = setting(
        (),
        "A setting to search: 'name: LOW to HIGH', 'name: LOW to HIGH log' or 'name: A | B | C'. "
        "By default actor_lr, critic_lr, tau, noise_scale and n_step.",
        section="Search",
    )
    trials: int = setting(20, "Configs to try, each on --seeds seeds.", low=1, high=100_000)
    trials_at_once: int = setting(
        2, "Trials to run in parallel between updates of the sampler.", low=1
    )
    output: str = setting(
        "", "The flagfile to write. By default best.flags in the study directory.", path=True
    )


def parse_distribution(description: str) -> tuple[str, BaseDistribution]:
    """Parses a value of `--search`.

    Args:
        description: 'name: LOW to HIGH', 'name: LOW to HIGH log' or 'name: A | B | C'.

    Returns:
        The setting's name and its Optuna distribution. Categorical choices are flag texts.

    Raises:
        UserError: The name is unknown, or a value is invalid for the setting.
    """
    from optuna import distributions

    name, _, text = (part.strip() for part in description.partition(":"))
    settings = get_settings(Config)
    if name not in settings or not text:
        suggestion = suggest_name(name, settings) if text else ""
        raise SettingError("search", f"needs 'setting: values', not {description!r}{suggestion}")
    definition = settings[name]
    parse_value = definition.parser.parse
    interval = re.fullmatch(r"(\S+)\s+to\s+(\S+)(\s+log)?", text)
    if interval and definition.item_type in (int, float) and not definition.is_list:
        low, high, log = parse_value(interval[1]), parse_value(interval[2]), bool(interval[3])
        with wrap_errors(f"--search={description!r}"):
            if definition.item_type is int:
                return name, distributions.IntDistribution(low, high, log=log)
            return name, distributions.FloatDistribution(low, high, log=log)
    choices = [definition.format(parse_value(choice.strip())) for choice in text.split("|")]
    return name, distributions.CategoricalDistribution(choices)


def create_trial_config(base: Config, parameters: Mapping[str, object]) -> Config:
    """Applies a trial's parameters.

    Args:
        base: The base config.
        parameters: The values that Optuna sampled, by setting name.

    Returns:
        The config that is trained, including the settings that it inherits from `init_from`. A
        flagfile sets every setting explicitly, so it would otherwise contradict that run.

    Raises:
        UserError: The parameters are invalid together, or contradict the `init_from` run.
    """
    from tf_eddpg.study.trial import inherit_network_settings

    settings = get_settings(Config)
    changes = {name: settings[name].parser.parse(value) for name, value in parameters.items()}
    return inherit_network_settings(base.replace(**changes))


def _run_trials(study: Study, trials: list[Trial], base: Config, runner: Runner) -> None:
    """Trains `trials` in parallel, and reports their objective values to `study`."""
    from optuna.trial import TrialState

    trials_by_name = {f"trial {trial.number}": trial for trial in trials}
    arms = {}
    for name, trial in trials_by_name.items():
        try:
            arms[name] = create_trial_config(base, trial.params)
        except UserError as error:
            print(f"{name}: {error}")
    results_by_name = runner.run(arms)
    for name, trial in trials_by_name.items():
        results = results_by_name.get(name)
        if not results or any(result.error or not result.returns for result in results):
            study.tell(trial, state=TrialState.FAIL)
            continue
        objective = fmean(fmean(result.returns) for result in results)
        study.tell(trial, objective)
        print(f"{name}: {objective:.2f} with {trial.params}")


def main(settings: TuneSettings, runner_settings: RunnerSettings, base: Config) -> None:
    """Runs the search and writes the best config. Raises UserError if every trial failed."""
    if not importlib.util.find_spec("optuna"):
        raise UserError('tuning needs the tune extra: pip install ".[tune]"')
    import optuna

    from tf_eddpg.study.runner import check_arms, open_runner

    check_arms({"the base config": create_trial_config(base, {})})
    search_space = dict(map(parse_distribution, settings.search or DEFAULT_SEARCH))
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # A seeded sampler repeats its suggestions, so a rerun finds its completed trials in the cache.
    sampler = optuna.samplers.TPESampler(seed=base.seed % 2**32)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    with open_runner(base, runner_settings) as runner:
        while remaining_count := settings.trials - len(study.trials):
            trial_count = min(remaining_count, settings.trials_at_once)
            _run_trials(study, [study.ask(search_space) for _ in range(trial_count)], base, runner)
    if not study.best_trials:
        raise UserError("every trial failed")
    output = Path(settings.output or runner.directory / "best.flags").expanduser()
    write_text_atomically(output, format_flags(create_trial_config(base, study.best_params)))
    print(f"Best mean evaluation: {study.best_value:.2f}, in trial {study.best_trial.number}.")
    print(f"Next: python -m tf_eddpg.train --flagfile={quote_argument(output)}")


if __name__ == "__main__":
    run_command(__doc__, [TuneSettings, RunnerSettings, Config], main, FLAGFILES)
