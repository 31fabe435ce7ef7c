"""The parametric bootstrap of a mixed model: the spread of its estimates over simulated responses."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.batches import progress
from linmod.data.memory import check_memory
from linmod.errors import ConvergenceWarning, LinmodError, check_level, described, lists_keywords, warn
from linmod.estimators.mixed.model import MixedModel
from linmod.estimators.mixed.reports import tables
from linmod.estimators.mixed.uncertainty.refits import Estimates, refits_of
from linmod.model.fit import as_fit
from linmod.model.simulation import Responses, check_draws
from linmod.report.base import Block, Report
from linmod.report.tables import frame_grid
from linmod.settings import get_threads

if TYPE_CHECKING:
    from linmod._native import Floats

# A thread takes draws with about this many rows in all at a time, which is a few milliseconds' work.
_OUT_OF_RANGE = "new effects took a mean out of the family's range, as a logit or log link prevents"
_ROWS_AT_A_TIME = 4000


@lists_keywords
@dataclass(repr=False, eq=False)
class Bootstrap(Report):
    """The result of `MixedFit.bootstrap`.

    Attributes
    ----------
    formula : str
        The model's formula.
    estimate : pandas.Series
        Each quantity in the fit itself.
    draws : pandas.DataFrame
        A column for each quantity, and a row for each refit that succeeded, under its number in `simulate`.
        A correlation is NaN where one of its variances is zero.
    failed : int
        How many refits are left out, as they did not converge or their responses could not be fitted.
    """

    formula: str
    estimate: pd.Series
    draws: pd.DataFrame
    failed: int

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Percentile intervals.

        Parameters
        ----------
        level : float, default 0.95
            The intervals' confidence level.

        Returns
        -------
        pandas.DataFrame
            `lower` and `upper` for each quantity, from the draws in which it is not NaN.

        References
        ----------
        Davison and Hinkley (1997). Bootstrap Methods and their Application. Cambridge University Press.

        Examples
        --------
        >>> from linmod import datasets, lmer
        >>> fit = lmer("Reaction ~ Days + (1 | Subject)", datasets.load("sleepstudy"))
        >>> fit.bootstrap(200, seed=1).confint(0.9).index.tolist()
        ['(Intercept)', 'Days', 'sd_(Intercept)|Subject', 'sigma']
        """
        check_level(level)
        bounds = np.full((self.draws.shape[1], 2), np.nan)
        for row, values in zip(bounds, self.draws.to_numpy().T, strict=True):
            # The quantile p of n draws is the (n + 1) p-th smallest.
            if len(known := values[~np.isnan(values)]):
                row[:] = np.quantile(known, [(1 - level) / 2, (1 + level) / 2], method="weibull")
        return pd.DataFrame(bounds, self.draws.columns, ["lower", "upper"])

    def _blocks(self) -> Iterator[Block]:
        yield f"Parametric bootstrap of {self.formula}"
        yield f"{len(self.draws):,} refits" + f", and {self.failed:,} that failed" * bool(self.failed) + "\n"
        estimate, (lower, upper) = self.estimate.to_numpy(), self.confint().to_numpy().T
        columns = {"Estimate": estimate, "Bias": self.draws.mean().to_numpy() - estimate}
        columns |= {"Std. Error": self.draws.std().to_numpy(), "2.5 %": lower, "97.5 %": upper}
        yield frame_grid(pd.DataFrame(columns, self.draws.columns), 4)


def _in_order(task: Callable[[int], Any], count: int, chunk: int) -> Generator[Any, None, None]:
    """`task` of each number below `count`, on all the threads. Closing this abandons those not yet begun."""
    from concurrent.futures import Future, ThreadPoolExecutor

    threads, closed = get_threads(), False
    if threads == 1:
        yield from map(task, range(count))
        return

    def some(first: int) -> list[Any]:
        return [task(number) for number in range(first, min(first + chunk, count)) if not closed]

    pool, waiting = ThreadPoolExecutor(threads), deque[Future[list[Any]]]()
    try:
        for first in range(0, count, chunk):
            waiting.append(pool.submit(some, first))
            if len(waiting) > 2 * threads:  # or finished fits would pile up behind a slow statistic
                yield from waiting.popleft().result()
        while waiting:
            yield from waiting.popleft().result()
    finally:
        closed = True
        pool.shutdown(wait=False, cancel_futures=True)


