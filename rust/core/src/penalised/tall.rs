//! Paths from sums over the rows, for problems whose p x p matrix is small.
//!
//! Least squares needs one pass: every path and held-out error follows from the folds' cross-products. A GLM needs
//! one for each step's gradients, which all the folds share, and now and then one for a Hessian.

use super::active_set::ActiveSet;
use super::cholesky::{add_multiple, dot};
use super::descent::{Descent, Evaluation, Needs, Outline, Problem, Team, accuracy};
use super::folds::{NO_FOLD, without_each};
use super::passes::{Request, Task};
use super::penalty::{Standard, Units};
use super::response::{SUMS, TOTALS, evaluation, starting_intercept};
use super::{Path, Settings};
use crate::design::{Layout, Scaling};
use crate::glm::{Family, Link, Model};
use crate::pass::gram::{Gram, assemble};
use crate::pass::survey::{Survey, with_scaling};
use crate::pass::{Fold, Partial, Source};
use crate::runtime::{ensure_memory, threads};
use crate::{Error, Result};
use std::sync::{Mutex, PoisonError};

/// Runs a pass over all the rows, wherever they are.
pub type Passes<'a> = &'a (dyn Fn(&Request) -> Result<Partial> + Sync);

/// The symmetric matrix of `[X | y]` that some of a pass's sums stand for, row after row.
fn square(layout: &Layout, gram: &Gram, sums: &[f64]) -> Vec<f64> {
    let mut matrix = assemble(layout, gram, &Partial { sums: sums.to_vec(), ..Partial::default() }).0;
    matrix.fill_upper_triangle_with_lower_triangle();
    matrix.data.into()
}

/// The rows of such a matrix for the standardised columns, without the response's.
fn standardised(square: &[f64], standard: &Standard, weight: f64) -> Vec<Vec<f64>> {
    let width = standard.width();
    let row = |j: usize| {
        let mut row = square[j * (width + 1)..][..width].to_vec();
        add_multiple(&mut row, -standard.mean[j], square);
        standard.standardise(&mut row, standard.inverse[j] / weight);
        row
    };
    (0..width).map(row).collect()
}

/// `source` gives the columns' centres and scales, and `passes` everything else.
pub fn fit(source: Source, passes: Passes, model: Model, settings: &Settings) -> Result<Path> {
    let (layout, rows, parts) = (source.layout, source.count(), settings.folds.max(1));
    let (width, linear) = (layout.width(), (model.family, model.link) == (Family::Gaussian, Link::Identity));
    if !layout.intercept || settings.factors.len() != width {
        return Err(Error::Shape("the penalty does not match the model's columns"));
    }
    ensure_memory(((width + 1) * (width + 1)).saturating_mul(5 * parts + 4))?;
    let gram = Gram::new(layout, vec![], None, None);
    let size = gram.size(layout).sums;
    let (scaling, squares, totals) =
        with_scaling(source, Survey { response: linear, origins: false }, |mut scaling| {
            scaling.block_centre.fill(0.0);
            let request = Request { task: Task::Products(parts, (!linear).then_some(model.family)), scaling };
            let sums = passes(&request)?.sums;
            let (products, totals) = sums.split_at_checked(parts * size).ok_or(Error::NoRows)?;
            let squares: Vec<_> = products.chunks(size).map(|sums| square(layout, &gram, sums)).collect();
            let used = if linear { width + 1 } else { width };
            if !squares.iter().all(|square| (0..used).all(|j| square[j * (width + 2)].is_finite())) {
                return Err(Error::Overflow);
            }
            Ok((request.scaling, squares, totals.chunks(TOTALS).map(<[f64]>::to_vec).collect::<Vec<_>>()))
        })?;
    let units = Units { centre: scaling.centre.clone(), scale: scaling.scale.clone() };
    let fitted = without_each(&squares);
    // The fit to all the rows comes first, and its sums last.
    let place = |number: usize| number.checked_sub(1).map_or((NO_FOLD, parts), |fold| (fold as u32, fold));
    let start = |number: usize, accuracy: f64, intercept: f64| {
        let (fold, square) = (place(number).0, &fitted[place(number).1]);
        let moments = (0..width).map(|j| [square[j] / square[0], square[j * (width + 2)] / square[0]]);
        Descent::new(fold, Standard::new(moments, &units, settings), square[0], accuracy, &[intercept])
    };
    let outline = Outline {
        settings,
        units: &units,
        rows,
        level: if linear { scaling.centre[width] } else { 0.0 },
        fold_weights: squares[..settings.folds].iter().map(|square| square[0]).collect(),
        cycles: settings.lambdas.as_ref().map_or(100, Vec::len) * (3000 + 2 * width * width),
    };
    if linear {
        return outline.follow(settings.folds + 1, |number| {
            let fit = start(number, accuracy(0, NO_FOLD), 0.0);
            let held_out = number.checked_sub(1).map(|fold| &squares[fold][..]);
            Ok(LeastSquares::team(fit, &fitted[place(number).1], held_out, &scaling, settings.intercept))
        });
    }
    let totals = without_each(&totals);
    outline.follow(1, |_| {
        let fit = |number: usize| {
            let (fold, part) = place(number);
            let intercept = if settings.intercept { starting_intercept(model, &totals[part], fold)? } else { 0.0 };
            Ok(start(number, accuracy(rows.saturating_mul(width), fold), intercept))
        };
        let fits = (0..=settings.folds).map(fit).collect::<Result<Vec<_>>>()?;
        let solvers = fits.iter().map(|_| Solver::default()).collect();
        Ok(Team { problem: Generalised { layout, scaling: &scaling, gram: &gram, passes, model, rows, solvers }, fits })
    })
}

