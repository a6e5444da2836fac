"""E-DDPG (Chen et al., 2018): a replay buffer that adds a diversity and a high-error pool."""
