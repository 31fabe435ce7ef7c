//! The linear mixed model's likelihood, with the fixed effects and the residual variance profiled out.
//! It works on cross-products alone, so no evaluation looks at a row.

use super::search::{Criterion, Minimum, Point, Root, Slope, Term, average_information, differences, minimise};
use super::system::{Effects, Factored, Products, Structure, inner};
use crate::runtime::ensure_memory;
use crate::{Error, Result};
use nalgebra::{DMatrix, DVector};
use std::f64::consts::TAU;

/// Once the random effects explain all but this share of some column, subtraction costs too many digits.
const CANCELLING: f64 = 1e-3;
/// Past this factor fewer than three digits are left: for one grouping factor, and for several.
const MOST_CANCELLATION: [f64; 2] = [2e13, 5e11];

/// Effects `P` near the regression of `U` on `Z`, with the products of `U - Z P`, which is small.
struct Anchor {
    effects: Effects,
    border: Effects,
    totals: DMatrix<f64>,
}

/// The border's last column is the response, and the others are the fixed effects'.
pub struct Likelihood<'a> {
    products: &'a Products,
    reml: bool,
    /// The residual variance, if it is held there.
    pub variance: Option<f64>,
    anchor: Option<Anchor>,
}

pub struct State {
    factored: Factored,
    /// `A^-1 T' Z' W U`
    solved: Effects,
    /// An upper triangular root of the inverse of `U' V^-1 U`. Its first columns are one of the fixed effects' covariance.
    root: DMatrix<f64>,
    /// The residual variance.
    pub variance: f64,
    /// What magnifies the rounding of the value.
    cancellation: f64,
}

impl State {
    fn width(&self) -> usize {
        self.root.nrows() - 1
    }

    /// The penalised residual sum of squares.
    pub fn rss(&self) -> f64 {
        self.root[(self.width(), self.width())].powi(-2)
    }

    /// The combination of `U` that is the response less the fixed effects.
    pub fn residual(&self) -> DMatrix<f64> {
        self.root.columns(self.width(), 1) * self.rss().sqrt()
    }

    /// A root of the fixed effects' covariance at unit dispersion.
    pub fn fixed_root(&self) -> DMatrix<f64> {
        self.root.view_range(..self.width(), ..self.width()).into()
    }

    /// The modes `b` that each column of `U` would have as the response.
    pub fn effects(&self, roots: &[DMatrix<f64>]) -> Effects {
        self.solved.iter().zip(roots).map(|(solved, root)| solved.after(root)).collect()
    }

    fn modes(&self) -> Effects {
        let residual = self.residual();
        self.solved.iter().map(|solved| solved.times(&residual)).collect()
    }
}

impl<'a> Likelihood<'a> {
    pub fn new(products: &'a Products, reml: bool) -> Result<Self> {
        let width = products.totals.nrows();
        ensure_memory(products.structure.memory(width))?;
        let enough = width > 0 && products.count >= width;
        enough.then_some(Self { products, reml, variance: None, anchor: None }).ok_or(Error::NoRows)
    }

    fn df(&self) -> f64 {
        (self.products.count - usize::from(self.reml) * (self.products.totals.nrows() - 1)) as f64
    }

    /// `U' V^-1 U`, as the penalised squares about the anchor if there is one.
    fn marginal(&self, solved: &Effects, sums: &Effects, roots: &[DMatrix<f64>]) -> DMatrix<f64> {
        let Some(anchor) = &self.anchor else { return &self.products.totals - inner(sums, solved) };
        let mut gaps: Effects = solved.iter().zip(roots).map(|(solved, root)| solved.after(root)).collect();
        gaps.iter_mut().zip(&anchor.effects).for_each(|(gap, anchor)| gap.add(-1.0, anchor));
        let mut sums = self.products.blocks.times(&self.products.structure, &gaps);
        sums.iter_mut().zip(&anchor.border).for_each(|(sums, border)| sums.add(-2.0, border));
        &anchor.totals + inner(&gaps, &sums) + inner(solved, solved)
    }

