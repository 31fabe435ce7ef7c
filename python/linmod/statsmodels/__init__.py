"""statsmodels' names and conventions over linmod: import `api` as `sm` and `formula.api` as `smf`."""

from linmod.statsmodels.unsupported import missing_from

__getattr__ = missing_from(__name__)
