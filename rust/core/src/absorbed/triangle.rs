//! The triangular factor of the swept columns, and which of them the factors and the earlier columns absorb.
//!
//! The solver's error is small beside a column, but not beside what is left of one that nearly depends on others.
//! Such a column is replaced by that remainder, which is swept again. So a column is dependent only once its
//! remainder has proved no larger than the rounding of the numbers that it came from.
//!
//! The columns are swept with far variables measured from nearby origins, and the result is carried back to the user's.

use super::keys::Keys;
use super::lanes::{Effects, Lanes, WIDTH};
use super::solver::Solver;
use super::swept::{Swept, Working};
use super::system::System;
use crate::design::{Layout, Rows, Scaling};
use crate::kernels::products::sum;
use crate::pass::Source;
use crate::pass::survey::{Survey, with_scaling};
use crate::qr::{MOST_BLURRED, PIVOT_NOISE, ROUNDING, SINGLE_ROUNDING, UNRESOLVED};
use crate::qr::{factor_and_invert, rotate_to_triangles};
use crate::runtime::ensure_memory;
use crate::{Error, Result};
use nalgebra::{DMatrix, DVector};

const MOST_ROUNDS: usize = 16;
/// How far a column may amplify the rounding of the cross-products.
const MOST_AMPLIFIED: f64 = 1e5;

/// For the columns after any absorbed intercept, and last the response, in the user's units.
pub struct Triangle {
    /// For every column of the layout, and the response.
    pub centre: Vec<f64>,
    /// Upper triangular. A dependent column has a zero row, and is exactly a combination of the earlier columns.
    pub r: DMatrix<f64>,
    /// Each centred column's effects, one after another.
    pub effects: Vec<f64>,
    /// Each centred column's root mean square before it was swept.
    pub sizes: Vec<f64>,
    /// The root of the total weight.
    pub root_weight: f64,
}

/// The error to aim for, as a share of a swept column's length. Estimates err by its square.
pub(super) fn tolerance(rows: Rows) -> f64 {
    if rows.count() <= 20_000 { 1e-12 } else { 1e-10 }
}

/// Root mean squares of a column and of its rounding: as given in double precision, as stored, and as the engine has it.
struct Size {
    own: f64,
    rounding: [f64; 3],
}

pub(super) struct Sweeper<'a> {
    pub swept: Swept<'a>,
    rows: Rows<'a>,
    solver: Solver,
    /// The layout's first column that is swept. The rest of `swept.mix` is a unit upper triangle.
    first: usize,
    /// For each column as it first was; empty until then.
    sizes: Vec<Size>,
    /// The columns that have proved dependent.
    pub held: Vec<bool>,
    /// Those of them that are so only up to the rounding of float32.
    blurred: Vec<usize>,
    /// The latest Cholesky factor, and the combination of the columns that leaves each one's remainder.
    lower: DMatrix<f64>,
    pub remainders: DMatrix<f64>,
    /// The root of the total weight.
    pub root_weight: f64,
}

impl<'a> Sweeper<'a> {
    /// An intercept in the layout is only there to allow centres, if some factor has one too.
    pub fn new(layout: &'a Layout, rows: Rows<'a>, keys: Keys<'a>, mut scaling: Scaling) -> Result<Self> {
        let first = usize::from(layout.intercept && keys.shapes.iter().any(|shape| shape.intercept));
        // Slopes alone would leave a centre other than a constant.
        if first == 0 && !keys.shapes.is_empty() {
            scaling = scaling.uncentred();
            scaling.list_moves(layout);
        }
        let (p, none) = (layout.width(), || DMatrix::zeros(0, 0));
        let mix = DMatrix::from_fn(p + 1, p + 1 - first, |i, j| f64::from(i == j + first));
        let (swept, held) = (Swept::mixing(layout, rows, keys, scaling, mix)?, vec![false; p + 1 - first]);
        let (solver, sizes, blurred) = (Solver::default(), vec![], vec![]);
        Ok(Self {
            swept,
            rows,
            solver,
            first,
            sizes,
            held,
            blurred,
            lower: none(),
            remainders: none(),
            root_weight: 0.0,
        })
    }

