"""Telling categories from text that was meant to be something else, and wording such messages."""

from __future__ import annotations

import difflib
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from linmod.errors import LinmodError

_CODE = re.compile(r"[+-]?\d+")
_NUMBER = re.compile(r"[-+−]?(?:\d+(?:[.,'’\s]\d+)*[.,]?|[.,]\d+)(?:[eE][-+]?\d+)?")
_CURRENCY = re.compile("[$€£¥₽₹]")
_AMOUNT = re.compile(rf"[-+−('=\"]*[$€£¥₽₹]?\s?{_NUMBER.pattern}\s?[$€£¥₽₹%]?[-)\"]?")
_MEASURE = re.compile(rf"(?:[A-Z]{{3}} )?{_AMOUNT.pattern}(?: [^\W\d]{{1,4}})?")
_DATE = re.compile(r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})(?:[ T]\d\d?:\d\d.*)?")
_PLACEHOLDER = re.compile(
    r"|[-–—.?*]+|n\.?/?[ad]\.?|<na>|nan|null|none|nil|missing|\\n|#.*[!?a]", re.IGNORECASE
)
# From this many levels on, text that nearly all looks like amounts or dates is not a set of codes.
_MANY = 8
_INSIST = "To use it as categories as it is, write factor({})"
_SAMPLE = 2000


def listing(items: Iterable[Any], limit: int = 6) -> str:
    """The first few of `items`, quoted, for a message."""
    items = list(items)
    shown = ", ".join(repr(item[:60] if isinstance(item, str) else item) for item in items[:limit])
    return shown + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


def format_number(value: float) -> str:
    """Up to 15 significant digits, in fixed notation unless scientific is shorter."""
    if not math.isfinite(value):
        return "NaN" if value != value else "Inf" if value > 0 else "-Inf"
    mantissa, exponent = f"{value:.14e}".split("e")
    mantissa = mantissa.rstrip("0").rstrip(".")
    digits = sum(character.isdigit() for character in mantissa)
    fixed = f"{value:.{max(0, digits - 1 - int(exponent))}f}"
    scientific = f"{mantissa}e{exponent}"
    return fixed if len(fixed) <= len(scientific) else scientific


