"""Decides whether a stored run can be resumed, or fine-tuned, with a config and an environment."""

from collections.abc import Collection
from dataclasses import fields, replace

from serving.common.errors import SettingError, UserError
from serving.common.settings import get_settings
from serving.contract.environments import requires_import
from serving.contract.interface import PolicyInterface
from serving.contract.labels import LABEL_KEYS
from tf_eddpg.config import Config
from tf_eddpg.config.views import RealPlantConfig
from tf_eddpg.envs.fingerprint import EnvFingerprint, ReferenceEpisodes, hash_class_sources
from tf_eddpg.envs.pool import EnvPool
from tf_eddpg.envs.probe import record_trajectory
from tf_eddpg.envs.wrappers import resolve_noise_indices
from tf_eddpg.runs.checkpoints import Checkpoint
from tf_eddpg.runs.directory import RunDirectory
from tf_eddpg.runs.sources import DataSources
from tf_eddpg.training.builder import NetworkSources

EXTENSIBLE_SETTINGS = ("total_steps", "total_episodes")
FACTORY_SETTINGS = ("actor_factory", "critic_factory")  # the architectures are compared instead
FUNCTION_SETTINGS = ("reward_function", "termination_function", "reset_function")
REAL_PLANT_SETTINGS = tuple(field.name for field in fields(RealPlantConfig))
NETWORK_SETTINGS = (
    *("hidden_sizes", "critic_hidden_sizes", "critic_activation", "twin_critics", "layer_norm"),
    *("normalize_observations", "normalize_rewards", "value_scale", "action_history"),
)
STORED_FACTORY = "<the architecture in run.json>"  # in `Run.config`, for an unnamed factory
NEW_RUN_HINT = "Use a new --run_dir, with --init_from to keep its networks"


def resolve_resumed_config(config: Config, directory: RunDirectory) -> Config:
    """Takes each setting that `config` does not give from the stored run, and refuses changes."""
    stored, settings = directory.read_config(), get_settings(Config)
    names_plant = config.has_real_plant or "env" in config.explicit_names
    if directory.read_interface().is_from_real_plant and not names_plant:
        raise UserError(f"{directory.path} ran on a real plant, so it requires --port or --plant")
    check_functions_given(config, stored)
    needs_env = requires_import(stored.env) or not (stored.env or stored.is_offline)
    if needs_env and "env" not in config.explicit_names:
        name = repr(stored.env) if stored.env else "a Python function"
        raise UserError(f"{directory.path} was trained on {name}; give it again with --env or env=")
    names = [name for name, setting in settings.items() if setting.recorded]
    config = config.inherit(stored, names)
    config = config.replace(
        **{name: getattr(config, name) or getattr(stored, name) for name in FACTORY_SETTINGS}
    )
    config, stored = _index_equivalent_noise(config, stored, directory)
    changes = [
        f"--{name} (was {settings[name].format(old)}, now {settings[name].format(new)})"
        for name in names
        if name not in EXTENSIBLE_SETTINGS + FACTORY_SETTINGS + REAL_PLANT_SETTINGS + LABEL_KEYS
        if (old := getattr(stored, name)) != (new := getattr(config, name))
    ]
    if changes:
        raise UserError(
            f"{directory.path} holds a run with other settings: {', '.join(changes)}. "
            + NEW_RUN_HINT
        )
    return config


def _index_equivalent_noise(
    config: Config, stored: Config, directory: RunDirectory
) -> tuple[Config, Config]:
    """Keys `sensor_noise` by index in both configs, if they differ only in how they name it."""
    old_noise, new_noise = stored.sensor_noise, config.sensor_noise
    is_unchanged = (old_noise, stored.observation_names) == (new_noise, config.observation_names)
    if is_unchanged or not (isinstance(old_noise, dict) and isinstance(new_noise, dict)):
        return config, stored
    old_names = [signal.name for signal in directory.read_interface().get_observation_signals()]
    noise = resolve_noise_indices(old_noise, old_names)
    new_names = config.observation_names or old_names
    if new_noise != old_noise and resolve_noise_indices(new_noise, new_names) != noise:
        return config, stored
    return config.replace(sensor_noise=noise), stored.replace(sensor_noise=noise)


def check_functions_given(config: Config, stored: Config) -> None:
    """A run directory never causes an import by itself, so functions must be given again."""
    for name in FUNCTION_SETTINGS:
        if getattr(stored, name) and name not in config.explicit_names:
            raise SettingError(name, f"was {getattr(stored, name)!r}; give it again to resume")


def read_resume_checkpoint(config: Config, directory: RunDirectory) -> Checkpoint | None:
    """Returns the checkpoint to resume from, or None if the run ended before its first."""
    checkpoint = directory.read_checkpoint()
    if checkpoint is None:
        if directory.summary_path.exists():  # written with each checkpoint
            raise UserError(
                f"{directory.path} has results but no checkpoint, so training would overwrite "
                f"them. {NEW_RUN_HINT}"
            )
        return None
    stored = directory.read_config()
    with directory.wrap_checkpoint_errors():
        for unit in ("steps", "episodes"):
            total = getattr(config, f"total_{unit}")
            if total == getattr(stored, f"total_{unit}"):
                continue  # the environment check can take a model-based run past its total
            count = checkpoint.state["trainer"]["collector"][unit]
            if total and count >= total + config.num_envs:  # several environments may overshoot
                raise SettingError(f"total_{unit}", f"is below the {count} that this run has made")
    return checkpoint


