//! The generalised linear mixed model's likelihood, by Laplace's approximation at the effects' conditional modes.
//!
//! The curvature in it is the observed one. The gradient is exact: it follows the modes, and the weights in the
//! determinant, as the parameters move.

use super::quadrature::Quadrature;
use super::response::{Extra, Response, Working};
use super::search::{Criterion, Minimum, Point, Slope, Term, average_information, differences, minimise};
use super::system::{Blocks, Effects, Factored, Grouping, Products, RowPattern, Stack, Structure, add_totals, inner};
use crate::kernels::products::{axpy, lane_sum};
use crate::runtime::simd::vectorised;
use crate::runtime::{ensure_memory, threads, zeros};
use crate::{Error, Result};
use nalgebra::{DMatrix, DVector, Dyn, SymmetricEigen};
use std::sync::Arc;

/// The rows that one thread takes at a time.
pub(super) const CHUNK: usize = 1 << 13;
const MOST_ITERATIONS: usize = 200;

/// The conditional modes at one point, and what they give each row.
pub struct Mode {
    coef: DVector<f64>,
    pub(super) extra: f64,
    pub(super) roots: Vec<DMatrix<f64>>,
    pub(super) u: Effects,
    /// Newton's next step in `u`, which was too short to take.
    step: Effects,
    pub(super) rows: Working,
    /// `Z' W Z`
    pub(super) blocks: Blocks,
    /// `Z' score`
    pub(super) sums: Effects,
    pub(super) factored: Factored,
}

impl Mode {
    /// The modes `b`.
    pub fn effects(&self) -> Effects {
        scaled(&self.u, &self.roots)
    }
}

fn scaled(u: &[Stack], roots: &[DMatrix<f64>]) -> Effects {
    u.iter().zip(roots).map(|(u, root)| u.after(root)).collect()
}

fn add(effects: &mut Effects, factor: f64, other: &[Stack]) {
    effects.iter_mut().zip(other).for_each(|(own, other)| own.add(factor, other));
}

/// The free parameters are the coefficients of `x`, and then the response's `extra` one if it has any.
pub struct Laplace {
    pub(super) pattern: RowPattern<'static>,
    structure: Structure,
    /// The fixed effects' columns, end to end.
    x: Vec<f64>,
    /// The linear predictor where every coefficient and effect is zero.
    base: Vec<f64>,
    pub response: Response,
    quadrature: Option<Quadrature>,
    /// Where the next search for the modes starts.
    last: Option<Arc<Mode>>,
}

impl Laplace {
    /// With several `nodes`, the integral is by adaptive quadrature instead, which needs one scalar effect.
    pub fn new(
        groupings: Vec<Grouping<'static>>,
        x: Vec<f64>,
        base: Vec<f64>,
        response: Response,
        nodes: usize,
    ) -> Result<Self> {
        let (pattern, pairs) = RowPattern::new(groupings)?;
        let n = pattern.len;
        if n == 0 || base.len() != n || response.len() != n || !x.len().is_multiple_of(n) {
            return Err(Error::Shape("the model's columns differ in length"));
        }
        if nodes > 1 && (pattern.shapes.len() > 1 || pattern.shapes[0].width > 1) {
            return Err(Error::Shape("quadrature needs one scalar random effect"));
        }
        let structure = Structure::new(pattern.shapes.clone(), pairs);
        ensure_memory(structure.memory(x.len() / n).saturating_mul(2).saturating_add(24 * n))?;
        let quadrature = (nodes > 1).then(|| Quadrature::new(nodes));
        Ok(Self { pattern, structure, x, base, response, quadrature, last: None })
    }

    fn columns(&self) -> Vec<&[f64]> {
        self.x.chunks(self.pattern.len).collect()
    }

    fn width(&self) -> usize {
        self.x.len() / self.pattern.len
    }

    /// How many free parameters there are.
    pub fn free(&self) -> usize {
        self.width() + usize::from(self.response.extra != Extra::None)
    }

    /// `base + X coef`, or without the base.
    fn fixed(&self, coef: &DVector<f64>, base: bool) -> Result<Vec<f64>> {
        let (n, mut out) = (self.pattern.len, zeros(self.pattern.len));
        threads::for_each(out.chunks_mut(CHUNK), n * (2 + coef.len()), |chunk, out| {
            let columns = self.x.chunks(n).zip(coef.iter().copied()).chain(base.then_some((&self.base[..], 1.0)));
            vectorised!(columns.for_each(
                #[inline(always)]
                |(x, coef)| axpy(out, coef, &x[chunk * CHUNK..])
            ));
        })?;
        Ok(out)
    }

