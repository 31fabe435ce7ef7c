"""statsmodels' names and conventions over linmod.

Import `api` as `sm` and `formula.api` as `smf`, or call `install` and leave a script's imports as they are.
"""

from typing import Any

from linmod.statsmodels.unsupported import missing_from

__all__ = ["install", "report", "uninstall"]
__getattr__ = missing_from(__name__)


def install() -> None:
    """Make `import statsmodels...` use linmod for what it covers, and the installed statsmodels for the rest.

    Examples
    --------
    >>> import linmod.statsmodels
    >>> linmod.statsmodels.install()
    >>> import statsmodels.formula.api as smf
    >>> print(round(smf.ols("mpg ~ wt", linmod.datasets.load("mtcars")).fit().rsquared, 3))
    0.753
    >>> linmod.statsmodels.uninstall()
    """
    from linmod.statsmodels.switch import patches

    patches.install()


def uninstall() -> None:
    """Undo `install`. Models and results that were made meanwhile keep working."""
    from linmod.statsmodels.switch import patches

    patches.uninstall()


def report() -> str:
    """What has run on linmod since `install`, and what on statsmodels and why."""
    from linmod.statsmodels.switch import tally

    return tally.report()


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext linmod.statsmodels`."""
    install()


def unload_ipython_extension(shell: Any) -> None:
    """`%unload_ext linmod.statsmodels`."""
    uninstall()
