//! Maximum likelihood where each row has several linear predictors.
//!
//! A [`Loss`] gives a row's value, gradient and Hessian by its predictors. Each predictor has parameters of its own
//! on one of some designs; a threshold or a shape is a predictor on the intercept alone.

mod counts;
mod cumulative;
mod limits;
mod loss;
mod multinomial;
mod newton;
mod pass;
mod profile;
mod sums;

pub use counts::{Counts, Zeros};
pub use cumulative::{Cumulative, Latent};
pub use loss::Loss;
pub use multinomial::Multinomial;
pub use pass::{Request, by_row};

use crate::design::Scaling;
use crate::pass::{Partial, Source};
use crate::qr::Basis;
use crate::runtime::ensure_memory;
use crate::{Error, Result};
use limits::Limits;
use nalgebra::{DMatrix, DVector};
use newton::{Iterate, Minimum};
use pass::{Mark, Scaled};
use std::borrow::Cow;
use std::ops::Range;
use sums::{Plan, Slots};

const MOST_ITERATIONS: usize = 300;
/// With more rows than this, a loss that is not convex seldom has a second minimum beside a regular one.
const FEW_ROWS: usize = 2000;
/// With no more rows than this, it can have regular minima at slopes of either sign.
const VERY_FEW_ROWS: usize = 150;

/// Gives a request to [`Request::fold`] of every batch that is held elsewhere, and merges the results.
pub type Elsewhere<'a> = &'a (dyn Fn(&Request) -> Result<Partial> + Sync);

/// Its parameters are each predictor's coefficients in turn, in the user's units.
pub struct LikelihoodFit {
    /// Zero where aliased.
    pub coef: Vec<f64>,
    /// `root root'` is the inverse of the observed information.
    pub root: DMatrix<f64>,
    pub aliased: Vec<bool>,
    /// These two are as [`crate::glm::GlmFit`] and its solution have them.
    pub null_space: Vec<Vec<f64>>,
    pub divergent: Vec<Vec<f64>>,
    /// For each profiled parameter; NaN where an end was not found.
    pub bounds: Vec<[f64; 2]>,
    pub loss: f64,
    pub iterations: usize,
    pub converged: bool,
}

#[derive(Clone)]
struct Problem<'a> {
    loss: Loss,
    sources: Vec<Source<'a>>,
    elsewhere: Option<Elsewhere<'a>>,
    bases: &'a [Basis],
    scalings: &'a [Scaling],
    plan: &'a Plan,
    /// Each predictor's first parameter, then their number.
    starts: Vec<usize>,
    /// [`Basis::sizes`], for each parameter.
    sizes: Vec<f64>,
    count: usize,
    weight: f64,
    /// A linear function of the parameters that no step may change.
    fixed: Option<DVector<f64>>,
}

impl Problem<'_> {
    /// Each one's basis and parameters.
    fn predictors(&self) -> impl Iterator<Item = (&Basis, Range<usize>)> {
        self.plan
            .designs
            .iter()
            .zip(self.starts.windows(2))
            .map(|(&design, ends)| (&self.bases[design], ends[0]..ends[1]))
    }

    fn aliased(&self) -> Vec<bool> {
        self.predictors().flat_map(|(basis, _)| basis.aliased.clone()).collect()
    }

    fn scaled(&self, coef: &DVector<f64>) -> Scaled {
        self.predictors().map(|(basis, range)| basis.scaled(&coef.as_slice()[range])).collect()
    }

    fn in_user_units(&self, coef: &[f64]) -> Vec<f64> {
        self.predictors().flat_map(|(basis, range)| basis.in_user_units(&coef[range])).collect()
    }

    /// Whether another pass costs so little that the last digits are worth having.
    fn is_cheap(&self) -> bool {
        self.count.saturating_mul(self.plan.row_cost() + 50) <= 2_000_000
    }

    fn run(&self, coef: &DVector<f64>, marks: Vec<Mark>) -> Result<Partial> {
        let (plan, scalings) = (Cow::Borrowed(self.plan), Cow::Borrowed(self.scalings));
        let request = Request { loss: self.loss, plan, scalings, coef: self.scaled(coef), marks };
        match self.elsewhere {
            Some(fold) => fold(&request),
            None => request.fold(&self.sources.iter().map(|source| (source.layout, source.local)).collect::<Vec<_>>()),
        }
    }

    /// `None` where the loss or a derivative is not finite.
    fn evaluate(&self, coef: DVector<f64>) -> Result<Option<Iterate>> {
        let sums = self.run(&coef, vec![])?.sums;
        Ok(sums.iter().all(|sum| sum.is_finite()).then(|| {
            let (gradient, hessian) = self.plan.assemble(&sums, &self.starts);
            Iterate { coef, value: sums[0], gradient, hessian }
        }))
    }

    fn descend(&self, coef: DVector<f64>, most_iterations: usize, rough: Option<f64>) -> Result<Option<Minimum>> {
        self.evaluate(coef)?.map(|at| self.minimise(at, Limits::new(self), most_iterations, rough)).transpose()
    }

    /// The minimum on a sample of a long table, if it has a clear one.
    fn pilot(&self, start: &DVector<f64>) -> Result<Option<DVector<f64>>> {
        let size = (self.count / 24).max(4096).max(40 * start.len());
        let sources: Vec<_> = self.sources.iter().map(|source| source.sample(size)).collect();
        let count = sources[0].count();
        if count * 4 > self.count || count < 1000 {
            return Ok(None);
        }
        let weight = self.weight * count as f64 / self.count as f64;
        let sample = Problem { sources, elsewhere: None, count, weight, ..self.clone() };
        Ok(sample.descend(start.clone(), 12, Some(0.02))?.filter(|found| found.converged).map(|found| found.coef))
    }

    /// The least of the minima that some starts lead to.
    fn search(&self, start: DVector<f64>) -> Result<Minimum> {
        let piloted = self.pilot(&start)?.map(|coef| self.descend(coef, MOST_ITERATIONS, None)).transpose()?.flatten();
        let mut best = match piloted {
            Some(found) if found.converged => found,
            _ => self.descend(start.clone(), MOST_ITERATIONS, None)?.ok_or(Error::ResponseRange)?,
        };
        if self.count > FEW_ROWS && best.converged && best.limits.is_empty() {
            return Ok(best);
        }
        let (row, mut starts) = (self.loss.row(), vec![]);
        for loss in row.guides() {
            starts.extend(
                Problem { loss, ..self.clone() }.descend(start.clone(), 6, Some(0.02))?.map(|guide| guide.coef),
            );
        }
        let mut tilted = vec![];
        if let Some(m) = row.may_be_step().filter(|&m| self.starts[m + 1] > self.starts[m] + 1) {
            let mut steeper = best.coef.clone();
            steeper.rows_range_mut(self.starts[m]..self.starts[m + 1]).scale_mut(6.0);
            starts.push(steeper);
            let own = self.starts[m]..self.starts[m + 1];
            if self.count <= VERY_FEW_ROWS && own.len() <= 10 {
                for (j, slope) in own.clone().skip(1).flat_map(|j| [(j, -2.0), (j, 2.0)]) {
                    let mut coef = best.coef.clone();
                    coef.rows_range_mut(own.clone()).fill(0.0);
                    (coef[own.start], coef[j]) = (-3.0, slope / self.sizes[j]);
                    tilted.extend(self.sizes[j].is_normal().then_some(coef));
                }
            }
        }
        let plain = starts.len();
        for (k, coef) in starts.into_iter().chain(tilted).enumerate() {
            let Some(found) = self.descend(coef, MOST_ITERATIONS, None)? else { continue };
            // Nearly every small sample has a step that picks out its last zeros. A tilt does not hunt for those.
            if k >= plain && (!found.converged || best.limits.is_empty() && !found.limits.is_empty()) {
                continue;
            }
            let margin = 1e-9 * self.weight / self.count as f64 + 1e-12 * best.value.abs();
            if found.value < best.value + if found.converged && !best.converged { 1e3 * margin } else { -margin } {
                best = found;
            }
        }
        Ok(best)
    }
}

