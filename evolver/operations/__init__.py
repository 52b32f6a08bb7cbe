"""One file for each step that changes a project."""
