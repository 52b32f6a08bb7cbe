"""Probes what each agent can really do."""
