"""What is derived from the stored files for people to read."""
