//! The blocks between the first factor and the others, as rows against the columns of a dense part.

use super::structure::Dense;
use super::{Stack, Structure};
use crate::Result;
use crate::kernels::products::{axpy, lane_sum};
use crate::runtime::simd::vectorised;
use crate::runtime::{threads, zeros};
use nalgebra::{DMatrix, DMatrixView, DMatrixViewMut};
use std::ops::Range;

/// Threads share a dense part's columns, or its levels of the first factor, so many at a time.
const SHARE: usize = 128;

/// A row for each effect of each of the part's `firsts`, in the columns that `Dense::met` gives that level.
pub(super) struct Links {
    values: Vec<f64>,
    /// The first factor's width.
    width: usize,
}

impl Links {
    /// From the blocks of the pairs that include the first factor.
    pub fn of(structure: &Structure, part: &Dense, blocks: &[Stack]) -> Self {
        let width = structure.shapes[0].width;
        let mut values = zeros(part.starts[part.firsts.len()] * width);
        for_cells(structure, part, |pair, (i, j), cells, start| {
            let (places, out) = (&structure.places[pair][cells.clone()], &mut values[start..]);
            places.iter().zip(&blocks[pair].at(i, j)[cells]).for_each(|(&place, &value)| out[place as usize] = value);
        });
        Self { values, width }
    }

    /// The reverse, with the signs changed.
    pub fn store_negated(&self, structure: &Structure, part: &Dense, blocks: &mut [Stack]) {
        for_cells(structure, part, |pair, (i, j), cells, start| {
            let (places, values) = (&structure.places[pair][cells.clone()], &self.values[start..]);
            let outs = &mut blocks[pair].at_mut(i, j)[cells];
            places.iter().zip(outs).for_each(|(&place, out)| *out = -values[place as usize]);
        });
    }

    /// The rows of the level at this place among the part's `firsts`.
    #[inline(always)]
    fn rows(&self, part: &Dense, place: usize) -> std::slice::ChunksExact<'_, f64> {
        let (start, end) = (part.starts[place], part.starts[place + 1]);
        self.values[start * self.width..end * self.width].chunks_exact((end - start).max(1))
    }

    /// Every row of a part that is filled, as a column.
    fn matrix(&self, part: &Dense) -> DMatrixView<'_, f64> {
        DMatrixView::from_slice(&self.values, part.size, self.values.len() / part.size)
    }

    /// `dense += factor * self' first`, where `dense` holds a vector of the part's size for each of `first`'s columns.
    pub fn add_to_dense(&self, part: &Dense, factor: f64, first: &Stack, dense: &mut [f64]) {
        vectorised! {
            for (j, dense) in dense.chunks_exact_mut(part.size).enumerate() {
                for (place, &level) in part.firsts.iter().enumerate() {
                    for (i, row) in self.rows(part, place).enumerate() {
                        let times = factor * first.at(i, j)[level as usize];
                        match part.met(place) {
                            None => axpy(dense, times, row),
                            Some(met) => met.iter().zip(row).for_each(|(&c, value)| dense[c as usize] += times * value),
                        }
                    }
                }
            }
        }
    }

    /// `first += factor * self dense`
    pub fn add_to_first(&self, part: &Dense, factor: f64, dense: &[f64], first: &mut Stack) {
        vectorised! {
            for (j, dense) in dense.chunks_exact(part.size).enumerate() {
                for (place, &level) in part.firsts.iter().enumerate() {
                    for (i, row) in self.rows(part, place).enumerate() {
                        first.at_mut(i, j)[level as usize] += factor * match part.met(place) {
                            None => lane_sum([row, dense], |[a, b]| a * b),
                            Some(met) => met.iter().zip(row).map(|(&c, value)| value * dense[c as usize]).sum(),
                        };
                    }
                }
            }
        }
    }

    /// Takes `self' self` from the lower triangle of `matrix`, which may be larger than the part.
    pub fn eliminate(&self, part: &Dense, matrix: &mut DMatrix<f64>) -> Result<()> {
        let (height, size) = (matrix.nrows(), part.size);
        let share = if part.filled { SHARE / 2 } else { SHARE };
        let shares = matrix.as_mut_slice()[..height * size].chunks_mut(share * height);
        threads::for_each(shares, part.products * self.width, |number, out| {
            let columns = number * share..number * share + out.len() / height;
            if part.filled {
                let (mut out, all) = (DMatrixViewMut::from_slice(out, height, columns.len()), self.matrix(part));
                let (left, right) = (all.rows_range(columns.start..), all.rows_range(columns.clone()).transpose());
                return out.rows_range_mut(columns.start..size).gemm(-1.0, &left, &right, 1.0);
            }
            for place in 0..part.firsts.len() {
                let met = part.met(place).unwrap_or_default();
                let [from, to] = [columns.start, columns.end].map(|end| met.partition_point(|&c| (c as usize) < end));
                for row in self.rows(part, place) {
                    for a in from..to {
                        let (out, value) = (&mut out[(met[a] as usize - columns.start) * height..][..height], row[a]);
                        met[a..].iter().zip(&row[a..]).for_each(|(&c, other)| out[c as usize] -= value * other);
                    }
                }
            }
        })
    }

    /// The same entries of `self matrix`, where the symmetric `matrix` is given by its upper triangle.
    pub fn times(&self, part: &Dense, matrix: &mut DMatrix<f64>) -> Result<Self> {
        if part.filled {
            matrix.fill_lower_triangle_with_upper_triangle();
        }
        let (mut values, count, size) = (zeros(self.values.len()), part.firsts.len(), part.size);
        let mut rest = &mut values[..];
        let shares = (0..count).step_by(SHARE).map(|first| {
            let places = first..count.min(first + SHARE);
            let len = (part.starts[places.end] - part.starts[first]) * self.width;
            (rest.split_off_mut(..len).unwrap_or_default(), places)
        });
        threads::for_each(shares, 2 * part.products * self.width, |_, (mut outs, places)| {
            if part.filled {
                let own = places.start * self.width..places.end * self.width;
                let mut out = DMatrixViewMut::from_slice(outs, size, own.len());
                return out.gemm(1.0, matrix, &self.matrix(part).columns_range(own), 0.0);
            }
            for place in places {
                let met = part.met(place).unwrap_or_default();
                for row in self.rows(part, place) {
                    let out = outs.split_off_mut(..row.len()).unwrap_or_default();
                    for (a, (&c, &value)) in met.iter().zip(row).enumerate() {
                        let column = &matrix.as_slice()[c as usize * size..][..size];
                        let mut sum = value * column[c as usize];
                        for ((&above, other), out) in met[..a].iter().zip(row).zip(out.iter_mut()) {
                            *out += value * column[above as usize];
                            sum += other * column[above as usize];
                        }
                        out[a] = sum;
                    }
                }
            }
        })?;
        Ok(Self { values, width: self.width })
    }
}

/// Calls `visit(pair, entry, cells, start)` for each entry of each level's blocks with each other factor.
/// A cell's value is at `start` plus its place in `Structure::places`.
fn for_cells(structure: &Structure, part: &Dense, mut visit: impl FnMut(usize, (usize, usize), Range<usize>, usize)) {
    let width = structure.shapes[0].width;
    for (&level, ends) in part.firsts.iter().zip(part.starts.windows(2)) {
        for (number, pair) in structure.links().iter().enumerate() {
            for i in 0..width {
                for j in 0..structure.shapes[pair.factors[1]].width {
                    visit(number, (i, j), pair.cells(level), ends[0] * width + i * (ends[1] - ends[0]) + j);
                }
            }
        }
    }
}
