//! Infinite estimates: found, proved, and set aside.
//!
//! The likelihood has no maximum exactly when some direction moves a few rows towards their own responses
//! for ever and leaves every other row alone. A drifting step suggests which rows those are; the null space
//! of the other rows turns it into an exact direction; one more pass proves it. Nothing is flagged without
//! that proof, so a strong but finite effect never is. The fit then goes on with the other rows.

use super::irls::{Irls, Iterate};
use super::tasks::{Escape, EscapeReport};
use super::working::{Direction, Point};
use crate::Result;
use crate::qr::Factor;
use nalgebra::DVector;

type Freed = Vec<(usize, DVector<f64>)>;

fn marks(coef: &DVector<f64>, tolerance: f64) -> Direction {
    Direction { coef: coef.as_slice().to_vec(), tolerance }
}

impl Irls<'_> {
    /// Whether some response lies where a mean can only get by an infinite predictor.
    pub fn can_separate(&self) -> bool {
        self.response_range.into_iter().any(|y| self.point.model.escape()(y) != 0.0)
    }

    /// The factor of the rows that none of `separated` marks, with only the `held` columns left out.
    pub fn factor_without(&self, separated: Vec<Direction>, held: &[bool]) -> Result<Factor> {
        let mut others = Irls { qr: self.qr.clone(), point: Point { separated, ..self.point.clone() }, ..*self };
        others.qr.held = held.to_vec();
        Ok(others.at_responses()?.factor)
    }

    /// How far out the predictor is, in the direction of escape, where the mean is this share of a typical one.
    fn extreme(&self, share: f64) -> f64 {
        let link = self.point.model.link;
        link.vanishes_towards() * link.apply(share * if link.is_sigmoid() { 1.0 } else { self.point.typical })
    }

    fn test(&self, coef: &DVector<f64>, earlier: &[Direction], direction: &Direction) -> Result<EscapeReport> {
        let point = Point { separated: earlier.to_vec(), ..self.point_at(coef) };
        // Where the mean falls only as a power of the predictor, going further would cost the other rows digits.
        let far = self.extreme(1e-11).min(1e7 * self.point.unit());
        let task = Escape { point, direction: direction.clone(), far };
        Ok(EscapeReport::read(&self.qr.source.run(&self.qr.scaling, &task)?))
    }

    /// The columns that the rows outside `marked` and the separated ones leave undetermined, with their dependence.
    fn freed_by(&self, marked: &[Direction]) -> Result<Freed> {
        let held = &self.qr.held;
        let others = self.factor_without([&self.point.separated, marked].concat(), held)?;
        Ok((0..held.len()).filter(|&j| !held[j] && !others.keeps(j)).map(|j| (j, others.dependence(j))).collect())
    }

    /// Projects `guide` on the freed columns' null space. Where that harms some rows, their predictors were
    /// extreme but finite, so they are no longer suspected and the space shrinks.
    fn prove(&self, at: &Iterate, guide: &DVector<f64>, mut free: Freed) -> Result<Option<(Direction, Freed)>> {
        while !free.is_empty() {
            let coef = free.iter().fold(0.0 * guide, |sum, (j, dependence)| sum + guide[*j] * dependence);
            // Rows that have lost their weight still round, and a step moves those by about one unit.
            let magnitude = at.factor.magnitude(&coef).max(coef.lp_norm(1).min(self.point.unit()));
            let direction = marks(&coef, 1e-10 * magnitude);
            let report = self.test(&at.coef, &self.point.separated, &direction)?;
            let fewer = self.freed_by(std::slice::from_ref(&direction))?;
            if report.harm <= direction.tolerance && report.distance.is_some() && !fewer.is_empty() {
                return Ok(Some((direction, fewer)));
            }
            free = if fewer.len() < free.len() { fewer } else { vec![] };
        }
        Ok(None)
    }

    /// If `at` reveals separated rows, sets them aside and holds the columns that the others do not determine.
    pub fn find_separation(&mut self, at: &Iterate) -> Result<bool> {
        if !self.can_separate() {
            return Ok(false);
        }
        // The complementary log-log link reaches one far sooner than zero.
        let link = self.point.model.link;
        let extreme = self.extreme(1e-9).min(if link.is_sigmoid() { link.apply(1.0 - 1e-9) } else { f64::INFINITY });
        let suspects = [self.pushed_by(at), marks(&at.coef, extreme.max(0.0))];
        let free = self.freed_by(&suspects)?;
        for guide in [&at.step, &at.coef] {
            if let Some((direction, undetermined)) = self.prove(at, guide, free.clone())? {
                undetermined.into_iter().for_each(|(j, _)| self.qr.held[j] = true);
                self.point.separated.push(direction);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The step that the rows ask for which are not on their way to a perfect fit, and the fall in deviance that it
    /// promises, if that is more than rounding. One row with a huge predictor can hold nearly all of that column's
    /// information until its fit is perfect to many digits, and keeps the whole model's steps short meanwhile.
    pub fn step_of_others(&self, at: &Iterate) -> Result<Option<Iterate>> {
        let mut others = Irls { qr: self.qr.clone(), point: self.point.clone(), ..*self };
        others.point.separated.push(self.pushed_by(at));
        let found = others.evaluate(at.coef.clone(), 0.0, false, f64::INFINITY)?.ok();
        Ok(found.filter(|others| others.decrement > at.least_gain()))
    }

    /// Takes that step, or part of it, if it does better than the short one promises.
    pub fn step_past_outliers(&mut self, at: &Iterate, others: &Iterate) -> Result<Option<Iterate>> {
        for length in [1.0, 0.25, 0.0625] {
            let (coef, most_deviance) = (&at.coef + length * &others.step, at.deviance() - at.least_gain());
            if let Ok(next) = self.evaluate(coef, 0.0, false, most_deviance)?
                && !self.has_lost_column(&next)
            {
                self.has_passed_outliers = true;
                return Ok(Some(next));
            }
        }
        Ok(None)
    }

    /// The rows that the step still moves towards their responses.
    fn pushed_by(&self, at: &Iterate) -> Direction {
        marks(&at.step, 1e-3 * self.point.unit())
    }

    /// Moves `coef` along each direction until the separated rows are as good as at their limits.
    /// The first direction goes last, as it alone leaves the rows of all the later ones unmoved.
    pub fn approach_limit(&self, coef: &mut DVector<f64>) -> Result<()> {
        for (k, direction) in self.point.separated.iter().enumerate().rev() {
            let distance = self.test(coef, &self.point.separated[..k], direction)?.distance;
            *coef += distance.unwrap_or(0.0).max(0.0) * DVector::from_column_slice(&direction.coef);
        }
        Ok(())
    }
}
