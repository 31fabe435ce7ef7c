//! The sums of several responses on one design.

use crate::arrays::{Array, by_column, column, filled};
use crate::table::Table;
use linmod_core::responses::Responses;
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

#[pyfunction]
#[pyo3(signature = (table, centre, columns, shifts, coef=None))]
pub fn response_sums<'py>(
    table: &Table,
    centre: PyReadonlyArray1<'py, f64>,
    columns: Vec<Array>,
    shifts: PyReadonlyArray1<f64>,
    coef: Option<PyReadonlyArray2<f64>>,
) -> PyResult<Bound<'py, PyAny>> {
    let (columns, coef) = (columns.iter().map(column).collect::<PyResult<Vec<_>>>()?, coef.as_ref().map(by_column));
    let responses = Responses {
        layout: table.layout(),
        rows: table.rows(),
        centre: centre.as_slice()?,
        columns: &columns,
        shifts: shifts.as_slice()?,
        coef: coef.as_deref(),
    };
    filled(centre.py(), [columns.len(), table.layout().width() + 1], |out| responses.add_sums(out))
}