    /// The modes that the last ones' quadratic model gives here, which are right to the second order.
    fn guess(&self, coef: &DVector<f64>, roots: &[DMatrix<f64>]) -> Result<Option<Effects>> {
        let Some(last) = &self.last else { return Ok(None) };
        let mut sums = last.blocks.times(&self.structure, &last.effects());
        add(&mut sums, 1.0, &last.sums);
        if *coef != last.coef {
            let change = self.fixed(&(coef - &last.coef), false)?;
            add(&mut sums, -1.0, &self.pattern.products(Some(&last.rows.weights), &[&change])?);
        }
        let factored =
            (roots != last.roots).then(|| Factored::new(&self.structure, &last.blocks, roots)).transpose()?;
        Ok(Some(factored.as_ref().unwrap_or(&last.factored).regress(&self.structure, &sums)))
    }

    /// Newton's method on the penalised deviance, which is convex in the effects.
    fn mode(&self, coef: DVector<f64>, extra: f64, roots: Vec<DMatrix<f64>>) -> Result<Option<Mode>> {
        let (fixed, mut rows) = (self.fixed(&coef, true)?, Working::new(self.pattern.len));
        let count: f64 = self.pattern.shapes.iter().map(|shape| (shape.levels * shape.width) as f64).sum();
        // `step` leads from the last good modes, at first zero, to these.
        let mut u = self.guess(&coef, &roots)?.unwrap_or_else(|| self.pattern.no_effects(1));
        let (mut step, mut best, mut earlier, mut halvings) = (u.clone(), f64::INFINITY, f64::INFINITY, 0);
        if let Some(last) = &self.last {
            // A guess that is wildly off would take Newton's method long to mend.
            best = 10.0 * (last.rows.deviance + inner(&last.u, &last.u)[0] + count);
        }
        for _ in 0..MOST_ITERATIONS {
            let effects = scaled(&u, &roots);
            self.response.evaluate(extra, &mut rows, |first, eta| {
                eta.copy_from_slice(&fixed[first..first + eta.len()]);
                self.pattern.add_effects(&effects, first, eta);
            })?;
            let objective = rows.deviance + inner(&u, &u)[0];
            // So near the modes a step is safe, and the deviance of large counts too coarse to judge it.
            let near = earlier * count < 1e-3 && objective.is_finite();
            if objective.is_nan() || (objective > best + 1e-12 * best.abs() && !near) {
                halvings += 1;
                if halvings > 40 {
                    return Ok(None);
                }
                let back = if earlier.is_infinite() && halvings == 3 { 1.0 } else { 0.5 };
                add(&mut u, -back, &step);
                step.iter_mut().for_each(|step| step.values.iter_mut().for_each(|value| *value *= 1.0 - back));
                best = if back == 1.0 { f64::MAX } else { best };
                continue;
            }
            let blocks = self.pattern.blocks(&self.structure.pairs, Some(&rows.weights))?;
            let (sums, factored) =
                (self.pattern.products(None, &[&rows.scores])?, Factored::new(&self.structure, &blocks, &roots)?);
            let mut slope = factored.scale(&sums);
            add(&mut slope, -1.0, &u);
            step = factored.solve(&self.structure, slope.clone());
            let decrement = inner(&step, &slope)[0] / count;
            if decrement < 1e-20 || (decrement < 1e-12 && decrement > 0.1 * earlier) {
                return Ok(Some(Mode { coef, extra, roots, u, step, rows, blocks, sums, factored }));
            }
            (best, earlier, halvings) = (objective, decrement, 0);
            add(&mut u, 1.0, &step);
        }
        Ok(None)
    }

    /// Quadrature, unless the variance is so small that it would only add rounding to Laplace's approximation.
    fn quadrature(&self, mode: &Mode) -> Option<&Quadrature> {
        self.quadrature.as_ref().filter(|_| mode.factored.scaled.own[0].values.iter().any(|&share| share > 1e-4))
    }

    fn evaluate(&self, point: &Point, extra: f64) -> Result<Option<(f64, Mode)>> {
        let (coef, roots) = (point.free.rows(0, self.width()).into(), point.factor_roots(&self.pattern.shapes));
        let Some(mode) = self.mode(coef, extra, roots)? else { return Ok(None) };
        let integral = match self.quadrature(&mode) {
            None => mode.rows.deviance + inner(&mode.u, &mode.u)[0],
            Some(quadrature) => quadrature.integrate(self, &mode)?.0,
        };
        Ok(Some((integral + mode.factored.log_det + self.response.constant(extra), mode)))
    }

