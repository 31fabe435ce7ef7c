"""Plots of a sample against a distribution."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.errors import LinmodError, check_option, described
from linmod.plot.canvas import name_axes, open_axes
from linmod.statsmodels.stats.stattools import read_residuals
from linmod.statsmodels.unsupported import Partial, missing_from, refuse

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from linmod._native import Floats

__getattr__ = missing_from(__name__)

_LINES = ("45", "s", "r", "q")


class ProbPlot(Partial):
    """A sample beside a distribution of `scipy.stats`, by default the normal.

    The i-th of n values goes with the probability `(i - a) / (n + 1 - 2 a)`. With `fit`, the distribution is
    fitted to the sample, and both are shown without its location and scale.
    """

    def __init__(
        self,
        data: Any,
        dist: Any = None,
        fit: bool = False,
        distargs: tuple[Any, ...] = (),
        a: float = 0,
        loc: float = 0,
        scale: float = 1,
    ) -> None:
        from scipy import stats

        dist = stats.norm if dist is None else getattr(stats, dist, dist) if isinstance(dist, str) else dist
        if not hasattr(dist, "ppf"):
            raise LinmodError(f"dist={described(dist)} is not valid; give a distribution of scipy.stats")
        self.data = read_residuals(data)
        self.sorted_data, self.nobs, self.a, self.fit = np.sort(self.data), len(self.data), a, fit
        if not callable(dist):
            if fit or distargs or (loc, scale) != (0, 1):
                raise LinmodError("a frozen distribution cannot go with fit, distargs, loc or scale")
            self.dist = dist
        elif fit:
            self.fit_params = dist.fit(self.data)
            *shapes, loc, scale = self.fit_params
            self.dist = dist(*shapes)
        elif len(distargs) != getattr(dist, "numargs", len(distargs)):
            raise LinmodError(f"this distribution needs {dist.numargs} values in distargs, or fit=True")
        else:
            self.dist = dist(*distargs, loc=loc, scale=scale)
        self.loc, self.scale = loc, scale

    @property
    def theoretical_percentiles(self) -> Floats:
        """The probability that goes with each sorted value."""
        return (np.arange(1, self.nobs + 1) - self.a) / (self.nobs + 1 - 2 * self.a)

    @property
    def theoretical_quantiles(self) -> Floats:
        """The distribution's quantiles at those."""
        return self.dist.ppf(self.theoretical_percentiles)

    @property
    def sample_quantiles(self) -> Floats:
        """The sorted sample."""
        return (self.sorted_data - self.loc) / self.scale if self.fit else self.sorted_data

    @property
    def sample_percentiles(self) -> Floats:
        """The distribution function at the sorted sample."""
        return self.dist.cdf(self.sample_quantiles)

    def _draw(self, x: Floats, y: Floats, names: tuple[str, str], line: Any, ax: Any, style: Any) -> Any:
        check_option("line", line, (None, False, *_LINES))
        refuse("ProbPlot", {"swap": style.pop("swap", False)}, swap=False)
        ax = open_axes(ax)[1][0]
        formats = [style.pop("fmt")] if style.get("fmt") else []
        ax.plot(
            x, y, *formats, **({} if formats else {"marker": "o", "linestyle": "none"}) | _spelt_out(style)
        )
        if line:
            qqline(ax, line, x, y, self.dist)
        name_axes(ax, *names)
        return ax

    def qqplot(
        self,
        xlabel: str | None = None,
        ylabel: str | None = None,
        line: str | None = None,
        other: None = None,
        ax: Any = None,
        **plotkwargs: Any,
    ) -> Figure:
        """Draw the sample's quantiles against the distribution's. `line` is as in `qqline`."""
        refuse("qqplot", {"other": other}, other=None)
        names = xlabel or "Theoretical Quantiles", ylabel or "Sample Quantiles"
        return self._draw(
            self.theoretical_quantiles, self.sample_quantiles, names, line, ax, plotkwargs
        ).figure

    def ppplot(
        self,
        xlabel: str | None = None,
        ylabel: str | None = None,
        line: str | None = None,
        other: None = None,
        ax: Any = None,
        **plotkwargs: Any,
    ) -> Figure:
        """Draw the sample's probabilities against the distribution's."""
        refuse("ppplot", {"other": other}, other=None)
        names = xlabel or "Theoretical Probabilities", ylabel or "Sample Probabilities"
        ax = self._draw(self.theoretical_percentiles, self.sample_percentiles, names, line, ax, plotkwargs)
        ax.set(xlim=(0, 1), ylim=(0, 1))
        return ax.figure


def _spelt_out(style: dict[str, Any]) -> dict[str, Any]:
    """matplotlib refuses a property that is given under two of its names."""
    return {"linestyle" if name == "ls" else name: value for name, value in style.items() if name != "fmt"}


def qqplot(
    data: Any,
    dist: Any = None,
    distargs: tuple[Any, ...] = (),
    a: float = 0,
    loc: float = 0,
    scale: float = 1,
    fit: bool = False,
    line: str | None = None,
    ax: Any = None,
    **plotkwargs: Any,
) -> Figure:
    """Draw a sample's quantiles against a distribution's; see `ProbPlot` and `qqline`."""
    return ProbPlot(data, dist, fit, distargs, a, loc, scale).qqplot(line=line, ax=ax, **plotkwargs)


def qqline(
    ax: Any, line: str, x: Any = None, y: Any = None, dist: Any = None, fmt: str = "r-", **lineoptions: Any
) -> None:
    """Add the line of equality ("45"), the mean and SD ("s"), least squares ("r") or the quartiles ("q")."""
    from scipy.special import ndtri

    check_option("line", line, _LINES)
    if line == "45":
        limits = (*ax.get_xlim(), *ax.get_ylim())
        x = fitted = np.array([min(limits), max(limits)])
        ax.set(xlim=x, ylim=x)
    elif x is None or y is None:
        raise LinmodError(f"line={line!r} needs x and y")
    else:
        x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
        if line == "q":
            quartiles = (ndtri if dist is None else dist.ppf)([0.25, 0.75])
            fitted = np.polyval(np.polyfit(quartiles, np.quantile(y, [0.25, 0.75]), 1), x)
        else:
            fitted = y.mean() + y.std() * x if line == "s" else np.polyval(np.polyfit(x, y, 1), x)
    ax.plot(x, fitted, *[fmt] * (not {"color", "linestyle"} & lineoptions.keys()), **lineoptions)