def check_factories_given(directory: RunDirectory, given_roles: Collection[str]) -> None:
    """For a run without stored weights. Its architectures are stored without their initializers."""
    missing_roles = [role for role in directory.read_architectures() if role not in given_roles]
    if missing_roles:
        first_name, *other_names = (f"{role}_factory" for role in missing_roles)
        problem = "".join(f"and --{name} " for name in other_names) + "must be given again"
        raise SettingError(
            first_name, f"{problem}: {directory.path} has no checkpoint to load the weights from"
        )


def insert_factory_placeholders(
    config: Config, given_factories: NetworkSources, directory: RunDirectory
) -> Config:
    """Returns the config of a `Run`, in which a factory is named only if the caller named it.

    A caller may train with that config again. A name inherited from `config.flags` would then be
    imported, and an empty name would select the built-in network for a new run.
    """
    placeholder = "" if config.init_from else STORED_FACTORY  # `init_from` has the architecture
    stored_roles = directory.read_architectures()
    changes = {}
    for name in FACTORY_SETTINGS:
        role = name.removesuffix("_factory")
        if not isinstance(given_factories.get(role), str):
            changes[name] = placeholder if role in stored_roles else ""
    return config.replace(**changes)


def remove_factory_placeholders(config: Config) -> Config:
    """Raises SettingError if `config` has a placeholder, and no run to take a network from."""
    names = [name for name in FACTORY_SETTINGS if getattr(config, name) == STORED_FACTORY]
    is_resumed = config.run_dir and RunDirectory(config.run_dir).has_run
    if names and not (is_resumed or config.init_from):
        raise SettingError(names[0], "is another run's network; give it again, or --init_from")
    return config.replace(**dict.fromkeys(names, ""))


def check_sources_unchanged(
    sources: DataSources, directory: RunDirectory, checkpoint: Checkpoint | None
) -> None:
    """Raises UserError if the stored results came from another environment or other functions.

    It also loads the checkpoint's reference transitions into `sources`, for the next checkpoint.
    """
    _check_env_unchanged(sources.pool, directory, checkpoint)
    if not checkpoint:
        return
    with directory.wrap_checkpoint_errors():
        fingerprint = checkpoint.state["env_fingerprint"] or {}  # format 1 has none
        tasks = sources.get_tasks()
        for name, references in fingerprint.get("reference_transitions", {}).items():
            tasks[name].references.load_state_dict(references)
            if change := tasks[name].find_function_change():
                raise SettingError(
                    change.setting,
                    f"has changed since {directory.path} was trained: for a stored transition it "
                    f"returned {change.old_value}, and now returns {change.new_value}. "
                    + NEW_RUN_HINT,
                )


def _check_env_unchanged(
    pool: EnvPool, directory: RunDirectory, checkpoint: Checkpoint | None
) -> None:
    change = _find_interface_change(directory.read_interface(), pool.interface)
    if not change and checkpoint:
        with directory.wrap_checkpoint_errors():
            change = _find_behavior_change(checkpoint, pool)
    if change:
        raise UserError(
            f"the environment has changed since {directory.path} was trained: {change}. "
            + NEW_RUN_HINT
        )


def _find_interface_change(stored: PolicyInterface, current: PolicyInterface) -> str | None:
    if stored.is_from_real_plant and not current.is_from_real_plant:
        return "it was a real plant, so resuming requires --port or --plant"
    if current.is_from_real_plant and not stored.is_from_real_plant:
        return "it was a simulation, and is now a real plant"
    if stored.observation_bounds is None:  # format 1 had no bounds, and ignored action repeats
        stored = replace(stored, control_period=current.control_period)
    for name in (
        "observation_space",
        "action_shape",
        "action_low",
        "action_high",
        "control_period",
    ):
        if (old := getattr(stored, name)) != (new := getattr(current, name)):
            return f"{name} was {old!s:.80}, and is now {new!s:.80}"
    return None


def _find_behavior_change(checkpoint: Checkpoint, pool: EnvPool) -> str | None:
    if not checkpoint.state["env_fingerprint"]:  # format 1
        return None
    fingerprint = EnvFingerprint.from_state_dict(checkpoint.state["env_fingerprint"])
    if change := fingerprint.find_change(pool.traits, hash_class_sources(pool.user_classes)):
        return change
    references = ReferenceEpisodes()
    references.load_state_dict(checkpoint.state["trainer"]["collector"]["reference_episodes"])
    for episode in references.get_episodes() if pool.traits.repeats_from_seed else ():
        replayed = record_trajectory(pool.training, episode.seed, episode.actions)
        if change := episode.find_difference(replayed):
            # An environment that differs from one replay to the next is random, not changed.
            repeated = record_trajectory(pool.training, episode.seed, episode.actions)
            return change if replayed.is_identical(repeated) else None
    return None


def resolve_fine_tuning_config(config: Config, source: RunDirectory) -> Config:
    """Takes the network settings that `config` does not give from `source`, and refuses changes."""
    stored, settings = source.read_config(), get_settings(Config)
    config = config.inherit(stored, NETWORK_SETTINGS)
    differences = [
        f"--{name}={settings[name].format(getattr(stored, name))}"
        for name in NETWORK_SETTINGS
        if getattr(stored, name) != getattr(config, name)
    ]
    if differences:
        raise UserError(f"cannot start from {source.path}: it has {', '.join(differences)}")
    return config
