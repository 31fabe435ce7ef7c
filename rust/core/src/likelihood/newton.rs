//! Newton's method, damped as Levenberg and Marquardt's is wherever the plain step does not lower the loss.

use super::Problem;
use super::limits::Limits;
use crate::Result;
use crate::qr::factor_and_invert;
use nalgebra::{DMatrix, DVector};

/// The loss's quadratic model around some parameters.
pub(super) struct Iterate {
    pub coef: DVector<f64>,
    pub value: f64,
    pub gradient: DVector<f64>,
    /// Only its lower triangle is read.
    pub hessian: DMatrix<f64>,
}

pub(super) struct Step {
    pub change: DVector<f64>,
    /// Twice the fall in the loss that an undamped step promises.
    pub decrement: f64,
    pub damping: f64,
    /// `root root'` is the inverse of the damped Hessian, and is zero in the held columns.
    pub root: DMatrix<f64>,
}

pub(super) struct Minimum {
    pub coef: DVector<f64>,
    pub value: f64,
    /// Before the last step.
    pub gradient: DVector<f64>,
    pub root: DMatrix<f64>,
    pub limits: Limits,
    pub iterations: usize,
    pub converged: bool,
}

impl Problem<'_> {
    /// The step under the Hessian plus `damping` times the designs' cross-products, if that is positive definite.
    fn step(&self, at: &Iterate, held: &[bool], damping: f64) -> Result<Option<Step>> {
        let size = held.len();
        let mut l = DMatrix::zeros(size + 1, size + 1);
        l.view_mut((0, 0), (size, size)).copy_from(&at.hessian);
        l.view_mut((size, 0), (1, size)).tr_copy_from(&at.gradient);
        for (basis, range) in self.predictors().filter(|_| damping > 0.0) {
            let mut block = l.view_range_mut(range.clone(), range);
            block += &basis.metric * (damping * self.weight);
        }
        let (diagonal, mut definite) = (l.diagonal(), true);
        let mut root = factor_and_invert(&mut l, 0..0, |j, pivot| {
            let free = j < size && !held[j];
            definite &= !free || pivot > 1e-13 * diagonal[j].abs() + 1e-200 * self.weight;
            free && definite
        })?;
        let mut effects = l.row(size).columns(0, size).transpose();
        if let Some(function) = &self.fixed {
            let axis = root.tr_mul(function).normalize();
            effects -= effects.dot(&axis) * &axis;
            root -= (&root * &axis) * axis.transpose();
        }
        let step = Step { change: -(&root * &effects), decrement: effects.norm_squared(), damping, root };
        Ok((definite && step.decrement.is_finite()).then_some(step))
    }

    /// The step with about the least damping that gives one.
    fn safe_step(&self, at: &Iterate, held: &[bool], earlier: f64) -> Result<Option<Step>> {
        let mut damping = 0.0;
        while damping < 1e100 {
            match self.step(at, held, damping)? {
                // Damping that only just suffices leaves the step wild.
                Some(_) if damping > 0.0 => return self.step(at, held, 2.0 * damping),
                Some(step) => return Ok(Some(step)),
                None => damping = (8.0 * damping).max(1e-4 * earlier).max(1e-15),
            }
        }
        Ok(None)
    }

    /// About the largest change that any one parameter makes in a predictor.
    pub(super) fn reach(&self, change: &DVector<f64>) -> f64 {
        change.iter().zip(&self.sizes).fold(0.0, |most, (b, size)| f64::max(most, b.abs() * size))
    }

    /// The most that the loss can be found to be at a point that is no worse.
    pub(super) fn with_rounding(&self, at: &Iterate) -> f64 {
        at.value + 1e-13 * (at.value.abs() + self.weight)
    }

    /// Takes the step or, failing that, ever more damped ones.
    fn advance(&self, at: &Iterate, held: &[bool], step: &Step) -> Result<Option<Iterate>> {
        let (longest, mut damped) = (10.0 + 4.0 * self.reach(&at.coef), None);
        for _ in 0..60 {
            let Step { change, decrement, damping, .. } = damped.as_ref().unwrap_or(step);
            let (reach, most) = (self.reach(change), self.with_rounding(at));
            // Close to the minimum the loss changes by less than its own rounding.
            let blind = reach < 1e-4 && *decrement < 1e3 * (most - at.value);
            if reach <= longest
                && let Some(next) = self.evaluate(&at.coef + change)?
                && (blind || next.value <= most)
            {
                return Ok(Some(next));
            }
            // Adding twice the curvature along the step makes it about a third as long.
            let squares = self.predictors().map(|(basis, range)| {
                let own = change.rows_range(range) / reach;
                own.dot(&(&basis.metric * &own))
            });
            let curvature = decrement / reach / reach / (squares.sum::<f64>() * self.weight);
            damped = self.step(at, held, damping + curvature * (reach / longest).max(2.0))?;
            if damped.is_none() {
                break;
            }
        }
        Ok(None)
    }

    /// A row with a huge predictor can hold nearly all of a column's information until its fit is perfect to many
    /// digits, and the steps meanwhile promise nothing. So this goes on along one until that row has no weight.
    fn leap(&self, at: &Iterate, change: &DVector<f64>) -> Result<Option<Iterate>> {
        Ok(self.evaluate(&at.coef + 1e3 * change)?.filter(|next| next.value <= self.with_rounding(at)))
    }

    /// Goes downhill from `at`. With a `rough` tolerance, it stops that near and looks for no infinite estimates.
    pub(super) fn minimise(
        &self,
        mut at: Iterate,
        mut limits: Limits,
        most_iterations: usize,
        rough: Option<f64>,
    ) -> Result<Minimum> {
        let (unit, convex) = (self.weight / self.count as f64, self.loss.row().is_convex());
        // The last step is still taken, so its size bounds only the covariance's error.
        let tolerance = rough.unwrap_or(if self.is_cheap() { 1e-9 } else { 1e-7 });
        let (mut previous, mut damping, mut next_search, mut iterations) = (f64::INFINITY, 0.0, 4, 0);
        let (mut stalls, mut has_leapt) = (0, false);
        loop {
            iterations += 1;
            let Some(step) = self.safe_step(&at, &limits.held, damping)? else {
                let root = DMatrix::from_element(at.coef.len(), at.coef.len(), f64::NAN);
                return Ok(Minimum {
                    coef: at.coef,
                    value: at.value,
                    gradient: at.gradient,
                    root,
                    limits,
                    iterations,
                    converged: false,
                });
            };
            let sized = step.change.iter().zip(&at.coef).zip(&self.sizes);
            let short = sized
                .into_iter()
                .all(|((change, b), size)| change.abs() <= tolerance * (1.0 / size).max(1e-3 * b.abs()));
            let flat = step.decrement <= 1e-9 * unit + 1e-3 * (self.with_rounding(&at) - at.value);
            let drifting = self.reach(&step.change) > 1e-3;
            let idle = flat && step.decrement >= 0.9 * previous && step.decrement <= 1e-15 * self.weight;
            stalls += usize::from(idle);
            let stalled = idle && (!drifting || stalls > 8);
            let done = short && (flat || step.damping == 0.0) || stalled;
            // On the way to infinity the steps stay long, while the decrement falls only by a constant factor.
            let slow = step.decrement > 0.1 * previous && iterations > next_search && (convex || flat);
            (previous, damping) = (step.decrement, step.damping);

            if rough.is_none() && iterations < most_iterations {
                let mut moved = None;
                if slow && drifting || done && (drifting || damping > 0.0 || self.reach(&at.coef) > 10.0) {
                    next_search = iterations + iterations / 8;
                    moved = limits.extend(self, &at, &step.change, flat)?;
                    if moved.is_none() && flat && drifting && convex && !has_leapt {
                        moved = self.leap(&at, &step.change)?;
                        has_leapt = moved.is_some();
                    }
                }
                if moved.is_none() && done {
                    moved = limits.approach(self, &at.coef)?;
                }
                if let Some(next) = moved {
                    (at, previous) = (next, f64::INFINITY);
                    continue;
                }
            }
            let next =
                if done || iterations >= most_iterations { None } else { self.advance(&at, &limits.held, &step)? };
            let Some(next) = next else {
                let converged = (short || flat && !drifting) && damping == 0.0;
                if converged {
                    (at.coef, at.value) = (at.coef + step.change, at.value - step.decrement / 2.0);
                }
                return Ok(Minimum {
                    coef: at.coef,
                    value: at.value,
                    gradient: at.gradient,
                    root: step.root,
                    limits,
                    iterations,
                    converged,
                });
            };
            at = next;
        }
    }
}
