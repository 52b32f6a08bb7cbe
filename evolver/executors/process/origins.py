"""Checks that a harness's imports lead to its staged copy, not to the user's checkout."""

import ast
import os
import sys

from evolver.config import HarnessConfig
from evolver.executors.process.staging import StagedVersion, base_environment
from evolver.sandbox.box import Command, Sandbox
from evolver.sandbox.installs import GUEST
from evolver.sandbox.landlock import within
from evolver.types.runs import Program


def import_warnings(program: Program, harness: HarnessConfig, sandbox: Sandbox) -> list[str]:
    with sandbox.scratch() as folder:
        return _warnings(StagedVersion(program, folder, harness, sandbox, base_environment(sandbox)), sandbox)


def _warnings(staged: StagedVersion, sandbox: Sandbox) -> list[str]:
    if not staged.python or not staged.python.checkouts or not sandbox.project or not staged.interpreter():
        return []
    imports = staged.imports()
    names = {module.partition(".")[0] for module, _ in (*imports.early, *imports.late)} | imports.own_names
    command = Command(
        [staged.program, str(GUEST / "origins.py"), *sorted(names - sys.stdlib_module_names)],
        cwd=staged.code,
        env=staged.env,
        read=[GUEST, *staged.readable],
    )
    try:
        origins = dict(ast.literal_eval(sandbox.run(command).stdout.splitlines()[-1].decode()))
    except (IndexError, ValueError, SyntaxError, TypeError):
        return []  # The interpreter is broken, as the first task will show.
    project = os.path.realpath(sandbox.project)
    return [
        f"The harness imports {name} from {origin}, not from its own files, so no candidate can change it. "
        "To evolve it too, give --harness a folder that holds it."
        for name, origin in origins.items()
        if any(within(str(origin), folder) for folder in staged.python.checkouts)
        and within(os.path.realpath(origin), project)
    ]
