//! A generalised mixed model's rows given their linear predictors.

use super::generalised::CHUNK;
use crate::glm::{Family, Link, Model};
use crate::kernels::products::sum;
use crate::kernels::special::{Tabulated, lgamma};
use crate::runtime::simd::vectorised;
use crate::runtime::{threads, zeros};
use crate::{Error, Result};
use std::f64::consts::TAU;

/// A parameter of the response's distribution that is estimated with the others.
#[derive(Clone, Copy, PartialEq)]
pub enum Extra {
    None,
    /// The negative binomial's theta is this typical count over the parameter's squared `sinh`, so that counts
    /// with no overdispersion have an ordinary minimum at zero.
    Theta(f64),
    /// The logarithm of the Gamma's shape at unit weight.
    Shape,
}

pub struct Response {
    model: Model,
    pub extra: Extra,
    y: Vec<f64>,
    weights: Option<Vec<f64>>,
    bulk: f64,
}

/// What the linear predictors `eta` give each row. Derivatives are of the log-likelihood, by `eta`.
pub(super) struct Working {
    pub eta: Vec<f64>,
    pub scores: Vec<f64>,
    /// Minus the second derivative.
    pub weights: Vec<f64>,
    /// The derivative of `weights` if the link is canonical.
    bends: Vec<f64>,
    /// The sum of the rows' deviances; NaN if some mean is out of range.
    pub deviance: f64,
}

impl Working {
    pub fn new(len: usize) -> Self {
        Self { eta: zeros(len), scores: zeros(len), weights: zeros(len), bends: zeros(len), deviance: 0.0 }
    }
}

/// Writes the deviance, score, weight and bend of rows of unit weight.
#[inline(always)]
fn unit_rows(family: Family, link: Link, y: &[f64], eta: &[f64], [deviances, scores, weights, bends]: [&mut [f64]; 4]) {
    let outputs = deviances.iter_mut().zip(scores).zip(weights).zip(bends);
    for (((((deviance, score), weight), bend), &y), &eta) in outputs.zip(y).zip(eta) {
        let mean = link.mean(eta);
        let row = family.contribution(y, mean);
        (*deviance, *score, *weight, *bend) = (row.deviance, row.score, row.observed, row.observed * mean.bend);
    }
}

impl Response {
    pub fn new(mut model: Model, extra: Extra, y: Vec<f64>, weights: Option<Vec<f64>>) -> Result<Self> {
        if weights.as_ref().is_some_and(|weights| weights.len() != y.len()) {
            return Err(Error::Shape("the weights and the response differ in length"));
        }
        if model.family == Family::Binomial && y.iter().all(|&y| y == 0.0 || y == 1.0) {
            model.family = Family::Bernoulli;
        }
        let mean = if model.family == Family::Gamma { 0.0 } else { sum(&y) / y.len() as f64 };
        let bulk = (1.0 + mean * mean.ln_1p()) * weights.as_deref().map_or(y.len() as f64, sum);
        Ok(Self { model, extra, y, weights, bulk })
    }

    /// The size of the terms whose differences make the deviance, and so of its rounding.
    pub(super) fn bulk(&self, extra: f64) -> f64 {
        self.bulk * if self.extra == Extra::Shape { self.natural(extra) } else { 1.0 }
    }

