"""How the benchmarks time a call."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Thread pools spin for a while after their work, which would slow whatever is timed next.
_SETTLE = 0.15


def median_seconds(call: Callable[[], Any], budget: float = 1.0) -> tuple[float, Any]:
    """The median time of `call` after a warm-up, and its result. One that takes over 5 s is run only once."""
    time.sleep(_SETTLE)
    start = time.perf_counter()
    result = call()
    if (first := time.perf_counter() - start) > 5:
        return first, result
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def in_turns(
    *calls: Callable[[], Any],
    rounds: int = 7,
    budget: float = 0.2,
    timed: Callable[[Callable[[], Any], float], tuple[float, Any]] = median_seconds,
) -> list[float]:
    """Each call's median time. They take turns, so that a machine whose speed drifts slows them all alike."""
    times = [[timed(call, budget)[0] for call in calls] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*times, strict=True)]


def show(seconds: float) -> str:
    """A time to three digits, in milliseconds."""
    ms = seconds * 1e3
    return f"{ms:,.0f} ms" if ms >= 100 else f"{ms:.3g} ms"


def resident(field: str) -> int:
    """Bytes, as Linux reports them."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))
