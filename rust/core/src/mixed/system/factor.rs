//! The Cholesky factor of `A = I + T' Z' W Z T`, its solutions, and the entries of its inverse on `Z' Z`'s pattern.

use super::links::Links;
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
    /// For each dense part, its share of those, and an upper triangular `R` such that `R R'` inverts what is left.
    dense: Vec<(Links, DMatrix<f64>)>,
    pub log_det: f64,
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

/// The upper triangle of `R R'` for an upper triangular `R`.
fn times_transpose(root: &DMatrix<f64>) -> Result<DMatrix<f64>> {
    const PANEL: usize = 64;
    let (size, mut product) = (root.nrows(), square_of_zeros(root.nrows()));
    threads::for_each(product.as_mut_slice().chunks_mut(PANEL * size), size.pow(3) / 24, |panel, out| {
        let (start, width) = (panel * PANEL, out.len() / size);
        let right = root.view_range(start..start + width, start..).transpose();
        let mut out = DMatrixViewMut::from_slice(out, size, width);
        out.rows_mut(0, start + width).gemm(1.0, &root.view_range(..start + width, start..), &right, 0.0);
    })?;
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

        let (stacks, mut dense): (Vec<_>, _) = (scaled.own.iter().chain(&scaled.cross).collect(), vec![]);
        for part in &structure.dense {
            // The kernel leaves its last row and column, a response's, out of the inverse.
            let mut matrix = square_of_zeros(part.size + 1);
            for_blocks(structure, part, |block, cell, row, column| {
                let stack = stacks[block];
                for (i, j) in (0..stack.rows).flat_map(|i| (0..stack.columns).map(move |j| (i, j))) {
                    matrix[(row + j, column + i)] = stack.at(i, j)[cell];
                }
            });
            let own = Links::of(structure, part, &links);
            own.eliminate(part, &mut matrix)?;
            (0..=part.size).for_each(|j| matrix[(j, j)] += 1.0);
            let root = factor_and_invert(&mut matrix, 0..0, |_, pivot| {
                log_det += pivot.ln();
                pivot > 0.0
            })?;
            dense.push((own, root));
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
        let (mut first, mut given, mut solved) = (self.first.view().product(x[0].view()), vec![], vec![]);
        for (part, (links, root)) in structure.dense.iter().zip(&self.dense) {
            part.pack(&x, &mut given);
            links.add_to_dense(part, -1.0, &first, &mut given);
            solved.clear();
            solved.resize(given.len(), 0.0);
            vectorised! {
                for (c, column) in root.as_slice().chunks_exact(part.size).enumerate() {
                    for (given, solved) in given.chunks_exact(part.size).zip(solved.chunks_exact_mut(part.size)) {
                        axpy(solved, lane_sum([&column[..=c], given], |[r, g]| r * g), &column[..=c]);
                    }
                }
            }
            links.add_to_first(part, -1.0, &solved, &mut first);
            part.unpack(&solved, &mut x);
        }
        x[0] = self.first.t().product(first.view());
        x
    }

    /// The entries of `A^-1` wherever `Z' Z` has any.
    pub fn selected_inverse(&self, structure: &Structure) -> Result<Blocks> {
        if structure.pairs.is_empty() {
            return Ok(Blocks { own: vec![self.first.t().product(self.first.view())], cross: vec![] });
        }
        let mut inverse = Blocks::zeros(&structure.shapes, &structure.pairs);
        for (part, (links, root)) in structure.dense.iter().zip(&self.dense) {
            let mut matrix = times_transpose(root)?;
            let mut stacks: Vec<_> = inverse.own.iter_mut().chain(&mut inverse.cross).collect();
            for_blocks(structure, part, |block, cell, row, column| {
                let entry = |a: usize, b: usize| matrix[(a.min(b), a.max(b))];
                stacks[block].entries_mut().for_each(|(i, j, out)| out[cell] = entry(row + j, column + i));
            });
            links.times(part, &mut matrix)?.store_negated(structure, part, &mut inverse.cross);
        }
        // So far a link's entries are -C S^-1, where C holds `links` and S is the dense part.
        let middle = &mut inverse.own[0];
        middle.add_identity();
        for ((pair, link), cross) in structure.links().iter().zip(&self.links).zip(&mut inverse.cross) {
            middle.subtract_runs(&pair.starts, &cross.view().product(link.t()));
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
