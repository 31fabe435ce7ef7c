"""What ran where."""

from __future__ import annotations

from collections import Counter

ON_LINMOD: Counter[str] = Counter()
ON_STATSMODELS: Counter[tuple[str, str]] = Counter()
"""By the call and the reason."""
NOTES: list[str] = []


def clear() -> None:
    for record in (ON_LINMOD, ON_STATSMODELS, NOTES):
        record.clear()


def report() -> str:
    """Each call with its count, in the order in which they first ran."""
    theirs = {f"{call}: {why}" if why else call: count for (call, why), count in ON_STATSMODELS.items()}
    lines = []
    for place, counts in (("linmod", ON_LINMOD), ("statsmodels", theirs)):
        lines += [f"Ran on {place}:", *(f"{count:8,}  {call}" for call, count in counts.items())]
        lines += ["          nothing"] * (not counts)
    return "\n".join(NOTES or lines)
