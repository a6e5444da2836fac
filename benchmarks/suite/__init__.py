"""The control suite. Importing it registers its tasks as `benchmarks.suite:NAME-v0`."""

import gymnasium as gym

ENTRY_POINTS_AND_TIME_LIMITS = {
    "CartPoleSwingUp": ("tuning_plants", 200),
    "PlanarQuadrotor": ("tuning_plants", 150),
    "Heater": ("tuning_plants", 200),
    "CurrentLoop": ("tuning_plants", 50),
    "SparsePendulum": ("tuning_plants", 200),
    "NoisyPendulum": ("tuning_plants", 200),
    "TwoLinkArm": ("tuning_plants", 75),
    "BallAndBeam": ("held_out_plants", 100),
    "GantryCrane": ("held_out_plants", 100),
    "CoupledTanks": ("held_out_plants", 150),
    "SatelliteAttitude": ("held_out_plants", 100),
}

for name, (module, time_limit) in ENTRY_POINTS_AND_TIME_LIMITS.items():
    gym.register(f"{name}-v0", f"{__name__}.{module}:{name}", max_episode_steps=time_limit)

for name, domain, task in (
    ("DmCartpoleSwingup", "cartpole", "swingup"),
    ("DmReacherHard", "reacher", "hard"),
    ("DmFingerSpin", "finger", "spin"),
):
    gym.register(
        f"{name}-v0",
        f"{__name__}.third_party:DmControlEnv",
        max_episode_steps=500,
        kwargs={"domain": domain, "task": task},
    )
gym.register("GemCurrentControl-v0", f"{__name__}.third_party:GemEnv", max_episode_steps=200)
