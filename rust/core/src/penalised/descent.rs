//! Following a path by proximal Newton steps (Lee, Sun and Saunders, 2014).
//!
//! A step minimises the penalty plus a quadratic that has the loss's exact gradient. The quadratic's Hessian may be
//! an old one or another fold's, since only the exact gradient decides when to stop.

use super::folds::NO_FOLD;
use super::penalty::{Penalty, Standard, Units};
use super::{Path, Settings};
use crate::runtime::{ensure_memory, room_for, threads};
use crate::{Error, Result};
use std::sync::{Mutex, PoisonError};

const LAMBDAS: usize = 100;
const MOST_STEPS: usize = 200;
/// The accuracy of every fit to all the rows.
pub(super) const PROMISED: f64 = 1e-9;

/// The loss at some standardised coefficients. All but `held_out` are per unit of the fitted rows' weight.
#[derive(Default)]
pub(super) struct Evaluation {
    /// Half the deviance; NaN if some mean is invalid.
    pub loss: f64,
    pub gradient: Vec<f64>,
    /// The deviance of the rows that are held out.
    pub held_out: f64,
    /// The root mean square of the rows' scores, which bounds every entry of the gradient.
    pub spread: f64,
    /// How much of the gradient may be rounding.
    pub rounding: f64,
    /// The mean of the rows' second derivatives.
    pub curvature: f64,
    /// Whether an entry of the gradient that is well within its penalty may be approximate.
    pub screened: bool,
    /// Whether another step is needed even if the conditions are met.
    pub provisional: bool,
    /// Each row's first and second derivatives, where the problem keeps them.
    pub rows: [Vec<f64>; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Needs {
    Step,
    Evaluation,
    Nothing,
}

/// How nearly the optimality conditions must hold, as a share of `Evaluation::spread`, in a problem of this many values.
pub(super) fn accuracy(values: usize, fold: u32) -> f64 {
    match fold {
        _ if values <= 1 << 18 => 1e-11,
        NO_FOLD => PROMISED,
        _ => 1e-6,
    }
}

/// One fit on its way along the path: to all the rows, or to those outside a fold.
pub(super) struct Descent {
    pub fold: u32,
    pub standard: Standard,
    /// The sum of the fitted rows' weights.
    pub weight: f64,
    pub accuracy: f64,
    pub penalty: Penalty,
    pub point: Vec<f64>,
    pub at: Evaluation,
    /// What is to be evaluated next.
    pub trial: Vec<f64>,
    pub needs: Needs,
    pub violation: f64,
    /// The evaluations at this lambda.
    pub steps: usize,
    most_steps: usize,
    /// Those that a fresh Hessian would have saved.
    wasted: usize,
    /// This lambda and the two before it.
    pub lambdas: [f64; 3],
    /// The point and gradient at the last but one of those.
    earlier: (Vec<f64>, Vec<f64>),
    /// Where the first step at this lambda is expected to land, and the gradient there.
    forecast: Option<(Vec<f64>, Vec<f64>)>,
    /// Whether steps begin from such a forecast.
    pub forecasts: bool,
    halvings: usize,
    pub converged: bool,
    null_loss: f64,
}

impl Descent {
    /// With these intercepts, one for each linear predictor, and nothing else.
    pub fn new(fold: u32, standard: Standard, weight: f64, accuracy: f64, intercepts: &[f64]) -> Self {
        let mut trial = vec![0.0; standard.width() * intercepts.len()];
        trial.iter_mut().step_by(standard.width()).zip(intercepts).for_each(|(b, a)| *b = a * standard.inverse[0]);
        Self {
            fold,
            standard,
            weight,
            accuracy,
            penalty: Penalty::default(),
            point: vec![],
            at: Evaluation::default(),
            trial,
            needs: Needs::Evaluation,
            violation: f64::INFINITY,
            steps: 0,
            most_steps: MOST_STEPS,
            wasted: usize::MAX,
            lambdas: [f64::INFINITY; 3],
            earlier: (vec![], vec![]),
            forecast: None,
            forecasts: true,
            halvings: 0,
            converged: false,
            null_loss: 0.0,
        }
    }

    pub fn tolerance(&self) -> f64 {
        self.accuracy * self.at.spread + self.at.rounding
    }

    /// The point and gradient that the next step's quadratic is built on.
    pub fn anchor(&self) -> (&[f64], &[f64]) {
        self.forecast.as_ref().map_or((&self.point, &self.at.gradient), |(point, gradient)| (point, gradient))
    }

    /// Whether the old Hessian has wasted more steps than a new one, which costs this many, would have.
    pub fn wants_hessian(&self, cost: usize) -> bool {
        self.needs == Needs::Step && self.wasted >= cost
    }

    pub fn has_new_hessian(&mut self) {
        self.wasted = 0;
    }

    pub fn propose(&mut self, trial: Vec<f64>) {
        (self.trial, self.needs, self.halvings) = (trial, Needs::Evaluation, 0);
    }

    /// Goes on from its point, under an objective that has changed.
    pub fn restart(&mut self) {
        (self.at.loss, self.violation, self.forecast) = (f64::INFINITY, f64::INFINITY, None);
        (self.wasted, self.most_steps) = (usize::MAX, self.steps + MOST_STEPS);
        self.propose(self.point.clone());
    }

    fn aim(&mut self, lambda: f64, settings: &Settings) {
        self.penalty = Penalty::new(lambda, &self.standard, settings, self.trial.len() / self.standard.width());
        (self.lambdas, self.steps, self.most_steps) = ([lambda, self.lambdas[0], self.lambdas[1]], 0, MOST_STEPS);
        if self.point.is_empty() {
            return;
        }
        self.forecast = None;
        if self.forecasts {
            // Between the lambdas at which a column enters or leaves, the path is nearly straight.
            let share = (self.lambdas[1] - lambda) / (self.lambdas[2] - self.lambdas[1]);
            let onward = |now: &[f64], then: &[f64]| now.iter().zip(then).map(|(a, b)| a + share * (a - b)).collect();
            if share > 0.0 && share < 1.5 && self.converged && !self.earlier.0.is_empty() {
                self.forecast =
                    Some((onward(&self.point, &self.earlier.0), onward(&self.at.gradient, &self.earlier.1)));
            }
            self.earlier = (self.point.clone(), self.at.gradient.clone());
        }
        self.violation = self.penalty.violation(&self.point, &self.at.gradient);
        self.converged = self.violation <= self.tolerance() && !self.at.screened;
        self.needs = if self.converged { Needs::Nothing } else { Needs::Step };
    }

    /// Takes the trial if it lowers the objective, and otherwise shortens the step.
    fn observe(&mut self, found: Evaluation) -> Result<()> {
        let is_valid = found.loss.is_finite() && found.spread.is_finite();
        let violation = self.penalty.violation(&self.trial, &found.gradient);
        let was_forecast = self.forecast.take().is_some();
        self.steps += 1;
        if self.point.is_empty() {
            if !is_valid {
                return Err(if found.loss.is_nan() { NO_START } else { Error::Overflow });
            }
            self.null_loss = found.loss;
        } else {
            let before = self.at.loss + self.penalty.value(&self.point);
            let rise = found.loss + self.penalty.value(&self.trial) - before;
            // Near the minimum, the objective's rounding hides a gain that the gradient still shows.
            let slack = if violation < 0.9 * self.violation { 1e-9 } else { 1e-14 } * (before + self.null_loss);
            if !(is_valid && rise <= slack) {
                self.halvings += 1;
                self.trial.iter_mut().zip(&self.point).for_each(|(trial, from)| *trial = 0.5 * (*trial + from));
                if was_forecast {
                    self.needs = Needs::Step;
                } else {
                    self.wasted = usize::MAX;
                    if self.halvings > 50 || self.steps >= self.most_steps {
                        self.needs = Needs::Nothing;
                    }
                }
                return Ok(());
            }
        }
        self.point.clone_from(&self.trial);
        self.at = found;
        // Columns that differ by little more than rounding can keep a small problem from its extra digits.
        self.converged = violation <= self.tolerance() || (self.steps > 12 && violation <= PROMISED * self.at.spread);
        if !self.converged && !was_forecast && violation > 0.5 * self.violation {
            self.wasted = usize::MAX;
        }
        self.wasted = self.wasted.saturating_add(usize::from(self.steps > 3));
        self.violation = violation;
        let is_done = (self.converged && !self.at.provisional) || self.steps >= self.most_steps;
        self.needs = if is_done { Needs::Nothing } else { Needs::Step };
        Ok(())
    }

    /// From where the first column enters, down to where the penalty has little effect.
    fn default_lambdas(&self, settings: &Settings, rows: usize) -> Vec<f64> {
        let (width, lasso) = (self.standard.width(), settings.l1_ratio);
        let (mut entry, mut stiffest, mut slackest) = (0f64, 0f64, f64::INFINITY);
        for (j, slope) in self.at.gradient.iter().enumerate() {
            let (weight, factor) = (self.standard.weight[j % width], settings.factors[j % width]);
            if weight * factor > 0.0 {
                entry = entry.max(if slope.abs() > self.tolerance() { slope.abs() / (weight * factor) } else { 0.0 });
                // The ridge penalty that would halve this coefficient alone.
                let halving = self.at.curvature / (factor * weight * weight);
                (stiffest, slackest) = (stiffest.max(halving), slackest.min(halving));
            }
        }
        let crowding = ((width - 1) as f64 / rows as f64).max(1.0);
        let ratio = if crowding > 1.0 { 1e-2 } else { 1e-4 };
        let (top, bottom) = if lasso == 0.0 {
            (1e3 * crowding * stiffest, ratio * crowding * slackest)
        } else {
            let top = entry / lasso.max(1e-3);
            (top, (ratio * top).min(100.0 * ratio * slackest / (1.0 - lasso)))
        };
        let (top, bottom) = if top.is_normal() && bottom.is_normal() { (top, bottom) } else { (1.0, ratio) };
        (0..LAMBDAS).map(|k| top * (bottom / top).powf(k as f64 / (LAMBDAS - 1) as f64)).collect()
    }
}

const NO_START: Error = Error::Shape(
    "with every penalised coefficient at zero, some row's mean is outside the family's range; \
     use the log or logit link, or add an intercept",
);

/// The rows, as one or several fits see them.
pub(super) trait Problem: Send {
    /// Has each fit that needs a step propose one.
    fn step(&mut self, fits: &mut [Descent]) -> Result<()>;

    /// The loss at each of these fits' trials.
    fn evaluate(&mut self, fits: &[&mut Descent]) -> Result<Vec<Evaluation>>;

    /// Restarts any fit whose constraints call for it, after this many minima at one lambda.
    fn constrain(&mut self, _fits: &mut [Descent], _minima: usize) -> Result<()> {
        Ok(())
    }
}

/// Fits that move together, so that they can share each read of the rows.
pub(super) struct Team<P> {
    pub problem: P,
    pub fits: Vec<Descent>,
}

impl<P: Problem> Team<P> {
    fn solve(&mut self, lambda: f64, settings: &Settings) -> Result<()> {
        self.fits.iter_mut().for_each(|fit| fit.aim(lambda, settings));
        self.problem.constrain(&mut self.fits, 0)?;
        for minima in 1.. {
            self.minimise()?;
            self.problem.constrain(&mut self.fits, minima)?;
            if self.is_done() {
                break;
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.fits.iter().all(|fit| fit.needs == Needs::Nothing)
    }

    fn minimise(&mut self) -> Result<()> {
        while !self.is_done() {
            if self.fits.iter().any(|fit| fit.needs == Needs::Step) {
                self.problem.step(&mut self.fits)?;
            }
            let waiting: Vec<_> = self.fits.iter_mut().filter(|fit| fit.needs == Needs::Evaluation).collect();
            let found = self.problem.evaluate(&waiting)?;
            waiting.into_iter().zip(found).try_for_each(|(fit, found)| fit.observe(found))?;
        }
        Ok(())
    }
}

/// What a path needs to know of the data besides its teams.
pub(super) struct Outline<'a> {
    pub settings: &'a Settings,
    pub units: &'a Units,
    pub rows: usize,
    /// What was taken from the response, which the intercept gets back.
    pub level: f64,
    pub fold_weights: Vec<f64>,
    /// Roughly, for one team's whole path.
    pub cycles: usize,
}

impl Outline<'_> {
    /// Follows the path with `teams` teams, in parallel. The first fit of the first is that to all the rows.
    pub fn follow<P: Problem>(self, teams: usize, team: impl Fn(usize) -> Result<Team<P>> + Sync) -> Result<Path> {
        let settings = self.settings;
        let started = |number: usize| {
            let mut team = team(number)?;
            team.solve(f64::INFINITY, settings).map(|()| team)
        };
        let first = started(0)?;
        let whole = &first.fits[0];
        // Losses that underflow would make every lambda look as good as the first.
        let slope = whole.at.gradient.iter().fold(0.0, |most, slope| slope.abs().max(most));
        if whole.weight < 1e-290 || (whole.at.loss < 1e-290 && 0.0 < slope && slope < 1e-140) {
            return Err(Error::Overflow);
        }
        let lambdas = settings.lambdas.clone().unwrap_or_else(|| whole.default_lambdas(settings, self.rows));
        let (count, width) = (lambdas.len(), whole.standard.width());
        let values = count.saturating_mul(whole.point.len());
        ensure_memory(values.saturating_add(count.saturating_mul(settings.folds)))?;
        let path = Mutex::new(Path {
            centre: if settings.intercept { self.units.centre[..width].to_vec() } else { vec![0.0; width] },
            coef: room_for(values),
            null_deviance: 2.0 * whole.at.loss * whole.weight,
            folds_converged: vec![true; count],
            held_out: vec![0.0; count * settings.folds],
            steps: whole.steps,
            ..Path::default()
        });
        let first = Mutex::new(Some(first));
        let work = |number: usize| {
            let own = if number == 0 { first.lock().unwrap_or_else(PoisonError::into_inner).take() } else { None };
            let mut team = own.map_or_else(|| started(number), Ok)?;
            for (k, &lambda) in lambdas.iter().enumerate() {
                threads::poll_if_long(self.cycles)?;
                team.solve(lambda, settings)?;
                let mut path = path.lock().unwrap_or_else(PoisonError::into_inner);
                team.fits.iter().for_each(|fit| self.record(fit, k, count, &mut path));
            }
            Ok(())
        };
        threads::fold(teams, teams.saturating_mul(self.cycles), work, drop)?;
        let path = path.into_inner().unwrap_or_else(PoisonError::into_inner);
        if !path.coef.iter().fold(true, |all, b| all & b.is_finite()) {
            return Err(Error::Overflow);
        }
        Ok(Path { lambdas, fold_weights: self.fold_weights, ..path })
    }

    fn record(&self, fit: &Descent, k: usize, count: usize, path: &mut Path) {
        if fit.fold != NO_FOLD {
            let deviance = fit.at.held_out;
            path.held_out[fit.fold as usize * count + k] = if deviance.is_nan() { f64::INFINITY } else { deviance };
            path.folds_converged[k] &= fit.converged;
            return;
        }
        for b in fit.point.chunks(fit.standard.width()) {
            let read = fit.standard.as_read(b);
            path.coef.push(if self.settings.intercept { read[0] + self.level } else { 0.0 });
            path.coef.extend(read.iter().zip(&self.units.scale).skip(1).map(|(b, scale)| b * scale));
        }
        path.deviance.push(2.0 * fit.at.loss.max(0.0) * fit.weight);
        path.converged.push(fit.converged);
        path.steps += fit.steps;
    }
}
