"""Eight classic data sets, exported from R's packages with their columns, factor levels and row names."""

from __future__ import annotations

from importlib import resources
from typing import Any, Literal, NamedTuple

import pandas as pd

from linmod.errors import check_option

__all__ = ["load"]


class _Dataset(NamedTuple):
    source: str
    # The columns that are not float64.
    dtypes: dict[str, Any]
    row_names: bool = False


def _levels(words: str) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(words.split())


_DATASETS = {
    "fev": _Dataset(
        "Tager, Weiss, Rosner and Speizer (1979), American Journal of Epidemiology 110, 15-26; "
        "from the R package doBy",
        {
            "Age": "int64",
            "Gender": _levels("Girl Boy"),
            "Smoke": _levels("No Yes"),
        },
    ),
    "cars": _Dataset("Ezekiel (1930), Methods of Correlation Analysis; from the R package datasets", {}),
    "rock": _Dataset(
        "BP Research, with image analysis by Ronit Katz, University of Oxford; from the R package datasets",
        {"area": "int64"},
    ),
    "Puromycin": _Dataset(
        "Treloar (1974), in Bates and Watts (1988), Nonlinear Regression Analysis and Its Applications; "
        "from the R package datasets",
        {"state": _levels("treated untreated")},
    ),
    "mtcars": _Dataset(
        "Henderson and Velleman (1981), Biometrics 37, 391-411; from the R package datasets",
        {},
        row_names=True,
    ),
    "sleepstudy": _Dataset(
        "Belenky, Wesensten, Thorne, Thomas, Sing, Redmond, Russo and Balkin (2003), Journal of Sleep "
        "Research 12, 1-12; from the R package lme4",
        {"Subject": _levels("308 309 310 330 331 332 333 334 335 337 349 350 351 352 369 370 371 372")},
    ),
    "cbpp": _Dataset(
        "Lesnoff, Laval, Bonnet, Abdicho, Workalemahu, Kifle, Peyraud, Lancelot and Thiaucourt (2004), "
        "Preventive Veterinary Medicine 64, 27-40; from the R package lme4",
        {"herd": _levels("1 2 3 4 5 6 7 8 9 10 11 12 13 14 15"), "period": _levels("1 2 3 4")},
    ),
    "oats": _Dataset(
        "Yates (1935), Supplement to the Journal of the Royal Statistical Society 2, 181-247; "
        "from the R package MASS",
        {
            "B": _levels("I II III IV V VI"),
            "V": _levels("Golden.rain Marvellous Victory"),
            "N": _levels("0.0cwt 0.2cwt 0.4cwt 0.6cwt"),
            "Y": "int64",
        },
    ),
}


def load(
    name: Literal["fev", "cars", "rock", "Puromycin", "mtcars", "sleepstudy", "cbpp", "oats"],
) -> pd.DataFrame:
    """A fresh copy of a bundled data set.

    Parameters
    ----------
    name : str
        - `"fev"`: forced expiratory volume (`FEV`) of 654 children, by `Age`, `Ht` (cm), `Gender`, `Smoke`.
        - `"cars"`: stopping distance (`dist`, feet) of 50 cars, by `speed` (mph).
        - `"rock"`: permeability (`perm`) of 48 rock samples, by their pores' `area`, `peri` and `shape`.
        - `"Puromycin"`: `rate` of an enzyme reaction in 23 runs, by substrate `conc` and treatment `state`.
        - `"mtcars"`: fuel use (`mpg`) and ten design features of 32 cars, indexed by model.
        - `"sleepstudy"`: `Reaction` time (ms) of each `Subject` of 18, on ten `Days` of a sleep study.
        - `"cbpp"`: new cases (`incidence`) of a lung disease among `size` cattle, by `herd` and `period`.
        - `"oats"`: yield (`Y`) in six blocks (`B`), by variety (`V`, on plots) and nitrogen (`N`, within).

    Returns
    -------
    pandas.DataFrame
        With its credit in `.attrs["source"]`.

    Examples
    --------
    >>> from linmod import datasets
    >>> datasets.load("cars").shape
    (50, 2)
    """
    check_option("name", name, _DATASETS)
    dataset = _DATASETS[name]
    with resources.files(__name__).joinpath(f"{name}.csv").open("rb") as file:
        frame = pd.read_csv(file, index_col=0 if dataset.row_names else None, dtype=dataset.dtypes)
    frame = frame.astype({column: dataset.dtypes.get(column, "float64") for column in frame.columns})
    frame.attrs["source"] = dataset.source
    return frame
