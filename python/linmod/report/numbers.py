"""Numbers as text, by the rules that R prints them with."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable
from functools import cache


@cache
def _power_of_ten(exponent: int) -> float:
    """By repeated squaring, as in R: past 1e22 its rounding errors decide which way a printed half goes."""
    power, square = 1.0, 10.0
    for bit in reversed(f"{exponent:b}"):
        power *= square if bit == "1" else 1.0
        square *= square
    return power


def round_to(value: float, decimals: int) -> float:
    """R's `round`: the nearer of the two neighbouring decimals as doubles, and the even one on a tie."""
    size = abs(value)
    if size == 0 or not math.isfinite(size) or decimals + math.log10(size) > sys.float_info.dig:
        return value
    if decimals > sys.float_info.max_10_exp:
        return round(value, decimals)
    scale = _power_of_ten(decimals)
    steps = math.floor(size * scale)
    below, above = steps / scale, math.ceil(size * scale) / scale
    down = size - below < above - size or (size - below == above - size and steps % 2 == 0)
    return math.copysign(below if down else above, value)


def signif(value: float, digits: int) -> float:
    """Round to a number of significant digits."""
    return float(f"{value:.{digits - 1}e}")


def zapsmall(values: Iterable[float], digits: int = 7) -> list[float]:
    """Round all values at about the `digits`-th digit of the largest, so that negligible ones become 0."""
    values = [float(value) for value in values]
    largest = max((abs(value) for value in values if not math.isnan(value)), default=0.0)
    decimals = math.floor(max(0.0, digits - math.log10(largest)) + 0.5) if largest > 0 else digits
    return [round_to(value, decimals) for value in values]


def _common_format(values: list[float], digits: int, nsmall: int) -> tuple[int, str]:
    """The width and format specification that show each finite value to `digits` significant digits."""
    spec, shapes = f".{digits - 1}e", []
    for value in values:
        mantissa, _, power = format(abs(value), spec).partition("e")
        exponent = int(power)
        significant = len(mantissa.replace(".", "").rstrip("0")) or 1
        # 99999 to three digits is 1e+05, yet it has only five places in fixed notation.
        carried = 0 < exponent < 23 and abs(value) < 10.0**exponent - 0.5 / 10.0 ** max(0, digits - exponent)
        whole = (value < 0) + (exponent + 1 - carried if exponent > 0 else 1)
        shapes.append((whole, significant - exponent - 1, significant, len(power)))
    whole, decimals, needed, power_width = map(max, (1, 0, 1, 3), *shapes)
    scientific_width = (min(values) < 0) + needed + (needed > 1) + 1 + power_width
    if whole + decimals + (decimals > 0) > scientific_width:
        return scientific_width, f".{needed - 1}e"
    decimals = max(decimals, nsmall)
    return whole + decimals + (decimals > 0), f".{decimals}f"


def _non_finite(value: float, nan: str) -> str:
    return nan if math.isnan(value) else "Inf" if value > 0 else "-Inf"


def format_numbers(
    values: Iterable[float], digits: int = 7, *, nan: str = "NA", nsmall: int = 0
) -> list[str]:
    """R's `format` of a vector: one width and one notation, fixed unless scientific is narrower.

    `nan` is the text for NaN, and `nsmall` the least number of decimals in fixed notation.
    """
    values = [float(value) + 0.0 for value in values]  # adding zero drops the sign of -0.0
    finite = list(filter(math.isfinite, values))
    width, spec = _common_format(finite, digits, nsmall) if finite else (0, "")
    if len(finite) == len(values):
        return [format(value, spec).rjust(width) for value in values]
    width = max([width, *(len(_non_finite(value, nan)) for value in values if not math.isfinite(value))])
    return [
        (format(value, spec) if math.isfinite(value) else _non_finite(value, nan)).rjust(width)
        for value in values
    ]


def format_number(value: float, digits: int = 7, *, nan: str = "NA", nsmall: int = 0) -> str:
    """R's `format` of one number."""
    return format_numbers([value], digits, nan=nan, nsmall=nsmall)[0]


def format_c(value: float, digits: int) -> str:
    """R's `formatC(value, digits=digits)`: C's `%g`, padded to `digits + 1` places."""
    return (f"{value:.{digits}g}" if math.isfinite(value) else _non_finite(value, "NaN")).rjust(digits + 1)


def format_pvalues(
    values: Iterable[float], digits: int = 5, *, eps: float = sys.float_info.epsilon, nan: str = "NA"
) -> list[str]:
    """R's `format.pval`: large and small p-values each share a format, and those under `eps` show a bound."""
    values = [float(value) for value in values]
    texts = [nan] * len(values)
    shown = [i for i, p in enumerate(values) if p >= eps]
    lowest_fixed = -4 if digits > 1 else -3
    fixed = {i: values[i] > 0 and math.log10(values[i]) >= lowest_fixed for i in shown}
    for notation in (True, False):
        group = [i for i in shown if fixed[i] == notation]
        for i, text in zip(group, format_numbers((values[i] for i in group), digits), strict=True):
            texts[i] = text
    # The bound gives up digits, then its space, so as not to widen the column.
    width = max((len(texts[i]) for i in shown), default=0)
    digits = max(1, digits - 2)
    if shown and digits + 6 > width:
        digits = max(1, width - 7)
    bound = ("<" if digits == 1 and width <= 6 else "< ") + format_number(eps, digits)
    return [bound if p < eps else text for p, text in zip(values, texts, strict=True)]


def format_pvalue(value: float, digits: int = 4) -> str:
    """R's `format.pval` of one p-value."""
    return format_pvalues([value], digits)[0]


def format_fixed_pvalue(p: float) -> str:
    """A p-value to four decimals, as the tables of means and effects print it."""
    return "NA" if math.isnan(p) else "<0.0001" if p < 1e-4 else f"{round_to(p, 4):.4f}"
