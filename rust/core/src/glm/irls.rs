//! Iteratively reweighted least squares: Fisher scoring, then Newton's method, with step halving.

use super::working::Point;
use crate::pass::gram::Totals;
use crate::qr::{Factor, Qr, Refusal};
use crate::{Error, Result};
use nalgebra::DVector;

pub(super) const MOST_HALVINGS: usize = 60;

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

    /// The most that the deviance can be found to be at a point that is no worse.
    pub fn deviance_with_rounding(&self) -> f64 {
        let Totals { deviance, pearson, size, .. } = self.factor.totals;
        deviance
            + 1e-12 * deviance
            + 1e-14 * size
            + 2.0 * self.predictor_rounding() * pearson.min(deviance).abs().sqrt()
    }

    /// The weighted norm of the rounding in the rows' predictors, which is large where their terms cancel.
    fn predictor_rounding(&self) -> f64 {
        let terms = self.coef.iter().zip(&self.factor.squared_norms).map(|(b, norm)| b.abs() * norm.abs().sqrt());
        f64::EPSILON * terms.sum::<f64>()
    }

    /// By how much another step must lower the deviance to be surely better than this iterate's own.
    pub fn least_gain(&self) -> f64 {
        self.decrement + (self.deviance_with_rounding() - self.deviance())
    }

    /// The weighted root mean square of the relative change that the step makes in the means.
    pub fn relative_step(&self) -> f64 {
        if self.decrement == 0.0 { 0.0 } else { (self.decrement / self.factor.totals.size).sqrt() }
    }

    /// About the largest change that the step makes in any row's predictor, as every column is within about one.
    pub fn reach(&self) -> f64 {
        self.step.lp_norm(1)
    }

    /// Whether some column has lost a good part of its information since `earlier`, as it does at every step while
    /// the rows that hold it approach a perfect fit.
    fn has_faded_since(&self, earlier: &Self) -> bool {
        let spread = |at: &Self, j: usize| at.factor.root[(j, j)];
        (0..self.coef.len()).any(|j| spread(earlier, j) > 0.0 && spread(self, j) > 1.25 * spread(earlier, j))
    }

    /// How the best coefficients move as that of `column` is raised by one, by the quadratic model.
    pub fn follow(&self, column: usize) -> DVector<f64> {
        let mut covariances = &self.factor.root * self.factor.root.row(column).transpose();
        if covariances[column] > 0.0 {
            covariances /= covariances[column];
        }
        covariances[column] = 1.0;
        covariances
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
    /// Whether a step has taken some rows with huge predictors to a perfect fit.
    pub has_passed_outliers: bool,
}

