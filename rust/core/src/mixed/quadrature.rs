//! Adaptive Gauss-Hermite quadrature for one scalar effect, after Liu and Pierce (1994): each level's nodes are
//! centred on its mode and scaled by the curvature there. One node is Laplace's approximation.

use super::generalised::{Laplace, Mode};
use super::system::Stack;
use crate::Result;
use crate::runtime::{threads, zeros};
use nalgebra::DMatrix;

/// The nodes for the standard normal density, with the logarithms of their weights.
pub(super) struct Quadrature(Vec<(f64, f64)>);

/// A stack of one number for each level.
fn by_level(values: impl Iterator<Item = f64>) -> [Stack; 1] {
    let values: Vec<_> = values.collect();
    [Stack { len: values.len(), rows: 1, columns: 1, values }]
}

impl Quadrature {
    /// The nodes are the eigenvalues of the polynomials' recurrence, which gives even tiny weights their digits.
    pub fn new(count: usize) -> Self {
        let recurrence =
            DMatrix::from_fn(count, count, |i, j| if i.abs_diff(j) == 1 { (i.max(j) as f64).sqrt() } else { 0.0 });
        let log_weight = |x: f64| {
            let next = |(earlier, now, sum): (f64, f64, f64), j: usize| {
                (now, (x * now - (j as f64).sqrt() * earlier) / (j as f64 + 1.0).sqrt(), sum + now * now)
            };
            -(0..count).fold((0.0, 1.0, 0.0), next).2.ln()
        };
        Self(recurrence.symmetric_eigenvalues().iter().map(|&x| (x, log_weight(x))).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Each level's distance from its mode to the node `x`, in the units of `u`.
    fn offsets(mode: &Mode, x: f64) -> impl Iterator<Item = f64> {
        mode.factored.scaled.own[0].values.iter().map(move |share| x / (1.0 + share).sqrt())
    }

    /// Each row's deviance and score when its level is at the node `x`. An impossible mean has no likelihood.
    fn at_node(laplace: &Laplace, mode: &Mode, x: f64) -> [Vec<f64>; 2] {
        let (mut eta, size) = (mode.rows.eta.clone(), mode.roots[0][0]);
        laplace.pattern.add_effects(&by_level(Self::offsets(mode, x).map(|offset| offset * size)), 0, &mut eta);
        let mut out = [(); 4].map(|()| zeros(eta.len()));
        laplace.response.rows(mode.extra, 0, &eta, out.each_mut().map(|values| &mut values[..]));
        let [mut deviances, mut scores, ..] = out;
        let lost =
            deviances.iter_mut().zip(&mut scores).filter(|(deviance, score)| !(**deviance + **score).is_finite());
        lost.for_each(|(deviance, score)| (*deviance, *score) = (f64::INFINITY, 0.0));
        [deviances, scores]
    }

    /// What takes the place of the penalised deviance, and each node's share of each level's integral.
    pub fn integrate(&self, laplace: &Laplace, mode: &Mode) -> Result<(f64, Vec<Vec<f64>>)> {
        let (u, mut shares) = (&mode.u[0].values, Vec::<Vec<f64>>::new());
        let log_terms = |node: usize| {
            let ((x, log_weight), mut terms) = (self.0[node], zeros::<f64>(u.len()));
            let [deviances, _] = Self::at_node(laplace, mode, x);
            let rows = laplace.pattern.groupings[0].codes.iter().zip(deviances);
            rows.for_each(|(&code, deviance)| {
                terms.get_mut(code as usize).into_iter().for_each(|sum| *sum += deviance)
            });
            for ((term, u), offset) in terms.iter_mut().zip(u).zip(Self::offsets(mode, x)) {
                *term = log_weight - 0.5 * (*term + (u + offset).powi(2) - x * x);
            }
            Ok(terms)
        };
        threads::fold(self.len(), 50 * self.len() * laplace.pattern.len, log_terms, |terms| shares.push(terms))?;
        let mut logs = zeros::<f64>(u.len());
        for (level, log) in logs.iter_mut().enumerate() {
            let largest = shares.iter().map(|terms| terms[level]).fold(f64::MIN, f64::max);
            *log = largest + shares.iter().map(|terms| (terms[level] - largest).exp()).sum::<f64>().ln();
            shares.iter_mut().for_each(|terms| terms[level] = (terms[level] - *log).exp());
        }
        Ok((-2.0 * crate::kernels::products::sum(&logs), shares))
    }

    /// The derivatives of [`Laplace`]'s criterion under this rule, by `G` and by each row's fixed part.
    ///
    /// Besides the integrand's own, they allow for the movement of the nodes with the mode and the curvature.
    pub fn slope(&self, laplace: &Laplace, mode: &Mode) -> Result<(Vec<DMatrix<f64>>, Vec<f64>)> {
        let (pattern, shares) = (&laplace.pattern, self.integrate(laplace, mode)?.1);
        let (codes, u, size) = (&pattern.groupings[0].codes, &mode.u[0].values, mode.roots[0][0]);
        let of_row = |values: &[f64], row: usize| values.get(codes[row] as usize).copied().unwrap_or(0.0);
        // The derivatives of each level's log integral by its mode and by the logarithm of its nodes' spread.
        let (mut by_mode, mut by_spread) = (zeros::<f64>(u.len()), vec![1.0; u.len()]);
        let (mut rows, mut by_size) = (zeros::<f64>(pattern.len), 0.0);
        for (&(x, _), shares) in self.0.iter().zip(&shares) {
            let [_, scores] = Self::at_node(laplace, mode, x);
            let sums = pattern.products(None, &[&scores])?;
            for (level, offset) in Self::offsets(mode, x).enumerate().filter(|&(level, _)| shares[level] > 0.0) {
                let (share, sum, node) = (shares[level], sums[0].values[level], u[level] + offset);
                by_mode[level] += share * (size * sum - node);
                by_spread[level] += share * (size * sum - node) * offset;
                by_size -= 2.0 * share * node * sum;
            }
            rows.iter_mut()
                .zip(&scores)
                .enumerate()
                .for_each(|(row, (out, score))| *out -= 2.0 * of_row(shares, row) * score);
        }

        let (squares, mut pulls) = (&mode.blocks.own[0].values, laplace.response.bends(mode.extra, &mode.rows)?);
        let curvatures: Vec<_> = squares.iter().map(|square| 1.0 + size * size * square).collect();
        let z = |row: usize| pattern.groupings[0].columns[0].as_ref().map_or(1.0, |z| z[row]);
        for (row, pull) in pulls.iter_mut().enumerate() {
            *pull *= (size * z(row)).powi(2) / of_row(&curvatures, row).max(1.0);
        }
        let pulled = &pattern.products(None, &[&pulls])?[0].values;
        let mut through_mode = zeros::<f64>(u.len());
        for (level, through) in through_mode.iter_mut().enumerate() {
            *through = (by_spread[level] * size * pulled[level] - 2.0 * by_mode[level]) / curvatures[level];
            by_size += by_spread[level] * (2.0 * size * squares[level] / curvatures[level] + u[level] * pulled[level]);
            by_size += *through * (mode.sums[0].values[level] - size * u[level] * squares[level]);
        }
        for (row, out) in rows.iter_mut().enumerate() {
            *out += of_row(&by_spread, row) * pulls[row]
                - of_row(&through_mode, row) * size * z(row) * mode.rows.weights[row];
        }
        Ok((vec![DMatrix::from_element(1, 1, 0.5 * size * by_size)], rows))
    }
}
