//! What leaving out each row would change, from its leverage and residuals.

use super::in_step;
use crate::kernels::panel::TILE;
use crate::runtime::simd::vectorised;
use crate::runtime::threads;
use crate::{Error, Result};
use std::array::from_fn;

const CHUNK: usize = 32 * TILE;

/// What the measures need of the fit as a whole.
pub struct Deletion {
    pub scale: f64,
    /// The deviance over the dispersion.
    pub deviance: f64,
    pub rank: usize,
    /// Whether a studentised residual is measured against the scale without its row.
    pub rescales: bool,
}

impl Deletion {
    /// Writes seven columns: the leverage, Cook's distance, the standardised and the studentised residual, DFFITS,
    /// the covariance ratio, and the scale without the row. `rows` are the leverage, and the deviance and Pearson
    /// residuals.
    pub fn measures(&self, rows: [&[f64]; 3], out: &mut [f64]) -> Result<()> {
        let Self { scale, deviance, rank, rescales } = *self;
        let n = rows[0].len();
        if rows.iter().any(|column| column.len() != n) || out.len() != 7 * n || n == 0 {
            return Err(Error::Shape("each row needs a leverage and two residuals"));
        }
        let df = n as f64 - rank as f64;
        let (per_df, to_ratio) = (if df > 1.0 { 1.0 / (df - 1.0) } else { f64::NAN }, df / deviance);
        let per_rank = 1.0 / rank as f64;
        let mut columns = out.chunks_mut(n);
        let parts = in_step::<7>(from_fn(|_| columns.next().unwrap_or_default()), CHUNK);
        threads::for_each(parts, 30 * n, |chunk, mut out| {
            for first in (0..out[0].len()).step_by(TILE) {
                let len = TILE.min(out[0].len() - first);
                let [hat, residual, pearson] = rows.map(|column| &column[chunk * CHUNK + first..][..len]);
                let [mut cooks, mut standard, mut student, mut dffits, mut ratio, mut without, mut base] =
                    [[0.0; TILE]; 7];
                vectorised! {
                    for i in 0..len {
                        // A row of leverage 1 has no residual to judge.
                        let (rest, unit) = (1.0 - hat[i], (1.0 - hat[i]).sqrt() * scale);
                        let unit = if unit == 0.0 { f64::NAN } else { unit };
                        let (d, p) = (residual[i] / unit, pearson[i] / unit);
                        let left = deviance - d * d;
                        let variance = if left < 1e-13 * deviance { 0.0 } else { left } * per_df;
                        let (s, size) = (variance.sqrt(), (d * d * rest + p * p * hat[i]).sqrt());
                        let t = if d == p { d } else { size.copysign(d) };
                        let odds = hat[i] * (1.0 / rest);
                        (cooks[i], standard[i]) = (p * p * odds * per_rank, d);
                        (dffits[i], without[i]) = (d / s * odds.sqrt(), s * scale);
                        student[i] = t / if rescales { s } else { 1.0 };
                        (ratio[i], base[i]) = (1.0 / rest, variance * to_ratio);
                    }
                    // The covariance's determinant changes with the variance to the power `rank`.
                    for bit in 0..usize::BITS - rank.leading_zeros() {
                        for (ratio, base) in ratio[..len].iter_mut().zip(&mut base) {
                            *ratio *= if rank >> bit & 1 == 1 { *base } else { 1.0 };
                            *base *= *base;
                        }
                    }
                }
                for (out, values) in out.iter_mut().zip([hat, &cooks, &standard, &student, &dffits, &ratio, &without]) {
                    out[first..first + len].copy_from_slice(&values[..len]);
                }
            }
        })
    }
}