    fn measure(&mut self, lengths: &[f64]) {
        let Swept { layout, table, scaling, .. } = &self.swept;
        let is_single = |j: usize| {
            let own = layout.dense.iter().filter(|dense| dense.column == j);
            own.flat_map(|dense| &dense.numerics).any(|&k| table.numerics[k].is_single_precision())
        };
        let mut widened = vec![1.0; self.first];
        widened.extend(lengths.iter().map(|length| length / self.root_weight));
        scaling.origins.widen(&mut widened);
        let size = |(j, length): (usize, &f64)| {
            let (size, whole) = (length / self.root_weight, widened[j] + scaling.shift(j).abs());
            let single = if is_single(j) { (SINGLE_ROUNDING * whole).min(MOST_BLURRED * size) } else { 0.0 };
            Size { own: widened[j], rounding: [ROUNDING * whole, single.max(ROUNDING * whole), ROUNDING * size] }
        };
        self.sizes = (self.first..).zip(lengths).map(size).collect();
    }

    /// For each column, how long rounding alone could leave it: that of its inputs, and that of its effects. There is
    /// one list for each rounding of a [`Size`].
    fn noises(&self, system: &System) -> [Vec<f64>; 3] {
        let squares = |block: &Vec<Lanes>| {
            let weights = system.blocks.iter().flat_map(|blocks| &blocks.diagonal);
            weights.zip(block).fold(Lanes::ZERO, |sum, (&weight, &effect)| sum + effect * effect * weight).0
        };
        let effects = Vec::from_iter(self.swept.effects.blocks.iter().flat_map(squares));
        [0, 1, 2].map(|k| {
            let own = effects.iter().zip(self.swept.mix.column_iter()).map(|(squares, mix)| {
                let inputs = mix.iter().skip(self.first).zip(&self.sizes).map(|(b, size)| b.abs() * size.rounding[k]);
                inputs.sum::<f64>() * self.root_weight + 0.25 * ROUNDING * squares.sqrt()
            });
            own.collect()
        })
    }

    /// Improves every column's effects. Returns the columns' lengths before that, and the errors that are left.
    fn sweep(&mut self, system: &System, working: Working, tolerance: f64) -> Result<(Vec<f64>, Vec<f64>)> {
        let is_first = self.sizes.is_empty();
        let (mut sums, squares) = self.swept.sums(self.rows, working, !is_first)?;
        let lengths: Vec<f64> = squares.iter().flat_map(|lanes| lanes.0.map(f64::sqrt)).take(self.held.len()).collect();
        if !(lengths.iter().all(|&length| length < 1e140) && self.root_weight > 1e-140) {
            return Err(Error::Overflow);
        }
        let mut errors = vec![];
        for (block, (sums, squares)) in sums.blocks.iter_mut().zip(squares).enumerate() {
            // A column that is known to be dependent needs no more accuracy.
            let is_held = |k: usize| self.held.get(block * WIDTH + k) == Some(&true);
            let squares = Lanes::from_fn(|k| if is_held(k) { f64::INFINITY } else { squares.0[k] });
            errors.extend(self.solver.solve(system, sums, squares, tolerance)?.0);
            if !is_first {
                Lanes::add_all(sums, &self.swept.effects.blocks[block]);
            }
        }
        self.swept.effects = sums;
        if is_first {
            self.measure(&lengths);
        }
        Ok((lengths, errors))
    }