def _own_estimates(model: MixedModel) -> pd.Series:
    """The coefficients, the table of variances under lme4's names, and any estimated theta."""
    names, values = list(model.names), list(model.parameters.shown)
    for group, term, other, value in tables.variances(model).itertuples(index=False):
        if pd.isna(term):
            names.append("sigma")
        else:
            names.append(f"sd_{term}|{group}" if pd.isna(other) else f"cor_{other}.{term}|{group}")
        values.append(value)
    if model.estimator.family.estimates_theta:
        names.append("theta")
        values.append(model.statistics["theta"])
    return pd.Series(values, names)


@np.errstate(all="ignore")
def _stacked(model: MixedModel, found: Sequence[Estimates]) -> Floats:
    """`_own_estimates` of all the refits at once, which spares the threads from taking turns at it."""
    coef, all_roots, units, extras, _ = zip(*found, strict=True)
    terms, columns = model.effects.terms, [np.where(model.parameters.without_estimate, np.nan, coef)]
    for block in terms.shown:
        roots = terms.blocks[block][2].to_effects @ np.array([own[block] for own in all_roots])
        sizes = np.hypot.reduce(np.abs(roots), axis=2)
        roots /= sizes[..., None]
        i, j = np.triu_indices(roots.shape[1], 1)
        columns += [sizes * np.array(units)[:, None], np.clip((roots[:, i] * roots[:, j]).sum(axis=2), -1, 1)]
    return np.column_stack(columns if np.isnan(extras[0]) else [*columns, extras])


def _measured(statistic: Callable[[Any], Any], model: MixedModel) -> tuple[Floats, pd.Index]:
    """The user's statistic as numbers, with their names."""
    value = statistic(as_fit(model))
    if isinstance(value, Mapping):
        value = pd.Series(value)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.ndim > 1 or not array.size:
        raise LinmodError(
            f"the statistic must return a number or a Series, dict or list of them, not {described(value)}"
        )
    if isinstance(value, pd.Series):
        return array.astype(np.float64), value.index
    names = [f"statistic_{j + 1}" for j in range(array.size)] if array.ndim else ["statistic"]
    return array.astype(np.float64).ravel(), pd.Index(names)


def bootstrap(model: MixedModel, draws: int, seed: Any, statistic: Callable[[Any], Any] | None) -> Bootstrap:
    """`MixedFit.bootstrap`."""
    draws = check_draws(draws)
    if not (statistic is None or callable(statistic)):
        raise LinmodError(f"statistic={described(statistic)} is not valid; give a function of a fit")
    responses, refits = Responses(model, seed, use="bootstrap"), refits_of(model)
    estimate = _own_estimates(model) if statistic is None else pd.Series(*_measured(statistic, model))
    check_memory(draws, len(estimate), "a bootstrap", "ask for fewer draws")

    causes: dict[int, str] = {}

    def refit(number: int) -> Any:
        if np.isnan(y := responses.draw(number)).any():
            causes[number] = _OUT_OF_RANGE
            return None
        try:
            found = refits.estimates(y) if statistic is None else refits.whole(y)
        except LinmodError as error:
            causes[number] = str(error)
            return None
        return found if found.converged else None

    kept: dict[int, Any] = {}
    results = _in_order(refit, draws, max(1, _ROWS_AT_A_TIME // model.nobs))
    with progress("bootstrap", "fits", draws) as bar, closing(results):
        for number, found in enumerate(results, 1):
            if found is not None and statistic is not None:
                found, names = _measured(statistic, found)
                if not names.equals(estimate.index):
                    raise LinmodError("the statistic must return the same quantities for every fit")
            if found is not None:
                kept[number] = found
            if bar is not None:
                bar.update()
    lost = Counter(causes.get(number, "it did not converge") for number in range(draws) if number not in kept)
    cause = max(lost, key=lost.__getitem__, default="")
    if 2 * len(kept) < draws:
        raise LinmodError(
            f"only {len(kept):,} of the {draws:,} responses could be fitted, which is no fair sample; "
            f"most often, {cause}"
        )
    if failed := draws - len(kept):
        warn(
            f"{failed:,} of the {draws:,} refits failed, and leaving them out may bias the intervals; "
            f"most often, {cause}",
            ConvergenceWarning,
        )
    rows = list(kept.values())
    values = _stacked(model, rows) if statistic is None else np.array(rows)
    table = pd.DataFrame(values, pd.Index(list(kept), name="draw"), estimate.index)
    return Bootstrap(model.spec.formula, estimate, table, failed)
