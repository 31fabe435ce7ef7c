//! Paths from the columns themselves: for more columns than rows, huge factors, sparse input and several classes.
//!
//! A step involves only a working set: the columns whose gradient has come near their penalty. The gradient of all
//! the others is still checked after it, so the screening cannot change the answer.

use super::active_set::ActiveSet;
use super::cholesky::{add_multiple, dot};
use super::columns::{Columns, Sparse};
use super::descent::{Descent, Evaluation, Outline, PROMISED, Problem, Team, accuracy};
use super::edges::Edges;
use super::folds::{NO_FOLD, without_each};
use super::penalty::Standard;
use super::response::{Observed, Responses, SUMS, TOTALS, evaluation, one_sided, starting_intercept};
use super::{Path, Settings, conjugate};
use crate::design::{Layout, Rows};
use crate::glm::{Family, Link, Model};
use crate::kernels::panel::LANES;
use crate::kernels::products::{axpy, inner_products, sum};
use crate::runtime::simd::vectorised;
use crate::runtime::{ensure_memory, threads, zeros};
use crate::{Error, Result};

/// A column whose gradient is within this share of its penalty may be tied with those in the fit.
const NEARLY: f64 = 1.0 - 1e-7;

#[derive(Clone, Copy)]
pub enum Loss {
    Glm(Model),
    /// The response counts from zero through this many classes, each with a linear predictor.
    Multinomial(usize),
}

impl Loss {
    fn is_linear(self) -> bool {
        matches!(self, Self::Glm(Model { family: Family::Gaussian, link: Link::Identity }))
    }
}

/// `folds` has each row's fold, or is empty.
pub fn fit(
    layout: &Layout,
    rows: Rows,
    sparse: Sparse,
    folds: &[u32],
    loss: Loss,
    settings: &Settings,
) -> Result<Path> {
    let (n, parts) = (rows.count(), settings.folds.max(1));
    if n == 0 {
        return Err(Error::NoRows);
    }
    let (family, predictors) = match loss {
        Loss::Glm(model) => (model.family, 1),
        Loss::Multinomial(classes) => (Family::Gaussian, classes),
    };
    let mut responses = Responses::read(rows, family)?;
    let has_folds = folds.len() == n * usize::from(settings.folds > 0) && folds.iter().all(|&k| (k as usize) < parts);
    let has_classes = predictors == 1 || responses.y.iter().all(|&y| y >= 0.0 && (y as usize) < predictors);
    let width = layout.width() + sparse.starts.len().saturating_sub(1);
    if !(has_folds && has_classes && layout.intercept && settings.factors.len() == width) {
        return Err(Error::Shape("the penalty, the folds or the classes do not match the model"));
    }
    ensure_memory((8 * n + 20 * width).saturating_mul(predictors).saturating_mul(threads::count().min(parts)))?;
    let mut level = 0.0;
    if loss.is_linear() {
        let Responses { y, offset, weights } = &mut responses;
        y.iter_mut().zip(offset).for_each(|(y, offset)| *y -= std::mem::take(offset));
        level = if settings.intercept {
            y[0] + y.iter().zip(&*weights).map(|(v, w)| w * (v - y[0])).sum::<f64>() / sum(weights)
        } else {
            0.0
        };
        y.iter_mut().for_each(|y| *y -= level);
    }
    let (columns, moments) = Columns::new(layout, rows, sparse, &responses.weights, settings.l1_ratio > 0.0)?;
    let totals: Vec<_> = responses.totals(folds, parts).chunks(TOTALS).map(<[f64]>::to_vec).collect();
    let fold_weights = totals[..settings.folds].iter().map(|totals| totals[0]).collect();
    let totals = without_each(&totals);

    let team = |number: usize| {
        let (fold, totals) = number.checked_sub(1).map_or((NO_FOLD, &totals[parts]), |k| (k as u32, &totals[k]));
        let (mut fitted, mut held_out) = (responses.weights.clone(), zeros(n));
        (0..folds.len()).filter(|&i| folds[i] == fold).for_each(|i| held_out[i] = std::mem::take(&mut fitted[i]));
        let own = if fold == NO_FOLD { moments.clone() } else { columns.moments(&fitted, |_| true)? };
        let weight = own[0][0];
        let standard = Standard::new(own.iter().map(|sums| sums.map(|sum| sum / weight)), &columns.units, settings);
        let intercepts = match loss {
            _ if loss.is_linear() || !settings.intercept => vec![0.0; predictors],
            Loss::Glm(model) => vec![starting_intercept(model, totals, fold)?],
            Loss::Multinomial(classes) => {
                let mut counts = vec![0.0; classes];
                responses.y.iter().zip(&fitted).for_each(|(&y, weight)| counts[y as usize] += weight);
                if counts.contains(&0.0) {
                    return Err(one_sided(fold));
                }
                counts.iter().map(|count| (count / weight).ln()).collect()
            }
        };
        let mut fit = Descent::new(fold, standard, weight, accuracy(columns.values(), fold), &intercepts);
        fit.forecasts = !loss.is_linear();
        let edges = match loss {
            Loss::Glm(model) => Edges::new(model, &responses.y, totals[1] / totals[0]),
            Loss::Multinomial(_) => None,
        };
        // The lasso of least squares never forms or factors its Hessian again, so it can afford a larger one.
        let most = match (predictors, loss.is_linear() && settings.l1_ratio == 1.0 && columns.is_dense()) {
            (1, true) => 3000.min((1 << 24) / n),
            (1, false) if edges.is_some() => 400.min((1 << 24) / n),
            (1, false) => 400.min((1 << 20) / n),
            _ => 0,
        };
        let exact = Some(Exact { most, ..Exact::default() });
        let working = vec![false; width * predictors];
        let problem = Wide { columns: &columns, responses: &responses, loss, fitted, held_out, working, exact, edges };
        Ok(Team { problem, fits: vec![fit] })
    };
    let cycles = columns.values().saturating_mul(100);
    Outline { settings, units: &columns.units, rows: n, level, fold_weights, cycles }.follow(settings.folds + 1, team)
}

