"""How a command runs tasks and what it may spend: its flags, then `evolver.toml`, then `config.json`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evolver.config import parse_config
from evolver.settings.file import NAME, edited_run_options, read_settings
from evolver.types.events import Listener, tell
from evolver.wording import dollars
from evolver.workspace.folder import Workspace


def project_options(workspace: Workspace, flags: Mapping[str, Any], on_event: Listener) -> dict[str, Any]:
    """Returns the flags and the budget, laid over the run options that are new in `evolver.toml`."""
    edited = edited_run_options(workspace.project, workspace.origin.settings)
    if "prices" in edited and "prices" in flags:
        flags = {**flags, "prices": {**edited["prices"], **flags["prices"]}}
    return with_budget(edited | dict(flags), workspace.project, on_event, workspace)


def with_budget(
    flags: Mapping[str, Any], folder: Path, on_event: Listener, workspace: Workspace | None = None
) -> dict[str, Any]:
    """Adds the budget of `folder`'s settings file or of the workspace, and says where it comes from.

    A flag wins. Where both files have one, the lower holds.
    """
    if flags.get("budget") is not None:
        checked = parse_config("In the options", {"run": {"budget_usd": flags["budget"]}})
        found = {"--budget": checked.run.budget_usd}
    else:
        found = {NAME: read_settings(folder).get("budget")}
        if workspace:
            found[f"{workspace.root.name}/{workspace.config_file.name}"] = workspace.config().run.budget_usd
    caps = [(usd, source) for source, usd in found.items() if usd is not None]
    if not caps:
        return dict(flags)
    usd, source = min(caps)
    tell(on_event, [f"Budget: {dollars(usd)} for this command, from {source}."])
    return {**flags, "budget": usd}
