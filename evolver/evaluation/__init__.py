"""Runs a candidate on tasks."""
