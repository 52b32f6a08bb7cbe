"""Removes what a confined process had the run of."""

import os
import stat


def remove(path: str) -> None:
    """Follows no link, and copes with locked and endlessly nested folders."""
    try:
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
        else:
            os.rmdir(path)
    except FileNotFoundError:
        return
    except OSError:
        _remove_tree(path)


def _remove_tree(path: str) -> None:
    import shutil

    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        import subprocess

        for command in (["chmod", "-R", "u+rwx", path], ["rm", "-rf", path]):
            subprocess.run(command, stderr=subprocess.DEVNULL, env={"PATH": os.defpath}, check=False)
