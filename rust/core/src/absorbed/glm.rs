//! Newton's method for a generalised linear model with absorbed effects. Each step is a least-squares sweep.
//!
//! Where the likelihood has no maximum, the steps come to move some rows towards their own responses and leave all
//! the others alone. Such a step is itself the proof that those rows are separated, whatever mix of columns and
//! levels it is made of.
//!
//! The steps are taken with far variables measured from nearby origins, since the rounding of a timestamp's products
//! would hide that proof.

use super::keys::Keys;
use super::sorted::Sorted;
use super::swept::Working;
use super::system::{System, parts};
use super::triangle::{Sweeper, Triangle, tolerance};
use crate::design::{Layout, Rows, Scaling};
use crate::glm::Model;
use crate::glm::unit::contributions;
use crate::glm::{Family, Link};
use crate::kernels::panel::TILE;
use crate::kernels::products::{axpy, lane_sum, sum};
use crate::pass::Source;
use crate::pass::survey::{Survey, with_scaling};
use crate::rowwise::Centred;
use crate::runtime::simd::vectorised;
use crate::runtime::{ensure_memory, threads, zeros};
use crate::{Error, Result};
use nalgebra::DVector;

const PART: usize = 1 << 12;
/// A step proves separation if it moves no row the wrong way by more than this.
const HARMLESS: f64 = 1e-7;
/// The rows that it then moves by more than this are separated.
const ESCAPING: f64 = 1e-3;
/// So many such steps stand for infinity.
const FAR: f64 = 20.0;

pub struct GlmFit {
    /// At the expected information.
    pub triangle: Triangle,
    /// For the centred columns.
    pub coef: Vec<f64>,
    pub effects: Vec<f64>,
    /// Each row's linear predictor, offset included.
    pub eta: Vec<f64>,
    pub iterations: usize,
    pub converged: bool,
    /// The places of rows that are separated. If there are any, the fit is to be made again without them.
    pub separated: Vec<usize>,
}

/// The likelihood's quadratic approximation at some predictors.
struct Quadratic {
    eta: Vec<f64>,
    weights: Vec<f64>,
    /// The score over the weight.
    residuals: Vec<f64>,
    deviance: f64,
}

struct Likelihood {
    model: Model,
    y: Vec<f64>,
    /// Empty where they are all one.
    prior: Vec<f64>,
    /// The size of a change in the predictor that changes a typical mean by about itself.
    unit: f64,
    /// A typical row's information. No weight is allowed to vanish beside it.
    information: f64,
}

impl Likelihood {
    /// Sets `at` to the point `from + length * step`. With `newton`, the weights are the observed information, in
    /// the rows where that is positive.
    fn evaluate(&self, at: &mut Quadratic, from: &[f64], (length, step): (f64, &[f64]), newton: bool) -> Result<()> {
        let mut deviances = vec![0.0; self.y.len().div_ceil(PART)];
        let outs = at.eta.chunks_mut(PART).zip(at.weights.chunks_mut(PART)).zip(at.residuals.chunks_mut(PART));
        let parts = outs.zip(&mut deviances);
        threads::for_each(parts, 30 * self.y.len(), |part, (((eta, weights), residuals), total)| {
            let (mut all, ones) = ([[0.0; TILE]; 4], [1.0; TILE]);
            let tiles = eta.chunks_mut(TILE).zip(weights.chunks_mut(TILE)).zip(residuals.chunks_mut(TILE));
            for (first, ((eta, weights), residuals)) in (part * PART..).step_by(TILE).zip(tiles) {
                let (len, rows) = (eta.len(), first..first + eta.len());
                let prior = self.prior.get(rows.clone()).unwrap_or(&ones[..len]);
                eta.copy_from_slice(&from[rows.clone()]);
                vectorised!(axpy(eta, length, &step[rows]));
                contributions(self.model, eta, &self.y[first..], &mut all);
                let [deviance, score, fisher, observed] = all.each_ref().map(|column| &column[..len]);
                vectorised! {
                    for i in 0..len {
                        let weight = if newton & (observed[i] > 1e-8 * fisher[i]) { observed[i] } else { fisher[i] };
                        let weight = if weight < 1e-40 * self.information { 1e-40 * self.information } else { weight };
                        (weights[i], residuals[i]) = (weight * prior[i], score[i] / weight);
                    }
                    // A weight that is not finite makes the point invalid too.
                    *total += lane_sum([prior, deviance, weights], |[prior, deviance, weight]| prior * deviance + 0.0 * weight);
                }
            }
        })?;
        at.deviance = deviances.iter().sum();
        Ok(())
    }

