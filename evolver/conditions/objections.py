"""Says what speaks against taking a version into the user's files."""

from collections.abc import Sequence

from evolver import state
from evolver.conditions.certificates import current_certificate
from evolver.types.history import BASELINE, Certificate, Version
from evolver.wording import named, show_score, some
from evolver.workspace.folder import Workspace


def objection_to(workspace: Workspace, history: Sequence[Version], row: Version) -> str | None:
    """Returns the evidence that a version is worse than the baseline, or breaks a rule.

    A finding stands until a newer test replaces it, even if its certificate is outdated. It also holds for
    the versions that build on that one, until they are tested against the baseline themselves.
    """
    if row.verdict in ("invalid", "rejected"):
        return f"{row.version} is {row.verdict}: {row.reason.rstrip('.')}."
    rows, certified = {one.version: one for one in history}, workspace.looks().certificates
    name: str | None = row.version
    while name in rows:
        step = rows.pop(name)
        name = step.parent
        certificate = current_certificate(workspace, step.version) if step.version in certified else None
        if certificate is None:
            continue
        if finding := _finding(certificate):
            if step.version != row.version:
                finding = f"{row.version} builds on {step.version}, and is not shown to mend it. {finding}"
            if certificate.outdated:
                finding += " That certificate is outdated, and `evolver certify` renews it."
            return finding
        if certificate.delta is None:
            continue
        if step.against != BASELINE and certificate.from_baseline is None:
            name = step.against
        elif step.version == row.version and not certificate.outdated:
            return None
        else:
            break
    return _lost_lead(history, row)


def _finding(certificate: Certificate) -> str | None:
    """A saving may lose as much as its search allowed."""
    version, other = certificate.version, named(certificate.against or BASELINE)
    if failed := [name for name, passed in certificate.checks.items() if not passed]:
        return f"{version} failed the check {some(failed)} when it was certified."
    lowest = -(certificate.within or 0.0) - 1e-9
    delta, saving = certificate.delta, certificate.saving
    if delta and delta.mean < lowest:
        ours, theirs = show_score(certificate.score), show_score(certificate.baseline_score)
        return f"{version} scored {ours} on the test tasks, below {other}'s {theirs}."
    if certificate.from_baseline and certificate.from_baseline.mean < lowest:
        return f"{version} scored {-certificate.from_baseline.mean:.3f} below the baseline on the test tasks."
    if delta and saving and delta.mean <= 0 and saving.high < 0:
        return f"{version} took more {certificate.objective} than {other} on the test tasks, for no gain."
    return None


def _lost_lead(history: Sequence[Version], row: Version) -> str | None:
    baseline = state.baseline(history)
    is_behind = row.version == state.best(history).version and state.is_behind_baseline(history)
    if not is_behind or row.combined_score == baseline.combined_score:
        return None
    ours, theirs = show_score(row.combined_score), show_score(baseline.combined_score)
    return f"{row.version} now scores {ours}, below the baseline's {theirs}."
