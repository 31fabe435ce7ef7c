//! B-splines by the recurrence of Cox and de Boor, for all the functions at once so that no row takes a branch.

use crate::design::{Column, Span};
use crate::kernels::panel::{Panel, TILE};
use crate::kernels::products::range;
use crate::runtime::simd::vectorised;
use crate::runtime::threads;
use crate::{Error, Result};
use std::array::from_fn;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const CHUNK: usize = 32 * TILE;
/// So few rows that their `x` and their running sums stay in the registers.
const ROWS: usize = 16;
type Block = [f64; ROWS];

struct Basis {
    degree: usize,
    /// The ends of each polynomial piece. The outermost are infinite.
    pieces: Vec<[f64; 2]>,
    /// For each degree below the last: the start, the end and the reciprocal width of each function.
    supports: Vec<Vec<[f64; 3]>>,
}

impl Basis {
    fn new(knots: &[f64], degree: usize, count: usize) -> Self {
        let open = |knot: f64| match knot {
            _ if knot == knots[0] => f64::NEG_INFINITY,
            _ if knot == knots[knots.len() - 1] => f64::INFINITY,
            _ => knot,
        };
        // A function between equal knots is zero, and so is its share.
        let support = |start: f64, end: f64| [start, end, if start < end { 1.0 / (end - start) } else { 0.0 }];
        let supports = |own: usize| (degree - own..count).map(|j| support(knots[j], knots[j + own + 1])).collect();
        let pieces = (degree..count).map(|j| [open(knots[j]), open(knots[j + 1])]).collect();
        Self { degree, pieces, supports: (0..degree).map(supports).collect() }
    }

    /// Writes every function's values. Each degree has one more function than the one below, which goes in front.
    #[inline(always)]
    fn evaluate(&self, x: Block, values: &mut [Block]) {
        for (piece, &[low, high]) in values[self.degree..].iter_mut().zip(&self.pieces) {
            *piece = from_fn(|i| if (low <= x[i]) & (x[i] < high) { 1.0 } else { 0.0 });
        }
        for (first, supports) in (0..self.degree).rev().zip(&self.supports) {
            let (values, mut rising) = (&mut values[first..], [0.0; ROWS]);
            for (j, &[start, end, share]) in supports.iter().enumerate() {
                let lower = values[j + 1];
                values[j] = from_fn(|i| rising[i] + (end - x[i]) * share * lower[i]);
                rising = from_fn(|i| (x[i] - start) * share * lower[i]);
            }
            values[supports.len()] = rising;
        }
    }
}

/// Writes combinations of the B-splines, column by column, and returns whether every `x` is within the knots
/// and every value finite.
///
/// The `knots` ascend, with `degree + 1` at each end, and `mix` holds the combinations' coefficients end to end.
/// Beyond the knots, the first and last polynomial pieces go on. An infinite `x` stays infinite.
pub fn splines(x: Column, knots: &[f64], degree: usize, mix: &[f64], out: &mut [f64]) -> Result<bool> {
    let (n, count) = (x.len(), knots.len().saturating_sub(degree + 1));
    if count <= degree || mix.len() / count * n != out.len() {
        return Err(Error::Shape("a spline needs both ends' knots, and a coefficient for each function"));
    }
    let (lowest, highest) = (knots[0], knots[knots.len() - 1]);
    let (basis, is_plain) = (Basis::new(knots, degree, count), AtomicBool::new(true));
    let terms = |mix: &[f64]| Vec::from_iter(mix.iter().copied().enumerate().filter(|term| term.1 != 0.0));
    let combinations: Vec<_> = mix.chunks_exact(count).map(terms).collect();
    let mut parts: Vec<Vec<&mut [f64]>> = (0..n.div_ceil(CHUNK)).map(|_| vec![]).collect();
    for column in out.chunks_mut(n.max(1)) {
        parts.iter_mut().zip(column.chunks_mut(CHUNK)).for_each(|(part, piece)| part.push(piece));
    }
    threads::for_each(parts.into_iter(), n * knots.len() * (degree + 1), |chunk, mut columns| {
        let len = CHUNK.min(n - chunk * CHUNK);
        let (mut own, mut panel) = (vec![lowest; len.next_multiple_of(ROWS)], Panel::new(ROWS * count, 1));
        let values = &mut panel.column_mut(0).as_chunks_mut().0[..count];
        x.read(Span::From(chunk * CHUNK), &mut own[..len]);
        let (low, high) = range(&own);
        vectorised! {
            let mut total = [0.0; ROWS];
            for (first, &x) in (0..).step_by(ROWS).zip(own.as_chunks::<ROWS>().0) {
                basis.evaluate(x, values);
                for (column, terms) in columns.iter_mut().zip(&combinations) {
                    let mut sum = [0.0; ROWS];
                    for &(j, a) in terms {
                        let value = values[j];
                        sum = from_fn(|i| sum[i] + a * value[i]);
                    }
                    sum = from_fn(|i| if x[i].is_infinite() { f64::INFINITY } else { sum[i] });
                    total = from_fn(|i| total[i] + sum[i]);
                    match column[first..].first_chunk_mut() {
                        Some(out) => *out = sum,
                        None => column[first..].copy_from_slice(&sum[..len - first]),
                    }
                }
            }
            is_plain.fetch_and(lowest <= low && high <= highest && total.iter().sum::<f64>().is_finite(), Relaxed);
        }
    })?;
    Ok(is_plain.into_inner())
}
