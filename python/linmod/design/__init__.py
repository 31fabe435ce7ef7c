"""Terms and data to a frozen, serialisable design, and to columns that the engine reads in place."""

from linmod.data.contrasts import Contrast
from linmod.data.frames import Source, is_lazy, open_source
from linmod.data.keys import Key
from linmod.design.building import build, model_matrix, rebuild
from linmod.design.frame import ModelFrame
from linmod.design.groupings import GroupingFactor
from linmod.design.matrix_frames import from_arrays
from linmod.design.spec import INTERCEPT, Spec
from linmod.design.terms import Term, Variable

__all__ = [
    "INTERCEPT",
    "Contrast",
    "GroupingFactor",
    "Key",
    "ModelFrame",
    "Source",
    "Spec",
    "Term",
    "Variable",
    "build",
    "from_arrays",
    "is_lazy",
    "model_matrix",
    "open_source",
    "rebuild",
]
