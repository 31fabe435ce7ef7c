//! A GLM's quantities for each row, from its linear predictor.

use super::Model;
use super::family::{Family, with_family};
use super::link::{Link, with_link};
use crate::Result;
use crate::kernels::panel::TILE;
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
pub fn evaluate(model: Model, what: Quantity, eta: &[f64], y: &[f64], out: &mut [f64]) -> Result<()> {
    const CHUNK: usize = 1 << 14;
    let Model { family, link } = model;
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
            _ => {
                let mut all = [[0.0; TILE]; 4];
                for (first, out) in (chunk * CHUNK..).step_by(TILE).zip(out.chunks_mut(TILE)) {
                    contributions(model, &eta[first..][..out.len()], &y[first..], &mut all);
                    out.copy_from_slice(&all[what as usize - Quantity::Deviance as usize][..out.len()]);
                }
            }
        }
        if matches!(what, Quantity::Variance) {
            out.iter_mut().for_each(|mu| *mu = family.variance(*mu));
        }
    })
}

/// Writes the last four quantities, in order, for up to a tile of rows.
pub(crate) fn contributions(Model { family, link }: Model, eta: &[f64], y: &[f64], out: &mut [[f64; TILE]; 4]) {
    let (eta, y) = (&eta[..eta.len().min(TILE)], &y[..eta.len().min(TILE)]);
    with_family!(
        family,
        with_link!(link, {
            for (i, (&eta, &y)) in eta.iter().zip(y).enumerate() {
                let row = family().contribution(y, link.mean(eta));
                (out[0][i], out[1][i], out[2][i], out[3][i]) = (row.deviance, row.score, row.fisher, row.observed);
            }
        })
    )
}
