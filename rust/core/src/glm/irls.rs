//! Iteratively reweighted least squares: Fisher scoring, then Newton's method, with step halving.

use super::working::Point;
use super::{Family, NO_BARRIER};
use crate::qr::{Factor, Qr, Refusal};
use crate::{Error, Result};
use nalgebra::DVector;

const MOST_HALVINGS: usize = 60;

/// The likelihood's quadratic model around some coefficients.
pub(super) struct Iterate {
    pub coef: DVector<f64>,
    /// See [`Point::remainder`].
    pub remainder: f64,
    pub observed: bool,
    pub factor: Factor,
    pub step: DVector<f64>,
    /// The fall in deviance that the step promises.
    pub decrement: f64,
}

impl Iterate {
    pub fn deviance(&self) -> f64 {
        self.factor.totals.deviance
    }

    /// The weighted root mean square of the relative change that the step makes in the means.
    pub fn relative_step(&self) -> f64 {
        if self.decrement == 0.0 { 0.0 } else { (self.decrement / self.factor.totals.size).sqrt() }
    }

    /// About the largest change that the step makes in any row's predictor, as every column is within about one.
    pub fn reach(&self) -> f64 {
        self.step.lp_norm(1)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Goal {
    Estimate,
    /// Only the least deviance is wanted, to within this much: `deviance - decrement` of the last iterate.
    Deviance(f64),
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Status {
    Converged,
    /// The likelihood is greatest where some mean is at the edge of its range.
    Boundary,
    NotConverged,
}

pub(super) struct Irls<'a> {
    pub qr: Qr<'a>,
    /// The likelihood being maximised. Its coefficients are not used.
    pub point: Point,
    pub response_range: [f64; 2],
    pub iterations: usize,
    pub most_iterations: usize,
}

impl Irls<'_> {
    pub fn point_at(&self, coef: &DVector<f64>) -> Point {
        Point { coef: coef.as_slice().to_vec(), ..self.point.clone() }
    }

    /// Falls back on the expected information where the observed is not positive definite.
    pub fn evaluate(
        &mut self,
        coef: DVector<f64>,
        remainder: f64,
        observed: bool,
        most_deviance: f64,
    ) -> Result<std::result::Result<Iterate, Refusal>> {
        let observed = observed && !self.point.model.family.is_canonical(self.point.model.link);
        let point = Point { remainder, observed, ..self.point_at(&coef) };
        Ok(match self.qr.factor(Some(&point), most_deviance)? {
            Err(Refusal::Indefinite) => return self.evaluate(coef, remainder, false, most_deviance),
            Err(refusal) => Err(refusal),
            Ok(factor) => {
                let (step, decrement) = (factor.coef(), factor.explained());
                Ok(Iterate { coef, remainder, observed, factor, step, decrement })
            }
        })
    }

    /// Evaluates at coefficients that are known to give valid means.
    pub fn revisit(&mut self, coef: DVector<f64>, observed: bool) -> Result<Iterate> {
        self.evaluate(coef, 0.0, observed, f64::INFINITY)?.map_err(|_| Error::Overflow)
    }

    /// Evaluates at means taken from the responses themselves. The weights there are moderate whatever the
    /// coefficients turn out to be, which makes it the place to decide on rank.
    pub fn at_responses(&mut self) -> Result<Iterate> {
        self.evaluate(DVector::zeros(self.qr.held.len()), 1.0, false, f64::INFINITY)?.map_err(|_| Error::Overflow)
    }

    /// Takes the longest of the step, its half, its quarter... that keeps the means valid and does not raise
    /// the deviance. Also says whether a longer one gave an invalid mean.
    pub fn advance(&mut self, at: &Iterate, observed: bool) -> Result<(Option<Iterate>, bool)> {
        self.iterations += 1;
        let totals = at.factor.totals;
        // Close to the optimum the deviance changes by less than its own rounding.
        let blind = at.remainder > 0.0 || at.relative_step() < 1e-7;
        let most = if blind { f64::INFINITY } else { totals.deviance + 1e-12 * totals.deviance + 1e-14 * totals.size };
        let (mut length, mut blocked) = (1.0, false);
        for _ in 0..MOST_HALVINGS {
            match self.evaluate(&at.coef + length * &at.step, at.remainder * (1.0 - length), observed, most)? {
                Ok(next) => return Ok((Some(next), blocked)),
                Err(refusal) => blocked |= matches!(refusal, Refusal::Invalid),
            }
            length /= 2.0;
        }
        Ok((None, blocked))
    }

    fn has_reached(&self, goal: Goal, at: &Iterate, previous: f64) -> bool {
        let (totals, relative) = (at.factor.totals, at.relative_step());
        match goal {
            Goal::Estimate => {
                // The step is negligible beside the means and beside the standard errors, or is only rounding.
                let dispersion = (totals.pearson / self.qr.source.count() as f64).min(totals.deviance);
                let stalled = relative <= 1e-14 || relative <= 1e-7 && at.decrement >= previous;
                stalled || relative <= 1e-9 && at.decrement <= 1e-12 * dispersion
            }
            Goal::Deviance(tolerance) => {
                let exact = at.observed || self.point.model.family.is_canonical(self.point.model.link);
                let unit = (totals.size / totals.weights.abs()).sqrt();
                let doubt = if exact { (at.reach() / unit).min(1.0) } else { 1.0 };
                at.decrement * doubt <= tolerance || relative <= 1e-14
            }
        }
    }

    pub fn solve(&mut self, mut at: Iterate, goal: Goal) -> Result<(Iterate, Status)> {
        let (mut previous, mut next_search) = (f64::INFINITY, 4);
        let barrier_helps = self.point.barrier == NO_BARRIER && self.barrier(1.0) != NO_BARRIER;
        for iteration in 0.. {
            let done = self.has_reached(goal, &at, previous);
            let lost_column = (0..at.coef.len()).any(|j| !self.qr.held[j] && !at.factor.keeps(j));
            // Under separation the steps stay long while the decrement falls only by a constant factor.
            let drifting = at.reach() > 1e-3 && (done || at.decrement > 0.1 * previous && iteration >= next_search);
            if matches!(goal, Goal::Estimate) && (drifting || lost_column && done) {
                next_search = iteration + 1 + iteration / 4;
                if self.find_separation(&at)? {
                    (at, previous) = (self.revisit(at.coef, false)?, f64::INFINITY);
                    continue;
                }
            }
            if done || iteration >= self.most_iterations {
                return Ok((at, if done && !lost_column { Status::Converged } else { Status::NotConverged }));
            }

            // The covariance needs the expected information, so the pass that should be the last uses it.
            let nearly_done = matches!(goal, Goal::Estimate) && at.observed && at.relative_step() < 1e-5;
            let newton =
                self.point.barrier != NO_BARRIER || !nearly_done && (at.relative_step() < 0.2 || iteration > 2);
            let (next, blocked) = self.advance(&at, newton)?;
            if barrier_helps && (blocked || iteration > 12) {
                return self.solve_within_barrier(next.unwrap_or(at), goal);
            }
            let Some(next) = next else { break };
            previous = if next.observed || !at.observed { at.decrement } else { f64::INFINITY };
            at = next;
        }
        Ok((at, Status::NotConverged))
    }

    /// The range to clamp responses to, so that those at an edge which a finite predictor reaches move inside it.
    pub fn barrier(&self, size: f64) -> [f64; 2] {
        let (family, link, [low, high]) = (self.point.model.family, self.point.model.link, self.response_range);
        let lower = family != Family::Gaussian && low == 0.0 && link.vanishes_towards() == 0.0;
        let upper = family == Family::Binomial && high == 1.0 && !link.is_sigmoid();
        [if lower { size * self.point.typical } else { NO_BARRIER[0] }, if upper { 1.0 - size } else { NO_BARRIER[1] }]
    }

    /// Follows the optima of ever weaker barriers. Halved steps alone would stall against an edge.
    fn solve_within_barrier(&mut self, mut at: Iterate, goal: Goal) -> Result<(Iterate, Status)> {
        let mut status = Status::NotConverged;
        for size in [1e-2, 1e-4, 1e-6, 1e-8, 1e-10] {
            self.point.barrier = self.barrier(size);
            let tolerance = 1e-3 * size * at.factor.totals.size / self.qr.source.count() as f64;
            let start = self.revisit(at.coef, true)?;
            (at, status) = self.solve(start, if size > 1e-10 { Goal::Deviance(tolerance) } else { goal })?;
        }
        self.point.barrier = NO_BARRIER;
        // An interior optimum shows itself by accepting full Newton steps once the barrier is gone.
        let unbarred = self.revisit(at.coef, true)?;
        if unbarred.observed
            && let Ok(next) = self.evaluate(&unbarred.coef + 2.0 * &unbarred.step, 0.0, true, f64::INFINITY)?
            && let Ok(next) = self.evaluate(&next.coef + &next.step, 0.0, false, f64::INFINITY)?
            && next.relative_step() < 1e-7
        {
            return Ok((next, status));
        }
        at = self.revisit(unbarred.coef, false)?;
        (at.step, at.decrement) = (0.0 * at.step, 0.0);
        Ok((at, if status == Status::Converged { Status::Boundary } else { status }))
    }
}