    /// Sweeps and factors the columns under these weights. A working response is only regressed on the others.
    /// Returns whether the factor is good enough for standard errors, as it always is under the first weights.
    pub fn factor(&mut self, system: &mut System, working: Working, mut aim: f64) -> Result<bool> {
        let (size, keys, finest) = (self.held.len(), self.swept.keys, tolerance(self.rows));
        if working.weights.is_some() {
            system.weigh(keys, self.rows, working.weights)?;
            self.solver.reweigh();
        }
        self.root_weight = working.weights.map_or(self.rows.count() as f64, sum).sqrt();
        let tested = size - usize::from(working.response.is_some());
        if tested < size && !self.sizes.is_empty() {
            self.swept.effects.set_column(tested, std::iter::repeat(0.0));
        }
        // The rank is that under the first weights. Later ones may all but vanish in the rows that tell columns apart.
        let is_first = self.sizes.is_empty();
        for round in 0..MOST_ROUNDS + size {
            let (before, errors) = self.sweep(system, working, aim)?;
            let products = self.swept.products(self.rows, working)?;
            let noises = self.noises(system);
            let (least, noise) = if is_first { (&noises[0], &noises[1]) } else { (&noises[2], &noises[2]) };
            let lengths = products.map_diagonal(f64::sqrt);
            // Weights that are vanishing can stall the solver short of its aim, which only slows Newton's method.
            let has_stalled = !is_first && round >= MOST_ROUNDS / 2;
            let is_accurate = |j: usize| has_stalled || errors[j] + 1e-14 * before[j] <= 100.0 * aim * lengths[j];
            // No remainder may lean on a doubtful column, which would magnify that one's error.
            let mut doubtful = vec![];
            let (lower, remainders) = loop {
                let mut lower = products.clone();
                let inverse = factor_and_invert(&mut lower, 0..0, |j, pivot| {
                    let squares = lengths[j] * lengths[j];
                    if j >= tested || self.held[j] {
                        return false;
                    }
                    let is_resolved = pivot > UNRESOLVED * squares && is_accurate(j);
                    let remainder = (pivot.max(0.0) + PIVOT_NOISE * squares).sqrt();
                    self.held[j] = aim <= finest && remainder <= if is_resolved { noise[j] } else { least[j] };
                    self.blurred.extend((self.held[j] && remainder > least[j]).then_some(j));
                    is_resolved && !self.held[j] && doubtful.binary_search(&j).is_err()
                })?;
                let mut remainders = DMatrix::identity(size, size);
                let mut coordinates = lower.columns(0, size - 1).transpose();
                coordinates.fill_diagonal(0.0);
                remainders.rows_mut(0, size - 1).gemm(-1.0, &inverse, &coordinates, 1.0);
                let is_doubtful = |&j: &usize| {
                    let (pivot, own) = (lower[(j, j)], remainders.column(j));
                    let total = |sizes: &[f64]| own.iter().zip(sizes).map(|(b, s)| b.abs() * s).sum::<f64>();
                    MOST_AMPLIFIED.sqrt() * pivot < total(lengths.as_slice()) || pivot <= total(noise)
                };
                doubtful = (0..tested).filter(|&j| !self.held[j]).filter(is_doubtful).collect();
                if doubtful.iter().all(|&j| lower[(j, j)] == 0.0) {
                    break (lower, remainders);
                }
            };
            for &j in doubtful.iter().rev().filter(|&&j| is_accurate(j)) {
                let (mix, effects) = self.combine(remainders.column(j).as_slice());
                self.swept.mix.set_column(j, &mix);
                self.swept.effects.set_column(j, effects);
            }
            if doubtful.is_empty() {
                (self.lower, self.remainders) = (lower, remainders);
                return Ok(!has_stalled || (0..tested).all(|j| self.held[j] || errors[j] <= 1e-6 * lengths[j]));
            }
            aim = finest; // a dependence is kept as it is found
        }
        Err(Error::Inaccurate)
    }

    /// A combination of the columns, as its mix and its effects.
    pub fn combine(&self, coef: &[f64]) -> (DVector<f64>, Vec<f64>) {
        (&self.swept.mix * DVector::from_column_slice(coef), self.swept.effects.times(coef))
    }