/// Minimises the weighted sum of the rows' losses. `sources` are the designs, as [`Request::fold`] needs them; no row
/// may have a missing value or a zero weight. Each of `predictors` is a design's number and a start for its intercept.
/// The `profiled` parameters get the intervals at whose ends the loss has risen by `rise`.
pub fn fit(
    loss: Loss,
    sources: &[Source],
    predictors: &[(usize, f64)],
    elsewhere: Option<Elsewhere>,
    (profiled, rise): (&[usize], f64),
) -> Result<LikelihoodFit> {
    if predictors.is_empty()
        || predictors.len() != loss.row().predictors()
        || predictors.iter().any(|p| p.0 >= sources.len())
    {
        return Err(Error::Shape("the loss needs other predictors"));
    }
    let count = sources[0].count();
    if count == 0 {
        return Err(Error::NoRows);
    }
    let mut bases: Vec<Basis> = vec![];
    for &source in sources {
        let constant = bases.first().filter(|_| source.layout.intercept && source.layout.width() == 1);
        bases.push(
            constant.map_or_else(|| Basis::of(source), |first| Ok(Basis::constant(source.layout, first.weight)))?,
        );
    }
    let designs: Vec<_> = predictors.iter().map(|&(design, _)| design).collect();
    let (mut starts, mut sizes) = (vec![0], vec![]);
    for &design in &designs {
        sizes.extend(&bases[design].sizes);
        starts.push(sizes.len());
    }
    let size = sizes.len();
    ensure_memory(size.saturating_mul(size).saturating_mul(8))?;
    let mut start = DVector::zeros(size);
    for (&(_, intercept), &first) in predictors.iter().zip(&starts).filter(|(p, _)| sources[p.0].layout.intercept) {
        start[first] = intercept;
    }
    let slots = sources.iter().zip(&bases).map(|(source, basis)| Slots::new(source.layout, basis)).collect();
    let (plan, scalings) =
        (Plan::new(slots, designs, loss.row().pairs()), Vec::from_iter(bases.iter().map(|b| b.scaling.clone())));
    let (sources, weight) = (sources.to_vec(), bases[0].weight);
    let problem = Problem {
        loss,
        sources,
        elsewhere,
        bases: &bases,
        scalings: &scalings,
        plan: &plan,
        starts,
        sizes,
        count,
        weight,
        fixed: None,
    };

    let found = problem.search(start)?;
    let mut null_space = vec![];
    for (basis, range) in problem.predictors() {
        let padded = |vector| [vec![0.0; range.start], vector, vec![0.0; size - range.end]].concat();
        null_space.extend(basis.null_space().into_iter().map(padded));
    }
    let coef = problem.in_user_units(found.coef.as_slice());
    let root: Vec<_> =
        found.root.as_slice().chunks(size.max(1)).flat_map(|column| problem.in_user_units(column)).collect();
    if found.converged && !coef.iter().chain(&root).all(|value| value.is_finite()) {
        return Err(Error::Overflow);
    }
    Ok(LikelihoodFit {
        coef,
        root: DMatrix::from_vec(size, size, root),
        aliased: problem.aliased(),
        null_space,
        divergent: found.limits.divergent(&problem, &found.coef)?,
        bounds: problem.intervals(&found, profiled, rise)?,
        loss: found.value,
        iterations: found.iterations,
        converged: found.converged,
    })
}
