"""The message of the commit that `apply --branch` makes."""

import textwrap
from collections.abc import Sequence

from evolver.types.history import Certificate, Version
from evolver.vcs.inert import inert
from evolver.vcs.revisions import TRAILER
from evolver.wording import listed, show_claimed_saving, show_score, show_use_beside_baseline


def commit_message(
    line: Sequence[Version],
    certificate: Certificate | None,
    caveats: Sequence[str],
    unmeasured: Sequence[str],
) -> str:
    """Writes the message for the last version of `line`. `unmeasured` files differ from what was scored."""
    paragraphs = [_title(line[-1], certificate)]
    if unmeasured:
        paragraphs = [f"Apply harness {line[-1].version} over other edits: not what was scored"]
    if certificate:
        paragraphs.append(f"Certificate: {certificate.statement}")
    else:
        paragraphs.append(f"No certificate: the {'saving' if line[-1].objective else 'gain'} is not proven.")
    if beside_baseline := show_use_beside_baseline(line[-1], line[0]):
        paragraphs.append(beside_baseline)
    paragraphs += [f"Caveat: {caveat}" for caveat in caveats]
    if unmeasured:
        paragraphs.append(f"Differs from what was scored in: {listed(unmeasured)}")
    paragraphs += map(_step, line[1:])
    return "\n\n".join([*map(_as_text, paragraphs), f"{TRAILER}: {line[-1].version}"]) + "\n"


def _title(row: Version, certificate: Certificate | None) -> str:
    version = row.version
    if not certificate or not certificate.delta:
        return f"Apply harness {version}"
    result = " to ".join(map(show_score, (certificate.baseline_score, certificate.score)))
    if certificate.objective and certificate.saving:
        result = show_claimed_saving(certificate.saving.mean, certificate.objective, row.against)
    return f"Apply harness {version}: {result}, {'proven' if certificate.proven else 'not proven'}"


def _step(row: Version) -> str:
    result = f"{row.delta.mean:+.3f} over {row.parent}" if row.delta and not row.objective else row.reason
    return f"{row.version} ({result}): {row.hypothesis or 'no idea was given'}"


def _as_text(paragraph: str) -> str:
    """Wraps a paragraph, with an indent so that no line reads as a trailer, a comment or a patch."""
    printable = "".join(char if char.isprintable() else " " for char in paragraph)
    text = inert(" ".join(printable.split()))
    return textwrap.fill(text, 72, subsequent_indent="  ", break_on_hyphens=False)
