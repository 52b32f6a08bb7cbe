"""The warm server: imports a harness's dependencies once, then forks for each task."""

from __future__ import annotations

import gc
import os
import sys

from . import env_files, hosts, keeper, preload, script, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def main() -> None:
    control = wire.take_stdin()
    guard = hosts.SocketGuard()
    guard.install()
    env_files.install()
    loaded = preload.Preloaded(wire.receive(control)[0])
    modules = {name.partition(".")[0] for name in sys.modules} - {"__main__"}
    wire.send(control, {"unsafe": loaded.unsafe, "modules": modules, "variables": loaded.variables})
    if not loaded.unsafe:
        runner = script.ScriptRunner()

        def become(request: keeper.Request) -> NoReturn:
            runner.replace_main(request["argv"], request["env"])
            guard.after_fork(request["env"])
            loaded.freshen()
            runner.run()

        # The collector would otherwise touch, and so copy, every page in every task.
        gc.freeze()
        keeper.serve(control, become)
    os._exit(0)
