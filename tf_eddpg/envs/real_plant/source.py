"""Creates the real plant that the training settings describe."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import asdict
from typing import Any, NamedTuple, Self

from gymnasium import spaces

from serving.common.errors import SettingError, UserError
from serving.contract.adapter import EnvAdapter
from serving.contract.environments import EnvSource, make_env
from serving.control.cleanup import close_plant
from serving.plants import Plant
from serving.plants.simulation import get_declared_period
from serving.plants.user_plant import create_user_plant
from tf_eddpg.config import Config
from tf_eddpg.config.views import RealPlantConfig
from tf_eddpg.envs.labels import read_env_labels
from tf_eddpg.envs.real_plant.env import (
    DEFAULT_EPISODE_STEPS,
    RealPlantEnv,
    ResetFunction,
    check_reward_function,
)
from tf_eddpg.envs.task import StepFunction, load_function


class _EnvTemplate(NamedTuple):
    """The values that `--env` supplies to a real plant; None where it supplies none."""

    observation_space: spaces.Space[Any] | None = None
    action_space: spaces.Space[Any] | None = None
    period: float | None = None
    time_limit: int | None = None
    labels: Mapping[str, object] | None = None

    @classmethod
    def from_env(cls, adapter: EnvAdapter) -> Self:
        env, period = adapter.env, get_declared_period(adapter)
        labels = read_env_labels(env)
        return cls(env.observation_space, env.action_space, period, adapter.time_limit, labels)

    def apply_plant_attributes(self, plant: Plant | None) -> Self:
        """Prefers the spaces and `dt` of `plant`, and drops the labels of a differing space."""
        labels, replaced_spaces = self.labels or {}, {}
        for role in ("observation", "action"):
            if (space := getattr(plant, f"{role}_space", None)) is None:
                continue
            replaced_spaces[f"{role}_space"] = space
            if space != getattr(self, f"{role}_space"):
                labels = {key: value for key, value in labels.items() if not key.startswith(role)}
        period = getattr(plant, "dt", None) or self.period
        return self._replace(period=period, labels=labels, **replaced_spaces)


def create_real_plant_source(
    config: Config,
    env: EnvSource | None = None,
    plant: Plant | None = None,
    reward_function: StepFunction | None = None,
    termination_function: StepFunction | None = None,
    reset_function: ResetFunction | None = None,
) -> Callable[..., RealPlantEnv]:
    """Returns a factory of the real plant that `config` describes.

    Args:
        config: The settings. It must hold only modules and ports that the user has given.
        env: Replaces `config.env`, which supplies the spaces that the plant object lacks, the
            period and the time limit. It is never reset or stepped.
        plant: Replaces `config.plant`.
        reward_function: Replaces the setting of this name.
        termination_function: Replaces the setting of this name.
        reset_function: Replaces the setting of this name.

    Returns:
        A function that takes the constructor arguments of `env`, and returns the environment.

    Raises:
        UserError: A function is missing or cannot be imported, or there are two plants.
    """
    if config.port and (config.plant or plant is not None):
        raise SettingError("port", "cannot be combined with --plant")
    arguments = asdict(config.select(RealPlantConfig))
    del arguments["plant"]
    for name, function in (
        ("reward_function", reward_function),
        ("termination_function", termination_function),
        ("reset_function", reset_function),
    ):
        arguments[name] = load_function(name, function or getattr(config, name))
    check_reward_function(arguments["reward_function"])

    def create_real_plant(**env_kwargs: Any) -> RealPlantEnv:
        template = _EnvTemplate(time_limit=config.max_episode_steps)
        if source := env or config.env:
            with closing(make_env(source, env_kwargs, config.max_episode_steps)) as adapter:
                template = _EnvTemplate.from_env(adapter)
        device = create_user_plant(config.plant) if plant is None and config.plant else plant
        template = template.apply_plant_attributes(device)
        try:
            return RealPlantEnv(
                device,
                observation_space=template.observation_space,
                action_space=template.action_space,
                period=config.control_period or template.period,
                max_episode_steps=template.time_limit or DEFAULT_EPISODE_STEPS,
                metadata=template.labels,
                **arguments,
            )
        except BaseException:
            if device is not None:
                with suppress(UserError):  # the first error is the one to report
                    close_plant(device, config.close_timeout)
            raise

    return create_real_plant
