//! A GLM's quantities for each row, from its linear predictor.

use super::Model;
use super::family::{Family, with_family};
use super::link::{Link, with_link};
use crate::Result;
use crate::runtime::threads;

#[derive(Clone, Copy)]
pub enum Quantity {
    Mean,
    /// d mu / d eta
    Slope,
    /// The second derivative over that one.
    Bend,
    Variance,
    /// The rest are for unit prior weight.
    Deviance,
    Score,
    FisherWeight,
    ObservedWeight,
}

impl Quantity {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "mean" => Self::Mean,
            "slope" => Self::Slope,
            "bend" => Self::Bend,
            "variance" => Self::Variance,
            "deviance" => Self::Deviance,
            "score" => Self::Score,
            "fisher" => Self::FisherWeight,
            "observed" => Self::ObservedWeight,
            _ => return None,
        })
    }
}

/// Fills `out` from `eta` and `y`, which have its length.
pub fn evaluate(Model { family, link }: Model, what: Quantity, eta: &[f64], y: &[f64], out: &mut [f64]) -> Result<()> {
    const CHUNK: usize = 1 << 14;
    threads::for_each(out.chunks_mut(CHUNK), 20 * eta.len(), |chunk, out| {
        let rows = out.iter_mut().zip(&eta[chunk * CHUNK..]).zip(&y[chunk * CHUNK..]);
        match what {
            Quantity::Mean | Quantity::Slope | Quantity::Variance => with_link!(link, {
                for ((out, &eta), _) in rows {
                    let mean = link.mean(eta);
                    *out = if matches!(what, Quantity::Slope) { mean.slope } else { mean.mu };
                }
            }),
            Quantity::Bend => rows.for_each(|((out, &eta), _)| *out = link.mean(eta).bend),
            _ => with_family!(
                family,
                with_link!(link, {
                    for ((out, &eta), &y) in rows {
                        let row = family().contribution(y, link.mean(eta));
                        let weight = if matches!(what, Quantity::FisherWeight) { row.fisher } else { row.observed };
                        let other = if matches!(what, Quantity::Score) { row.score } else { weight };
                        *out = if matches!(what, Quantity::Deviance) { row.deviance } else { other };
                    }
                })
            ),
        }
        if matches!(what, Quantity::Variance) {
            out.iter_mut().for_each(|mu| *mu = family.variance(*mu));
        }
    })
}