    /// Anchors the sums at `point` if they cancel there, which makes the value smooth near it. Says whether it did.
    pub fn anchor_at(&mut self, point: &Point, state: &State) -> bool {
        if state.cancellation * CANCELLING < 1.0 {
            return false;
        }
        let Products { structure, blocks, border, totals, .. } = self.products;
        let (effects, mut left) = (state.effects(&point.factor_roots(&structure.shapes)), border.clone());
        left.iter_mut().zip(blocks.times(structure, &effects)).for_each(|(left, part)| left.add(-1.0, &part));
        let totals = totals - inner(&effects, border) - inner(&left, &effects);
        self.anchor = Some(Anchor { effects, border: left, totals });
        true
    }

    /// Roots from a fit to each factor alone, in which the others' effects pass for residuals. That is nearly right
    /// where factors cross, and costs nothing beside one evaluation of the whole.
    fn separate_roots(&self, terms: &[Term]) -> Result<Option<Vec<Root>>> {
        let (mut roots, mut variances) = (vec![], vec![]);
        for factor in 0..self.products.structure.shapes.len() {
            let own = terms.iter().filter(|term| term.factor == factor).map(|&term| Term { factor: 0, ..term });
            let (alone, start) = (self.products.alone(factor), Point::spherical(own.collect(), 1.0, DVector::zeros(0)));
            let Minimum { point, state, .. } =
                match minimise(&mut Likelihood::new(&alone, self.reml)?, (start, true), None) {
                    Ok(found) if found.state.cancellation < 1e6 => found,
                    Ok(_) | Err(Error::Overflow) => return Ok(None),
                    Err(other) => return Err(other),
                };
            let between: f64 = point.roots.iter().flat_map(|root| &root.sizes).map(|size| size * size).sum();
            variances.push((state.variance, between * state.variance));
            roots.extend(point.roots.into_iter().map(|root| (root, state.variance)));
        }
        let others: f64 = variances[1..].iter().map(|(_, between)| between).sum();
        let residual = (variances[0].0 - others).max(0.05 * variances[0].0);
        let relative = |(mut root, variance): (Root, f64)| {
            root.sizes.iter_mut().for_each(|size| *size = (*size * (variance / residual).sqrt()).max(0.02));
            root
        };
        Ok(Some(roots.into_iter().map(relative).collect()))
    }

    /// The maximum likelihood, for terms of these widths.
    pub fn fit(&mut self, widths: &[usize]) -> Result<Minimum<State>> {
        let terms = Term::filling(&self.products.structure.shapes, widths)?;
        let most = MOST_CANCELLATION[usize::from(!self.products.structure.pairs.is_empty())];
        let mut start = Point::spherical(terms, 1.0, DVector::zeros(0));
        if self.products.structure.is_densely_crossed() {
            start.roots = self.separate_roots(&start.terms)?.unwrap_or(start.roots);
        }
        let search = || {
            let found = minimise(self, (start, true), Some(1.0))?;
            if !self.anchor_at(&found.point, &found.state) {
                return Ok(found);
            }
            let again = minimise(self, (found.point, false), None)?;
            Ok(Minimum { evaluations: found.evaluations + again.evaluations, ..again })
        };
        match search() {
            Ok(found) if found.state.cancellation < most => Ok(found),
            // The columns are standardised, so nothing else can overflow.
            Ok(_) | Err(Error::Overflow) => Err(Error::Swamped),
            Err(other) => Err(other),
        }
    }

