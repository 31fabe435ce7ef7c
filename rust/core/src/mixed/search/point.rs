//! The parameters: a root of each term's covariance, and any that are free of constraints.

use super::Slope;
use crate::mixed::system::Shape;
use crate::{Error, Result};
use nalgebra::{DMatrix, DVector};

/// A size that stands for zero. Its square is lost in any sum, yet derivatives can still be divided by it.
const ZERO: f64 = 1e-30;

/// Some of a factor's columns, whose effects are correlated with each other and with no others.
#[derive(Clone, Copy)]
pub struct Term {
    pub factor: usize,
    pub first: usize,
    pub width: usize,
}

impl Term {
    /// The terms of these widths, which must fill each factor's columns in turn.
    pub fn filling(shapes: &[Shape], widths: &[usize]) -> Result<Vec<Self>> {
        let (mut terms, mut factor, mut first) = (vec![], 0, 0);
        for &width in widths.iter().filter(|&&width| width > 0) {
            terms.push(Self { factor, first, width });
            let full = shapes.get(factor).is_some_and(|shape| shape.width == first + width);
            (factor, first) = if full { (factor + 1, 0) } else { (factor, first + width) };
        }
        let exact = (factor, first, terms.len()) == (shapes.len(), 0, widths.len());
        if exact { Ok(terms) } else { Err(Error::Shape("the terms do not fill the grouping factors' columns")) }
    }
}

/// `T = axes * sizes`, with orthonormal axes and the sizes in descending order.
#[derive(Clone)]
pub struct Root {
    pub(super) axes: DMatrix<f64>,
    pub(crate) sizes: Vec<f64>,
}

impl Root {
    /// The root of `matrix matrix'`. Rotating pairs of columns, as Jacobi did, gives even tiny sizes their digits.
    pub fn of(mut matrix: DMatrix<f64>) -> Self {
        let k = matrix.ncols();
        for _ in 0..if k > 1 { 30 } else { 0 } {
            let mut rotated = false;
            for (i, j) in (0..k).flat_map(|i| (0..i).map(move |j| (i, j))) {
                let (a, b) = (matrix.column(i), matrix.column(j));
                let (aa, bb, ab) = (a.norm_squared(), b.norm_squared(), a.dot(&b));
                if ab.abs() > 1e-15 * (aa * bb).sqrt() && aa.min(bb) > ZERO * ZERO {
                    let ratio = (bb - aa) / (2.0 * ab);
                    let tan = ratio.signum() / (ratio.abs() + ratio.hypot(1.0));
                    let cos = tan.hypot(1.0).recip();
                    for row in 0..k {
                        let (a, b) = (matrix[(row, i)], matrix[(row, j)]);
                        (matrix[(row, i)], matrix[(row, j)]) = (cos * (a - tan * b), cos * (b + tan * a));
                    }
                    rotated = true;
                }
            }
            if !rotated {
                break;
            }
        }
        let mut order: Vec<_> = matrix.column_iter().map(|column| column.norm()).zip(0..).collect();
        order.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut axes = DMatrix::zeros(k, k);
        for (place, &(size, column)) in order.iter().enumerate() {
            if size > ZERO {
                axes.set_column(place, &(matrix.column(column) / size));
            } else {
                // Any direction that the others leave.
                let left = DMatrix::identity(k, k) - &axes * axes.transpose();
                axes.set_column(place, &left.column(left.diagonal().imax()).normalize());
            }
        }
        Self { axes, sizes: order.iter().map(|(size, _)| size.max(ZERO)).collect() }
    }

    /// `T`, with exact zeros.
    pub fn matrix(&self) -> DMatrix<f64> {
        self.scaled(|size| if size > ZERO { size } else { 0.0 })
    }

    fn scaled(&self, size: impl Fn(f64) -> f64) -> DMatrix<f64> {
        DMatrix::from_fn(self.sizes.len(), self.sizes.len(), |i, j| self.axes[(i, j)] * size(self.sizes[j]))
    }

    pub(super) fn drop_axis(&mut self, axis: usize) {
        self.sizes[axis..].fill(ZERO);
    }

    pub(super) fn lacks(&self, axis: usize) -> bool {
        self.sizes[axis] <= ZERO
    }
}

