//! A few sums for each column, by which two readings of the same rows can be compared.

use crate::design::{Column, Span};
use crate::kernels::panel::{Panel, TILE};
use crate::kernels::products::{axpy, lane_sum};
use crate::runtime::simd::{prefetch_run, vectorised};
use crate::runtime::threads;
use crate::{Error, Result};

const STEP: usize = 4 * TILE;
const CHUNK: usize = 16 * STEP;

/// Adds four sums for each column to `out`: of its values, and of its products with itself, with the first column
/// and with the one before. The first column stands before itself.
pub fn chained_sums(columns: &[Column], out: &mut [f64]) -> Result<()> {
    let n = columns.first().map_or(0, Column::len);
    if columns.iter().any(|column| column.len() != n) || out.len() != 4 * columns.len() {
        return Err(Error::Shape("the columns differ in length"));
    }
    let work = |chunk: usize| {
        let (mut sums, mut panel) = (vec![0.0; 4 * columns.len()], Panel::new(n.min(STEP), 3));
        for start in (chunk * CHUNK..n.min((chunk + 1) * CHUNK)).step_by(STEP) {
            let [first, mut before, mut own] = panel.split().map(|column| &mut column[..STEP.min(n - start)]);
            for (j, (column, sums)) in columns.iter().zip(sums.chunks_mut(4)).enumerate() {
                column.read(Span::From(start), own);
                if j == 0 {
                    first.copy_from_slice(own);
                    before.copy_from_slice(own);
                }
                let next = columns.get(j + 1).map_or(columns[0].ahead(start + STEP, 0), |next| next.ahead(start, 0));
                vectorised! {
                    prefetch_run(next, TILE);
                    sums[0] += lane_sum([own], |[a]| a);
                    for (k, (sum, other)) in (1..).zip(sums[1..].iter_mut().zip([&*own, &*first, &*before])) {
                        prefetch_run(next.wrapping_add(8 * k * TILE), TILE);
                        *sum += lane_sum([own, other], |[a, b]| a * b);
                    }
                }
                std::mem::swap(&mut before, &mut own);
            }
        }
        Ok(sums)
    };
    threads::fold(n.div_ceil(CHUNK), 3 * n * columns.len(), work, |sums| axpy(out, 1.0, &sums))
}
