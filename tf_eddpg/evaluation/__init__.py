"""Scores policies without exploration noise, and selects the best of a run."""
