//! B-splines by the recurrence of Cox and de Boor, for all the functions at once so that no row takes a branch.

use crate::design::{Column, Span};
use crate::kernels::panel::{Panel, TILE};
use crate::kernels::products::axpy;
use crate::runtime::simd::vectorised;
use crate::runtime::threads;
use crate::{Error, Result};

const CHUNK: usize = 32 * TILE;

/// Writes combinations of the B-splines on ascending `knots`, column by column; `mix` holds their coefficients end
/// to end. Beyond the knots, the first and last polynomial pieces go on. An infinite `x` stays infinite.
pub fn splines(x: Column, knots: &[f64], degree: usize, mix: &[f64], out: &mut [f64]) -> Result<()> {
    let (n, count) = (x.len(), knots.len().saturating_sub(degree + 1));
    if count == 0 || mix.len() / count * n != out.len() {
        return Err(Error::Shape("a spline needs more knots than its degree, and a coefficient for each function"));
    }
    let (lowest, highest) = (knots[0], knots[knots.len() - 1]);
    let open = |&knot: &f64| match knot {
        _ if knot == lowest => f64::NEG_INFINITY,
        _ if knot == highest => f64::INFINITY,
        _ => knot,
    };
    let edges: Vec<_> = knots.iter().map(open).collect();
    let mut parts: Vec<Vec<&mut [f64]>> = (0..n.div_ceil(CHUNK)).map(|_| vec![]).collect();
    for column in out.chunks_mut(n.max(1)) {
        parts.iter_mut().zip(column.chunks_mut(CHUNK)).for_each(|(part, piece)| part.push(piece));
    }
    threads::for_each(parts.into_iter(), n * knots.len() * (degree + 1), |chunk, mut columns| {
        let (mut panel, mut values) = (Panel::new(n.min(TILE), knots.len() - 1), [0.0; TILE]);
        let mut basis: Vec<_> = panel.columns_mut().collect();
        for first in (0..CHUNK.min(n - chunk * CHUNK)).step_by(TILE) {
            let len = TILE.min(n - chunk * CHUNK - first);
            x.read(Span::From(chunk * CHUNK + first), &mut values[..len]);
            let x = &values[..len];
            vectorised! {
                for (piece, ends) in basis.iter_mut().zip(edges.windows(2)) {
                    let (low, high) = (ends[0], ends[1]);
                    piece.iter_mut().zip(x).for_each(|(b, &x)| *b = if (low <= x) & (x < high) { 1.0 } else { 0.0 });
                }
                for order in 1..=degree {
                    // A function between equal knots is still zero.
                    for (j, t) in knots.windows(order + 2).enumerate().filter(|(_, t)| t[0] < t[order + 1]) {
                        let (start, end) = (t[0], t[order + 1]);
                        let (rise, fall) = (over(t[order] - start), over(end - t[1]));
                        let (own, later) = basis.split_at_mut(j + 1);
                        for ((b, next), x) in own[j].iter_mut().zip(&*later[0]).zip(x) {
                            *b = (x - start) * rise * *b + (end - x) * fall * next;
                        }
                    }
                }
                for (column, mix) in columns.iter_mut().zip(mix.chunks_exact(count)) {
                    // Fresh memory that is read before it is written costs two page faults.
                    let mut sum = [0.0; TILE];
                    for (b, &a) in basis.iter().zip(mix).filter(|(_, a)| **a != 0.0) {
                        axpy(&mut sum[..len], a, b);
                    }
                    for ((out, sum), x) in column[first..].iter_mut().zip(&sum).zip(x) {
                        *out = if x.is_infinite() { f64::INFINITY } else { *sum };
                    }
                }
            }
        }
    })
}

/// A function between equal knots is zero, and so is its share.
#[inline(always)]
fn over(width: f64) -> f64 {
    if width > 0.0 { 1.0 / width } else { 0.0 }
}
