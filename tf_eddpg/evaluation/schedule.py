"""The automatic number and frequency of evaluation episodes.

They follow from step counts, not from measured times, so that one seed gives one run.
"""

AUTO_INTERVAL = 2_000
MAX_AUTO_EPISODES = 10
MIN_AUTO_EPISODES = 3
STEPS_PER_EVALUATION = 1_000
MAX_EVALUATION_STEPS = 6_000
# Evaluation steps per training step. The final evaluation brings a default run to about a quarter.
STEP_BUDGET = 0.2


def choose_episode_count(time_limit: int | None) -> int:
    if time_limit is None:
        return MIN_AUTO_EPISODES
    count = min(max(STEPS_PER_EVALUATION // time_limit, MIN_AUTO_EPISODES), MAX_AUTO_EPISODES)
    return min(count, max(MAX_EVALUATION_STEPS // time_limit, 1))


def is_within_budget(evaluation_step_count: int, training_step_count: int) -> bool:
    return evaluation_step_count <= STEP_BUDGET * training_step_count
