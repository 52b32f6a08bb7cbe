"""The errors that end a command, each with its exit code."""


class EvolverError(Exception):
    """Something the user can act on: what went wrong, then what to do about it."""

    exit_code = 2

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return "\n  ".join([self.message, *self.hint.splitlines()])


class InputError(EvolverError):
    """Bad usage or input."""


class OutsideError(EvolverError):
    """A provider, an agent or the disk failed. The run can resume."""

    exit_code = 3


class BudgetSpent(EvolverError):
    """`--budget` or `--max-task-runs` allows no more work. The run can resume."""

    exit_code = 3
