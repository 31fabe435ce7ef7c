"""One model of any kind, fitted to each group of rows."""

from linmod.grouped.fit import GroupedFit
from linmod.grouped.fitting import fit_groups
from linmod.grouped.keys import key_names

__all__ = ["GroupedFit", "fit_groups", "key_names"]