    /// The derivatives of Laplace's approximation by each factor's `G`, and by each row's fixed part.
    fn laplace_slope(
        &self,
        mode: &Mode,
        inverse: &Blocks,
        information: &[DMatrix<f64>],
    ) -> Result<(Vec<DMatrix<f64>>, Vec<f64>)> {
        // The determinant's derivative by each linear predictor, through that row's weight.
        let (n, covariance, mut pulls) =
            (self.pattern.len, inverse.between(&mode.roots), self.response.bends(mode.extra, &mode.rows)?);
        threads::for_each(pulls.chunks_mut(CHUNK), 8 * n, |chunk, pulls| {
            let mut variances = zeros(pulls.len());
            self.pattern.add_variances(&covariance, chunk * CHUNK, &mut variances);
            pulls.iter_mut().zip(variances).for_each(|(pull, variance)| *pull *= variance);
        })?;
        let mut pulled = mode.factored.regress(&self.structure, &self.pattern.products(None, &[&pulls])?);
        // The scores magnify what is left of the modes' error by each level's weight, so they allow for it.
        add(&mut pulled, -2.0, &mode.step);
        let effects = scaled(&pulled, &mode.roots);
        threads::for_each(pulls.chunks_mut(CHUNK), 8 * n, |chunk, pulls| {
            let (mut moved, first) = (zeros(pulls.len()), chunk * CHUNK);
            self.pattern.add_effects(&effects, first, &mut moved);
            let rows = pulls.iter_mut().zip(moved).zip(&mode.rows.weights[first..]).zip(&mode.rows.scores[first..]);
            rows.for_each(|(((pull, moved), weight), score)| *pull -= weight * moved + 2.0 * score);
        })?;
        let parts = information.iter().zip(&mode.u).zip(&pulled);
        let gradient =
            parts.map(|((own, u), pulled)| own - u.view().total(u.t()) + pulled.view().total(u.t()).symmetric_part());
        Ok((gradient.collect(), pulls))
    }

    /// The maximum likelihood, starting from effects of a typical `size` and these `free` parameters.
    pub fn fit(&mut self, widths: &[usize], size: f64, free: DVector<f64>) -> Result<Minimum<Arc<Mode>>> {
        let terms = Term::filling(&self.pattern.shapes, widths)?;
        let failure = if self.response.has_edge() { Error::NoModes } else { Error::Swamped };
        minimise(self, (Point::spherical(terms, 0.7 * size, free), true), Some(size)).map_err(|error| match error {
            Error::Overflow => failure,
            other => other,
        })
    }

    /// The criterion's second derivatives: by the roots in natural units, and then by the free parameters.
    pub fn hessian(&mut self, point: Point) -> Result<DMatrix<f64>> {
        let roots = point.entries().count();
        let (hessian, scales) = differences(self, point, |_, _, _| ())?;
        let scale = |a: usize| if a < roots { scales[a] } else { 1.0 };
        Ok(hessian.map_with_location(|a, b, value| value * scale(a) * scale(b)))
    }

    /// The cross-products under the weights at `mode`, and the modes `b` that each column of `x` would have.
    pub fn products(&self, mode: &Mode) -> Result<(Products, Effects)> {
        let (border, totals) = self.weighted(mode)?;
        let effects = scaled(&mode.factored.regress(&self.structure, &border), &mode.roots);
        let structure = Structure::new(self.pattern.shapes.clone(), self.structure.pairs.clone());
        Ok((Products { structure, blocks: mode.blocks.clone(), border, totals, count: self.pattern.len }, effects))
    }

    /// `Z' W X` and `X' W X`
    fn weighted(&self, mode: &Mode) -> Result<(Effects, DMatrix<f64>)> {
        let (weights, mut totals) = (Some(&mode.rows.weights[..]), DMatrix::zeros(self.width(), self.width()));
        add_totals(&mut totals, weights, &self.columns())?;
        Ok((self.pattern.products(weights, &self.columns())?, totals))
    }

