"""Has an agent draft the baseline from the goal and the search tasks, and repair it until it runs.

The draft waits in a folder of its own until `init` has finished, so that no stop has it paid for twice.
"""

import contextlib
import hashlib
from pathlib import Path

from evolver.errors import InputError, OutsideError
from evolver.measure.evaluator import RUN_ONLY
from evolver.measure.loaded import TRIAL_TASKS
from evolver.measure.statistics.quotes import quoted_tasks
from evolver.project import Project
from evolver.run.intake.stack import detect_stack
from evolver.run.sandbox.files import read_plain
from evolver.search.proposers.drafter import Drafter, choose_drafter
from evolver.setup.init.draft_prompt import draft_prompt
from evolver.setup.init.own_harness import DRAFT, require_free_name
from evolver.store.files import FOLDER, encode, remove, write_atomic, write_json
from evolver.store.folder import Workspace
from evolver.store.journal import Journal
from evolver.store.programs import quotable_tasks, sha256
from evolver.store.stored import Directive
from evolver.types.events import Listener, tell
from evolver.types.history import BASELINE
from evolver.wording import counted, last_line, listed

_WAITING = f"{FOLDER}.draft"
_MAX_BYTES = 1_000_000
DRAFT_CAVEAT = (
    "The baseline was drafted by an agent, so a gain is over that first draft, "
    "and not over a harness that anyone has used."
)


def draft_baseline(project: Project, model: str | None) -> None:
    workspace, services = project.history.workspace, project.services
    _check_provider(project, model)
    project.scorer()  # one that cannot be made is refused before a draft is paid for
    waiting, rounds = _waiting_file(project, model), project.config.evolution.max_repair_rounds
    if waiting.exists():
        services.report.note("Going on with the draft of an earlier `init`.")
    else:
        _ask(project, model, waiting, None)
    for round_ in range(1, rounds + 2):
        problem, runs_at_all = _try(project, model, waiting)
        if problem is None or (round_ > rounds and runs_at_all):
            break
        if round_ > rounds:
            kept = f"It waits in {waiting}. " if waiting.exists() else ""
            raise OutsideError(
                f"The draft does not run, after {counted(rounds, 'repair')}. {problem}",
                f"{kept}Each run of this command repairs it further. Another --proposer-model may do better.",
            )
        services.report.note(f"Repair {round_} of the draft: {last_line(problem)}")
        directive = Directive(
            version=BASELINE,
            check="run",
            output=problem,
            failures=(),
            round=round_,
            rounds_left=rounds - round_,
        )
        _ask(project, model, waiting, directive)
    _note_drafted(workspace, sha256(waiting))
    stack = {"detected": detect_stack(workspace.version_dir(BASELINE), [DRAFT], "python3")}
    write_json(workspace.config_file, {**workspace.settings(), "stack": stack})
    _warn_about(project, model, waiting.read_text("utf-8", errors="ignore"))


def hand_in_draft(workspace: Workspace, on_event: Listener) -> None:
    """Writes the scored draft into the user's project."""
    code = (workspace.version_dir(BASELINE) / DRAFT).read_bytes()
    require_free_name(workspace.project)
    with (workspace.project / DRAFT).open("xb") as file:
        file.write(code)
    remove(workspace.project / _WAITING)
    tell(on_event, [f"Wrote {DRAFT}. An agent drafted it, so read it before you rely on it."])


def recognise_draft(workspace: Workspace, earlier: Workspace | None) -> None:
    """Notes that the baseline is still a draft, where `init --force` takes it again as it was written."""
    file = workspace.version_dir(BASELINE) / DRAFT
    with contextlib.suppress(InputError):  # the earlier folder may be damaged
        if earlier and file.is_file() and earlier.origin.draft == sha256(file):
            _note_drafted(workspace, sha256(file))


def _note_drafted(workspace: Workspace, digest: str) -> None:
    origin = workspace.origin
    files = {DRAFT: DRAFT, **origin.harness_files}
    workspace.origin = origin.model_copy(
        update={"draft": digest, "harness_files": files, "caveats": (DRAFT_CAVEAT, *origin.caveats)}
    )
    workspace.save(workspace.origin)


