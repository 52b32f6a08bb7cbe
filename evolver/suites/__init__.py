"""Loads, runs, grades and exports agent test suites, in the formats of harness-eval."""
