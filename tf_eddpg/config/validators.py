"""Constraints on `Config` beyond the type and range of each field.

Each function's parameters name the settings that it checks, and it raises `SettingError`.
"""

from collections.abc import Mapping

from serving.common.errors import SettingError

MAX_FACTOR = 1e9


def check_batch_shares(diversity_share: float | None, error_share: float | None) -> None:
    """Requires that the samples from the two pools fit in a batch."""
    if (diversity_share or 0) + (error_share or 0) > 1 + 1e-9:
        raise SettingError("error_share", "and --diversity_share must add up to at most 1")


def check_stop_return(stop_return: float | None, eval_every: int | None) -> None:
    """Requires evaluations if training is to stop at a return."""
    if stop_return is not None and eval_every == 0:
        raise SettingError("stop_return", "needs evaluations, and --eval_every is 0")


def check_action_delay(action_delay: tuple[int, ...]) -> None:
    """Requires that an interval has its lower bound first."""
    if list(action_delay) != sorted(action_delay):
        raise SettingError("action_delay", "must be low,high in that order")


def check_randomization(randomize: Mapping[str, float | list[float]]) -> None:
    """Requires a factor or an interval of factors for each attribute."""
    for name, factor in randomize.items():
        bounds = factor if isinstance(factor, list) else [factor, factor]
        is_numeric_pair = len(bounds) == 2 and all(type(bound) in (int, float) for bound in bounds)
        if not (is_numeric_pair and -MAX_FACTOR < bounds[0] <= bounds[1] < MAX_FACTOR):
            raise SettingError("randomize", f"needs a factor or [low,high] for {name!r}")


def check_data_sources(total_steps: int, logs: str, model_based: bool, num_envs: int) -> None:
    """Requires logs if the plant makes no steps, and one plant for model-based training."""
    if total_steps == 0 and not logs:
        raise SettingError("total_steps", "must be at least 1, unless --logs gives the data")
    if model_based and num_envs > 1:
        raise SettingError("num_envs", "must be 1 with --model_based")
