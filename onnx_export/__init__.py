"""Checkpoints to bundles, tuning, and the starter's recipe."""