struct LeastSquares<'a> {
    solver: ActiveSet,
    /// The mean products of the standardised columns with the response, and its own mean square.
    products: Vec<f64>,
    square: f64,
    held_out: Option<&'a [f64]>,
    /// The response is `(read + shift) * unit`.
    shift: f64,
    unit: f64,
}

impl<'a> LeastSquares<'a> {
    fn team(
        mut fit: Descent,
        fitted: &[f64],
        held_out: Option<&'a [f64]>,
        scaling: &Scaling,
        intercept: bool,
    ) -> Team<Self> {
        let width = fit.standard.width();
        let (shift, unit) = (if intercept { 0.0 } else { scaling.shift(width) }, 1.0 / scaling.scale[width]);
        let mut products = fitted[width * (width + 1)..].to_vec();
        add_multiple(&mut products, shift, fitted);
        let square = (products[width] + shift * products[0]) / fit.weight * unit * unit;
        products.truncate(width);
        fit.standard.standardise(&mut products, unit / fit.weight);
        let mut solver = ActiveSet::default();
        solver.replace_hessian(standardised(fitted, &fit.standard, fit.weight));
        fit.forecasts = false;
        Team { problem: Self { solver, products, square, held_out, shift, unit }, fits: vec![fit] }
    }
}

impl Problem for LeastSquares<'_> {
    fn step(&mut self, fits: &mut [Descent]) -> Result<()> {
        let fit = &mut fits[0];
        fit.propose(self.solver.solve(&fit.point, &fit.at.gradient, &fit.penalty, fit.tolerance() / 4.0)?);
        Ok(())
    }

    fn evaluate(&mut self, fits: &[&mut Descent]) -> Result<Vec<Evaluation>> {
        let Descent { trial, standard, .. } = &*fits[0];
        let mut gradient: Vec<_> = self.products.iter().map(|product| -product).collect();
        for (row, &b) in self.solver.hessian().iter().zip(trial).filter(|(_, b)| **b != 0.0) {
            add_multiple(&mut gradient, b, row);
        }
        let mean_square = (self.square + dot(trial, &gradient) - dot(trial, &self.products)).max(0.0);
        let held_out = self.held_out.map_or(0.0, |square| {
            let mut residual = standard.as_read(trial);
            residual[0] -= self.shift * self.unit;
            residual.push(-self.unit);
            let rows = square.chunks(residual.len()).zip(&residual).filter(|(_, b)| **b != 0.0);
            rows.map(|(row, b)| b * dot(row, &residual)).sum::<f64>().max(0.0)
        });
        let rounding = 2e-15 * (self.square.sqrt() + trial.iter().map(|b| b.abs()).sum::<f64>());
        let (loss, spread) =
            (if self.square.is_finite() { 0.5 * mean_square } else { f64::INFINITY }, mean_square.sqrt());
        Ok(vec![Evaluation { loss, gradient, held_out, spread, rounding, curvature: 1.0, ..Evaluation::default() }])
    }
}

