"""Builds the baseline, and takes out of it what the user's own earlier build left in their folder."""

from evolver.builds.failure import BuildFailed
from evolver.errors import InputError
from evolver.project import Project
from evolver.search.building import drop_leftovers
from evolver.types.history import BASELINE
from evolver.wording import listed

_ADVICE = (
    "The build runs in a copy of the harness's files, at their top, and can write only there. "
    "What it makes must not be a --read path.\n"
    "If it trips over what an earlier build made, leave that out with --exclude."
)


def build_baseline(project: Project) -> None:
    evaluator, workspace, report = project.evaluator, project.history.workspace, project.services.report
    if not project.config.harness.build:
        return
    try:
        drop_leftovers(BASELINE, evaluator, report)
    except BuildFailed as failure:
        raise InputError("The build fails on the baseline.", f"{failure.output}\n{_ADVICE}") from None
    baseline = evaluator.load(BASELINE)
    kept = {
        name: path for name, path in workspace.origin.harness_files.items() if name in baseline.program.files
    }
    workspace.origin = workspace.origin.model_copy(update={"harness_files": kept})
    workspace.save(workspace.origin)
    prepared = evaluator.preparer.prepare(baseline)
    if prepared.build and (hosts := prepared.build.build.hosts):
        report.note(
            f"The build contacts {listed(hosts)}, so each certificate builds both versions again. "
            "If it needs nothing from there, name it with --block-host."
        )
    built = prepared.program.built
    if built and not any(built.folder.iterdir()):
        report.warning(
            "The build made no file. If it skips its work where it finds an index, leave yours out with "
            "--exclude. If it fills a store on a server, all versions share that one, "
            "and spoil each other's scores."
        )
