//! The Cholesky factor of `A = I + T' Z' W Z T`, its solutions, and the entries of its inverse on `Z' Z`'s pattern.

use super::structure::Dense;
use super::{Blocks, Effects, Stack, Structure};
use crate::Result;
use crate::kernels::products::{axpy, lane_sum};
use crate::qr::factor_and_invert;
use crate::runtime::simd::vectorised;
use crate::runtime::{square_of_zeros, threads};
use nalgebra::{DMatrix, DMatrixViewMut};

pub(crate) struct Factored {
    /// Each factor's `T'`.
    transposed_roots: Vec<DMatrix<f64>>,
    /// `A - I`
    pub scaled: Blocks,
    /// The inverse of the factor of each of the first factor's levels.
    first: Stack,
    /// That times the level's blocks with each other factor.
    links: Vec<Stack>,
    /// For each dense part of what is left, an upper triangular `R` such that `R R'` is its inverse.
    dense: Vec<DMatrix<f64>>,
    pub log_det: f64,
}

/// One level of the first factor: the dense columns that it meets, and its rows of `links` there.
#[derive(Default)]
struct Link {
    columns: Vec<usize>,
    values: Vec<f64>,
}

impl Link {
    fn load(&mut self, structure: &Structure, links: &[Stack], level: u32) {
        self.columns.clear();
        self.values.clear();
        for (pair, stack) in structure.links().iter().zip(links) {
            for &other in &pair.levels[1][pair.cells(level)] {
                let first = structure.columns[pair.factors[1]][other as usize] as usize;
                self.columns.extend(first..first + stack.columns);
            }
        }
        for i in 0..structure.shapes[0].width {
            for (pair, stack) in structure.links().iter().zip(links) {
                pair.cells(level).for_each(|cell| self.values.extend((0..stack.columns).map(|j| stack.at(i, j)[cell])));
            }
        }
    }

    /// Whether the columns, which ascend, leave none out; so it is when factors nest or fully cross.
    fn is_contiguous(&self) -> bool {
        self.columns.last().is_some_and(|last| last - self.columns[0] + 1 == self.columns.len())
    }

    /// Takes the level's cross-products from the lower triangle of `matrix`.
    fn eliminate(&self, matrix: &mut DMatrix<f64>) {
        let (height, contiguous, matrix) = (matrix.nrows(), self.is_contiguous(), matrix.as_mut_slice());
        vectorised! {
            for (a, &column) in self.columns.iter().enumerate() {
                let out = &mut matrix[column * height..][..height];
                for values in self.values.chunks_exact(self.columns.len()) {
                    if contiguous {
                        axpy(&mut out[column..], -values[a], &values[a..]);
                    } else {
                        self.columns[a..].iter().zip(&values[a..]).for_each(|(&row, v)| out[row] -= values[a] * v);
                    }
                }
            }
        }
    }

    /// Its rows times the symmetric `matrix`, in its own columns.
    fn times(&self, matrix: &DMatrix<f64>, out: &mut Vec<f64>) {
        let (height, contiguous, count) = (matrix.nrows(), self.is_contiguous(), self.columns.len());
        out.resize(self.values.len(), 0.0);
        vectorised! {
            for (a, &column) in self.columns.iter().enumerate() {
                let column = &matrix.as_slice()[column * height..][..height];
                for (i, values) in self.values.chunks_exact(count).enumerate() {
                    out[i * count + a] = if contiguous {
                        lane_sum([values, &column[self.columns[0]..]], |[v, m]| v * m)
                    } else {
                        self.columns.iter().zip(values).map(|(&row, v)| v * column[row]).sum()
                    };
                }
            }
        }
    }
}

/// Calls `visit(block, cell, row, column)` for each block of a dense part that is on or below its diagonal.
/// The block is a factor's own or, after those, a pair's; its rows run along the dense part's columns.
fn for_blocks(structure: &Structure, dense: &Dense, mut visit: impl FnMut(usize, usize, usize, usize)) {
    for &(f, level) in &dense.members {
        let column = structure.columns[f][level as usize] as usize;
        visit(f, level as usize, column, column);
        for (number, pair) in structure.pairs.iter().enumerate().filter(|(_, pair)| pair.factors[0] == f) {
            for cell in pair.cells(level) {
                let row = structure.columns[pair.factors[1]][pair.levels[1][cell] as usize] as usize;
                visit(structure.shapes.len() + number, cell, row, column);
            }
        }
    }
}

