"""The training settings: one flat `Config` for users, and a small view of it for each component."""

from tf_eddpg.config.config import FLAGFILES, MAX_SEED, Config

__all__ = ["FLAGFILES", "MAX_SEED", "Config"]
