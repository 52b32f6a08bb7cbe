"""Reads users' task files, and splits the tasks."""