/// `R R'` for an upper triangular `R`.
fn times_transpose(root: &DMatrix<f64>) -> Result<DMatrix<f64>> {
    const PANEL: usize = 64;
    let (size, mut product) = (root.nrows(), square_of_zeros(root.nrows()));
    threads::for_each(product.as_mut_slice().chunks_mut(PANEL * size), size.pow(3) / 24, |panel, out| {
        let (start, width) = (panel * PANEL, out.len() / size);
        let right = root.view_range(start..start + width, start..).transpose();
        let mut out = DMatrixViewMut::from_slice(out, size, width);
        out.rows_mut(0, start + width).gemm(1.0, &root.view_range(..start + width, start..), &right, 0.0);
    })?;
    // By tiles, so that both triangles stay in the cache.
    for (left, top) in (0..size).step_by(32).flat_map(|left| (left..size).step_by(32).map(move |top| (left, top))) {
        for j in left..size.min(left + 32) {
            (top.max(j + 1)..size.min(top + 32)).for_each(|i| product[(i, j)] = product[(j, i)]);
        }
    }
    Ok(product)
}

impl Factored {
    /// `roots` holds each factor's `T`.
    pub fn new(structure: &Structure, blocks: &Blocks, roots: &[DMatrix<f64>]) -> Result<Self> {
        threads::poll_if_long(structure.cost(0))?;
        let transposed_roots: Vec<_> = roots.iter().map(DMatrix::transpose).collect();
        let scaled = blocks.between(&transposed_roots);
        let (first, mut log_det) = scaled.own[0].inverse_roots();
        let links = structure.links().iter().zip(&scaled.cross);
        let links: Vec<_> =
            links.map(|(pair, cross)| first.gather(&pair.levels[0]).view().product(cross.view())).collect();

        let (stacks, mut link, mut dense): (Vec<_>, _, _) =
            (scaled.own.iter().chain(&scaled.cross).collect(), Link::default(), vec![]);
        for part in &structure.dense {
            // The kernel leaves its last row and column, a response's, out of the inverse.
            let mut matrix = square_of_zeros(part.size + 1);
            for_blocks(structure, part, |block, cell, row, column| {
                let stack = stacks[block];
                for (i, j) in (0..stack.rows).flat_map(|i| (0..stack.columns).map(move |j| (i, j))) {
                    matrix[(row + j, column + i)] = stack.at(i, j)[cell];
                }
            });
            for &level in &part.firsts {
                link.load(structure, &links, level);
                link.eliminate(&mut matrix);
            }
            (0..=part.size).for_each(|j| matrix[(j, j)] += 1.0);
            dense.push(factor_and_invert(&mut matrix, 0..0, |_, pivot| {
                log_det += pivot.ln();
                pivot > 0.0
            })?);
        }
        Ok(Self { transposed_roots, scaled, first, links, dense, log_det })
    }

    /// `T' sums`
    pub fn scale(&self, sums: &[Stack]) -> Effects {
        sums.iter().zip(&self.transposed_roots).map(|(sums, root)| sums.after(root)).collect()
    }

    /// `A^-1 T' sums`: the modes `u` of a response whose products with `Z' W` are `sums`.
    pub fn regress(&self, structure: &Structure, sums: &[Stack]) -> Effects {
        self.solve(structure, self.scale(sums))
    }

    /// `A^-1 x`
    pub fn solve(&self, structure: &Structure, mut x: Effects) -> Effects {
        let (mut first, count) = (self.first.view().product(x[0].view()), x[0].columns);
        for (pair, link) in structure.links().iter().zip(&self.links) {
            x[pair.factors[1]].scatter(&pair.levels[1], -1.0, &link.t().product(first.gather(&pair.levels[0]).view()));
        }
        let (mut given, mut solved) = (vec![], vec![]);
        for (part, root) in structure.dense.iter().zip(&self.dense).filter(|_| count > 0) {
            let entries = |j| {
                let rows =
                    |&(f, level): &(usize, u32)| (0..structure.shapes[f].width).map(move |i| (f, i, level as usize));
                part.members.iter().flat_map(rows).map(move |(f, i, level)| (f, i, j, level))
            };
            given.clear();
            given.extend((0..count).flat_map(entries).map(|(f, i, j, level)| x[f].at(i, j)[level]));
            solved.clear();
            solved.resize(given.len(), 0.0);
            vectorised! {
                for (c, column) in root.as_slice().chunks_exact(part.size).enumerate() {
                    for (given, solved) in given.chunks_exact(part.size).zip(solved.chunks_exact_mut(part.size)) {
                        axpy(solved, lane_sum([&column[..=c], given], |[r, g]| r * g), &column[..=c]);
                    }
                }
            }
            (0..count).flat_map(entries).zip(&solved).for_each(|((f, i, j, level), v)| x[f].at_mut(i, j)[level] = *v);
        }
        for (pair, link) in structure.links().iter().zip(&self.links) {
            first.scatter(
                &pair.levels[0],
                -1.0,
                &link.view().product(x[pair.factors[1]].gather(&pair.levels[1]).view()),
            );
        }
        x[0] = self.first.t().product(first.view());
        x
    }