/// The Hessian of a working set that is small enough to have one.
#[derive(Default)]
struct Exact {
    most: usize,
    members: Vec<usize>,
    /// The roots of the rows' shares of the Hessian, and each member's standardised column times those.
    roots: Vec<f64>,
    weighted: Vec<Vec<f64>>,
    solver: ActiveSet,
}

impl Exact {
    /// The Hessian's rows for the members that it lacks.
    fn rows(&mut self, columns: &Columns, standard: &Standard) -> Result<Vec<Vec<f64>>> {
        let (n, known, size) = (self.roots.len(), self.weighted.len(), self.members.len());
        for &j in &self.members[known..] {
            let mut x = vec![0.0; n.next_multiple_of(LANES)];
            columns.column(j, &mut x[..n]);
            let (mean, inverse) = (standard.mean[j], standard.inverse[j]);
            vectorised!(x.iter_mut().zip(&self.roots).for_each(|(x, root)| *x = (*x - mean) * inverse * root));
            self.weighted.push(x);
        }
        const TOGETHER: usize = 48;
        let all: Vec<_> = self.weighted.iter().map(Vec::as_slice).collect();
        let mut rows = vec![vec![0.0; size]; size - known];
        let work = |group: usize| {
            let (first, from) = (group * TOGETHER, known.max(group * TOGETHER));
            let some = &all[first..size.min(first + TOGETHER)];
            let mut products = vec![0.0; some.len() * (size - from)];
            inner_products(some, &all[from..], &mut products, &mut std::iter::empty());
            Ok((first, from, products))
        };
        if size > known {
            threads::fold(size.div_ceil(TOGETHER), n * size * (size - known) / 4, work, |(first, from, products)| {
                for (j, products) in (from..).zip(products.chunks(TOGETHER.min(size - first))) {
                    for (i, &product) in (first..).zip(products) {
                        rows[j - known][i] = product;
                        if i >= known {
                            rows[i - known][j] = product;
                        }
                    }
                }
            })?;
        }
        Ok(rows)
    }
}

