//! The choice among several minima, as with duplicate columns or an indicator for every level.
//!
//! The one of least norm is unique, so it does not depend on the columns' order.

use super::active_set::ActiveSet;
use super::cholesky::{add_multiple, dot};
use super::penalty::Penalty;
use crate::Result;
use crate::runtime::threads;

/// The nonzero entries of a change in the coefficients that changes no fitted value.
pub(super) type Direction = Vec<(usize, f64)>;

/// The shortest `b` plus a combination of `directions` in which no entry is against its `sign`; 0 leaves it free.
pub(super) fn shortest(mut b: Vec<f64>, directions: &[Direction], sign: impl Fn(usize) -> f64) -> Result<Vec<f64>> {
    if directions.is_empty() {
        return Ok(b);
    }
    let mut basis: Vec<Vec<f64>> = vec![];
    for direction in directions {
        threads::poll_if_long(basis.len() * b.len())?;
        let mut unit = vec![0.0; b.len()];
        direction.iter().for_each(|&(j, value)| unit[j] = value);
        // Directions that share no column are orthogonal already.
        for earlier in basis.iter().filter(|earlier| direction.iter().any(|&(j, _)| earlier[j] != 0.0)) {
            let along = dot(earlier, &unit);
            add_multiple(&mut unit, -along, earlier);
        }
        let norm = dot(&unit, &unit).sqrt();
        unit.iter_mut().for_each(|value| *value /= norm);
        basis.push(unit);
    }
    let mut columns: Vec<_> = directions.iter().flatten().map(|&(j, _)| j).collect();
    columns.sort_unstable();
    columns.dedup();
    let size = columns.iter().map(|&j| b[j] * b[j]).sum::<f64>().sqrt();
    let (rounding, basic) = (1e-13 * size, b.clone());
    for unit in &basis {
        let along = dot(unit, &b);
        add_multiple(&mut b, -along, unit);
    }

    columns.retain(|&j| sign(j) != 0.0);
    if columns.iter().any(|&j| sign(j) * b[j] < -rounding) {
        // Each bound pushes just hard enough to hold, and never pulls. The pushes minimise a quadratic whose matrix
        // projects onto the directions. A lasso penalty `wall`, taken from the gradient again, keeps them positive.
        let signed: Vec<Vec<_>> =
            basis.iter().map(|unit| columns.iter().map(|&j| sign(j) * unit[j]).collect()).collect();
        let mut projection = vec![vec![0.0; columns.len()]; columns.len()];
        for unit in &signed {
            threads::poll_if_long(columns.len().pow(2))?;
            projection
                .iter_mut()
                .zip(unit)
                .filter(|(_, part)| **part != 0.0)
                .for_each(|(row, &part)| add_multiple(row, part, unit));
        }
        let (wall, none) = (4.0 * size, vec![0.0; columns.len()]);
        let gradient: Vec<_> = columns.iter().map(|&j| sign(j) * b[j] - wall).collect();
        let mut solver = ActiveSet::default();
        solver.replace_hessian(projection);
        solver.minimise(&none, &gradient, &Penalty { l1: vec![wall; columns.len()], l2: none.clone() }, rounding)?;
        basis.iter().zip(&signed).for_each(|(unit, signed)| add_multiple(&mut b, dot(signed, solver.solution()), unit));
    }
    if columns.iter().any(|&j| sign(j) * b[j] < -1000.0 * rounding) {
        return Ok(basic);
    }
    columns.iter().for_each(|&j| b[j] = if sign(j) * b[j] <= 10.0 * rounding { 0.0 } else { b[j] });
    Ok(b)
}