impl Irls<'_> {
    pub fn point_at(&self, coef: &DVector<f64>) -> Point {
        Point { coef: coef.as_slice().to_vec(), ..self.point.clone() }
    }

    fn is_canonical(&self) -> bool {
        self.point.model.family.is_canonical(self.point.model.link)
    }

    /// The estimate that a converged iterate gives: its step is taken without a look at the result. Along a
    /// direction with next to no information that step can be long and yet promise nothing, and is then left out.
    pub fn estimate(&self, at: &Iterate) -> DVector<f64> {
        if at.reach() > 0.1 * self.point.unit() { at.coef.clone() } else { &at.coef + &at.step }
    }

    /// Whether the working weights have left some column undetermined.
    pub fn has_lost_column(&self, at: &Iterate) -> bool {
        (0..at.coef.len()).any(|j| !self.qr.held[j] && !at.factor.keeps(j))
    }

    /// Falls back on the expected information where the observed is not positive definite.
    pub fn evaluate(
        &mut self,
        coef: DVector<f64>,
        remainder: f64,
        observed: bool,
        most_deviance: f64,
    ) -> Result<std::result::Result<Iterate, Refusal>> {
        let observed = observed && !self.is_canonical();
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
    fn halve(&mut self, at: &Iterate, observed: bool, most_halvings: usize) -> Result<(Option<Iterate>, bool)> {
        // Close to the optimum the deviance changes by less than its own rounding.
        let blind = at.remainder > 0.0 || at.relative_step() < 1e-7;
        let most = if blind { f64::INFINITY } else { at.deviance_with_rounding() };
        let (mut length, mut blocked) = (1.0, false);
        for _ in 0..most_halvings {
            match self.evaluate(&at.coef + length * &at.step, at.remainder * (1.0 - length), observed, most)? {
                Ok(next) => return Ok((Some(next), blocked)),
                Err(refusal) => blocked |= matches!(refusal, Refusal::Invalid),
            }
            length /= 2.0;
        }
        Ok((None, blocked))
    }

    /// Whether a column has lost its weight while some row is fitted so badly that the step ignores it.
    fn is_stranded(&self, at: &Iterate) -> bool {
        self.has_lost_column(at) && at.factor.totals.pearson > 1e6 * at.deviance() + at.factor.totals.size
    }

    /// One step. Far from the optimum the information can all but vanish, which makes the step wild or
    /// blind; a cautious one is then taken instead.
    pub fn advance(&mut self, at: &Iterate, observed: bool) -> Result<(Option<Iterate>, bool)> {
        self.iterations += 1;
        if at.remainder > 0.0 || self.point.barrier > 0.0 {
            return self.halve(at, observed, MOST_HALVINGS);
        }
        if !self.is_stranded(at)
            && let found @ (Some(_), _) = self.halve(at, observed, 10)?
        {
            return Ok(found);
        }
        self.point.cautious = true;
        let cautious = self.evaluate(at.coef.clone(), 0.0, false, f64::INFINITY)?;
        self.point.cautious = false;
        self.halve(cautious.as_ref().unwrap_or(at), observed, MOST_HALVINGS)
    }

    fn has_reached(&self, goal: Goal, at: &Iterate, previous: f64) -> bool {
        let (totals, relative) = (at.factor.totals, at.relative_step());
        match goal {
            Goal::Estimate => {
                // The step is negligible beside the means and beside the standard errors, or is only rounding.
                let dispersion = (totals.pearson / self.qr.source.count() as f64).min(totals.deviance);
                let stalled = relative <= 1e-14 || relative <= 1e-7 && at.decrement >= previous;
                // The last step is still taken, so its size bounds only the covariance's error. Where a pass
                // is dear, eight digits of that are enough.
                let close = !self.qr.is_cheap() && relative <= 1e-8 && at.step.amax() <= 1e-8 * self.point.unit();
                stalled || close || relative <= 1e-9 && at.decrement <= 1e-12 * dispersion
            }
            Goal::Deviance(tolerance) => {
                let exact = at.observed || self.is_canonical();
                let unit = (totals.size / totals.weights.abs()).sqrt();
                let doubt = if exact { (at.reach() / unit).min(1.0) } else { 1.0 };
                at.decrement * doubt <= tolerance || relative <= 1e-14
            }
        }
    }

    pub fn solve(&mut self, mut at: Iterate, goal: Goal) -> Result<(Iterate, Status)> {
        // The last decrements under the expected and the observed information, which do not compare.
        let (mut earlier, mut next_search, mut times_blocked) = ([f64::INFINITY; 2], 4, 0);
        let barrier_helps = self.point.barrier == 0.0 && self.has_edge();
        let (may_fade, mut fading) =
            (matches!(goal, Goal::Estimate) && self.point.barrier == 0.0 && self.can_separate(), false);
        for iteration in 0.. {
            let previous = std::mem::replace(&mut earlier[usize::from(at.observed)], at.decrement);
            let done = self.has_reached(goal, &at, previous);
            let lost_column = self.has_lost_column(&at);
            // Under separation the steps stay long while the decrement falls only by a constant factor.
            let slow = at.decrement > 0.1 * previous && iteration >= next_search;
            let drifting = (done || slow) && (fading || at.reach() > 1e-3 * self.point.unit());
            if matches!(goal, Goal::Estimate) && (drifting || lost_column && done) {
                next_search = iteration + 1 + iteration / 4;
                if self.find_separation(&at)? {
                    (at, earlier, fading) = (self.revisit(at.coef, false)?, [f64::INFINITY; 2], false);
                    continue;
                }
                let others = if fading { self.step_of_others(&at)? } else { None };
                fading = others.is_some();
                if let Some(others) = others
                    && let Some(next) = self.step_past_outliers(&at, &others)?
                {
                    (at, earlier, fading) = (next, [f64::INFINITY; 2], false);
                    continue;
                }
            }
            // At an edge the expected information is unbounded, and makes any step look negligible.
            if done && barrier_helps && !at.observed && matches!(goal, Goal::Deviance(_)) {
                return self.solve_within_barrier(at, goal);
            }
            // A step that is short only because of rows whose information is fading shows no maximum.
            if done && !fading && !self.is_stranded(&at) {
                // Rows that have no weight because they are fitted perfectly hide no deviance.
                let sound = !lost_column || matches!(goal, Goal::Deviance(_));
                return Ok((at, if sound { Status::Converged } else { Status::NotConverged }));
            }
            if iteration >= self.most_iterations {
                break;
            }

            let is_plain = at.remainder == 0.0 && self.point.barrier == 0.0 && (at.observed || self.is_canonical());
            let is_early = matches!(goal, Goal::Estimate) && iteration < 2 && (2e-5..0.2).contains(&at.relative_step());
            let is_corrected = is_plain && is_early && !self.qr.is_cheap() && self.correct_step(&mut at)?;
            // The covariance needs the expected information, so the pass that should be the last uses it.
            let last_step = match (at.observed, self.qr.is_cheap()) {
                (true, true) => 1e-5,
                (true, false) if is_corrected => 4e-4,
                (true, false) => 1e-4,
                // One that only just failed to be is followed by another, while Fisher's steps shrink quickly.
                (false, false) if at.decrement < 1e-4 * previous => 1e-7,
                (false, _) => 0.0,
            };
            let nearly_done = matches!(goal, Goal::Estimate) && at.relative_step() < last_step;
            let newton = self.point.barrier > 0.0 || !nearly_done && (at.relative_step() < 0.2 || iteration > 2);
            let (next, blocked) = self.advance(&at, newton)?;
            times_blocked += usize::from(blocked);
            if barrier_helps && (times_blocked > 2 || next.is_none() || iteration > 12) {
                return self.solve_within_barrier(next.unwrap_or(at), goal);
            }
            let Some(next) = next else { break };
            fading = may_fade && next.has_faded_since(&at);
            at = next;
        }
        Ok((at, Status::NotConverged))
    }
}
