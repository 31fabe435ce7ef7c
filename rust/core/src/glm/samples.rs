//! What samples of a long table do to spare passes over all of it. They choose the steps, and never the result.

use super::NullModel;
use super::irls::{Irls, Iterate};
use super::working::Point;
use crate::{Error, Result};
use nalgebra::DVector;

/// A sample this small, or this thin beside the number of columns, gives no useful start.
const LEAST_SAMPLE: usize = 8192;
const ROWS_PER_COLUMN: usize = 40;
/// A thinned step often costs skewed columns one more pass. With fewer columns than this it saves too little for that.
const LEAST_THINNED: usize = 20;

impl<'a> Irls<'a> {
    /// The same iteration on about `size` rows, if those are enough for the columns and a small share of them all.
    fn on_sample(&self, size: usize) -> Option<Self> {
        let (source, least) = (self.qr.source, ROWS_PER_COLUMN * self.qr.held.len());
        let sample = source.sample(size.max(LEAST_SAMPLE).max(least));
        let is_useful = 4 * sample.count() <= source.count() && sample.count() >= least;
        is_useful.then(|| Irls { qr: self.qr.on_sample(sample), point: self.point.clone(), ..*self })
    }

    /// The iterate at `coef`, if it is sound and determines every column that is not held.
    fn try_at(&mut self, coef: &DVector<f64>, most_deviance: f64) -> Result<Option<Iterate>> {
        match self.evaluate(coef.clone(), 0.0, true, most_deviance) {
            Err(Error::Overflow) => Ok(None),
            other => Ok(other?.ok().filter(|at| !self.has_lost_column(at))),
        }
    }

    /// One step from a sample's estimate, by the score of all the rows and the information of some.
    pub fn step_thinly(&mut self, coef: DVector<f64>) -> Result<DVector<f64>> {
        let source = self.qr.source;
        if source.is_remote() || !source.layout.blocks.is_empty() || coef.len() < LEAST_THINNED {
            return Ok(coef);
        }
        let point = Point { thinned: true, ..self.point.clone() };
        let at = Irls { qr: self.qr.on_sample(source), point, ..*self }.try_at(&coef, f64::INFINITY)?;
        let Some(mut at) = at.filter(|at| at.relative_step() < 0.2) else { return Ok(coef) };
        self.correct_step(&mut at)?;
        Ok(at.coef + at.step)
    }

    /// Adds to a Newton step what a sample shows it to miss, which is Chebyshev's correction. Returns whether it did.
    pub fn correct_step(&self, at: &mut Iterate) -> Result<bool> {
        let (layout, p) = (self.qr.source.layout, at.coef.len());
        let pass = self.qr.source.count().saturating_mul(40 + layout.dense.len().pow(2) / 4);
        let is_dear = pass > p * p * (p - layout.orthogonal.len());
        let Some(mut pilot) = self.on_sample(0).filter(|_| is_dear) else { return Ok(false) };
        pilot.point.towards = Some(Box::new(self.point_at(&(&at.coef + &at.step))));
        let Some(back) = pilot.try_at(&at.coef, f64::INFINITY)? else { return Ok(false) };
        let correction = back.step + &at.step;
        let is_small = correction.amax() < 0.5 * at.step.amax() && back.observed == at.observed;
        if is_small {
            at.step += correction;
        }
        Ok(is_small)
    }

    /// A few steps on a sample bring a long table within three or four passes of its optimum.
    pub fn fit_sample(&mut self, null: &NullModel) -> Result<Option<DVector<f64>>> {
        let (source, p) = (self.qr.source, self.qr.held.len());
        let Some(mut pilot) = self.on_sample((source.count() / 12).min(1 << 18)) else { return Ok(None) };
        let sample = pilot.qr.source;
        let null = NullModel { deviance: null.deviance * sample.count() as f64 / source.count() as f64, ..*null };
        let nearer = pilot.fit_sample(&null)?.map(|coef| pilot.try_at(&coef, null.deviance)).transpose()?.flatten();
        // Below this, a step leaves less error than the sample's own.
        let is_near = |at: &Iterate, times: f64| {
            at.decrement < times * p as f64 * at.factor.totals.pearson / sample.count() as f64
        };
        let mut steps = if nearer.as_ref().is_some_and(|at| is_near(at, 30.0)) { 0..0 } else { 0..5 };
        let mut at = match nearer.map_or_else(|| pilot.step_from_responses(&null), Ok) {
            Err(Error::Overflow | Error::NoFeasibleStart) => return Ok(None),
            other => other?,
        };
        while steps.next().is_some()
            && let Some(next) = pilot.advance(&at, true)?.0
        {
            at = next;
            if is_near(&at, 10.0) {
                break;
            }
        }
        self.qr.adopt_basis(pilot.qr);
        Ok(Some(at.coef + at.step))
    }

    fn step_from_responses(&mut self, null: &NullModel) -> Result<Iterate> {
        let at = self.at_responses()?;
        self.qr.held = (0..at.coef.len()).map(|j| !at.factor.keeps(j)).collect();
        self.first_step(at, null)
    }
}
