//! Generalised linear models.

mod barrier;
mod family;
mod firth;
mod irls;
mod link;
pub mod profile;
mod samples;
mod separation;
mod start;
pub(crate) mod tasks;
mod theta;
pub mod unit;
pub(crate) mod working;

pub use family::Family;
pub use irls::Status;
pub use link::Link;
pub use theta::Theta;

use crate::design::Scaling;
use crate::pass::Source;
use crate::pass::survey::{Survey, with_scaling};
use crate::qr::{Qr, Solution};
use crate::{Error, Result};
use irls::{Goal, Irls, Iterate};
use nalgebra::DVector;
use serde::{Deserialize, Serialize};
use tasks::{Response, ResponseReport, RoundedBinomial};
use working::Point;

/// Compiles `$body` once for each variant, with `$value` rebound to a closure that returns that variant.
/// Unlike a captured value, the closure's result is still a constant inside `vectorised!`.
macro_rules! specialise {
    ($value:ident, $type:ident, [$($plain:ident),*], [$($with_number:ident),*], $body:expr) => {
        match $value {
            $($type::$plain => { let $value = || $type::$plain; $body })*
            $($type::$with_number(number) => { let $value = move || $type::$with_number(number); $body })*
        }
    };
}
pub(crate) use specialise;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Model {
    pub family: Family,
    pub link: Link,
}

impl Model {
    /// Whether the log-likelihood is known to be concave in the coefficients.
    fn has_one_maximum(self) -> bool {
        self.family.is_canonical(self.link)
            || match self.family {
                Family::Binomial | Family::Bernoulli => self.link != Link::Cauchit,
                Family::Poisson => matches!(self.link, Link::Identity | Link::Sqrt),
                Family::Gamma | Family::NegativeBinomial(_) => self.link == Link::Log,
                Family::Tweedie(power) => self.link == Link::Log && power < 2.0,
                Family::Gaussian | Family::InverseGaussian => false,
            }
    }

    /// Whether float64 can hold the information and the deviance of responses of this size and total weight.
    fn can_hold(self, size: f64, weight: f64) -> bool {
        let eta = self.link.apply(size);
        if size == 0.0 || !eta.is_finite() || matches!(self.family, Family::Binomial | Family::Bernoulli) {
            return true;
        }
        let (information, unit) = (self.family.contribution(size, self.link.mean(eta)).fisher, self.link.unit(eta));
        let sizes = [information, information * unit * unit];
        sizes.iter().flat_map(|&size| [size, size * weight]).all(|size| size > 1e-290 && size.is_finite())
    }

    /// For a response, the direction (-1 or 1) in which an infinite predictor fits it exactly; else 0.
    pub(crate) fn escape(self) -> impl Fn(f64) -> f64 {
        let (at_zero, at_one) = (self.link.vanishes_towards(), f64::from(self.link.is_sigmoid()));
        move |y| at_zero * f64::from(y == 0.0) + at_one * f64::from(y == 1.0)
    }
}

#[derive(Clone)]
pub struct Options {
    /// With `estimate_theta`, the family's theta is where the search starts.
    pub model: Model,
    pub estimate_theta: bool,
    /// Whether the likelihood has no dispersion to estimate.
    pub known_dispersion: bool,
    pub firth: bool,
    pub start: Option<Vec<f64>>,
    pub most_iterations: usize,
}

pub struct GlmFit {
    pub solution: Solution,
    pub deviance: f64,
    pub null_deviance: f64,
    pub pearson: f64,
    pub log_likelihood: f64,
    /// Whether some binomial row has a count of successes or trials that is not whole.
    pub fractional: bool,
    pub iterations: usize,
    pub status: Status,
    /// Like [`Solution::null_space`], for the rows that are not separated. A coefficient with a nonzero
    /// entry in any of these has no finite estimate.
    pub divergent: Vec<Vec<f64>>,
    pub theta: Option<Theta>,
}

struct NullModel {
    intercept: Option<f64>,
    /// NaN if the null model has no valid means.
    deviance: f64,
}

