"""A stored certificate as it stands today, and the doubts about a version."""

import contextlib
from collections.abc import Sequence

from evolver import state
from evolver.conditions.changes import ConditionChange, changes_between, changes_by_updates, describe
from evolver.config import Config
from evolver.errors import InputError
from evolver.types.history import BASELINE, Certificate, Version
from evolver.wording import some
from evolver.workspace.folder import Workspace
from evolver.workspace.stored import Conditions, UpdateCounts


def current_certificate(workspace: Workspace, version: str) -> Certificate | None:
    """Returns the stored certificate, as outdated and unproven if its conditions have changed."""
    looks = workspace.looks()
    certificate, look = looks.certificates.get(version), looks.latest.get(version)
    if certificate is None:
        return _stopped_earlier(workspace, version)
    if look is None:  # release 1.0 kept no conditions
        changes = changes_by_updates(UpdateCounts(), workspace.origin.revisions)
    elif look.number != certificate.look:
        return _outdated(certificate, "a newer test of it has begun", "`evolver certify` finishes that.")
    else:
        changes = changes_since(look.conditions, workspace)
    if changes:
        return _outdated(certificate, describe(changes), "`evolver certify` renews it, as one more look.")
    with contextlib.suppress(InputError):  # a command that only reads works beside a mistake in the settings
        if certificate.proven and (names := unchecked(certificate, workspace.config())):
            statement = (
                f"Not proven: the check {some(names)} is new. `evolver certify` runs it, with no new look."
            )
            return certificate.model_copy(update={"proven": False, "statement": statement})
    return certificate


def unchecked(certificate: Certificate, config: Config) -> list[str]:
    """Returns the checks that it has not run, and the guards whose bounds have changed since."""
    names = [name for name in config.checks if name not in certificate.checks]
    for name, guard in config.guards.items():
        if name in certificate.guards:
            is_changed = certificate.guards[name] != guard.rule
        else:  # Release 1.1 kept no bounds, and could not take the baseline as a ceiling.
            is_changed = name in certificate.checks and guard.max == BASELINE
        if is_changed:
            names.append(name)
    return names


def leading_version(workspace: Workspace, history: Sequence[Version]) -> tuple[Version, Certificate | None]:
    """The one to report and apply: the best, or the newest proven step of a saving that is not."""
    best = state.best(history)
    for step in reversed(state.saving_steps(history, best)):
        certificate = current_certificate(workspace, step.version)
        if certificate and certificate.proven:
            return step, certificate
    return best, current_certificate(workspace, best.version)


def other_certificates(workspace: Workspace, leader: str) -> list[Certificate]:
    """Returns those of all other versions, oldest first."""
    others = (
        current_certificate(workspace, name) for name in workspace.looks().certificates if name != leader
    )
    return sorted(filter(None, others), key=lambda certificate: certificate.look)


def needs_test_runs(workspace: Workspace, version: str) -> bool:
    """Whether certifying it would run tasks."""
    certificate, look = current_certificate(workspace, version), workspace.looks().latest.get(version)
    return certificate is None or certificate.outdated or (look is not None and look.state != "done")


def caveats_of(row: Version, certificate: Certificate | None, workspace: Workspace) -> list[str]:
    """A certificate holds those of `init` and of the race too."""
    if certificate and certificate.delta:
        return list(certificate.caveats)
    return [*workspace.origin.caveats, *row.caveats]


def changes_since(conditions: Conditions | None, workspace: Workspace) -> list[ConditionChange]:
    if conditions is None:
        return []
    from evolver.conditions.reading import ConditionsReader

    try:
        reader = ConditionsReader(workspace)
    except InputError:  # a command that only reads works beside a mistake in the settings
        return [ConditionChange("harness", f"{workspace.config_file.name} has a mistake in it")]
    return changes_between(conditions, reader.again(conditions))


def _stopped_earlier(workspace: Workspace, version: str) -> Certificate | None:
    """Returns a certificate for a step of a saving that its look never reached."""
    looks = workspace.looks()
    for name, look in looks.latest.items():
        if look.state != "done" or version not in look.sequence or name == version:
            continue
        earlier = current_certificate(workspace, name)
        if earlier and not (earlier.proven or earlier.outdated):
            statement = (
                f"Not proven: {version} comes after {name}, which was tested first and is not proven. "
                f"`evolver certify {version}` tests it all the same, as one more look."
            )
            return Certificate(version=version, confined=earlier.confined, statement=statement)
    return None


def _outdated(certificate: Certificate, cause: str, advice: str) -> Certificate:
    statement = f"Not proven: the certificate is outdated, since {cause}. {advice}"
    return certificate.model_copy(update={"outdated": True, "proven": False, "statement": statement})
