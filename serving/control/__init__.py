"""The real-time control loop and its safety checks."""