#[derive(Default)]
struct Solver {
    active: ActiveSet,
    /// Whether this fold has found the Hessian of all the rows too unlike its own.
    has_own_hessian: bool,
}

struct Generalised<'a> {
    layout: &'a Layout,
    scaling: &'a Scaling,
    gram: &'a Gram,
    passes: Passes<'a>,
    model: Model,
    rows: usize,
    solvers: Vec<Solver>,
}

impl Generalised<'_> {
    fn run(&self, task: Task) -> Result<Vec<f64>> {
        Ok((self.passes)(&Request { task, scaling: self.scaling.clone() })?.sums)
    }

    fn renew_hessians(&mut self, fits: &mut [Descent]) -> Result<()> {
        let (dense, width) = (self.layout.dense.len(), self.layout.width());
        // In gradients. That of all the rows also spares the folds their steps, and the passes that it makes alone.
        let cost = 1 + dense / 4 + (width * width / 30).saturating_mul(width) / (self.rows * (dense + 30));
        let shared = fits[0].wants_hessian(1 + cost / 5);
        let mut own: Vec<_> = shared.then_some(0).into_iter().collect();
        for (k, solver) in self.solvers.iter_mut().enumerate().skip(1) {
            if fits[k].wants_hessian(cost) && (solver.has_own_hessian || !shared) {
                solver.has_own_hessian = true;
                own.push(k);
            }
        }
        if own.is_empty() {
            return Ok(());
        }
        let trials = own.iter().map(|&k| (fits[k].fold, fits[k].standard.as_read(&fits[k].point))).collect();
        let sums = self.run(Task::Hessians(self.model, trials))?;
        for (&k, sums) in own.iter().zip(sums.chunks(sums.len() / own.len())) {
            let (square, weight) = (square(self.layout, self.gram, sums), fits[k].weight);
            for (other, (fit, solver)) in fits.iter_mut().zip(&mut self.solvers).enumerate() {
                if other == k || (k == 0 && !solver.has_own_hessian) {
                    solver.active.replace_hessian(standardised(&square, &fit.standard, weight));
                    fit.has_new_hessian();
                }
            }
        }
        Ok(())
    }
}

impl Problem for Generalised<'_> {
    fn step(&mut self, fits: &mut [Descent]) -> Result<()> {
        self.renew_hessians(fits)?;
        let waiting = fits.iter_mut().zip(&mut self.solvers).filter(|(fit, _)| fit.needs == Needs::Step);
        let waiting: Vec<_> = waiting.map(Mutex::new).collect();
        let step = |k: usize| {
            let (fit, solver) = &mut *waiting[k].lock().unwrap_or_else(PoisonError::into_inner);
            let (point, gradient) = fit.anchor();
            let trial = solver.active.solve(point, gradient, &fit.penalty, fit.tolerance() / 4.0)?;
            fit.propose(trial);
            Ok(())
        };
        threads::fold(waiting.len(), waiting.len() * 4 * self.layout.width().pow(2), step, drop)
    }

    fn evaluate(&mut self, fits: &[&mut Descent]) -> Result<Vec<Evaluation>> {
        let trials = fits.iter().map(|fit| (fit.fold, fit.standard.as_read(&fit.trial))).collect();
        let sums = self.run(Task::Gradients(self.model, trials))?;
        let read = |(fit, sums): (&&mut Descent, &[f64])| {
            let mut gradient = sums[SUMS..].to_vec();
            fit.standard.standardise(&mut gradient, 1.0 / fit.weight);
            evaluation(sums, fit.weight, gradient)
        };
        Ok(fits.iter().zip(sums.chunks(SUMS + self.layout.width())).map(read).collect())
    }
}
