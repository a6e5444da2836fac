"""Environments as the trainer sees them. Importing this package registers the built-in tasks."""

import gymnasium as gym

PAPER_TASKS = (f"{__name__}:PaperPendulum-v0", f"{__name__}:PaperMountainCar-v0")

for _id, _entry_point, _time_limit in (
    ("PaperPendulum-v0", "paper:PaperPendulum", 200),
    ("PaperMountainCar-v0", "paper:PaperMountainCar", 1_000),
    ("Furuta-v0", "furuta:FurutaPendulum", 200),
):
    if _id not in gym.registry:
        gym.register(_id, f"{__name__}.{_entry_point}", max_episode_steps=_time_limit)
