"""Replay buffers. `uniform` is DDPG's and `eddpg` is E-DDPG's; both implement `protocol`."""
