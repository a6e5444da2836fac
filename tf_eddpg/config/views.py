"""The settings that each component uses. `Config.select(view)` fills one in by field name."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class EnvConfig:
    env: str
    env_kwargs: dict[str, Any]
    max_episode_steps: int | None
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    observation_names: tuple[str, ...]
    observation_units: tuple[str, ...]
    action_names: tuple[str, ...]
    action_units: tuple[str, ...]
    action_history: int
    control_period: float | None
    num_envs: int
    subprocess_envs: bool


@dataclass(frozen=True)
class PerturbationConfig:
    action_delay: tuple[int, ...]
    sensor_noise: tuple[float, ...] | dict[str, float | list[float]]
    randomize: dict[str, Any]

    @property
    def is_nominal(self) -> bool:
        return not (self.action_delay or self.sensor_noise or self.randomize)


@dataclass(frozen=True)
class PlantConfig(PerturbationConfig):
    """How the plant on which a saved policy is scored differs from the run's nominal one."""

    env_kwargs: dict[str, Any]
    max_episode_steps: int | None


@dataclass(frozen=True)
class RealPlantConfig:
    """The connection and safety settings. Each may change when a run is resumed."""

    port: str
    plant: str
    baud: int
    reset_function: str
    settling_time: float
    safe_action: tuple[float, ...]
    observation_low: str
    observation_high: str
    max_change: tuple[float, ...]
    max_faults: int
    max_fault_rate: float
    close_timeout: float
    tick_log: str


@dataclass(frozen=True)
class RuntimeConfig:
    device: str
    threads: int
    batch_size: int
    widest_layer: int


@dataclass(frozen=True)
class NetworkConfig:
    hidden_sizes: tuple[int, ...]
    critic_hidden_sizes: tuple[int, ...]
    critic_activation: str
    layer_norm: bool
    twin_critics: bool


@dataclass(frozen=True)
class LearnerConfig:
    """Everything that the compiled update depends on, apart from the networks' architecture."""

    batch_size: int
    updates_per_block: int
    tau: float
    actor_lr: float
    critic_lr: float
    policy_delay: int
    target_noise: float
    saturation_cost: float
    smoothness_cost: float
    huber_delta: float | None
    value_scale: float
    clip_targets: bool
    lr_half_life: int | None
    actor_uses_high_error: bool


@dataclass(frozen=True)
class AgentConfig:
    seed: int
    actor_averaging: float


@dataclass(frozen=True)
class NormalizationConfig:
    normalize_observations: bool
    normalize_rewards: bool


@dataclass(frozen=True)
class CollectorConfig:
    seed: int
    gamma: float
    n_step: int
    reward_scale: float
    noise: str
    noise_scale: float
    warmup_steps: int
    warmup_noise_scale: float
    wide_noise_share: float
    restart_every: int | None


@dataclass(frozen=True)
class ReplayConfig:
    seed: int
    replay_capacity: int
    batch_size: int
    updates_per_block: int
    n_step: int
    num_envs: int
    expected_rewards: str
    refresh_steps: int
    refresh_episodes: int | None


@dataclass(frozen=True)
class EddpgConfig:
    gamma: float
    diversity_size: int
    diversity_window: int | None
    diversity_share: float | None
    error_size: int
    error_share: float | None
    error_threshold: float | None


@dataclass(frozen=True)
class EvaluationConfig:
    eval_episodes: int
    eval_seed: int
    gamma: float
    reward_scale: float
    stop_return: float | None
    chatter_weight: float
    settling_weight: float


@dataclass(frozen=True)
class ScheduleConfig:
    total_steps: int
    total_episodes: int | None
    warmup_steps: int
    updates_per_step: float
    updates_per_block: int
    eval_every: int | None
    checkpoint_every: int
    is_fine_tuning: bool


@dataclass(frozen=True)
class ModelBasedConfig:
    is_fine_tuning: bool
    total_steps: int
    total_episodes: int | None
    stop_return: float | None
    model_steps: int
    model_updates: int
    disagreement_weight: float