    /// A step's size, beside one that changes the mean by about itself.
    #[inline(always)]
    fn size(&self, eta: f64, step: f64) -> f64 {
        (step / self.model.link.unit(eta).abs().max(1e-3 * self.unit)).abs()
    }

    /// How far a step moves any row, and any row other than towards an end of the range that its response is at.
    fn reach(&self, eta: &[f64], step: &[f64]) -> Result<(f64, f64)> {
        // Sizes are in the order of their bits, whose maxima vectorise, and NaN is the largest.
        let (escape, mut most) = (self.model.escape(), (0u64, 0u64));
        let part = |part: usize| {
            let rows = eta[part * PART..].iter().zip(&step[part * PART..]).zip(&self.y[part * PART..]).take(PART);
            Ok(vectorised!(rows.fold((0u64, 0u64), |(reach, harm), ((&eta, &step), &y)| {
                let size = self.size(eta, step).to_bits();
                (reach.max(size), harm.max(if step * escape(y) > 0.0 { 0 } else { size }))
            })))
        };
        threads::fold(eta.len().div_ceil(PART), 8 * eta.len(), part, |own| {
            most = (most.0.max(own.0), most.1.max(own.1))
        })?;
        Ok((f64::from_bits(most.0), f64::from_bits(most.1)))
    }
}

impl Quadratic {
    fn working(&self) -> Working<'_> {
        Working { weights: Some(&self.weights), response: Some(&self.residuals) }
    }

    /// For counts under the log link, moves each level of the first factor to its own maximum, where its means add up
    /// to its counts. Newton's steps would take a level with few counts there one unit at a time.
    fn balance(&mut self, system: &System, mut effects: &mut [f64]) -> Result<()> {
        let (width, count) = (system.shapes[0].width(), parts(system.len(), 0));
        let mut falls = vec![0.0; count];
        let mut rest = [&mut self.eta, &mut self.weights, &mut self.residuals].map(|column| &mut column[..]);
        let parts = falls.iter_mut().enumerate().map(|(part, fall)| {
            let levels = System::part(&system.starts, part, count);
            let (starts, effects) = (
                &system.starts[levels.start..=levels.end],
                effects.split_off_mut(..levels.len() * width).unwrap_or_default(),
            );
            let len = (starts[levels.len()] - starts[0]) as usize;
            (starts, rest.each_mut().map(|rest| rest.split_off_mut(..len).unwrap_or_default()), effects, fall)
        });
        threads::for_each(parts, 6 * system.len(), |_, (starts, [eta, weights, residuals], effects, fall)| {
            for (ends, effect) in starts.windows(2).zip(effects.iter_mut().step_by(width)) {
                let rows = (ends[0] - starts[0]) as usize..(ends[1] - starts[0]) as usize;
                let (weights, residuals) = (&mut weights[rows.clone()], &mut residuals[rows.clone()]);
                let (means, excess) =
                    weights.iter().zip(&*residuals).fold((0.0, 0.0), |sums, (w, r)| (sums.0 + w, sums.1 + w * r));
                let gain = excess / means;
                if gain.abs() > 1e-3 && gain > -0.999 {
                    let (shift, ratio) = (gain.ln_1p(), 1.0 + gain);
                    eta[rows].iter_mut().for_each(|eta| *eta += shift);
                    weights.iter_mut().for_each(|weight| *weight *= ratio);
                    residuals.iter_mut().for_each(|residual| *residual = (*residual - gain) * ratio.recip());
                    (*effect, *fall) = (*effect + shift, *fall + 2.0 * means * (ratio * shift - gain));
                }
            }
        })?;
        self.deviance -= sum(&falls);
        Ok(())
    }
}

