"""Which numbers of a saved file were integers, for one that another program has written out again.

JSON has one kind of number, so tools such as jq turn 1.0 into 1, while the checksum is of text that tells
them apart. The format says which kind nearly every number is, and the checksum decides the rest.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

# The fields that hold integers. Every other number is a float, except in a key's levels and a design's state.
_INTEGERS = frozenset(
    {"version", "max_iter", "reference", "codes", "nanoseconds"}
    | {"nobs", "n_missing", "aliased", "hidden", "iterations", "rows", "clusters"}
    | {"nagq", "groupings", "grouping", "present", "part", "positions", "cells"}
)
# The calls that first learn a count, a mean and a norm. A model that was loaded saves that count as a float.
_COUNTING = re.compile(r"(\w+\.)?(nan)?(mean|sd|std|var|scale|center|standardize|poly)\(")
_MAX_READINGS = 32


def _floats(value: Any) -> Any:
    """`value` with floats for its integers, outside the fields that hold integers."""
    if isinstance(value, dict):
        return {name: item if name in _INTEGERS else _floats(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_floats, value))
    return float(value) if type(value) is int else value


def _designs(design: dict[str, Any]) -> list[dict[str, Any]]:
    constants = {name: _floats(value) for name, value in design["constants"].items()}  # of any name
    plain = _floats(design) | {"constants": constants}
    with_counts = _floats(plain["state"])
    for label, steps in with_counts.items():
        if _COUNTING.match(label) and list(map(type, steps[0])) == [float] * 3:
            steps[0][0] = int(steps[0][0])
    return [plain | {"state": with_counts}, plain]


def _keys(key: dict[str, Any]) -> list[dict[str, Any]]:
    plain = _floats(key)
    if str(key["dtype"]).lower().startswith("float"):
        return [plain]
    return [key] if key["dtype"] not in (None, "object") or _same(key, plain) else [key, plain]


def _same(one: Any, other: Any) -> bool:
    return json.dumps(one) == json.dumps(other)


def readings(content: bytes) -> Iterator[dict[str, Any]]:
    """The documents that could have been saved, had the same numbers been written as in `content`."""
    document = json.loads(content, parse_int=lambda text: -0.0 if text == "-0" else int(text))
    plain, by = _floats(document), document["by"]
    choices = itertools.product(*map(_keys, by or []), _designs(document["design"]))
    for *keys, design in itertools.islice(choices, _MAX_READINGS):
        yield plain | {"design": design, "by": by and keys}
