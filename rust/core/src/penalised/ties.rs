//! The choice among several minima, as with duplicate columns or an indicator for every level.
//!
//! The one of least norm is unique, so it does not depend on the columns' order.

use super::cholesky::{add_multiple, dot};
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
    let rounding = 1e-14 * columns.iter().map(|&j| b[j] * b[j]).sum::<f64>().sqrt();
    let basic = b.clone();
    for unit in &basis {
        let along = dot(unit, &b);
        add_multiple(&mut b, -along, unit);
    }

    // Hildreth's method: each bound in turn pushes just hard enough to hold, and never pulls.
    columns.retain(|&j| sign(j) != 0.0);
    let mut pushes = vec![0.0; columns.len()];
    for _ in 0..10_000 {
        threads::poll_if_long(columns.len() * basis.len())?;
        let mut largest: f64 = 0.0;
        for (&j, push) in columns.iter().zip(&mut pushes) {
            if *push > 0.0 || sign(j) * b[j] < 0.0 {
                let freedom: f64 = basis.iter().map(|unit| unit[j] * unit[j]).sum();
                let change = (-sign(j) * b[j] / freedom).max(-*push);
                *push += change;
                largest = largest.max(change.abs() * freedom);
                for unit in basis.iter().filter(|unit| unit[j] != 0.0) {
                    add_multiple(&mut b, change * sign(j) * unit[j], unit);
                }
            }
        }
        if largest <= rounding {
            columns.iter().for_each(|&j| b[j] = if sign(j) * b[j] <= 100.0 * rounding { 0.0 } else { b[j] });
            return Ok(b);
        }
    }
    Ok(basic)
}
