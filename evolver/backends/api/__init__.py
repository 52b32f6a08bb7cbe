"""The built-in agent. With tools it is a confined process, `main.py`. Without, it is `reply.py`."""
