"""`python -m evolver`."""

from evolver.cli import main

main(prog_name="evolver")