    /// Whether some finite linear predictor has no valid mean.
    pub(super) fn has_edge(&self) -> bool {
        match self.model.link {
            Link::Log => matches!(self.model.family, Family::Binomial | Family::Bernoulli),
            link => !matches!(link, Link::Logit | Link::Probit | Link::Cloglog | Link::Cauchit),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.y.len()
    }

    /// Theta or the shape, for this value of the extra parameter.
    pub fn natural(&self, extra: f64) -> f64 {
        match self.extra {
            Extra::None => f64::NAN,
            Extra::Theta(typical) => typical / extra.sinh().powi(2).max(1e-20),
            Extra::Shape => extra.exp(),
        }
    }

    /// What minus twice the log-likelihood has besides the deviance, where that depends on the extra parameter.
    pub(super) fn constant(&self, extra: f64) -> f64 {
        let (value, weight) =
            (self.natural(extra), |row: usize| self.weights.as_ref().map_or(1.0, |weights| weights[row]));
        let terms: Vec<_> = match self.extra {
            Extra::None => return 0.0,
            Extra::Theta(_) => {
                let mut saturated = Tabulated::new(|y| Family::NegativeBinomial(value).saturated(y, 1.0));
                self.y.iter().enumerate().map(|(row, &y)| weight(row) * saturated.at(y)).collect()
            }
            Extra::Shape => {
                let far = |shape: f64| 0.5 * (shape / TAU).ln() - (1.0 - 1.0 / (30.0 * shape * shape)) / (12.0 * shape);
                let peak =
                    |shape: f64| if shape > 200.0 { far(shape) } else { shape * (shape.ln() - 1.0) - lgamma(shape) };
                match &self.weights {
                    None => vec![self.len() as f64 * peak(value)],
                    Some(weights) => weights.iter().map(|weight| peak(value * weight)).collect(),
                }
            }
        };
        -2.0 * sum(&terms)
    }

    /// Writes the deviance, score, weight and bend of the rows from `first` on.
    pub(super) fn rows(&self, extra: f64, first: usize, eta: &[f64], mut out: [&mut [f64]; 4]) {
        let (Model { mut family, link }, y) = (self.model, &self.y[first..]);
        if let Extra::Theta(_) = self.extra {
            family = Family::NegativeBinomial(self.natural(extra));
        }
        // The usual pairs get a vectorised loop each.
        macro_rules! specialised {
            ($($pattern:pat => $family:expr, $link:ident;)*) => {
                match (family, link) {
                    $(($pattern, Link::$link) => vectorised!(unit_rows($family, Link::$link, y, eta, out.each_mut().map(|o| &mut **o))),)*
                    _ => unit_rows(family, link, y, eta, out.each_mut().map(|o| &mut **o)),
                }
            };
        }
        specialised! {
            Family::Bernoulli => Family::Bernoulli, Logit;
            Family::Bernoulli => Family::Bernoulli, Probit;
            Family::Binomial => Family::Binomial, Logit;
            Family::Poisson => Family::Poisson, Log;
            Family::Gamma => Family::Gamma, Log;
            Family::NegativeBinomial(theta) => Family::NegativeBinomial(theta), Log;
        }
        let shape = if self.extra == Extra::Shape { self.natural(extra) } else { 1.0 };
        for out in out {
            match &self.weights {
                Some(weights) => out.iter_mut().zip(&weights[first..]).for_each(|(out, w)| *out *= shape * w),
                None if shape != 1.0 => out.iter_mut().for_each(|out| *out *= shape),
                None => {}
            }
        }
    }

    /// Fills `out`, where `predict(first, eta)` writes the linear predictors of the rows from `first` on.
    pub(super) fn evaluate(
        &self,
        extra: f64,
        out: &mut Working,
        predict: impl Fn(usize, &mut [f64]) + Sync,
    ) -> Result<()> {
        const RUN: usize = 512;
        let mut totals = vec![0.0; self.len().div_ceil(CHUNK)];
        let [eta, scores, weights, bends] =
            [&mut out.eta, &mut out.scores, &mut out.weights, &mut out.bends].map(|v| v.chunks_mut(CHUNK));
        let parts = eta.zip(scores).zip(weights).zip(bends).zip(&mut totals);
        threads::for_each(parts, 30 * self.len(), |chunk, ((((eta, scores), weights), bends), total)| {
            let mut deviances = [0.0; RUN];
            for start in (0..eta.len()).step_by(RUN) {
                let (first, run) = (chunk * CHUNK + start, start..eta.len().min(start + RUN));
                predict(first, &mut eta[run.clone()]);
                let deviances = &mut deviances[..run.len()];
                let out = [&mut *deviances, &mut scores[start..], &mut weights[start..], &mut bends[start..]]
                    .map(|o| &mut o[..run.len()]);
                self.rows(extra, first, &eta[run], out);
                *total += sum(deviances);
            }
        })?;
        out.deviance = sum(&totals);
        Ok(())
    }

    /// The derivative of each row's weight by its linear predictor.
    pub(super) fn bends(&self, extra: f64, rows: &Working) -> Result<Vec<f64>> {
        let Model { family, link } = self.model;
        if family.is_canonical(link) {
            return Ok(rows.bends.clone());
        }
        let step = |eta: f64| 2e-5 * link.unit(eta);
        let (mut moved, mut bends) = (Working::new(self.len()), zeros::<f64>(self.len()));
        for side in [1.0, -1.0] {
            self.evaluate(extra, &mut moved, |first, out| {
                out.iter_mut().zip(&rows.eta[first..]).for_each(|(out, &eta)| *out = eta + side * step(eta));
            })?;
            let parts = bends.iter_mut().zip(&moved.weights).zip(&rows.eta);
            parts.for_each(|((bend, weight), &eta)| *bend += 0.5 * side * weight / step(eta));
        }
        Ok(bends)
    }
}