/// Checks the response and sets up the iteration.
fn prepare(qr: Qr, model: Model, most_iterations: usize) -> Result<(Irls, ResponseReport)> {
    let report = read_response(qr.source, model.family)?;
    let mean = report.sums.response / report.sums.weights;
    let largest = report.range[1].max(-report.range[0]);
    let typical = [mean, largest].into_iter().find(|&size| size > 0.0).unwrap_or(1.0);
    if !model.can_hold(largest, report.sums.weights) {
        return Err(Error::ResponseRange);
    }
    let (coef, separated) = (vec![], vec![]);
    let point = Point {
        model,
        coef,
        remainder: 0.0,
        typical,
        barrier: 0.0,
        observed: false,
        cautious: false,
        separated,
        firth: None,
        towards: None,
        thinned: false,
    };
    Ok((
        Irls { qr, point, response_range: report.range, iterations: 0, most_iterations, has_passed_outliers: false },
        report,
    ))
}

fn read_response(source: Source, family: Family) -> Result<ResponseReport> {
    let null = source.layout.null();
    let report = ResponseReport::read(&source.under_null(&null).run(&Scaling::none(&null), &Response(family))?);
    report.first_invalid.map_or(Ok(report), |row| Err(Error::Response { row }))
}

/// The user's coefficients on the engine's columns.
fn scaled_coef(coef: &[f64], scaling: &Scaling) -> DVector<f64> {
    let at_centre: f64 = coef.iter().zip(&scaling.centre).map(|(b, centre)| b * centre).sum();
    let mut scaled =
        DVector::from_fn(coef.len(), |j, _| (coef[j] + if j == 0 { at_centre } else { 0.0 }) / scaling.scale[j]);
    scaling.origins.apply(scaled.as_mut_slice());
    scaled
}

/// Fits the intercept alone, or nothing but the offset. With it comes the last iterate, if one converged.
fn fit_null(full: &Irls, report: &ResponseReport) -> Result<(NullModel, Option<Iterate>)> {
    let (layout, link) = (full.qr.source.layout.null(), full.point.model.link);
    let qr = Qr::new(full.qr.source.under_null(&layout), Scaling::none(&layout))?;
    let mut irls = Irls { qr, point: Point { separated: vec![], ..full.point.clone() }, most_iterations: 100, ..*full };
    let intercept = link.apply(report.sums.response / report.sums.weights) - report.mean_offset;
    let mut null = NullModel { intercept: None, deviance: f64::NAN };
    let [low, high] = report.range;
    let has_offset = full.qr.source.local.table.offset.is_some();
    let is_perfect = irls.point.model.escape()(low) != 0.0 || !has_offset;
    if layout.intercept && low == high && is_perfect && (low == 0.0 || low == 1.0) {
        return Ok((NullModel { deviance: 0.0, ..null }, None));
    }
    let family = irls.point.model.family;
    if layout.intercept && !has_offset && family == Family::Binomial && !report.proportions {
        let successes = report.sums.response;
        let share = successes / report.sums.weights;
        let deviance = |y| family.contribution(y, Link::Identity.mean(share)).deviance;
        let deviance = successes * deviance(1.0) + (report.sums.weights - successes) * deviance(0.0);
        return Ok((NullModel { intercept: Some(intercept), deviance }, None));
    }
    let at = match irls.evaluate(start::constant(layout.width(), intercept), 0.0, true, f64::INFINITY)? {
        Ok(at) => at,
        Err(_) if !layout.intercept => return Ok((null, None)),
        Err(_) => match irls.start(None, &null) {
            Err(Error::NoFeasibleStart | Error::Overflow) => return Ok((null, None)),
            other => other?.0,
        },
    };
    let tolerance = 1e-13 * at.deviance().min(at.factor.totals.size);
    let (at, status) = irls.solve(at, Goal::Deviance(tolerance))?;
    (null.intercept, null.deviance) = (at.coef.get(0).copied(), without_noise(at.deviance() - at.decrement, &at));
    Ok((null, (status == Status::Converged && !irls.has_lost_column(&at)).then_some(at)))
}

/// Zero for a deviance that is only the rounding of a perfect fit.
fn without_noise(deviance: f64, at: &Iterate) -> f64 {
    let totals = at.factor.totals;
    if totals.pearson - at.decrement <= 1e-28 * totals.size { 0.0 } else { deviance.max(0.0) }
}

/// Fits the rows of `source`, none of which may have a missing value or a zero weight.
pub fn fit(source: Source, options: &Options) -> Result<GlmFit> {
    let p = source.layout.width();
    if source.count() == 0 {
        return Err(Error::NoRows);
    }
    if options.start.as_ref().is_some_and(|start| start.len() != p) {
        return Err(Error::Shape("start= must have one value for each coefficient"));
    }
    with_scaling(source, Survey { response: false, origins: true }, |scaling| fit_scaled(source, scaling, options))
}

