"""Runs both sides on all tasks, in pairs, and says what that shows."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evolver.errors import InputError, OutsideError
from evolver.measure.evaluator import ScorerFault
from evolver.measure.experiment import Experiment, PairKey
from evolver.measure.totals import Totals
from evolver.project import Project
from evolver.proof.checking import drop_leftovers, require_metrics
from evolver.reports.comparison import is_comment, write_comparison
from evolver.reports.flips import flips_between
from evolver.reports.writing import require_writable
from evolver.run.builds.command import BuildFailed
from evolver.run.sandbox.files import scratch_folder
from evolver.run.sandbox.network.wanted import HostsWanted, WantedHost
from evolver.settings.options import RunOptions, to_settings
from evolver.setup.compare.findings import comparison_of
from evolver.setup.compare.inputs import HEAD, Setup, settle_flags
from evolver.setup.starting import start_project
from evolver.types.comparison import Comparison
from evolver.types.events import Listener, tell
from evolver.types.history import BASELINE
from evolver.wording import last_line

_SET_IN_CI = ("CI", "TF_BUILD", "JENKINS_URL", "TEAMCITY_VERSION", "CODEBUILD_BUILD_ID")
_NO_TRACING = {"eval": {"langsmith": {"enabled": False}}}
_MAY_QUOTE = "The error may quote a task, so it takes --reveal to show it."


def compare_sides(
    base: str,
    head: str | None,
    folder: Path,
    options: Mapping[str, Any],
    output: Path | None,
    on_event: Listener,
) -> Comparison:
    working, flags = settle_flags(folder, options, on_event)
    run_options = {name: value for name, value in flags.items() if name in RunOptions.__annotations__}
    if output:
        require_writable(output)
    show_text = flags.get("reveal", False) or not _is_public(output)
    if not show_text:
        tell(on_event, ["Others may read this, so it shows no task. --reveal shows the search tasks."])
    with scratch_folder() as scratch:
        setup = Setup(base, head, working, flags, scratch, on_event, show_text=show_text)
        workspace = setup.workspace
        if setup.base.variables or setup.head.variables:
            run_options["warm"] = False  # A library may read a variable as it is imported.
        config = workspace.config({**to_settings(run_options), **_NO_TRACING})
        with start_project(workspace, config, on_event, unset=setup.surroundings.unset) as project:
            try:
                experiment = _run(project, setup)
            except ScorerFault:
                if show_text:
                    raise
                raise ScorerFault("The scorer gave a task no score.", _MAY_QUOTE) from None
            ours, theirs = (side.journal for side in experiment.sides)
            flips = flips_between(workspace, theirs, ours, setup.shown)
            comparison = comparison_of(experiment, project, setup, flips)
    if output:
        write_comparison(comparison, flips, project.config, output)
    return comparison


def _is_public(output: Path | None) -> bool:
    """Says whether others will read the result: as a comment, or in a job's log and artifacts."""
    in_ci = any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in _SET_IN_CI)
    return in_ci or (output is not None and is_comment(output))


def _run(project: Project, setup: Setup) -> Experiment:
    evaluator, workspace, report = project.evaluator, setup.workspace, project.services.report
    for name, side in ((BASELINE, setup.base), (HEAD, setup.head)):
        try:
            drop_leftovers(name, evaluator, report)
        except BuildFailed as failure:
            raise InputError(f"The {failure.step} fails in {side.name}.", failure.output) from None
    _require_no_refusal(project)
    folder = workspace.private / "pairs"
    sides = (
        evaluator.aside(HEAD, folder=folder, variables=setup.head.variables),
        evaluator.aside(BASELINE, folder=folder, variables=setup.base.variables),
    )
    for warning in project.executor.import_warnings(sides[0].program):
        report.warning(warning)
        setup.surroundings.note_import(warning)
    seed, repeats = workspace.origin.fingerprint, project.config.eval.repeats
    experiment = Experiment(evaluator, project.scheduler, sides, workspace.all_tasks, seed, report, repeats)

    def after_first_pairs(pairs: Sequence[PairKey]) -> None:
        _require_a_working_side(experiment, pairs, setup)
        project.scheduler.fit_jobs(*(Totals(evaluator, side).load for side in reversed(sides)))

    experiment.run_all(after_first_pairs)
    experiment.score()
    require_metrics(project.config.guards, [side.journal for side in sides])
    return experiment


def _require_no_refusal(project: Project) -> None:
    """Stops for a host that the head's build wants, since the head is the user's own code too."""
    evaluator = project.evaluator
    project.wanted_hosts.users_own.add(HEAD)
    built = evaluator.load(HEAD).prepare().build
    refused = built.build.refused if built else ()
    if hosts := list(filter(project.services.sandbox.hosts.awaits_choice, refused)):
        raise HostsWanted(WantedHost(host, "the build") for host in hosts)


def _require_a_working_side(experiment: Experiment, pairs: Sequence[PairKey], setup: Setup) -> None:
    if len(experiment.failed_on_both_sides()) < len(pairs):
        return
    runs = [experiment.sides[1].journal.runs[task.id, repeat] for task, repeat in pairs]
    shown = {task.id for task in setup.shown}
    error = next((last_line(run.error or "") for run in runs if run.task in shown), "")
    if not shown:
        error = _MAY_QUOTE
    hints = [
        "Check that the harness's keys are set and its packages installed, and that its services are up."
    ]
    if setup.base.read_files or setup.head.read_files:
        hints.append("Each side has its own copy of a --read path that differs. Open it by a relative path.")
    raise OutsideError(
        f"Both sides fail on each of the {len(pairs)} tasks tried. {error}".strip(),
        "\n".join(dict.fromkeys([*hints, *setup.surroundings.not_run, setup.surroundings.lacking])).strip(),
    )