def _check_provider(project: Project, model: str | None) -> None:
    if project.services.gateway.upstreams:
        return
    fix = "Set OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY, or OPENAI_BASE_URL for a local server."
    if model:
        raise InputError(f"No provider is set up, so the draft could not call {model}.", fix)
    project.services.report.warning(f"No provider is set up, so the draft calls no model.\n  {fix}")


def _waiting_file(project: Project, model: str | None) -> Path:
    """Returns the draft's path, named by its sources so that no task its agent saw is held out now."""
    workspace, config = project.history.workspace, project.config
    tasks = [task.model_dump() for task in workspace.tasks("search")]
    providers = sorted(project.services.gateway.upstreams)
    source = encode([config.evolution.goal, config.harness.function, model, providers, tasks])
    return workspace.project / _WAITING / hashlib.sha256(source).hexdigest()[:12] / DRAFT


def _ask(project: Project, model: str | None, waiting: Path, repair: Directive | None) -> None:
    """Keeps what the agent leaves under the draft's name, and nothing else."""
    workspace, services = project.history.workspace, project.services
    name = choose_drafter(project.config, workspace, services.environ)
    drafter = Drafter(
        name,
        project.config.evolution,
        workspace,
        services.sandbox,
        services.gateway,
        services.agents,
        services.secrets,
        services.report.progress,
    )
    services.report.note(f"Drafting {DRAFT} with {name}, from the goal and the search tasks.")
    with services.sandbox.scratch() as folder:
        if waiting.exists():
            (folder / DRAFT).write_bytes(waiting.read_bytes())
        drafter.write(folder, draft_prompt(project, model, folder, repair), repair)
        code = read_plain(folder / DRAFT, _MAX_BYTES)
    if code:
        write_atomic(workspace.project / _WAITING / ".gitignore", b"*\n")
        write_atomic(waiting, services.mask.without_words.data(code))


def _try(project: Project, model: str | None, waiting: Path) -> tuple[str | None, bool]:
    """Runs the draft as the baseline. Returns what to repair, and whether it could serve as it is."""
    if not waiting.exists():
        return f"There is no {DRAFT}. It must be a plain file of up to 1 MB, in the working folder.", False
    evaluator = project.evaluator
    _make_baseline(project, waiting.read_bytes())
    baseline = evaluator.load(BASELINE)
    tasks = baseline.race_order(0).search[:TRIAL_TASKS]
    evaluator.measure(baseline, tasks, RUN_ONLY)
    runs = [baseline.journal.runs[task.id, 0] for task in tasks]
    others = sorted({name for run in runs for name in run.models} - {model})
    if model and others:
        return f"It calls {listed(others)}, and may call only {model}.", False
    failed = [run for run in runs if run.error]
    if not failed:
        return None, True
    return f"Task {failed[0].task}: {failed[0].error}", len(failed) < len(runs)


def _make_baseline(project: Project, code: bytes) -> None:
    """Writes the draft as the baseline. An interrupted `init`'s runs of it are kept, unless one failed."""
    workspace = project.history.workspace
    file, journal = workspace.version_dir(BASELINE) / DRAFT, Journal(workspace, BASELINE)
    if read_plain(file, len(code)) != code or any(run.error for run in journal.runs.values()):
        project.evaluator.forget(BASELINE)
        journal.discard()
        remove(file.parent)
        write_atomic(file, code)


def _warn_about(project: Project, model: str | None, code: str) -> None:
    report = project.services.report
    if quoted := quoted_tasks(quotable_tasks(project.history.workspace), code, ""):
        report.warning(
            f"The draft quotes {counted(len(quoted), 'search task')} ({listed(sorted(quoted), 3)}), "
            "which flatters its score. No version's win on a quoted task counts."
        )
    if model and not any(run.models for run in project.evaluator.load(BASELINE).journal.runs.values()):
        report.warning(f"evolver saw no call to {model} on the draft's first tasks.")
