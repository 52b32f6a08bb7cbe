"""The launcher: a small process whose keepers start any program afresh."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os

from . import folders, keeper, kernel, seccomp, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def main(scratch: str, confinement: str) -> None:
    if confinement == "confined":
        kernel.drop_privileges()
    control = wire.take_stdin()
    try:
        asks_about = wire.receive(control)[0]
        if any(asks_about.values()):
            seccomp.hand_over_listener(control, **asks_about)
        keeper.serve(control, _execute)
    finally:
        folders.remove(scratch)


def _execute(request: keeper.Request) -> NoReturn:
    for signal in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGINT):
        _signal.signal(signal, _signal.SIG_DFL)
    argv = request["argv"]
    try:
        (os.execve if os.sep in argv[0] else os.execvpe)(argv[0], argv, request["env"])
    except OSError as error:
        keeper.give_up(f"{argv[0]}: {error.strerror}", 127 if isinstance(error, FileNotFoundError) else 126)
    except ValueError as error:
        keeper.give_up(f"{argv[0]}: {error}", 126)
