"""Several responses."""

from linmod.statsmodels.unsupported import missing_from

__getattr__ = missing_from(__name__)
