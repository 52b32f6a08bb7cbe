"""One iteration's proposals: made at the same time, and stored as they arrive."""

from dataclasses import replace

from evolver import state
from evolver.parallel import in_parallel
from evolver.runtime.secrets import strip_secrets
from evolver.runtime.services import Services
from evolver.search import drafts
from evolver.search.roles import ProposalRoles
from evolver.state import History
from evolver.types.base import now
from evolver.types.calls import add_costs
from evolver.types.history import Objective
from evolver.workspace.files import remove
from evolver.workspace.manifest import require_intact
from evolver.workspace.programs import lay_files, paths_of, read_program
from evolver.workspace.stored import Candidate, Round


def propose(
    round_: Round, objective: Objective | None, roles: ProposalRoles, history: History, services: Services
) -> list[Candidate]:
    """The round's candidates that have no verdict yet. Those stored before a stop are not asked for again."""
    workspace = history.workspace
    parent = state.best(history.before(round_.iteration)).version
    stored = {row.version for row in history.rows} | {candidate.version for candidate in workspace.pending()}
    workspace.reclaim()
    require_intact(workspace, [parent])
    parent_files = paths_of(read_program(workspace.version_dir(parent)))

    def propose_one(version: str) -> None:
        started = now()
        assignment = drafts.assignment(version, parent, round_, history, objective)
        lay_files(parent_files, assignment.folder)
        strip_secrets(workspace, version, services.mask)  # an earlier release may have promoted one
        services.report.progress(f"{version}: proposing")
        diagnosis, diagnosis_cost = "", None
        try:
            if roles.diagnoser:
                diagnosis, diagnosis_cost = roles.diagnoser.diagnosis(assignment)
            made = roles.proposer.propose(replace(assignment, diagnosis=diagnosis))
        except Exception:
            remove(assignment.folder)
            raise
        if made is None:
            remove(assignment.folder)
            return
        cost = add_costs([made.cost_usd, diagnosis_cost]) if roles.diagnoser else made.cost_usd
        made = made.model_copy(update={"effort": roles.effort, "cost_usd": cost})
        history.keep(drafts.new_candidate(assignment, made, started, workspace, services.mask))

    in_parallel(propose_one, [version for version in round_.versions if version not in stored])
    return [candidate for candidate in workspace.pending() if candidate.version in round_.versions]