#[derive(Clone)]
pub struct Point {
    pub terms: Vec<Term>,
    pub roots: Vec<Root>,
    pub free: DVector<f64>,
}

impl Point {
    /// Uncorrelated effects of one size.
    pub fn spherical(terms: Vec<Term>, size: f64, free: DVector<f64>) -> Self {
        let root =
            |term: &Term| Root { axes: DMatrix::identity(term.width, term.width), sizes: vec![size; term.width] };
        Self { roots: terms.iter().map(root).collect(), terms, free }
    }

    /// From a square root of each term's `G`.
    pub fn new(shapes: &[Shape], roots: Vec<DMatrix<f64>>, free: DVector<f64>) -> Result<Self> {
        let usable = |root: &DMatrix<f64>| root.is_square() && root.iter().chain(&free).all(|v| v.abs() < 1e100);
        let widths: Vec<_> = roots.iter().map(|root| if usable(root) { root.nrows() } else { 0 }).collect();
        Ok(Self { terms: Term::filling(shapes, &widths)?, roots: roots.into_iter().map(Root::of).collect(), free })
    }

    /// Each factor's `T`.
    pub fn factor_roots(&self, shapes: &[Shape]) -> Vec<DMatrix<f64>> {
        let mut roots: Vec<_> = shapes.iter().map(|shape| DMatrix::zeros(shape.width, shape.width)).collect();
        for (&Term { factor, first, width }, root) in self.terms.iter().zip(&self.roots) {
            roots[factor].view_mut((first, first), (width, width)).copy_from(&root.scaled(|size| size));
        }
        roots
    }

    /// The term, row and column of each entry on or below a diagonal, along that term's axes.
    pub fn entries(&self) -> impl Iterator<Item = (usize, usize, usize)> + Clone + '_ {
        let of_term = |(t, term): (usize, &Term)| (0..term.width).flat_map(move |i| (0..=i).map(move |j| (t, i, j)));
        self.terms.iter().enumerate().flat_map(of_term)
    }

    /// The point whose roots have `step` added to their entries, and whose free parameters have the rest of it.
    pub(super) fn moved(&self, step: &[f64]) -> Self {
        let (roots, free) = (self.triangles(step), DVector::from_column_slice(&step[step.len() - self.free.len()..]));
        let roots = roots.iter().zip(&self.roots).map(|(triangle, root)| Root::of(&root.axes * triangle));
        Self { terms: self.terms.clone(), roots: roots.collect(), free: &self.free + free }
    }

    /// Those roots along the present axes.
    pub(super) fn triangles(&self, step: &[f64]) -> Vec<DMatrix<f64>> {
        let diagonal = |root: &Root| DMatrix::from_diagonal(&DVector::from_column_slice(&root.sizes));
        let mut triangles: Vec<_> = self.roots.iter().map(diagonal).collect();
        self.entries().zip(step).for_each(|((t, i, j), step)| triangles[t][(i, j)] += step);
        triangles
    }

    /// Each term's part of some factors' matrices, from the units of `u` to the term's axes.
    pub(super) fn along_axes(&self, matrices: &[DMatrix<f64>]) -> Vec<DMatrix<f64>> {
        let part = |(&Term { factor, first, width }, Root { sizes, .. }): (&Term, &Root)| {
            DMatrix::from_fn(width, width, |i, j| matrices[factor][(first + i, first + j)] / sizes[i] / sizes[j])
        };
        self.terms.iter().zip(&self.roots).map(part).collect()
    }

    /// The derivative by each term's `G`.
    pub fn gradient(&self, slope: &Slope) -> Vec<DMatrix<f64>> {
        let parts = self.along_axes(&slope.gradient).into_iter().zip(&self.roots);
        parts.map(|(part, root)| &root.axes * part * root.axes.transpose()).collect()
    }

    /// For each term, what takes a vector along `other`'s axes to one along these.
    pub(super) fn turns_from(&self, other: &Self) -> Vec<DMatrix<f64>> {
        self.roots.iter().zip(&other.roots).map(|(own, other)| own.axes.tr_mul(&other.axes)).collect()
    }
}