/// Fits a table's rows, which must be those of `system`, from the linear predictors `start` if there are any.
pub fn fit(
    (layout, rows): (&Layout, Rows),
    (keys, system): (Keys, &mut System),
    model: Model,
    start: Option<&[f64]>,
    most_iterations: usize,
) -> Result<GlmFit> {
    if keys.shapes.is_empty() {
        return Err(Error::Shape("there is no factor to absorb"));
    }
    let sorted = Sorted::new(rows, keys, system)?;
    let ([table, own], slots) = (sorted.tables([rows.table, keys.table]), &sorted.slots);
    let start = start.map(|start| {
        let mut moved = zeros(slots.len());
        slots.iter().zip(start).for_each(|(&slot, &eta)| moved[slot as usize] = eta);
        moved
    });
    system.is_sorted = true;
    let fit =
        fit_sorted((layout, table.rows(None)), (Keys { table: &own, ..keys }, system), model, start, most_iterations);
    system.is_sorted = false;
    let (fit, mut eta) = (fit?, zeros(slots.len()));
    threads::for_each(eta.chunks_mut(PART).zip(slots.chunks(PART)), 8 * slots.len(), |_, (eta, slots)| {
        eta.iter_mut().zip(slots).for_each(|(eta, &slot)| *eta = fit.eta[slot as usize]);
    })?;
    let is_separated = |row: &usize| fit.separated.binary_search(&(slots[*row] as usize)).is_ok();
    let separated = (0..if fit.separated.is_empty() { 0 } else { slots.len() }).filter(is_separated).collect();
    Ok(GlmFit { eta, separated, ..fit })
}

fn fit_sorted(
    (layout, rows): (&Layout, Rows),
    (keys, system): (Keys, &mut System),
    model: Model,
    start: Option<Vec<f64>>,
    most_iterations: usize,
) -> Result<GlmFit> {
    ensure_memory(12 * rows.count())?;
    let (table, link) = (rows.table, model.link);
    let (y, prior) = (rows.read(table.response, 0.0), table.weights.map_or(vec![], |w| rows.read(Some(w), 1.0)));
    let mean = sum(&y) / y.len() as f64;
    let typical =
        [mean, y.iter().fold(0.0, |most, y| y.abs().max(most))].into_iter().find(|&size| size > 0.0).unwrap_or(1.0);
    let middle = link.apply(if link.is_sigmoid() { 0.5 } else { typical });
    let information = model.family.contribution(typical, link.mean(middle)).fisher;
    let start = match start {
        Some(start) => start,
        None => {
            // A binomial's weights are trials, but any others are in arbitrary units.
            let near =
                |k: usize| link.apply(model.family.start(y[k], prior.get(k).map_or(1.0, |w| w.max(1.0)), typical));
            let mut eta = zeros(y.len());
            threads::for_each(eta.chunks_mut(PART), 20 * y.len(), |part, out| {
                vectorised!(
                    (part * PART..)
                        .zip(out)
                        .for_each(|(k, out)| *out = Some(near(k)).filter(|eta| eta.is_finite()).unwrap_or(middle))
                );
            })?;
            eta
        }
    };
    let likelihood = Likelihood { model, y, prior, unit: link.unit(middle).abs(), information };
    let system = std::cell::RefCell::new(system);
    with_scaling(Source::new(layout, rows, None), Survey { response: false, origins: true }, |scaling| {
        iterate((layout, rows), (keys, &mut system.borrow_mut()), scaling, &likelihood, &start, most_iterations)
    })
}