    /// The modes `u` that each column of `x` would have, and about the second derivatives by the coefficients.
    fn fixed_curvature(&self, mode: &Mode) -> Result<(Effects, DMatrix<f64>)> {
        let (border, totals) = self.weighted(mode)?;
        let sums = mode.factored.scale(&border);
        let solved = mode.factored.solve(&self.structure, sums.clone());
        let curvature = (totals - inner(&sums, &solved)) * 2.0;
        Ok((solved, curvature))
    }
}

impl Criterion for Laplace {
    type State = Arc<Mode>;

    fn structure(&self) -> &Structure {
        &self.structure
    }

    fn cost(&self) -> usize {
        let rows =
            100 + 30 * self.pattern.shapes.iter().map(|shape| shape.width).sum::<usize>().pow(2) + 4 * self.width();
        let once = 3 * self.structure.cost(1)
            + self.pattern.len * (rows + 60 * self.quadrature.as_ref().map_or(0, Quadrature::len));
        (once + 50_000) * if self.response.extra == Extra::None { 1 } else { 3 }
    }

    fn value(&mut self, point: &Point) -> Result<Option<(f64, Arc<Mode>)>> {
        if point.free.len() != self.free() {
            return Err(Error::Shape("there must be a value for each free parameter"));
        }
        let found = self.evaluate(point, point.free.get(self.width()).copied().unwrap_or(0.0))?;
        Ok(found.map(|(value, mode)| (value, self.last.insert(Arc::new(mode)).clone())))
    }

    fn slope(&mut self, point: &Point, mode: &Arc<Mode>) -> Result<Slope> {
        let inverse = mode.factored.selected_inverse(&self.structure)?;
        let information = mode.factored.information(&self.structure, &inverse);
        let (gradient, rows) = match self.quadrature(mode) {
            None => self.laplace_slope(mode, &inverse, &information)?,
            Some(quadrature) => quadrature.slope(self, mode)?,
        };
        let mut free = DVector::zeros(self.free());
        threads::for_each(free.iter_mut().zip(self.columns()), self.x.len(), |_, (out, column)| {
            *out = vectorised!(lane_sum([column, &rows], |[x, row]| x * row));
        })?;
        if self.response.extra != Extra::None {
            const STEP: f64 = 1e-3;
            self.last = Some(mode.clone());
            let at =
                |side: f64| self.evaluate(point, mode.extra + side * STEP).map(|found| found.map_or(f64::NAN, |f| f.0));
            let (above, below, width) = (at(1.0)?, at(-1.0)?, self.width());
            free[width] = (above - below) / (2.0 * STEP);
        }
        Ok(Slope { gradient, information, free })
    }

    fn curvature(&mut self, point: &Point, mode: &Arc<Mode>) -> Result<DMatrix<f64>> {
        let (moves, products) = average_information(&self.structure, &mode.factored, point, &mode.u);
        let ((solved, fixed), roots, width) = (self.fixed_curvature(mode)?, products.nrows(), self.width());
        let mut curvature = DMatrix::zeros(roots + self.free(), roots + self.free());
        curvature.view_mut((0, 0), (roots, roots)).copy_from(&products);
        curvature.view_mut((roots, 0), (width, roots)).copy_from(&inner(&solved, &moves));
        curvature.view_mut((roots, roots), (width, width)).copy_from(&fixed);
        if self.response.extra != Extra::None {
            const STEP: f64 = 0.05;
            self.last = Some(mode.clone());
            let at =
                |side: f64| self.evaluate(point, mode.extra + side * STEP).map(|found| found.map_or(f64::NAN, |f| f.0));
            let bend = (at(1.0)? - 2.0 * at(0.0)? + at(-1.0)?) / (STEP * STEP);
            curvature[(roots + width, roots + width)] = if bend.is_finite() { bend } else { 1.0 };
        }
        curvature.fill_upper_triangle_with_lower_triangle();
        Ok(curvature)
    }

    fn free_axes(&self, mode: &Arc<Mode>) -> Result<Option<SymmetricEigen<f64, Dyn>>> {
        let curvature = self.fixed_curvature(mode)?.1;
        let usable = self.width() > 0 && curvature.iter().all(|value| value.is_finite());
        Ok(usable.then(|| curvature.try_symmetric_eigen(1e-15, 9999)).flatten())
    }

    fn noise(&self, mode: &Arc<Mode>) -> f64 {
        let of_rows = 1e-15 * self.response.bulk(mode.extra) / (mode.rows.deviance + 100.0);
        of_rows + if self.response.extra == Extra::None { 5e-14 } else { 5e-13 }
    }
}
