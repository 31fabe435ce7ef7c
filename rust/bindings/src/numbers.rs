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

/// The transpose of a matrix that is contiguous in either order.
fn transposed<'a>(matrix: &'a PyReadonlyArray2<f64>) -> PyResult<View<'a>> {
    let (rows, columns) = (matrix.shape()[1], matrix.shape()[0]);
    if matrix.is_empty() {
        return Err(raise(Error::Shape("the matrix is empty")));
    }
    let (down, across) = if matrix.is_c_contiguous() { (1, rows) } else { (columns, 1) };
    Ok(View::from_slice_with_strides(matrix.as_slice()?, rows, columns, down, across))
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
