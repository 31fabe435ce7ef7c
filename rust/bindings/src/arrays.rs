//! NumPy arrays in and out.

use crate::engine::{raise, run};
use linmod_core::design::{Column, Element};
use linmod_core::runtime::ensure_memory;
use linmod_core::{DMatrix, Result};
use numpy::ndarray::{Array2, Dim, Dimension, ShapeBuilder};
use numpy::npyffi::_PyArray_GET_ITEM_DATA;
use numpy::prelude::*;
use numpy::{PyArray, PyArray1, PyArray2, PyReadonlyArray2, PyUntypedArray};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use std::borrow::Cow;

pub type Array<'py> = Bound<'py, PyUntypedArray>;

/// Views a one-dimensional array in place.
pub fn column<'a>(array: &'a Array) -> PyResult<Column<'a>> {
    let dtype = array.dtype();
    let element = match (dtype.kind(), dtype.itemsize()) {
        _ if array.ndim() != 1 || dtype.is_native_byteorder() == Some(false) => None,
        (b'f', 8) => Some(Element::F64),
        (b'f', 4) => Some(Element::F32),
        (b'i', 8) => Some(Element::I64),
        (b'i', 4) => Some(Element::I32),
        (b'i', 2) => Some(Element::I16),
        (b'i', 1) => Some(Element::I8),
        (b'u' | b'b', 1) => Some(Element::U8),
        _ => None,
    };
    let element = element.ok_or_else(|| PyTypeError::new_err(format!("cannot read a column of {dtype} in place")))?;
    // SAFETY: NumPy keeps `len` elements readable at this stride for as long as the array lives.
    Ok(unsafe {
        Column::from_raw(
            (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast(),
            array.len(),
            array.strides()[0],
            element,
        )
    })
}

/// A matrix's columns, end to end.
pub fn by_column<'a>(matrix: &'a PyReadonlyArray2<f64>) -> Cow<'a, [f64]> {
    let transposed = matrix.as_array().reversed_axes();
    transposed.to_slice().map_or_else(|| transposed.iter().copied().collect(), Cow::Borrowed)
}

/// Hands a matrix over without a copy.
pub fn from_matrix(py: Python<'_>, matrix: DMatrix<f64>) -> Bound<'_, PyArray2<f64>> {
    from_columns(py, matrix.shape(), matrix.data.into())
}

pub fn from_columns(py: Python<'_>, shape: (usize, usize), values: Vec<f64>) -> Bound<'_, PyArray2<f64>> {
    Array2::from_shape_vec(shape.f(), values).expect("the values fill the shape").into_pyarray(py)
}

type New<'py, T, const N: usize> = PyResult<Bound<'py, PyArray<T, Dim<[usize; N]>>>>;

/// A new row-major array. NumPy is asked through Python, since `PyArray::zeros` panics when memory runs out.
fn new<'py, T: numpy::Element, const N: usize>(make: &Bound<'py, PyAny>, shape: [usize; N]) -> New<'py, T, N>
where
    Dim<[usize; N]>: Dimension,
{
    ensure_memory(shape.iter().fold(size_of::<T>(), |size, &length| length.saturating_mul(size)) / 8).map_err(raise)?;
    Ok(make.call1((shape, T::get_dtype(make.py())))?.cast_into()?)
}

pub fn zeros<T: numpy::Element, const N: usize>(py: Python<'_>, shape: [usize; N]) -> New<'_, T, N>
where
    Dim<[usize; N]>: Dimension,
{
    static ZEROS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    new(ZEROS.import(py, "numpy", "zeros")?, shape)
}

pub fn copied<'py, T: numpy::Element + Copy>(py: Python<'py>, values: &[T]) -> PyResult<Bound<'py, PyArray1<T>>> {
    let array = zeros(py, [values.len()])?;
    // SAFETY: the array is new, so nothing else refers to its data.
    unsafe { array.as_slice_mut() }?.copy_from_slice(values);
    Ok(array)
}

/// A new row-major array of zeros, to which `fill` writes with the GIL released.
pub fn filled<'py, const N: usize>(
    py: Python<'py>,
    shape: [usize; N],
    fill: impl FnOnce(&mut [f64]) -> Result<()> + Send,
) -> PyResult<Bound<'py, PyAny>>
where
    Dim<[usize; N]>: Dimension,
{
    after(zeros(py, shape)?, fill)
}

/// The same without the zeros, for a `fill` that writes every value before it reads it.
pub fn written<'py, const N: usize>(
    py: Python<'py>,
    shape: [usize; N],
    fill: impl FnOnce(&mut [f64]) -> Result<()> + Send,
) -> PyResult<Bound<'py, PyAny>>
where
    Dim<[usize; N]>: Dimension,
{
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    after(new(EMPTY.import(py, "numpy", "empty")?, shape)?, fill)
}

fn after<'py, D: Dimension>(
    array: Bound<'py, PyArray<f64, D>>,
    fill: impl FnOnce(&mut [f64]) -> Result<()> + Send,
) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: the array is new, so nothing else refers to its data.
    let out = unsafe { array.as_slice_mut() }?;
    run(array.py(), || fill(out))?;
    Ok(array.into_any())
}