def suggestion(name: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """A "did you mean" clause with the nearest of `known`, or nothing if none is near."""
    folded = {candidate.strip().casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.strip().casefold()[:200], folded, 1, likeness)
    if not nearest:  # swapping two letters of a short name leaves little likeness
        nearest = [one for one in folded if one[:1] == name[:1] and sorted(one) == sorted(name)]
    return f"; did you mean {folded[nearest[0]]!r}?" if nearest else ""


def _misread_numbers(levels: Sequence[str]) -> str | None:
    """How text with these distinct values is numbers gone wrong, if it plainly is."""
    texts = [level.strip() for level in levels[:: len(levels) // _SAMPLE + 1]]
    numbers = [
        text for text in texts if len(text) < 50 and _MEASURE.fullmatch(text) and not _DATE.match(text)
    ]
    if not numbers:
        return None
    numeric = set(numbers)
    placeholders = [text for text in texts if len(text) < 20 and _PLACEHOLDER.fullmatch(text)]
    words = [text for text in texts if text not in numeric and text not in placeholders]
    if len(words) * 2 > len(numbers):
        return None
    spelled = [text for text in numbers if not _CODE.fullmatch(text)]
    fractions = [text for text in spelled if _NUMBER.fullmatch(text)]
    padded = any(len(text) > 1 and text[0] == "0" and text.isdigit() for text in numbers)
    priced = all(_CURRENCY.search(text) for text in numbers)
    many = (priced or len(numbers) >= _MANY) and len(words) * 4 <= len(numbers)
    if not fractions and (padded or not ((placeholders and not words and not spelled) or many)):
        return None
    if commas := [text for text in fractions if "," in text]:
        return (
            f"numbers written with commas ({listing(commas, 3)}); read them with decimal=',' or thousands=','"
        )
    if decorated := [text for text in spelled if not re.fullmatch(r"[-+]?\d*\.?\d*(?:[eE][-+]?\d+)?", text)]:
        return f"numbers written with symbols or separators ({listing(decorated, 3)}); remove those first"
    if words or placeholders:
        return (
            f"numbers mixed with the text {listing(placeholders + words, 3)}; "
            "if that marks a missing value, read it with na_values= or use pd.to_numeric(errors='coerce')"
        )
    if fractions:
        return f"numbers stored as text ({listing(fractions, 3)}); convert them with pd.to_numeric"
    return None


def why_not_numbers(levels: Sequence[str], origin: str) -> str:
    """What a factor holds instead of numbers, to follow "but" in a message."""
    if origin != "text":
        return f"this is a factor, with levels {listing(levels, 3)}"
    return f"this column holds {_misread_numbers(levels) or f'text ({listing(levels, 3)})'}"


def check_categories(label: str, levels: Sequence[str]) -> None:
    """Refuse a text column that would silently become the wrong factor."""
    insist = _INSIST.format(label)
    if problem := _misread_numbers(levels):
        raise LinmodError(f"the column {label} holds {problem}. {insist}")
    if len(levels) >= 4 * _MANY and sum(bool(_DATE.match(level)) for level in levels[:_SAMPLE]) > 3 * _MANY:
        raise LinmodError(
            f"the column {label} holds dates as text ({listing(levels[:2])}); "
            f"convert them with pd.to_datetime. {insist}"
        )
    check_look_alikes(label, levels)


def check_look_alikes(label: str, levels: Sequence[str]) -> None:
    """Refuse distinct levels that a reader would take for one."""
    joined = f"|{'|'.join(levels)}|"
    if joined.isascii() and joined.isprintable() and not any(gap in joined for gap in ("  ", "| ", " |")):
        return
    if twins := _twins(levels, _as_it_looks):
        first, second = twins
        if first.strip() == second.strip():
            cause = f"{first!r} and {second!r}, which differ only in spaces; strip them with .str.strip()"
        else:
            cause = (
                f"{first!a} and {second!a}, which differ only in spaces, invisible characters or Unicode "
                "form; make them alike, as with .str.normalize('NFKC')"
            )
        raise LinmodError(f"the column {label} holds {cause}. {_INSIST.format(label)}")


def _as_it_looks(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    return text if text.isprintable() else "".join(filter(str.isprintable, text))


def _twins(levels: Iterable[str], key: Callable[[str], str]) -> tuple[str, str] | None:
    seen: dict[str, str] = {}
    for level in levels:
        if (twin := seen.setdefault(key(level), level)) is not level:
            return twin, level
    return None


def _lines(levels: Sequence[str]) -> str:
    return "\n".join(["", *levels, ""])


def near_twins(label: str, levels: Sequence[str]) -> str | None:
    """A warning if two words differ only in case or a final stop. Short codes, like genotypes, may."""
    joined = _lines(levels)  # searching one text is far quicker than a million identifiers
    if not any(f"{stop}\n" in joined for stop in ".,;"):
        folded = joined.casefold()
        if folded == joined or len(set(lines := folded.split("\n"))) + 1 == len(lines):
            return None
    twins = _twins(
        (level for level in levels if len(level) > 2), lambda level: level.casefold().rstrip(".,;")
    )
    return _doubt(label, twins)


def numeral_twins(label: str, levels: Sequence[str]) -> str | None:
    """The same if two are one whole number, as "1", "001" and "1.0" are."""
    if "\n0" not in (joined := _lines(levels)) and ".0\n" not in joined:
        return None
    padded = {_whole(level): level for level in levels if level[:1] == "0" or level[-2:] == ".0"}
    plain = next((one for one in levels if padded.get(one, one) != one), None) if padded else None
    return _doubt(label, None if plain is None else (plain, padded[plain]))


def _whole(text: str) -> str:
    """Digits without leading zeros or a final ".0"; any other text as it is."""
    digits = text.removesuffix(".0")
    return (digits.lstrip("0") or "0") if digits.isdigit() else text


def gist(text: str) -> str:
    """What the spellings of one identifier have in common."""
    return _whole(_as_it_looks(text).casefold())


def _doubt(label: str, twins: tuple[str, str] | None) -> str | None:
    if twins is None:
        return None
    return (
        f"the column {label} holds {twins[0]!r} and {twins[1]!r}, which are taken as different levels; "
        f"write factor({label}) if they are"
    )
