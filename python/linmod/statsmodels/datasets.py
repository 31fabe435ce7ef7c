"""The data sets of the installed statsmodels, which take this module's place."""

import sys

from linmod.statsmodels.unsupported import their_datasets

sys.modules[__name__] = their_datasets()
