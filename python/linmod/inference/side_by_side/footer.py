"""What `model_table` shows under the coefficients: each kind's own rows, the statistics and the notes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from linmod.errors import check_option
from linmod.inference.side_by_side.coefficients import Column, ratio_name, texts
from linmod.model.abilities import Likelihood
from linmod.model.protocol import Model
from linmod.report.publication.sheet import Cell, rounded

# The columns of `glance` that are shown unless others are chosen, in order.
_USUAL = {
    "nobs": "Observations",
    "r_squared": "R²",
    "adj_r_squared": "Adjusted R²",
    "within_r_squared": "Within R²",
    "r_squared_marginal": "Marginal R²",
    "r_squared_conditional": "Conditional R²",
    "theta": "Theta",
    "lambda": "Lambda",
    "l1_ratio": "L1 ratio",
    "loglik": "Log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
}
_LABELS = _USUAL | {
    "sigma": "Residual SD",
    "statistic": "F",
    "p_value": "p-value",
    "df": "Model df",
    "df_residual": "Residual df",
    "df_null": "Null df",
    "icc": "ICC",
}
# Only their differences count, and a tenth is as fine as those are read.
_CRITERIA = ("loglik", "aic", "bic")


def p_value(p: float, digits: int | None) -> Cell:
    """One that would round to zero shows as a bound."""
    decimals = 3 if digits is None else max(digits, 1)
    least = 10.0**-decimals
    return Cell(f"<{least:.{decimals}f}" if p < least else f"{p:.{decimals}f}", True)


class Line(NamedTuple):
    """One row, with a value for each fit; None where a fit has none."""

    name: str
    label: str
    values: Sequence[Any]

    def cells(self, digits: int | None, thousands: str = ",") -> list[Cell]:
        return [self._cell(value, digits, thousands) for value in self.values]

    def _cell(self, value: Any, digits: int | None, thousands: str) -> Cell:
        if isinstance(value, bool):
            return Cell("Yes" if value else "No")
        if isinstance(value, int):
            return Cell(f"{value:{thousands}}", True)
        if not isinstance(value, float):
            return Cell(value or "")
        if math.isnan(value):
            return Cell()
        if self.name == "p_value":
            return p_value(value, digits)
        if digits is None and self.name in _CRITERIA:
            return Cell(f"{value:.1f}" if math.isfinite(value) else rounded(value, 1.0, None), True)
        share = "r_squared" in self.name or self.name == "icc"
        return Cell(rounded(value, 1.0 if share else abs(value), digits), True)


def _kind(model: Model) -> str:
    family, name = model.family, model.estimator.name
    if family.is_normal:
        return name
    return f"{name} ({family.link})" if model.spec.outcomes else f"{name} ({family.name}, {family.link})"


def _descriptions(models: Sequence[Model], labels: Mapping[str, str]) -> Iterator[tuple[str, list[str]]]:
    """What a reader must know to compare the columns."""
    responses = [labels.get(name, name) for name in (model.spec.response or "y" for model in models)]
    if len(set(responses)) > 1:
        yield "Response", responses
    if len(set(kinds := list(map(_kind, models)))) > 1:
        yield "Model", kinds
    errors = [model.covariance().label if model.has_covariance else "" for model in models]
    if set(errors) - {"classical", ""}:
        yield "Errors", errors


def sections(
    columns: Sequence[Column], effects: bool, statistics: Any, labels: Mapping[str, str]
) -> list[list[Line]]:
    """The kinds' own rows, and then the statistics."""
    models, own = [column.model for column in columns], []
    rows = [model.table_rows() for model in models] if effects else []
    # Rows of one sort, such as "SD: ...", stay together.
    names = list(dict.fromkeys(name for one in rows for name in one))
    sorts = [name.partition(":")[0] for name in names]
    for name in sorted(names, key=lambda name: sorts.index(name.partition(":")[0])):
        lacking = False if any(one.get(name) is True for one in rows) else None
        own.append(Line(name, labels.get(name, name), [one.get(name, lacking) for one in rows]))
    chosen = list(_USUAL) if statistics is None else texts(statistics, "statistics")
    measured = [model.statistics for model in models] if chosen else []
    lines = [Line(name, labels.get(name, name), values) for name, values in _descriptions(models, labels)]
    lines = [line for line in lines if line.values != [column.name for column in columns]]
    for name in chosen:
        if statistics is not None:
            check_option("statistics", name, dict.fromkeys(key for one in measured for key in one))
        values = [one.get(name) for one in measured]
        if statistics is not None or any(v is not None and not math.isnan(v) for v in values):
            label = labels.get(name) or _LABELS.get(name) or name.replace("_", " ").capitalize()
            lines.append(Line(name, label, values))
    return [own, lines]


def remarks(
    columns: Sequence[Column], ratios: Sequence[bool], stars: Mapping[str, float], lines: Sequence[Line]
) -> Iterator[str]:
    """The notes: which estimates are ratios, what the stars mean, and what is wrong with any fit."""
    criteria = any(line.name in _CRITERIA for line in lines)
    said: dict[str, list[str]] = {}
    for (name, model), ratio in zip(columns, ratios, strict=True):
        own = [f"estimates are {ratio_name(model)}s"] if ratio else []
        own += ["estimates are penalised, and so have no errors or tests"] * (not model.has_covariance)
        if criteria and isinstance(model, Likelihood) and model.is_restricted:
            own.append("the likelihood is REML's, which compares only fits with the same fixed effects")
        for text in [*own, *(problem.message for problem in model.problems() if problem.noted)]:
            said.setdefault(text, []).append(name)
    for text, names in said.items():
        yield (
            f"{text[0].upper()}{text[1:]}." if len(names) == len(columns) else f"{', '.join(names)}: {text}."
        )
    if stars:
        yield ", ".join(f"{mark} p < {level:g}" for mark, level in reversed(list(stars.items())))
