"""Fits of any kinds as named columns, and their coefficients matched up in labelled rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from linmod.data.text import listing, suggestion
from linmod.design import Spec
from linmod.errors import LinmodError, check_option, described
from linmod.model import statistics
from linmod.model.abilities import SeveralFits
from linmod.model.fit import Fit
from linmod.model.protocol import OWN, Model

if TYPE_CHECKING:
    from linmod._native import Floats

Fits: TypeAlias = Fit | Sequence[Fit] | Mapping[Any, Fit]
_MAX_FITS = 100


class Column(NamedTuple):
    """One fit, under its name."""

    name: str
    model: Model


def _models(fits: Sequence[Any], use: str) -> Iterator[tuple[str | None, Model]]:
    for given in fits:
        named: Iterable[tuple[str | None, Any]]
        if isinstance(given, Mapping):
            named = ((", ".join(map(str, k)) if isinstance(k, tuple) else str(k), given[k]) for k in given)
        else:
            named = ((None, fit) for fit in (given if isinstance(given, list | tuple) else [given]))
        for name, fit in named:
            if not isinstance(fit, Fit):
                raise LinmodError(
                    f"{use} takes fits from lm or the like, not a {type(fit).__name__}; "
                    "of a penalised path, give path.best() or path.at(lam)"
                )
            if isinstance(fit.model, SeveralFits):
                yield from ((f"{name}, {own}" if name else own, one) for own, one in fit.model.each_fit())
            else:
                yield name, fit.model


def named_columns(fits: Sequence[Any], names: Sequence[str] | None, use: str) -> list[Column]:
    """The fits among a function's arguments, which may be in lists or dicts, or each hold several."""
    found = list(islice(_models(fits, use), _MAX_FITS + 1))
    if not 0 < len(found) <= _MAX_FITS:
        raise LinmodError(f"{use} takes from 1 to {_MAX_FITS} fits; tidy() has the numbers of any more")
    own = [f"Model {i}" if name is None else name for i, (name, _) in enumerate(found, 1)]
    if names is not None and len(own := texts(names, "names")) != len(found):
        raise LinmodError(f"names has {len(own)} entries, and there are {len(found)} fits")
    return [Column(name, model) for name, (_, model) in zip(own, found, strict=True)]


def texts(given: Any, what: str) -> list[str]:
    """One string, or several."""
    found = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(one, str) for one in found):
        raise LinmodError(f"{what}={described(given)} is not valid; give a string or a list of strings")
    return found


def checked_labels(labels: Any) -> Mapping[str, str]:
    """The user's `labels=`."""
    if labels is not None and not isinstance(labels, Mapping):
        raise LinmodError(f"labels={described(labels)} is not valid; give a dict from names to what is shown")
    return {name: str(label) for name, label in (labels or {}).items()}


def numbers(model: Model, level: float | None, method: str | None, ratios: bool) -> dict[str, Floats]:
    """The columns of `tidy`. The error of a ratio is the ratio's own, by the delta method."""
    check_option("method", method, (None, "profile", "wald"))
    if not model.has_covariance:  # it has only estimates
        others = ["std_error", "statistic", "p_value", *["lower", "upper"] * (level is not None)]
        estimate = model.parameters.shown
        found = {"estimate": estimate} | {name: np.full(len(estimate), np.nan) for name in others}
    else:
        found = model.tests(OWN, level, method).columns()
    if ratios:
        found = statistics.exponentiated(found)
        with np.errstate(all="ignore"):
            found["std_error"] = found["std_error"] * found["estimate"]
    return found


def absent(model: Model) -> dict[int, str]:
    """By its place, why a coefficient has no finite estimate."""
    parameters = model.parameters
    reasons = {"NA": parameters.without_estimate, "aliased": parameters.aliased & parameters.is_known}
    reasons["separated"] = parameters.separated & ~parameters.aliased
    return {j: word for word, mask in reasons.items() for j in np.flatnonzero(mask).tolist()}


def ratio_name(model: Model) -> str:
    """What the exponential of one of its coefficients is called."""
    family = model.family
    if family.link == "logit":
        return "odds ratio"
    if family.link == "log" and family.is_binomial:
        return "risk ratio"
    if family.link == "log" and family.name in ("poisson", "quasipoisson", "negative_binomial"):
        # A second design is that of the log odds of a zero.
        return "rate ratio" if len(model.designs()) == 1 else "rate or odds ratio"
    return "exponentiated coefficient"


