"""The built-in agent. `agent.py` runs in evolver; the rest runs in the confined process that it starts."""
