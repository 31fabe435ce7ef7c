"""patsy's order of terms, coding of factors and names of columns, applied to a linmod design."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.data.text import listing
from linmod.data.values import LOGICAL, level_label
from linmod.design import Contrast, ModelFrame, Source, Spec, Term, Variable
from linmod.errors import check_option
from linmod.formula import names_in
from linmod.formula.nodes import Call, Name
from linmod.statsmodels.unsupported import Partial, differs

# Some of a term's factors, each with whether its columns span the constant too.
_Block = dict[str, bool]
_DEGREES = (".Constant", ".Linear", ".Quadratic", ".Cubic")
# Marks the copy of a variable whose contrast has a column of ones in front. No label starts with it.
_WITH_ONES = "~"


class FormulaTerm(NamedTuple):
    """A term as patsy sees it."""

    name: str
    variables: frozenset[str]
    columns: slice


@dataclass(frozen=True)
class DesignInfo(Partial):
    """The names of a formula's columns and terms."""

    spec: Spec
    formula_terms: tuple[FormulaTerm, ...]
    levels: dict[str, tuple[str, ...]] = field(compare=False)
    """Each variable's, as Python prints them."""

    def level_rows(self, name: str) -> tuple[tuple[str, ...], np.ndarray]:
        """The levels of a term that is one factor, and the function of the coefficients that each gives."""
        terms = {term.label: term for term in self.spec.terms if len(term.variables) == 1}
        factors = [label for label, term in terms.items() if self.spec.variables[term.variables[0]].levels]
        check_option("term_name", name, factors)
        (label,), (full,) = terms[name].variables, terms[name].full
        variable = self.spec.variables[label]
        rows = np.zeros((len(variable.levels), len(self.spec.names)))
        rows[:, self.term_name_slices[name]] = np.eye(len(rows)) if full else variable.contrast_matrix
        return self.levels[label.removeprefix(_WITH_ONES)], rows

    @property
    def column_names(self) -> list[str]:
        """The columns' names."""
        return list(self.spec.names)

    @property
    def term_names(self) -> list[str]:
        """The terms' names, in the order of their columns."""
        return [term.name for term in self.formula_terms]

    @property
    def term_name_slices(self) -> dict[str, slice]:
        """Each term's columns."""
        return {term.name: term.columns for term in self.formula_terms}


def _level_names(variable: Variable, spec: Spec, source: Source) -> tuple[str, ...]:
    """The levels as Python prints the values behind them: True, and 2.0 for a float."""
    levels, kinds = variable.levels, {spec.learned.kinds[column] for column in variable.columns}
    if levels == LOGICAL and (variable.logical or not kinds <= {"text", "factor", "ordered"}):
        return ("False", "True")
    node = variable.node
    if kinds == {"text"} or (isinstance(node, Call) and any(key == "levels" for key, _ in node.arguments)):
        return levels
    columns = [source.raw(column) for column in variable.columns]
    if len(columns) == 1 and isinstance(columns[0], pd.Categorical):
        categories = {
            level_label(v): v if isinstance(v, str) else repr(v) for v in columns[0].categories.tolist()
        }
        if len(categories) > len(levels) and categories.keys() >= set(levels):
            unused = [name for name in categories if name not in levels]
            differs(
                f"no row used has the categories {listing(unused)} of {variable.label}, so they are left out",
                "they make the design singular",
            )
        return tuple(categories.get(level, level) for level in levels)
    if kinds == {"datetime"} and isinstance(node, Call) and isinstance(node.arguments[0][1], Name):
        return tuple(repr(pd.Timestamp(level)) for level in levels)
    return _as_floats(levels, columns)


def response_levels(frame: ModelFrame) -> tuple[str, ...]:
    """The two levels of a categorical response, as Python prints the values behind them."""
    levels, node = frame.response_levels, frame.spec.parsed.response
    assert levels is not None and node is not None
    if levels == LOGICAL:
        return ("False", "True")
    return _as_floats(levels, [frame.source.raw(name) for name in names_in(node)])


def _as_floats(levels: tuple[str, ...], columns: Sequence[Any]) -> tuple[str, ...]:
    """Whole numbers with their ".0", if they come from a column of floats."""
    if any(str(getattr(column, "dtype", "")).lower().startswith(("float", "double")) for column in columns):
        return tuple(f"{level}.0" if level.removeprefix("-").isdecimal() else level for level in levels)
    return levels


def _warn_of_types(spec: Spec, source: Source) -> None:
    """patsy makes a factor of any column whose type is not numeric, whatever it holds."""
    for label, variable in spec.variables.items():
        if variable.contrast is None and type(variable.node) is Name:
            kind = getattr(getattr(source.raw(variable.node.name), "dtype", None), "kind", "")
            if kind in ("O", "M", "m"):
                held = "numbers as objects" if kind == "O" else "times"
                differs(
                    f"{label} holds {held} and is taken as numeric",
                    f"it is categorical; C({label}) is that in both",
                )