    /// The entries of `A^-1` wherever `Z' Z` has any.
    pub fn selected_inverse(&self, structure: &Structure) -> Result<Blocks> {
        if structure.pairs.is_empty() {
            return Ok(Blocks { own: vec![self.first.t().product(self.first.view())], cross: vec![] });
        }
        let (mut inverse, mut link, mut product) =
            (Blocks::zeros(&structure.shapes, &structure.pairs), Link::default(), vec![]);
        for (part, root) in structure.dense.iter().zip(&self.dense) {
            let matrix = times_transpose(root)?;
            let mut stacks: Vec<_> = inverse.own.iter_mut().chain(&mut inverse.cross).collect();
            for_blocks(structure, part, |block, cell, row, column| {
                stacks[block].entries_mut().for_each(|(i, j, out)| out[cell] = matrix[(row + j, column + i)]);
            });
            for &level in &part.firsts {
                link.load(structure, &self.links, level);
                link.times(&matrix, &mut product);
                let mut values = product.iter();
                for i in 0..structure.shapes[0].width {
                    for (pair, stack) in structure.links().iter().zip(&mut inverse.cross) {
                        let columns = stack.columns;
                        let places = pair.cells(level).flat_map(|cell| (0..columns).map(move |j| (j, cell)));
                        places.zip(&mut values).for_each(|((j, cell), value)| stack.at_mut(i, j)[cell] = -value);
                    }
                }
            }
        }
        // So far a link's entries are -C S^-1, where C holds `links` and S is the dense part.
        let middle = &mut inverse.own[0];
        middle.add_identity();
        for ((pair, link), cross) in structure.links().iter().zip(&self.links).zip(&mut inverse.cross) {
            middle.scatter(&pair.levels[0], -1.0, &cross.view().product(link.t()));
            *cross = self.first.gather(&pair.levels[0]).t().product(cross.view());
        }
        *middle = self.first.t().product(middle.view().product(self.first.view()).view());
        Ok(inverse)
    }

    /// For each factor, the sum over its levels of the diagonal blocks of `T' Z' V^-1 Z T = I - A^-1`.
    pub fn information(&self, structure: &Structure, inverse: &Blocks) -> Vec<DMatrix<f64>> {
        // As `A^-1 (A - I)`, an entry keeps its digits however small the variances are.
        let own = inverse.own.iter().zip(&self.scaled.own);
        let mut sums: Vec<_> = own.map(|(inverse, scaled)| inverse.view().total(scaled.view())).collect();
        for ((pair, inverse), scaled) in structure.pairs.iter().zip(&inverse.cross).zip(&self.scaled.cross) {
            sums[pair.factors[0]] += inverse.view().total(scaled.t());
            sums[pair.factors[1]] += inverse.t().total(scaled.view());
        }
        // Where they are large, it is that product which cancels.
        for (sum, inverse) in sums.iter_mut().zip(&inverse.own) {
            let (levels, plain) = (inverse.len as f64, sum.clone());
            let direct =
                |i: usize, j: usize| f64::from(i == j) * levels - crate::kernels::products::sum(inverse.at(i, j));
            let shares: Vec<_> = (0..sum.nrows()).map(|i| direct(i, i)).collect();
            *sum = DMatrix::from_fn(sum.nrows(), sum.nrows(), |i, j| match shares[i].min(shares[j]) > 0.01 * levels {
                true => direct(i, j),
                false if shares[i] >= shares[j] => plain[(i, j)],
                false => plain[(j, i)],
            });
        }
        sums
    }
}
