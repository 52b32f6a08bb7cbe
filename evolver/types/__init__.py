"""Frozen types that the layers pass around, one file for each subject."""