fn fit_scaled(source: Source, scaling: Scaling, options: &Options) -> Result<GlmFit> {
    let qr = Qr::new(source, scaling)?;
    let (mut irls, mut report) = prepare(qr, options.model, options.most_iterations)?;
    let (mut null, at_null) = fit_null(&irls, &report)?;
    let given = options.start.as_ref().map(|start| scaled_coef(start, &irls.qr.scaling));
    let (at, mut dependences) = match at_null {
        // A long table whose model is the null one need not be read again.
        Some(at) if at.coef.len() == source.layout.width() && given.is_none() && !irls.qr.is_cheap() => (at, vec![]),
        _ => irls.start(given, &null)?,
    };
    let mut aliased = irls.qr.held.clone();
    irls.qr.knows_rank = true;
    irls.most_iterations = options.most_iterations.saturating_sub(irls.iterations);

    let mut theta = None;
    let (mut at, mut status) = match options.model.family {
        Family::NegativeBinomial(start) if options.estimate_theta => {
            let (at, status, found) = irls.solve_with_theta(at, start)?;
            theta = Some(found);
            report = read_response(source, irls.point.model.family)?;
            null = fit_null(&irls, &report)?.0;
            (at, status)
        }
        _ if options.firth => irls.solve_firth(at)?,
        _ if options.start.is_some() => irls.solve(at, Goal::Estimate)?,
        _ => irls.solve_twice(at)?,
    };
    if theta.is_none()
        && let Some((wider, better, fewer)) = irls.solve_with_freed_columns(&at)?
    {
        aliased = (0..aliased.len()).map(|j| fewer.iter().any(|dependence| dependence.column == j)).collect();
        (irls, at, status, dependences) = (wider, better, Status::Converged, fewer);
    }
    // The covariance is the inverse of the expected information at the estimate, and a perfect fit shows only there.
    if at.observed || status == Status::Converged && !options.firth && at.decrement > 1e-9 * at.factor.totals.pearson {
        let stepped = (status == Status::Converged).then(|| irls.estimate(&at));
        at = match stepped.map(|coef| irls.evaluate(coef, 0.0, false, f64::INFINITY)).transpose()? {
            Some(Ok(next)) => next,
            _ => irls.revisit(at.coef, false)?,
        };
        if at.relative_step() > 1e-5 {
            status = Status::NotConverged;
        }
    }

    let mut coef = if status == Status::Converged { irls.estimate(&at) } else { at.coef.clone() };
    let deviance = if status == Status::Converged { without_noise(at.deviance(), &at) } else { at.deviance().max(0.0) };
    let pearson = if deviance == 0.0 { 0.0 } else { at.factor.totals.pearson };
    let log_likelihood = if report.fractional {
        source.run(&irls.qr.scaling, &RoundedBinomial(irls.point_at(&coef)))?.sums[0]
    } else {
        irls.point.model.family.log_likelihood(&report.sums, deviance, options.known_dispersion)
    };
    let (mut divergent, scaling) = (vec![], &irls.qr.scaling);
    if !irls.point.separated.is_empty() {
        irls.approach_limit(&mut coef)?;
        let others = irls.factor_without(irls.point.separated.clone(), &aliased)?;
        let freed = others.dependences(scaling)?.into_iter().filter(|dependence| !aliased[dependence.column]);
        divergent = freed.map(|dependence| dependence.in_user_units(scaling)).collect();
    }
    let solution = Solution::new(at.factor, scaling, coef.as_slice(), &dependences, source.count())?;
    if status == Status::Converged {
        let df = (source.count() + dependences.len()).saturating_sub(coef.len());
        let estimated = if df > 0 { pearson / df as f64 } else { 0.0 };
        let dispersion = if options.known_dispersion { 1.0 } else { estimated };
        solution.check_range(scaling, coef.as_slice(), dispersion.sqrt())?;
    }
    Ok(GlmFit {
        solution,
        deviance,
        null_deviance: null.deviance,
        pearson,
        log_likelihood,
        fractional: report.fractional,
        iterations: irls.iterations.max(1),
        status,
        divergent,
        theta,
    })
}
