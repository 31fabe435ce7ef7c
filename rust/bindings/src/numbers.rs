//! Summaries of plain columns, and products of plain matrices.

use crate::arrays::{Array, column, written};
use crate::engine::{raise, run};
use linmod_core::dense::{self, View};
use linmod_core::{Error, summaries};
use numpy::PyReadonlyArray2;
use numpy::prelude::*;
use pyo3::prelude::*;

#[pyfunction]
pub fn dot(a: Array, b: Array) -> PyResult<f64> {
    let columns = (column(&a)?, column(&b)?);
    run(a.py(), || summaries::dot(columns.0, columns.1))
}

#[pyfunction]
pub fn extent(x: Array) -> PyResult<(f64, f64, bool)> {
    let values = column(&x)?;
    run(x.py(), || summaries::extent(values))
}

/// The transpose of a row-major matrix.
fn transposed<'a>(matrix: &'a PyReadonlyArray2<f64>) -> PyResult<View<'a>> {
    let values = matrix.as_array().to_slice().filter(|values| !values.is_empty());
    let values = values.ok_or_else(|| raise(Error::Shape("the matrix must have entries, stored row by row")))?;
    Ok(View::from_slice(values, matrix.shape()[1], matrix.shape()[0]))
}

#[pyfunction]
pub fn product<'py>(a: PyReadonlyArray2<'py, f64>, b: PyReadonlyArray2<f64>) -> PyResult<Bound<'py, PyAny>> {
    let (left, right) = (transposed(&b)?, transposed(&a)?);
    written(a.py(), [a.shape()[0], b.shape()[1]], |out| dense::product(left, right, out))
}

#[pyfunction]
pub fn eigenvalues_exceed(matrix: PyReadonlyArray2<f64>, share: f64, floor: f64) -> PyResult<bool> {
    let view = transposed(&matrix)?;
    run(matrix.py(), || dense::eigenvalues_exceed(view, share, floor))
}
