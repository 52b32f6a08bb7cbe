"""The stages of the loop, and what they share. `orchestrator.py` puts the stages in order."""
