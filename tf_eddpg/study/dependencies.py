"""Hashes what a trial's result depends on besides its settings, so stale results are rerun."""

import hashlib
import importlib.metadata
import inspect
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import numpy as np

import serving.contract
import tf_eddpg
from serving.common.imports import import_user_module
from tf_eddpg.config import Config
from tf_eddpg.envs.check import PROBE_SEED, Instances
from tf_eddpg.envs.pool import EnvPool
from tf_eddpg.envs.probe import record_trajectory
from tf_eddpg.logs.paths import expand_paths
from tf_eddpg.runs.checkpoints import list_checkpoints
from tf_eddpg.runs.directory import RunDirectory
from tf_eddpg.study.trial import inherit_network_settings
from tf_eddpg.training.builder import open_envs

LIBRARIES = ("tensorflow", "keras", "numpy", "gymnasium")
EPISODE_COUNT = 4
MAX_EPISODE_STEPS = 500
ACTION_HOLD_STEPS = 10


def hash_dependencies(config: Config) -> str:
    """Hashes the code and data that determine a trial's result.

    Args:
        config: The trial's config. Its seed does not affect the hash.

    Returns:
        A SHA-256 digest of the environment's behavior and source, the network factories, the reward
        and termination functions, the logs, this package's source, the versions of `LIBRARIES`,
        and the policy of `config.init_from`.

    Raises:
        UserError: The environment or the `init_from` run cannot be opened with `config`.
    """
    config = inherit_network_settings(config)
    digest = hashlib.sha256(repr([importlib.metadata.version(name) for name in LIBRARIES]).encode())
    config = config.replace(eval_every=0, stop_return=None, num_envs=1, subprocess_envs=False)
    with open_envs(config, config.env) as pool:
        digest.update(_record_behavior(pool))
    for path in _list_dependency_files(config, pool.user_classes):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _record_behavior(pool: EnvPool) -> bytes:
    if not pool.traits.repeats_from_seed:
        return b""
    trajectories = [pool.traits.probe.truncate(1)]  # its length depends on the simulator's speed
    if pool.traits.instances is not Instances.SLOW:
        rng, (low, high) = np.random.default_rng(0), pool.interface.get_action_bounds()
        for seed in range(PROBE_SEED, PROBE_SEED + EPISODE_COUNT):
            levels = rng.uniform(low, high, (MAX_EPISODE_STEPS // ACTION_HOLD_STEPS, len(low)))
            actions = levels.repeat(ACTION_HOLD_STEPS, axis=0).astype(np.float32)
            trajectories.append(record_trajectory(pool.training, seed, actions))
    return b"".join(item.observations.tobytes() + item.rewards.tobytes() for item in trajectories)


def _list_dependency_files(config: Config, env_classes: list[type]) -> list[Path]:
    packages = (Path(inspect.getfile(package)).parent for package in (tf_eddpg, serving.contract))
    paths = [path for package in packages for path in sorted(package.rglob("*.py"))]
    references = (
        *(config.env, config.actor_factory, config.critic_factory),
        *(config.reward_function, config.termination_function),
    )
    module_names = filter(None, (reference.rpartition(":")[0] for reference in references))
    sources: list[type | ModuleType] = [*env_classes, *map(import_user_module, module_names)]
    for source in sources:
        with suppress(TypeError, OSError):  # a built-in class has no file
            paths.append(Path(inspect.getfile(source)))
    if config.logs:
        paths += expand_paths(config.logs)
    if config.init_from:
        init_run = RunDirectory(config.init_from)
        paths.append(init_run.policy_path)
        if config.model_based:  # the model learns from that run's steps too
            paths += list_checkpoints(init_run.checkpoint_directory)
    return [path for path in paths if path.is_file()]