struct Wide<'a> {
    columns: &'a Columns<'a>,
    responses: &'a Responses,
    loss: Loss,
    fitted: Vec<f64>,
    held_out: Vec<f64>,
    /// Which coefficients are in the working set.
    working: Vec<bool>,
    exact: Option<Exact>,
    edges: Option<Edges>,
}

impl Wide<'_> {
    /// Each linear predictor's rows, without the offset.
    fn multiply(&self, standard: &Standard, b: &[f64]) -> Result<Vec<f64>> {
        let n = self.fitted.len();
        let mut out = zeros(n * (b.len() / standard.width()));
        for (b, out) in b.chunks(standard.width()).zip(out.chunks_mut(n)) {
            self.columns.multiply(&standard.as_read(b), out)?;
        }
        Ok(out)
    }

    /// The coefficients outside the working set whose gradient is at least `share` of their penalty, by that ratio.
    fn candidates(&self, fit: &Descent, gradient: &[f64], share: f64) -> Vec<(usize, f64)> {
        let (l1, inverse) = (&fit.penalty.l1, &fit.standard.inverse);
        let near = (0..l1.len()).filter(|&j| gradient[j].abs() >= share * l1[j] && !self.working[j]);
        let ratio = |j: usize| if l1[j] > 0.0 { gradient[j].abs() / l1[j] } else { f64::INFINITY };
        near.filter(|j| inverse[j % inverse.len()] > 0.0).map(|j| (j, ratio(j))).collect()
    }

    fn exact_step(&mut self, fit: &mut Descent, mut exact: Exact, new: &[usize]) -> Result<Vec<f64>> {
        let [first, second] = &fit.at.rows;
        let cost = if self.loss.is_linear() { usize::MAX } else { 1 + exact.members.len() / 100 };
        let is_fresh =
            exact.roots.is_empty() || self.edges.is_some() || (!self.loss.is_linear() && fit.wants_hessian(cost));
        if is_fresh {
            exact.roots = second.iter().map(|second| (second.max(0.0) / fit.weight).sqrt()).collect();
            exact.weighted.clear();
        }
        exact.members.extend(new);
        let rows = exact.rows(self.columns, &fit.standard)?;
        let (point, gradient) = fit.anchor();
        let [point, mut gradient] =
            [point, gradient].map(|all| exact.members.iter().map(|&j| all[j]).collect::<Vec<_>>());
        if fit.at.screened {
            let (mut x, total) = (vec![0.0; first.len()], sum(first));
            for (&j, slope) in new.iter().zip(&mut gradient[point.len() - new.len()..]) {
                self.columns.column(j, &mut x);
                let found = (dot(&x, first) - fit.standard.mean[j] * total) * fit.standard.inverse[j] / fit.weight;
                *slope += found - fit.at.gradient[j];
            }
        }
        if is_fresh {
            exact.solver.replace_hessian(rows);
            fit.has_new_hessian();
        } else {
            exact.solver.widen(rows);
        }
        let solved = exact.solver.solve(&point, &gradient, &fit.penalty.of(&exact.members), fit.tolerance() / 4.0)?;
        let mut trial = vec![0.0; fit.point.len()];
        exact.members.iter().zip(solved).for_each(|(&j, b)| trial[j] = b);
        self.exact = Some(exact);
        Ok(trial)
    }

    fn conjugate_step(&self, fit: &Descent) -> Result<Vec<f64>> {
        let (n, standard, second) = (self.fitted.len(), &fit.standard, &fit.at.rows[1]);
        let (width, has_classes) = (standard.width(), matches!(self.loss, Loss::Multinomial(_)));
        let mut diagonal = vec![];
        for (second, working) in second.chunks(n).zip(self.working.chunks(width)) {
            let variances = || second.iter().zip(&self.fitted).map(|(chance, w)| w * chance * (1.0 - chance)).collect();
            let own: Option<Vec<_>> = has_classes.then(variances);
            let sums = self.columns.moments(own.as_deref().unwrap_or(second), |j| working[j])?;
            diagonal.extend((0..width).map(|j| {
                let (mean, [first, squares]) = (standard.mean[j], sums[j]);
                let found = (squares - mean * (2.0 * first - mean * sums[0][0])) * standard.inverse[j].powi(2);
                if working[j] { found.max(1e-12 * sums[0][0]) / fit.weight } else { 0.0 }
            }));
        }
        let product = |direction: &[f64]| {
            let mut moved = self.multiply(standard, direction)?;
            // For classes, `second` holds the chances, and a row's Hessian is diag(chances) less their outer product.
            vectorised!(moved.iter_mut().zip(second).for_each(|(moved, second)| *moved *= second));
            if has_classes {
                let mut mean = vec![0.0; n];
                moved.chunks(n).for_each(|moved| add_multiple(&mut mean, 1.0, moved));
                for (moved, chances) in moved.chunks_mut(n).zip(second.chunks(n)) {
                    let rows = moved.iter_mut().zip(chances).zip(mean.iter().zip(&self.fitted));
                    rows.for_each(|((moved, chance), (mean, weight))| *moved = weight * (*moved - chance * mean));
                }
            }
            let mut change = Vec::with_capacity(direction.len());
            for (moved, working) in moved.chunks(n).zip(self.working.chunks(width)) {
                let mut products = self.columns.products(moved, |j| working[j], None)?;
                standard.standardise(&mut products, 1.0 / fit.weight);
                change.extend(products);
            }
            Ok(change)
        };
        let (point, gradient) = fit.anchor();
        // Far from the minimum, a GLM's quadratic is not worth solving closely.
        let enough = fit.penalty.violation(point, gradient) * if self.loss.is_linear() { 1e-4 } else { 1e-3 };
        conjugate::solve(
            product,
            &diagonal,
            &fit.penalty,
            (point.to_vec(), gradient.to_vec()),
            enough.max(fit.tolerance() / 2.0),
        )
    }
}