def _suffixes(variable: Variable, levels: Sequence[str], full: bool) -> list[str]:
    contrast = variable.contrast
    if contrast is None:
        return [""] if variable.width == 1 else [f"[{j}]" for j in range(variable.width)]
    others = [level for j, level in enumerate(levels) if j != contrast.reference]
    if contrast.name == "treatment":
        return [f"[{level}]" for level in levels] if full else [f"[T.{level}]" for level in others]
    if contrast.name == "sum":
        return ["[mean]"] * full + [f"[S.{level}]" for level in others]
    if contrast.name == "helmert":
        return [f"[H.{level}]" for level in ["intercept"] * full + others]
    if contrast.name == "diff":
        return [f"[D.{level}]" for level in (levels if full else levels[:-1])]
    if contrast.name == "poly":
        return [*_DEGREES, *(f"^{degree}" for degree in range(4, len(levels)))][not full : len(levels)]
    return [f"[custom{j}]" for j in range(variable.width)]


def _blocks(factors: Sequence[str], spanned: set[frozenset[str]]) -> list[_Block]:
    """The products of contrasts that a term adds to those `spanned`, merged into few blocks."""
    blocks: list[_Block] = []
    for size in range(len(factors) + 1):
        for subset in itertools.combinations(factors, size):
            if frozenset(subset) not in spanned:
                spanned.add(frozenset(subset))
                blocks.append(dict.fromkeys(subset, False))
    # B and B times a factor's contrasts together span B times the whole factor.
    while True:
        for (i, short), (_, long) in itertools.combinations(enumerate(blocks), 2):
            if len(long) == len(short) + 1 and short.items() <= long.items():
                (extra,) = long.keys() - short.keys()
                long[extra] = True
                del blocks[i]
                break
        else:
            return blocks


def _coded_terms(spec: Spec) -> Iterator[tuple[tuple[str, ...], list[_Block]]]:
    """Terms grouped by their numeric variables, those with none first, and by degree within a group."""
    groups: dict[frozenset[str], list[tuple[str, ...]]] = {frozenset(): [()] * spec.intercept}
    for term in spec.parsed.written:
        groups.setdefault(frozenset(v for v in term if not spec.variables[v].levels), []).append(term)
    for numeric, terms in groups.items():
        spanned: set[frozenset[str]] = set()
        for term in sorted(terms, key=len):
            blocks = _blocks([label for label in term if label not in numeric], spanned)
            yield (
                term,
                [{v: block.get(v, False) for v in term if v in block or v in numeric} for block in blocks],
            )


def _unordered(variable: Variable) -> Variable:
    """Ordered categories take treatment contrasts, unless the formula asks for others."""
    node = variable.node
    asked = isinstance(node, Call) and any(key in (None, "contr") for key, _ in node.arguments[1:])
    return replace(variable, contrast=Contrast("treatment")) if variable.ordered and not asked else variable


def _with_ones(variable: Variable) -> Variable:
    matrix = np.column_stack([np.ones(len(variable.levels)), variable.contrast_matrix])
    contrast = Contrast("matrix", 0, tuple(map(tuple, matrix.tolist())), ("",) * matrix.shape[1])
    return replace(variable, label=_WITH_ONES + variable.label, contrast=contrast)


@lru_cache(maxsize=128)
def _design(spec: Spec, names: tuple[str, ...], levels: tuple[tuple[str, ...], ...]) -> DesignInfo:
    name_of = dict(zip(spec.variables, names, strict=True))
    levels_of = dict(zip(spec.variables, levels, strict=True))
    variables = {label: _unordered(variable) for label, variable in spec.variables.items()}
    terms: list[Term] = []
    columns: list[str] = []
    listed = []
    for term, blocks in _coded_terms(spec):
        name, start = ":".join(name_of[label] for label in term) or "Intercept", len(columns)
        for block in blocks:
            parts = [
                [name_of[label] + suffix for suffix in _suffixes(variables[label], levels_of[label], full)]
                for label, full in block.items()
            ]
            columns += (":".join(column[::-1]) or name for column in itertools.product(*parts[::-1]))
            coded: _Block = {}
            for label, full in block.items():
                contrast = variables[label].contrast
                if full and contrast is not None and contrast.name != "treatment":
                    if contrast.name != "matrix":
                        variables[_WITH_ONES + label] = _with_ones(variables[label])
                        label = _WITH_ONES + label
                    full = False
                coded[label] = full
            if coded:
                terms.append(Term(name, tuple(coded), tuple(coded.values())))
        listed.append(FormulaTerm(name, frozenset(term), slice(start, len(columns))))
    # Offsets given as arguments are added by the model when it predicts.
    recoded = replace(
        spec, variables=variables, terms=tuple(terms), given_names=tuple(columns), offset_array=False
    )
    return DesignInfo(recoded, tuple(listed), levels_of)


def recode(frame: ModelFrame, names: dict[str, str]) -> tuple[ModelFrame, DesignInfo]:
    """`frame` under patsy's design, where `names` are patsy's for the variables."""
    spec = frame.spec
    _warn_of_types(spec, frame.source)
    info = _design(
        spec,
        tuple([names.get(label, label) for label in spec.variables]),
        tuple([v.levels and _level_names(v, spec, frame.source) for v in spec.variables.values()]),
    )
    if len(info.spec.variables) > len(spec.variables):
        frame.arrays = {label: frame.arrays[label.removeprefix(_WITH_ONES)] for label in info.spec.variables}
    return frame.with_spec(info.spec), info
