"""Every training setting, defined once. The flags, the Python API and the docs come from here."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from serving.common.errors import UserError
from serving.common.flag_values import apply_flags, parse_flags
from serving.common.flagfile import FlagfileOptions, FlagTokenizer
from serving.common.settings import Settings, get_settings, setting
from tf_eddpg.config.migration import migrate_flagfile
from tf_eddpg.config.parsers import LabelListParser, SensorNoiseParser
from tf_eddpg.config.validators import (
    check_action_delay,
    check_batch_shares,
    check_data_sources,
    check_randomization,
    check_stop_return,
)

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

FLAGFILES = FlagfileOptions(Path(__file__).parents[1] / "presets", migrate_flagfile)
MODEL_BASED_DEFAULTS: dict[str, Any] = {
    "total_steps": 3_000,
    "updates_per_step": 1.0,  # the model's steps are cheap
    # The model changes with each round, so the learning rates must not decay.
    "lr_half_life": None,
    "actor_lr": 1e-3,
    "critic_lr": 3e-3,
    # With constant learning rates, 1-step targets stall on some swing-ups.
    "n_step": 2,
    "tau": 0.05,
}
MAX_SEED = 2**62
MAX_LAYER_SIZE = 4_096


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """The training settings: the flags of `tf_eddpg.train` and the keywords of `train_policy`.

    Construction raises `SettingError` for an invalid value. docs/settings.md describes each field.
    """

    validators = (
        check_batch_shares,
        check_stop_return,
        check_action_delay,
        check_randomization,
        check_data_sources,
    )

    env: str = setting(
        "Pendulum-v1",
        "The environment: a Gymnasium id, module:Id, module:Class or path/file.py:Class.",
        section="Environment",
    )
    env_kwargs: dict[str, Any] = setting({}, "The environment's constructor arguments.")
    max_episode_steps: int | None = setting(
        None, "The episode time limit, in steps. By default the environment's own.", low=1
    )
    action_low: tuple[float, ...] = setting(
        (), "Lower action bounds: one value, or one per action dimension."
    )
    action_high: tuple[float, ...] = setting(
        (), "Upper action bounds: one value, or one per action dimension."
    )
    observation_names: tuple[str, ...] = setting(
        (),
        "A name for each entry of the flat observation. By default from the environment's "
        "metadata, or its Dict keys.",
        parser_type=LabelListParser,
    )
    observation_units: tuple[str, ...] = setting(
        (),
        "A unit for each entry of the flat observation, such as rad,,rad/s. It may be empty.",
        parser_type=LabelListParser,
    )
    action_names: tuple[str, ...] = setting(
        (), "A name for each action dimension.", parser_type=LabelListParser
    )
    action_units: tuple[str, ...] = setting(
        (), "A unit for each action dimension.", parser_type=LabelListParser
    )
    control_period: float | None = setting(
        None, "Seconds per step, if the environment has no dt attribute.", low=1e-5, high=3600
    )
    num_envs: int = setting(
        1, "The number of environment instances stepped together.", low=1, high=1024
    )
    subprocess_envs: bool = setting(
        False, "Run each instance in a subprocess, for slow simulators."
    )
    reward_scale: float = setting(
        1.0, "Multiplies the rewards used for training. Reported returns are not scaled.", above=0
    )

    seed: int = setting(
        0,
        "The random seed. The same seed reproduces the same run.",
        low=0,
        high=MAX_SEED,
        section="Run",
    )
    run_dir: str = setting(
        "",
        "The run directory to create or resume. By default a new one in runs/.",
        path=True,
        recorded=False,
    )
    init_from: str = setting("", "Fine-tune the networks of this run directory.", path=True)
    total_steps: int = setting(
        30_000, "Environment steps to train for. Increase it to extend a run.", low=0
    )
    total_episodes: int | None = setting(None, "Also stop after this many episodes.", low=1)
    warmup_steps: int = setting(500, "Environment steps before the first update.", low=0)
    checkpoint_every: int = setting(0, "Steps between checkpoints; 0 is about every 20 s.", low=0)
    device: str = setting(
        "auto",
        "The device for training; auto uses a GPU only for large networks.",
        choices=("auto", "cpu", "gpu"),
    )
    threads: int = setting(
        0, "CPU threads for training; 0 selects by network size.", low=0, high=256
    )
    progress: bool = setting(True, "Show a progress bar.", recorded=False)

    hidden_sizes: tuple[int, ...] = setting(
        (64, 64),
        "The hidden layer sizes of the actor and, by default, the critic.",
        length=(1, 8),
        low=1,
        high=MAX_LAYER_SIZE,
        section="Networks and updates",
    )
    critic_hidden_sizes: tuple[int, ...] = setting(
        (),
        "The critic's hidden layer sizes, if they differ from the actor's.",
        length=(0, 8),
        low=1,
        high=MAX_LAYER_SIZE,
    )
    critic_activation: str = setting(
        "silu",
        "The activation function of the critic's hidden layers.",
        choices=("relu", "silu", "gelu", "elu", "tanh"),
    )
    actor_factory: str = setting(
        "", "A module:function that returns a Keras actor, given observation_size and action_size."
    )
    critic_factory: str = setting(
        "", "A module:function that returns a Keras critic, given observation_size and action_size."
    )
    batch_size: int = setting(64, "Transitions per gradient update.", low=1, high=65_536)
    updates_per_step: float = setting(
        3.0, "The update-to-data ratio: gradient updates per environment step.", above=0, high=1_000
    )
    block_size: int = setting(100, "Gradient updates per compiled call.", low=1, high=1_000)
    gamma: float = setting(0.98, "The discount factor.", low=0, high=1)
    n_step: int = setting(1, "The number of rewards in the n-step TD target.", low=1, high=100)
    tau: float = setting(
        0.1, "The Polyak averaging coefficient of the target networks.", above=0, high=1
    )
    actor_lr: float = setting(2e-3, "The actor's Adam learning rate.", above=0, high=1)
    critic_lr: float = setting(5e-3, "The critic's Adam learning rate.", above=0, high=1)
    twin_critics: bool = setting(
        False, "Clipped double Q-learning: train two critics and bootstrap from the minimum."
    )
    policy_delay: int = setting(2, "Critic updates per actor update.", low=1, high=10)
    target_noise: float = setting(
        0.0,
        "Target policy smoothing: the standard deviation of noise on the target action.",
        low=0,
        high=1,
    )
    layer_norm: bool = setting(False, "Apply layer normalization in the critic's hidden layers.")
    saturation_cost: float = setting(
        1e-3, "The actor loss weight of the squared pre-tanh output.", low=0
    )
    smoothness_cost: float = setting(
        0.0, "The actor loss weight of the squared action change between consecutive states.", low=0
    )
    huber_delta: float | None = setting(
        2.0, "The TD error, in normalized units, above which the critic loss is linear.", above=0
    )
    value_scale: float = setting(
        5.0, "Multiplies the critic's output, so that small weights give large values.", above=0
    )
    clip_targets: bool = setting(
        True, "Clip bootstrapped values to the returns that the rewards seen so far allow."
    )
    lr_half_life: int | None = setting(
        15_000,
        "Both learning rates fall as 1 / (1 + updates / lr_half_life), to at least 4%.",
        low=1,
    )
    actor_averaging: float = setting(
        0.3,
        "The weight of each block in the moving average of the actor that is evaluated and "
        "exported; 1 is no averaging.",
        above=0,
        high=1,
    )
    normalize_observations: bool = setting(
        True, "Normalize observations by their running mean and standard deviation."
    )
    normalize_rewards: bool = setting(True, "Divide rewards by their running root mean square.")

    noise: str = setting(
        "pink",
        "The exploration noise process; ou is Ornstein-Uhlenbeck.",
        choices=("gaussian", "ou", "pink"),
        section="Exploration",
    )
    noise_scale: float = setting(
        0.2, "The scale of the exploration noise, for actions in [-1, 1].", low=0, high=100
    )
    warmup_noise: float | None = setting(
        None,
        "The noise scale during warm-up. By default 2, or --noise_scale when fine-tuning.",
        low=0,
        high=100,
    )
    wide_noise_share: float = setting(
        0.1,
        "The fraction of later episodes that use the warm-up's noise scale. Unless it is 0, that "
        "scale is also kept until 40 steps have terminated or have a reward that is not a constant "
        "minus a quadratic action cost.",
        low=0,
        high=1,
    )
    restart_every: int | None = setting(
        None, "Truncate training episodes at this length, to visit more initial states.", low=1
    )

    algorithm: str = setting(
        "eddpg",
        "The replay buffer: eddpg mixes in the two pools, and ddpg samples uniformly.",
        choices=("eddpg", "ddpg"),
        section="Replay buffer",
    )
    replay_size: int = setting(1_000_000, "The replay buffer's capacity, in transitions.", low=1)
    diversity_size: int = setting(
        2_000, "The diversity pool's capacity, in transitions.", low=1, high=10**5
    )
    diversity_window: int | None = setting(
        4_000,
        "Select the diversity pool afresh from this many of the newest transitions. With none, "
        "its members stay candidates for ever.",
        low=1,
        high=10**6,
    )
    diversity_share: float | None = setting(
        None,
        "The fraction of each batch from the diversity pool. By default automatic.",
        low=0,
        high=1,
    )
    refresh_steps: int = setting(
        200, "The minimum number of steps between refreshes of the diversity pool.", low=1
    )
    refresh_episodes: int | None = setting(
        None, "Refresh after this many episodes, instead of by --refresh_steps.", low=1
    )
    expected_rewards: str = setting(
        "none",
        "For very noisy rewards, where a regression estimate replaces the reward: nowhere (none),"
        " in the bisimulation metric (metric), also in the two pools' transitions (kept), or in "
        "every TD target (target).",
        choices=("none", "metric", "kept", "target"),
    )
    error_size: int = setting(
        2_000, "The high-error pool's capacity, in transitions.", low=1, high=10**5
    )
    error_share: float | None = setting(
        None,
        "The fraction of each batch from the high-error pool. By default automatic.",
        low=0,
        high=1,
    )
    actor_uses_high_error: bool = setting(
        False, "Train the actor on the high-error pool's transitions too, as the critic is."
    )
    error_threshold: float | None = setting(
        None,
        "The absolute TD error, in reward units, at which a transition enters the high-error "
        "pool. By default automatic.",
        low=0,
    )

    action_delay: tuple[int, ...] = setting(
        (),
        "The action delay in steps, or low,high to sample it for each episode.",
        low=0,
        high=64,
        length=(0, 2),
        section="Robustness",
    )
    sensor_noise: tuple[float, ...] | dict[str, float | list[float]] = setting(
        (),
        "The standard deviation of observation noise, or low,high to sample it for each episode. "
        "For single observations, by name or index: angle=0.01,speed=[0,0.2].",
        parser_type=SensorNoiseParser,
    )
    randomize: dict[str, Any] = setting(
        {},
        "Domain randomization: factors on the environment's attributes, sampled for each episode,"
        " such as m=[0.8,1.2],l=1.1.",
    )
    action_history: int = setting(
        0, "The number of previous actions appended to the observation.", low=0, high=64
    )

    model_based: bool = setting(
        False,
        "Train on a learned model of the plant. --total_steps then counts the plant's steps, and "
        "is 3,000 by default.",
        section="Model-based training and logs",
    )
    model_steps: int = setting(20_000, "Steps of the model per round of training.", low=100)
    model_horizon: int = setting(25, "The length of a training rollout of the model.", low=1)
    model_hidden_sizes: tuple[int, ...] = setting(
        (64, 64), "The dynamics model's hidden layers.", length=(1, 8), low=1, high=MAX_LAYER_SIZE
    )
    model_updates: int = setting(6_000, "Gradient updates of the model per round.", low=1)
    disagreement_cost: float | None = setting(
        None,
        "Penalizes rewards where the ensemble's members disagree. By default 1 when training from "
        "logs alone, and otherwise 0.",
        low=0,
    )
    reward_function: str = setting(
        "", "A module:function of (observation, action, next_observation) that returns the reward."
    )
    termination_function: str = setting(
        "", "A module:function of the same arguments that returns whether the episode terminates."
    )
    logs: str = setting(
        "", "CSV logs of the plant, separated by commas, to learn from as well.", path=True
    )
    log_columns: dict[str, Any] = setting(
        {}, "Names the logs' columns, such as time=t,observation=[angle,speed],action=voltage."
    )

    port: str = setting(
        "",
        "Train on the device on this serial port. --env then only supplies the spaces, the period "
        "and the time limit.",
        path=True,
        recorded=False,
        section="Real plant",
    )
    plant: str = setting(
        "",
        "Train on module:Class or file.py:Class, an object with read, write and close.",
        recorded=False,
    )
    baud: int = setting(115_200, "The serial port's baud rate.", low=50, high=100_000_000)
    reset_function: str = setting(
        "",
        "A module:function that is given a PlantHandle, and brings the plant to a start state. By "
        "default the safe action is held until the readings are at rest.",
    )
    settling_time: float = setting(
        10.0, "The longest time, in seconds, that the default reset waits for rest.", low=0
    )
    safe_action: tuple[float, ...] = setting(
        (), "Sent on any fault and between episodes. By default zero.", low=-1e30, high=1e30
    )
    observation_low: str = setting(
        "auto", "A reading below this hard limit is a fault: numbers, auto or -inf, with commas."
    )
    observation_high: str = setting("auto", "The upper counterpart of --observation_low.")
    max_change: tuple[float, ...] = setting(
        (), "The maximum change of the action per tick, in the plant's units.", above=0
    )
    max_faults: int = setting(5, "Stop after this many consecutive faults.", low=1)
    max_fault_rate: float = setting(
        0.25,
        "Stop when more than this fraction of the last 100 ticks are faults.",
        low=1e-6,
        high=1,
    )
    close_timeout: float = setting(
        5.0, "Seconds that the plant's close() may take.", above=0, high=86_400
    )
    tick_log: str = setting(
        "",
        "Write the episodes' ticks to this CSV file, or to a numbered one if it exists.",
        path=True,
        recorded=False,
    )

    eval_every: int | None = setting(
        None,
        "Steps between evaluations; 0 disables them. By default 2,000, or more if evaluation would "
        "otherwise take over a fifth of the environment's steps.",
        low=0,
        section="Evaluation",
    )
    eval_episodes: int | None = setting(
        None,
        "Episodes per evaluation. By default 10, or fewer if they are long.",
        low=1,
        high=10**5,
    )
    eval_seed: int = setting(
        20_000, "Evaluation episode i is reset with seed eval_seed + i.", low=0, high=MAX_SEED
    )
    stop_return: float | None = setting(
        None, "Stop at the first evaluation whose mean return reaches this, and keep its policy."
    )
    chatter_weight: float = setting(
        0.0, "The weight of action chatter as a penalty in selecting the best policy.", low=0
    )
    settling_weight: float = setting(
        0.0,
        "The weight of the worst episode's last 50 rewards in selecting the best policy.",
        low=0,
    )

    @property
    def updates_per_block(self) -> int:
        """`block_size` as a multiple of `policy_delay`, so a block ends with an actor update."""
        return max(self.block_size // self.policy_delay, 1) * self.policy_delay

    @property
    def replay_capacity(self) -> int:
        step_count = self.replay_size if self.logs else self.total_steps + self.num_envs
        return min(self.replay_size, step_count)

    @property
    def is_offline(self) -> bool:
        """Whether the run learns from logs alone."""
        return self.total_steps == 0

    @property
    def disagreement_weight(self) -> float:
        return float(self.is_offline) if self.disagreement_cost is None else self.disagreement_cost

    def apply_mode_defaults(self) -> Self:
        """Returns a copy with the defaults that `logs` and `model_based` imply."""
        config = self
        if self.logs and self.explicit_names.isdisjoint(("env", "port", "plant")):
            config = config._apply_defaults(env="", total_steps=0)
        if config.is_offline or config.model_based:
            config = config.replace(model_based=True)._apply_defaults(**MODEL_BASED_DEFAULTS)
        return config

    def _apply_defaults(self, **defaults: Any) -> Self:
        names = defaults.keys() - self.explicit_names
        return self.replace(**{name: defaults[name] for name in names})

    @property
    def widest_layer(self) -> int:
        return max(self.hidden_sizes + self.critic_hidden_sizes)

    @property
    def has_real_plant(self) -> bool:
        return bool(self.port or self.plant)

    @property
    def is_fine_tuning(self) -> bool:
        return bool(self.init_from)

    @property
    def warmup_noise_scale(self) -> float:
        if self.warmup_noise is not None:
            return self.warmup_noise
        return self.noise_scale if self.is_fine_tuning else 2.0

    def select[View: DataclassInstance](self, view: type[View]) -> View:
        """Returns one of `config.views`, with each field set to the attribute of the same name."""
        return view(**{field.name: getattr(self, field.name) for field in fields(view)})

    @classmethod
    def from_flagfile(cls, path: str | os.PathLike[str], **changes: Any) -> Self:
        """Reads a config from a flagfile.

        Args:
            path: The flagfile, or the file name of a preset.
            **changes: Settings that override the file's.

        Returns:
            The config.

        Raises:
            UserError: The file or a change is invalid.
        """
        config: Self = parse_flags([cls], [f"--flagfile={path}"], FLAGFILES)[0]
        return config.replace(**changes)

    def parse_variants(self, descriptions: Iterable[str]) -> dict[str, Self]:
        """Parses named changes to this config, such as the arms of a study.

        Args:
            descriptions: Strings of the form 'name: --flag=value ...'.

        Returns:
            The changed configs, by name.

        Raises:
            UserError: A description is malformed, a name is repeated, or a flag is invalid.
        """
        variants: dict[str, Self] = {}
        for description in descriptions:
            match = re.fullmatch(r"([^:]*[^:\s])\s*(?::(.*))?", description.strip())
            if not match or re.search(r"^-|\s--\w", match[1]):
                raise UserError(f"expected 'name: --flag=value ...', not {description!r:.60}")
            name, flags = match.groups(default="")
            if name in variants:
                raise UserError(f"the name {name!r} is used twice")
            tokenizer = FlagTokenizer(get_settings(type(self)).values(), FLAGFILES)
            (variants[name],) = apply_flags([self], tokenizer.tokenize_line(flags, f"{name}: "))
        return variants
