"""Selects a real plant as a run's environment, from settings that were given or stored."""

from serving.common.errors import SettingError
from serving.contract.environments import EnvSource, requires_import
from tf_eddpg.config import Config
from tf_eddpg.envs.real_plant.source import create_real_plant_source
from tf_eddpg.envs.task import TaskFunctions
from tf_eddpg.runs.directory import RunDirectory
from tf_eddpg.runs.resume import REAL_PLANT_SETTINGS, check_functions_given

TASK_SETTINGS = ("env", "env_kwargs", "control_period", "max_episode_steps")


def select_env_source(
    config: Config, env: EnvSource | None, functions: TaskFunctions
) -> tuple[Config, EnvSource | None]:
    """Replaces `env` with the real plant that `config.port` or `config.plant` names, if any.

    Args:
        config: The settings that the user gave.
        env: The `env` argument of `train_policy`.
        functions: The reward and termination functions.

    Returns:
        The settings, including those that the plant takes from a resumed run, and the source.

    Raises:
        UserError: A plant setting is given without a plant, or a resumed run names a module that
            `config` does not.
    """
    if not config.has_real_plant:
        defaults = Config()
        for name in REAL_PLANT_SETTINGS:
            if getattr(config, name) != getattr(defaults, name):
                raise SettingError(name, "requires --port or --plant")
        return config, env

    directory = RunDirectory(config.run_dir)
    if config.run_dir and directory.has_run:
        stored = directory.read_config()
        check_functions_given(config, stored)
        if requires_import(stored.env) and "env" not in config.explicit_names:
            raise SettingError("env", f"was {stored.env!r}, which imports a module; give it again")
        config = config.inherit(stored, TASK_SETTINGS + REAL_PLANT_SETTINGS)
    elif "env" not in config.explicit_names:
        config = config.replace(env="")  # the default environment does not describe this plant
    return config, create_real_plant_source(config, env, **functions._asdict())
