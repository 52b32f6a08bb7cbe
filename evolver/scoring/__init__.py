"""Turns outputs into scores."""