@dataclass(eq=False)
class Entry:
    """One row: a coefficient, or a factor's reference level."""

    name: str
    prefix: str = ""
    """What marks the coefficients of one of a model's several linear predictors."""
    pieces: tuple[tuple[str, str], ...] = ()
    """Each variable of its term, with the level or column of it. An intercept or a threshold has none."""
    columns: tuple[str, ...] = ()
    """For each of those variables, the column of the data that it stands for, as `g` in `factor(g)`."""
    is_level: bool = False
    """Whether it is one level of a factor that is a term by itself."""
    places: dict[int, int | None] = field(default_factory=dict)
    """By fit, its place among the coefficients; None where it is the reference."""

    @property
    def term(self) -> tuple[str, frozenset[str]]:
        return self.prefix, frozenset(variable for variable, _ in self.pieces)

    def answers_to(self, name: str) -> bool:
        """Whether this is the coefficient's name, with or without its prefix, or its term's."""
        term = ":".join(variable for variable, _ in self.pieces)
        return name == self.name or name.removeprefix(self.prefix) in (
            self.name.removeprefix(self.prefix),
            *((term, ":".join(self.columns)) if term else ()),
        )

    def _prefixed(self, label: str, labels: Mapping[str, str]) -> str:
        heading = self.prefix[:-1]
        return f"{labels.get(heading, heading)}: {label}" if heading else label

    def _variables(self, labels: Mapping[str, str]) -> list[str | None]:
        return [labels.get(v, labels.get(c)) for (v, _), c in zip(self.pieces, self.columns, strict=True)]

    def heading(self, labels: Mapping[str, str]) -> str:
        """What stands above a factor's levels."""
        return self._prefixed(self._variables(labels)[0] or self.pieces[0][0], labels)

    def label(self, labels: Mapping[str, str], under_heading: bool = False) -> str:
        """Its own label if it has one, or else one made from its variables', or else its name."""
        if self.name in labels:
            return labels[self.name]
        own = labels.get(bare := self.name.removeprefix(self.prefix))
        if under_heading:
            return own or self.pieces[0][1]
        variables = self._variables(labels)
        if own is None and (any(variables) or any(v + s in labels for v, s in self.pieces)):
            own = " \u00d7 ".join(
                labels.get(variable + suffix) or (label or variable) + f" ({suffix})" * bool(suffix)
                for (variable, suffix), label in zip(self.pieces, variables, strict=True)
            )
        if own is None and self.prefix[:-1] not in labels:
            return self.name
        return self._prefixed(own or bare, labels)


def _design_entries(prefix: str, spec: Spec) -> Iterable[tuple[Entry, bool]]:
    """The design's columns in order, with each reference level in its place and marked as one."""
    pieces: tuple[tuple[str, str], ...]
    if spec.given_names is not None:
        for j, name in enumerate(spec.names):
            pieces = () if spec.intercept and not j else ((name, ""),)
            yield Entry(prefix + name, prefix, pieces, (name,) * len(pieces)), False
        return
    if spec.intercept:
        yield Entry(prefix + spec.names[0], prefix), False
    j = int(spec.intercept)
    for term in spec.terms:
        variables = [spec.variables[label] for label in term.variables]
        suffixes = [one.suffixes(full) for one, full in zip(variables, term.full, strict=True)]
        columns = tuple(v.columns[0] if v.levels and len(v.columns) == 1 else v.label for v in variables)
        first, width = variables[0], term.width(spec.variables)
        if len(variables) == 1 and first.contrast and (term.full[0] or first.contrast.name == "treatment"):
            for k, level in enumerate(first.levels):
                entry = Entry(prefix + first.label + level, prefix, ((first.label, level),), columns, True)
                yield entry, not term.full[0] and k == first.contrast.reference
        else:
            for name, parts in zip(spec.names[j : j + width], spec.structure[j : j + width], strict=True):
                pieces = tuple((label, own[k]) for (label, k), own in zip(parts, suffixes, strict=True))
                yield Entry(prefix + name, prefix, pieces, columns), False
        j += width


def _entries(model: Model, fit: int) -> Iterable[Entry]:
    places: dict[str, list[int]] = {}  # two coefficients may share a name, as level 1 of x and x1 do
    for j, name in enumerate(model.names):
        places.setdefault(name, []).append(j)
    found = []
    for prefix, spec in model.designs().items():
        for entry, is_reference in _design_entries(prefix, spec):
            if is_reference or places.get(entry.name):
                entry.places[fit] = None if is_reference else places[entry.name].pop(0)
                found.append(entry)
    yield from (Entry(name, places={fit: j}) for name, left in places.items() for j in left)
    yield from found


def matched_rows(
    columns: Sequence[Column], terms: Any, omit: Any, references: bool | None
) -> tuple[list[Entry], bool]:
    """Each coefficient of any fit once, with each term's together; and whether references are among them.

    By default they are where the fits' differ, since one row then holds different comparisons.
    """
    check_option("references", references, (None, True, False))
    merged: dict[Any, Entry] = {}
    for fit, (_, model) in enumerate(columns):
        for entry in _entries(model, fit):
            key = (entry.prefix, frozenset(entry.pieces) or entry.name)  # so a:b meets b:a
            merged.setdefault(key, entry).places.update(entry.places)
    groups: dict[str, dict[frozenset[str], list[Entry]]] = {}
    for entry in merged.values():
        groups.setdefault(entry.prefix, {frozenset(): []}).setdefault(entry.term[1], []).append(entry)
    rows = [entry for own in groups.values() for term in own.values() for entry in term]

    def named(name: str, what: str) -> list[Entry]:
        if not (found := [entry for entry in rows if entry.answers_to(name)]):
            known = [entry.name for entry in rows if set(entry.places.values()) != {None}]
            hint = suggestion(name, known) or f"; they have {listing(known)}"
            raise LinmodError(f"{what} names {described(name)}, which no fit has{hint}")
        return found

    left_out = set() if omit is None else {e for name in texts(omit, "omit") for e in named(name, "omit")}
    if terms is not None:
        rows = list(dict.fromkeys(e for name in texts(terms, "terms") for e in named(name, "terms")))
    rows = [entry for entry in rows if entry not in left_out]
    if references is None:
        references = any(None in e.places.values() and set(e.places.values()) != {None} for e in rows)
    return [e for e in rows if references or set(e.places.values()) != {None}], references


def with_headings(
    rows: Sequence[Entry], labels: Mapping[str, str], references: bool
) -> Iterable[tuple[str, Entry | None, bool]]:
    """Each line's label, entry and whether it is indented. With `references`, a factor heads its levels."""
    above = None
    for entry in rows:
        indented = references and entry.is_level
        if indented and entry.term != above:
            yield entry.heading(labels), None, False
        above = entry.term if indented else None
        yield entry.label(labels, indented), entry, indented
