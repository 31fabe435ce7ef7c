"""What a check finds, before it is judged against a level."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from linmod.report.numbers import format_pvalue


class Test(NamedTuple):
    """One test of an assumption."""

    name: str
    statistic: float
    p_value: float
    weight: float = 1.0
    """Its claim on the assumption's part of the level, beside the assumption's other tests."""
    subject: str = ""
    """The term or the row that it is about."""
    matters: bool = True
    """False for an effect too small to report, however significant."""
    threshold: float = 0.0
    """The part of the level that it is given when it is judged."""

    @property
    def cited(self) -> str:
        """The test and its p-value, in brackets."""
        text = format_pvalue(self.p_value, 2)
        return f"({self.name} p {'< ' + text[1:] if text.startswith('<') else '= ' + text})"


class Evidence(NamedTuple):
    """The tests of one assumption, and the words for each outcome."""

    tests: Sequence[Test]
    passed: Callable[[Test], str]
    """The verdict if none fails, given the test that came nearest."""
    failed: Callable[[list[Test]], tuple[Test, str, str]]
    """From the failed tests, strongest first: the one to show, the verdict and the advice."""
    summary: Test | None = None
    """The test to show for a pass, in place of the nearest."""


class Finding(NamedTuple):
    """What is plain from the fit itself, and so takes no part of the level."""

    verdict: str
    advice: str = ""
    """There is some only for a problem."""


def no_evidence_of(fault: str) -> Callable[[Test], str]:
    """The usual verdict for a pass."""
    return lambda nearest: f"no evidence of {fault} {nearest.cited}"


def first_few(names: Sequence[object]) -> str:
    """Up to three names, and how many more there are."""
    return ", ".join(map(str, names[:3])) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
