"""What stored scores depend on: the revision of each built-in scorer's rule, and whether it asks a judge."""

REVISIONS: dict[str, int] = {"contains": 2, "numeric": 2, "f1": 2, "json": 2, "judge": 2}
"""Raise a scorer's number here when its rule is corrected. Stored outputs are then scored again."""
FIRST_REVISION = 1
"""That of release 1.0, and of every scorer that is not listed."""

ASK_A_JUDGE = ("judge", "suite", "assertions")
"""The scorers that may. `agreement.asks_judge` says whether they do for given tasks."""
