"""What users can set. `options.py` declares each option, and all else about it follows from there."""