    /// The latest factor for the columns as they first were, and those columns as combinations of the latest.
    fn first_columns(&self, system: &System) -> [DMatrix<f64>; 2] {
        let (size, noises) = (self.held.len(), self.noises(system));
        let mix = self.swept.mix.rows(self.first, size).into_owned();
        let mut back = DMatrix::identity(size, size);
        mix.solve_upper_triangular_mut(&mut back);
        let mut r = self.lower.transpose() * &back;
        for j in (0..size).filter(|&j| self.held[j]) {
            // Only the columns that bring more than rounding are part of the dependence.
            let mut coef = -&mix * self.remainders.column(j);
            let noise = noises[usize::from(self.blurred.contains(&j))][j];
            coef[j] = 0.0;
            for k in (0..j).rev() {
                let own = coef[k].abs() * r.column(k).norm();
                coef[k] *= f64::from(!self.held[k] && own > (4.0 * noise).max(1e-10 * r.column(j).norm()));
            }
            r.set_column(j, &(&r * coef));
        }
        [r, back]
    }

    /// The result of the latest [`Self::factor`], for the user's columns.
    pub fn finish(self, system: &System) -> Result<Triangle> {
        let (size, [mut r, mut back]) = (self.held.len(), self.first_columns(system));
        let Swept { scaling: Scaling { centre, scale, origins, .. }, effects, keys, .. } = self.swept;
        let mut constants = vec![0.0; size];
        if !origins.is_empty() {
            let mut moved = DMatrix::identity(scale.len(), scale.len());
            moved.as_mut_slice().chunks_exact_mut(scale.len()).for_each(|row| origins.restore_row(row));
            if self.first == 1 {
                constants.copy_from_slice(&moved.as_slice()[1..=size]);
            }
            let moved = moved.view((self.first, self.first), (size, size)).transpose();
            let terms = DVector::from_fn(size, |j, _| r.column(j).norm()).tr_mul(&moved.abs());
            (r, back) = (r * &moved, back * &moved);
            // Margins that depend on one another cancel only up to their error.
            for j in (0..size).filter(|&j| self.held[j]) {
                if r.column(j).norm() < 1e-12 * terms[j] {
                    r.column_mut(j).fill(0.0);
                }
            }
        }
        if origins.has_later_margin() {
            if self.held[..size - 1].contains(&true) {
                return Err(Error::OriginMatters);
            }
            r.transpose_mut();
            rotate_to_triangles(&mut r, &mut DMatrix::zeros(0, size), &Vec::from_iter(0..size - 1));
            r.transpose_mut();
        }
        let (scale, mut all) = (&scale[self.first..], crate::runtime::room_for(size * keys.effects()));
        for (j, &scale) in scale.iter().enumerate() {
            r.column_mut(j).unscale_mut(scale);
            all.extend(effects.times(back.column(j).unscale(scale).as_slice()));
            keys.add_constant(&mut all[j * keys.effects()..], constants[j] / scale);
        }
        let sizes = self.sizes.iter().zip(scale).map(|(size, scale)| size.own / scale).collect();
        Ok(Triangle { centre, r, effects: all, sizes, root_weight: self.root_weight })
    }
}

impl Effects {
    /// From each column in turn.
    pub fn of_columns(values: &[f64], len: usize, columns: usize) -> Self {
        let mut effects = Self::zeros(len, columns);
        (0..columns)
            .zip(values.chunks(len.max(1)))
            .for_each(|(j, column)| effects.set_column(j, column.iter().copied()));
        effects
    }
}

/// Sweeps and factors a table's columns and its response. `system` must be that of the same rows.
pub fn least_squares(layout: &Layout, rows: Rows, keys: Keys, system: &mut System) -> Result<Triangle> {
    ensure_memory(rows.table.weights.map_or(0, |_| rows.count()))?;
    let weights = rows.table.weights.map(|weights| rows.read(Some(weights), 1.0));
    let (working, system) = (Working { weights: weights.as_deref(), response: None }, std::cell::RefCell::new(system));
    with_scaling(Source::new(layout, rows, None), Survey { response: true, origins: true }, |scaling| {
        let mut sweeper = Sweeper::new(layout, rows, keys, scaling)?;
        sweeper.factor(&mut system.borrow_mut(), working, tolerance(rows))?;
        sweeper.finish(&system.borrow())
    })
}
