"""The bundled data sets hold what R's packages hold."""

import numpy as np
import pytest
from support import fixture

from linmod import LinmodError, datasets

R = fixture("datasets")


@pytest.mark.parametrize("name", R)
def test_columns_types_levels_and_values_equal_rs(name):
    frame = datasets.load(name)
    assert list(frame.columns) == list(R[name])
    assert "R package" in frame.attrs["source"]
    for column, expected in R[name].items():
        values = frame[column]
        assert (
            values.dtype
            == {"numeric": "float64", "integer": "int64", "factor": "category"}[expected["class"]]
        )
        if expected["levels"]:
            assert list(values.cat.categories) == expected["levels"]
            values = values.cat.codes + 1
        assert values @ np.arange(1.0, len(frame) + 1) == pytest.approx(expected["checksum"], rel=1e-14)


def test_mtcars_is_indexed_by_model():
    assert datasets.load("mtcars").loc["Mazda RX4 Wag", "wt"] == 2.875


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(LinmodError, match="'fev', 'cars', 'rock', 'Puromycin', 'mtcars'"):
        datasets.load("iris")