fn iterate(
    (layout, rows): (&Layout, Rows),
    (keys, system): (Keys, &mut System),
    scaling: Scaling,
    likelihood: &Likelihood,
    start: &[f64],
    most_iterations: usize,
) -> Result<GlmFit> {
    let (n, p, model, finest) = (rows.count(), layout.width(), likelihood.model, tolerance(rows));
    let (scale, mut sweeper) = (scaling.scale.clone(), Sweeper::new(layout, rows, keys, scaling)?);
    let mut centred = Centred::new(layout, Some(&sweeper.swept.scaling.centre))?;
    centred.scaling.origins = sweeper.swept.scaling.origins.clone();
    let (mut coef, mut effects) = (DVector::zeros(p), zeros(keys.effects()));
    let mut at = Quadratic { eta: zeros(n), weights: zeros(n), residuals: zeros(n), deviance: 0.0 };
    let (mut from, mut step) = (zeros(n), zeros(n));
    likelihood.evaluate(&mut at, start, (0.0, &step), false)?;
    if !at.deviance.is_finite() {
        return Err(Error::NoFeasibleStart);
    }
    // The part of the starting predictors that no coefficients give. The first full step sheds it.
    let mut outside = rows.read(rows.table.offset, 0.0);
    outside.iter_mut().zip(start).for_each(|(offset, eta)| *offset = eta - *offset);
    let (mut iterations, mut converged, mut separated, mut aim, mut newton) = (0, false, vec![], 1e-4, false);
    while iterations < most_iterations && !converged {
        iterations += 1;
        axpy(&mut at.residuals, 1.0, &outside);
        let is_accurate = sweeper.factor(system, at.working(), aim)?;
        let (remainder, moves) = sweeper.combine(sweeper.remainders.column(sweeper.held.len() - 1).as_slice());
        let change = DVector::from_fn(p, |j, _| -remainder[j] * scale[j]);
        centred.multiply(rows, change.as_slice(), &mut step)?;
        keys.add_effects(rows, &moves, &mut step)?;
        axpy(&mut step, -1.0, &outside);

        let (reach, harm) = likelihood.reach(&at.eta, &step)?;
        if outside.is_empty() && harm <= HARMLESS && reach > 10.0 * ESCAPING {
            separated = (0..n).filter(|&k| likelihood.size(at.eta[k], step[k]) > ESCAPING).collect();
            coef.axpy(FAR, &change, 1.0);
            break;
        }
        converged = is_accurate && outside.is_empty() && aim == finest && reach <= 100.0 * finest.max(1e-11);
        let has_expected_weights = !newton || model.family.is_canonical(model.link);
        newton = !converged && outside.is_empty();

        let slack = 1e-12 * (at.deviance.abs() + (sweeper.root_weight * likelihood.unit).powi(2));
        let (most, mut length) = (if outside.is_empty() { at.deviance + slack } else { f64::MAX }, 2.0);
        std::mem::swap(&mut from, &mut at.eta);
        loop {
            length /= 2.0;
            likelihood.evaluate(&mut at, &from, (length, &step), newton)?;
            if at.deviance <= most || length < 1e-12 {
                break;
            }
        }
        if length < 1e-12 {
            (at.eta, converged) = (from, false);
            break;
        }
        coef.axpy(length, &change, 1.0);
        axpy(&mut effects, length, &moves);
        outside.truncate(if length == 1.0 { 0 } else { n });
        outside.iter_mut().for_each(|value| *value *= 1.0 - length);
        if (model.family, model.link) == (Family::Poisson, Link::Log) && outside.is_empty() && keys.shapes[0].intercept
        {
            at.balance(system, &mut effects)?;
        }
        // Newton's next step is about the square of this one, and need be no more accurate than the one after it.
        aim = (1e-2 * reach.powi(4)).clamp(finest, aim);
        if harm < 1e-3 * reach {
            aim = finest;
        }
        if converged && !has_expected_weights {
            converged = sweeper.factor(system, at.working(), finest)?;
        }
    }
    let first = p + 1 - sweeper.held.len();
    if !centred.scaling.origins.is_empty() {
        if !separated.is_empty() {
            // The separated rows' weights have all but vanished, and the rank would fall with them.
            at.weights.iter_mut().enumerate().for_each(|(k, w)| *w = likelihood.prior.get(k).copied().unwrap_or(1.0));
            sweeper.factor(system, at.working(), finest)?;
        }
        coef.iter_mut().zip(&scale).for_each(|(b, scale)| *b /= scale);
        centred.scaling.origins.restore(coef.as_mut_slice());
        coef.iter_mut().zip(&scale).for_each(|(b, scale)| *b *= scale);
        keys.add_constant(&mut effects, if first == 1 { coef[0] } else { 0.0 });
    }
    let (triangle, coef) = (sweeper.finish(system)?, coef.as_slice()[first..].to_vec());
    Ok(GlmFit { triangle, coef, effects, eta: at.eta, iterations, converged, separated })
}
