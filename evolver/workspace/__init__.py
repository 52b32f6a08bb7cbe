"""`.harness-evolver/` on disk."""
