"""How much memory there is, so that what cannot fit is refused before it is made."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from linmod.errors import MemoryLimitError

# Less than this is not worth asking the system about.
_SLIGHT = 10**8


def _container_limits(
    groups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> list[int]:
    """The memory limits of this process's Linux control group and of those above it, in either version."""
    limits = []
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        top, name = (root / "memory", "memory.limit_in_bytes") if controllers else (root, "memory.max")
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # not visible from here, or "max"
                limits.append(int((top / folder / name).read_text()))
    return limits


def memory_limit() -> float:
    """The bytes that this process could hope to allocate, as far as the system says."""
    if os.name != "posix":
        return float("inf")
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_container_limits()]
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(limits if address_space == resource.RLIM_INFINITY else [*limits, address_space])


def check_memory(rows: int, columns: int, what: str, advice: str) -> None:
    """Refuse to make this many float64 columns if they cannot fit."""
    if (size := 8 * rows * columns) > _SLIGHT and size > (limit := memory_limit()):
        raise MemoryLimitError(
            f"{what} of {rows:,} x {columns:,} needs {size / 1e9:,.1f} GB of memory, and the limit here is "
            f"{limit / 1e9:,.1f} GB; {advice}"
        )