    /// What Satterthwaite's degrees of freedom need: the criterion's second derivatives in natural units, and the
    /// derivative of the fixed effects' covariance by each of the same parameters.
    pub fn sensitivity(&mut self, point: Point) -> Result<(DMatrix<f64>, Vec<DMatrix<f64>>)> {
        ensure_memory(self.products.structure.memory(self.products.totals.nrows()).saturating_mul(3) / 2)?;
        let state = self.value(&point)?.ok_or(Error::Overflow)?.1;
        let state = if self.anchor_at(&point, &state) { self.value(&point)?.ok_or(Error::Overflow)?.1 } else { state };
        let covariance = |state: &State| state.fixed_root() * state.fixed_root().transpose() * state.variance;
        let here = covariance(&state);
        let mut slopes = vec![&here * 0.0; point.entries().count()];
        let (hessian, scales) =
            differences(self, point, |a, weight, state| slopes[a] += (covariance(state) - &here) * weight)?;
        slopes.iter_mut().zip(&scales).for_each(|(slope, scale)| *slope *= *scale);
        Ok((hessian.map_with_location(|a, b, value| value * scales[a] * scales[b]), slopes))
    }
}

impl Criterion for Likelihood<'_> {
    type State = State;

    fn structure(&self) -> &Structure {
        &self.products.structure
    }

    fn cost(&self) -> usize {
        self.products.structure.cost(self.products.totals.nrows()) + 20_000
    }

    fn value(&mut self, point: &Point) -> Result<Option<(f64, State)>> {
        let Products { structure, blocks, border, totals, .. } = self.products;
        let roots = point.factor_roots(&structure.shapes);
        let factored = Factored::new(structure, blocks, &roots)?;
        let sums = factored.scale(border);
        let solved = factored.solve(structure, sums.clone());
        let Some(factor) = self.marginal(&solved, &sums, &roots).symmetric_part().cholesky() else { return Ok(None) };
        let (l, width) = (factor.unpack(), totals.nrows() - 1);
        let mut root = DMatrix::identity(width + 1, width + 1);
        l.tr_solve_lower_triangular_mut(&mut root);
        let cancellation = (0..=width).map(|j| totals[(j, j)] / l[(j, j)].powi(2)).fold(1.0, f64::max);

        let (df, rss) = (self.df(), l[(width, width)].powi(2));
        let variance = self.variance.unwrap_or(rss / df);
        let restriction: f64 = (0..width).filter(|_| self.reml).map(|j| 2.0 * l[(j, j)].ln()).sum();
        let value = factored.log_det + restriction + df * (TAU * variance).ln() + rss / variance;
        Ok(Some((value, State { factored, solved, root, variance, cancellation })))
    }

    fn slope(&mut self, _: &Point, state: &State) -> Result<Slope> {
        let (structure, width) = (&self.products.structure, state.width());
        let information = state.factored.information(structure, &state.factored.selected_inverse(structure)?);
        let mut mix = state.root.columns_range(if self.reml { 0 } else { width }..).into_owned();
        mix.column_mut(mix.ncols() - 1).scale_mut((state.rss() / state.variance).sqrt());
        let gradient = information.iter().zip(&state.solved).map(|(information, solved)| {
            let spread = solved.times(&mix);
            information - spread.view().total(spread.t())
        });
        Ok(Slope { gradient: gradient.collect(), information, free: DVector::zeros(0) })
    }

    fn curvature(&mut self, point: &Point, state: &State) -> Result<DMatrix<f64>> {
        let (moves, products) = average_information(&self.products.structure, &state.factored, point, &state.modes());
        let profiled = state.root.columns(0, state.width() + usize::from(self.variance.is_none()));
        let absorbed = profiled.tr_mul(&inner(&state.solved, &moves));
        Ok((products - absorbed.tr_mul(&absorbed)) / state.variance)
    }

    fn slope_noise(&self, state: &State) -> f64 {
        2e-16 * state.cancellation
    }

    fn runs_off(&self, state: &State) -> bool {
        // With as many effects as rows, the fit can be exact.
        let effects: usize = self.products.structure.shapes.iter().map(|shape| shape.levels * shape.width).sum();
        state.cancellation > 1e9 && effects + state.width() >= self.products.count
    }

    fn noise(&self, state: &State) -> f64 {
        // An anchor steadies the sums, but not the determinant of factors that overlap.
        let steady = self.anchor.is_some() && self.products.structure.pairs.is_empty();
        2e-15 * if steady { 1.0 } else { state.cancellation }
    }
}
