"""Drives one agent, confined and metered, and returns its `Trajectory`."""
