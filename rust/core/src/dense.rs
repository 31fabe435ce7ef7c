//! Products and tests of matrices as wide as a model. After such work BLAS's threads spin for a while, and would
//! halve the speed of the next pass over the rows.

use crate::qr::is_positive_definite;
use crate::runtime::{ensure_memory, threads};
use crate::{Error, Result};
use nalgebra::{DMatrixView, DMatrixViewMut};

/// Its columns are contiguous: nalgebra's product of a few columns reads out of bounds if they are not.
pub type View<'a> = DMatrixView<'a, f64>;

/// Columns are multiplied in strips of this width whatever the thread count, which fixes the rounding.
const STRIP: usize = 96;

/// Writes `a b` column by column.
pub fn product(a: View, b: View, out: &mut [f64]) -> Result<()> {
    let height = a.nrows();
    if a.ncols() != b.nrows() || out.len() != height * b.ncols() {
        return Err(Error::Shape("the matrices cannot be multiplied"));
    }
    threads::for_each(out.chunks_mut((STRIP * height).max(1)), a.len() * b.ncols() / 8, |strip, out| {
        let width = out.len() / height;
        DMatrixViewMut::from_slice(out, height, width).gemm(1.0, &a, &b.columns(strip * STRIP, width), 0.0);
    })
}

/// Whether every eigenvalue of a symmetric matrix exceeds this `share` of both its trace and `floor`.
pub fn eigenvalues_exceed(matrix: View, share: f64, floor: f64) -> Result<bool> {
    if !matrix.is_square() {
        return Err(Error::Shape("only a square matrix has eigenvalues"));
    }
    ensure_memory(2 * matrix.len())?;
    let (least, mut shifted) = (share * matrix.trace().max(floor), matrix.into_owned());
    (0..shifted.nrows()).for_each(|j| shifted[(j, j)] -= least);
    Ok(least.is_normal() && is_positive_definite(shifted)?)
}