impl Problem for Wide<'_> {
    fn step(&mut self, fits: &mut [Descent]) -> Result<()> {
        let fit = &mut fits[0];
        // As lambda falls, the gradients of some columns rise to meet it.
        let share = if fit.steps == 0 { (fit.lambdas[0] / fit.lambdas[1]).max(0.9).sqrt() } else { 1.0 };
        let share = NEARLY * share.min(1.0);
        if let Some(exact) = self.exact.take() {
            let mut new = self.candidates(fit, &fit.at.gradient, share);
            new.sort_by(|a, b| b.1.total_cmp(&a.1));
            // After a long fall in lambda, most of those that want to enter will not once the best have.
            let least = new.get(exact.members.len().max(32)).map_or(0.0, |last| NEARLY * last.1);
            let new: Vec<_> = new.iter().filter(|(_, ratio)| *ratio >= least).map(|&(j, _)| j).collect();
            if exact.members.len() + new.len() <= exact.most {
                new.iter().for_each(|&j| self.working[j] = true);
                let trial = self.exact_step(fit, exact, &new)?;
                fit.propose(trial);
                return Ok(());
            }
            fit.forecasts = true;
        }
        let (point, gradient) = fit.anchor();
        self.working = point.iter().zip(&fit.point).map(|(&next, &now)| next != 0.0 || now != 0.0).collect();
        self.candidates(fit, gradient, share).into_iter().for_each(|(j, _)| self.working[j] = true);
        fit.propose(self.conjugate_step(fit)?);
        Ok(())
    }

    fn evaluate(&mut self, fits: &[&mut Descent]) -> Result<Vec<Evaluation>> {
        const CHUNK: usize = 1 << 12;
        let (fit, Responses { y, offset, .. }) = (&*fits[0], self.responses);
        let (n, standard, width) = (y.len(), &fit.standard, fit.standard.width());
        let mut eta = self.multiply(standard, &fit.trial)?;
        let (mut first, mut sums) = (zeros(eta.len()), [0.0; SUMS]);
        let slacks = self.edges.as_ref().map_or(vec![], |edges| edges.slacks(&eta, offset));
        self.edges.iter().for_each(|edges| edges.confine(&slacks, &mut eta));
        let mut second = match self.loss {
            Loss::Glm(model) => {
                let mut second = zeros(n);
                let mut parts = vec![Ok([0.0; SUMS]); n.div_ceil(CHUNK)];
                let chunks = eta.chunks_mut(CHUNK).zip(first.chunks_mut(CHUNK)).zip(second.chunks_mut(CHUNK));
                threads::for_each(chunks.zip(&mut parts), 20 * n, |chunk, (((eta, first), second), part)| {
                    let [y, fitted, held_out, offset] =
                        [y, &self.fitted, &self.held_out, offset].map(|all| &all[chunk * CHUNK..]);
                    add_multiple(eta, 1.0, offset);
                    *part = Observed { y, fitted, held_out }.derivatives(
                        model,
                        eta,
                        [&mut vec![0.0; eta.len()], first, second],
                    );
                })?;
                for part in parts {
                    axpy(&mut sums, 1.0, &part?);
                }
                second
            }
            Loss::Multinomial(_) => {
                sums = Observed { y, fitted: &self.fitted, held_out: &self.held_out }
                    .class_derivatives(&mut eta, &mut first);
                eta
            }
        };
        let extended = self.edges.as_ref().map(|edges| edges.extend(&slacks, &self.fitted, &mut first, &mut second));
        let [deviance, rounding] = extended.unwrap_or_default();
        sums[0] += deviance;
        // The first lambda is read off the exact gradient of the null model.
        let screened = self.columns.is_sketched() && fit.lambdas[0].is_finite();
        let mut gradient = Vec::with_capacity(fit.trial.len());
        for ((first, working), l1) in first.chunks(n).zip(self.working.chunks(width)).zip(fit.penalty.l1.chunks(width))
        {
            let total = sum(first);
            let will_do = |j: usize, product: f64, error: f64| {
                screened
                    && ((product - standard.mean[j] * total).abs() + error) * standard.inverse[j]
                        < NEARLY * l1[j] * fit.weight
            };
            let mut products = self.columns.products(first, |j| working[j], Some(&will_do))?;
            standard.standardise(&mut products, 1.0 / fit.weight);
            gradient.extend(products);
        }
        let provisional = self.exact.is_some() && !self.candidates(fit, &gradient, NEARLY).is_empty();
        let mut found = evaluation(&sums, fit.weight, gradient);
        found.rounding +=
            rounding / fit.weight + 2e-15 * found.curvature * fit.trial.iter().map(|b| b * b).sum::<f64>().sqrt();
        Ok(vec![Evaluation { screened, provisional, rows: [first, second], ..found }])
    }

    fn constrain(&mut self, fits: &mut [Descent], minima: usize) -> Result<()> {
        const MOST_MINIMA: usize = 60;
        let (fit, Some(mut edges)) = (&mut fits[0], self.edges.take()) else { return Ok(()) };
        if minima == 0 {
            if edges.soften() {
                fit.restart();
            }
        } else {
            let slacks = edges.slacks(&self.multiply(&fit.standard, &fit.point)?, &self.responses.offset);
            if !edges.tighten(&slacks, &self.fitted, (fit.accuracy / PROMISED).max(1.0)) {
                if fit.converged && minima < MOST_MINIMA {
                    fit.restart();
                }
                fit.converged = false;
            }
        }
        self.edges = Some(edges);
        Ok(())
    }
}
