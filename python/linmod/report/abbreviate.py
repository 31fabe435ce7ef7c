"""Names shortened to fit a table's columns, as R's are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

# What may go, in order: the kind of character, and whether it must end a word.
_DISPENSABLE: tuple[tuple[Callable[[str], bool], bool], ...] = (
    ("aeiou".__contains__, True),
    ("aeiou".__contains__, False),
    (str.islower, True),
    (str.islower, False),
    (str.isprintable, False),
)


def _shortened(name: str, length: int) -> str:
    """Characters go from the right, and each word keeps its first. Spaces all go."""
    if len(name) <= length:
        return name
    words = [list(word) for word in name.split()]
    excess = sum(map(len, words)) - length
    for dispensable, at_end in _DISPENSABLE:
        for word in reversed(words):
            for place in range(len(word) - 1, 0, -1):
                if excess > 0 and dispensable(word[place]) and (place == len(word) - 1 or not at_end):
                    del word[place]
                    excess -= 1
    return "".join(map("".join, words))


def abbreviate(names: Sequence[str], length: int) -> list[str]:
    """Each name at `length` characters, or at as many more as keep it distinct."""
    found = [_shortened(name, length) for name in names]
    for longer in range(length + 1, max(map(len, names), default=0) + 1):
        counts = Counter(found)
        found = [
            _shortened(name, longer) if counts[short] > 1 else short
            for name, short in zip(names, found, strict=True)
        ]
    return found
