//! B-splines by the recurrence of Cox and de Boor, for all the functions at once so that no row takes a branch.

use crate::design::{Column, Span};
use crate::kernels::panel::{LANES, TILE};
use crate::kernels::products::{range, sum};
use crate::runtime::simd::arch;
use crate::runtime::threads;
use crate::{Error, Result};
use pulp::{Simd, WithSimd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const CHUNK: usize = 32 * TILE;
/// So few that their `x` and their running sums stay in the registers.
const VECTORS: usize = 4;
type Block<S> = [<S as Simd>::f64s; VECTORS];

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
    fn evaluate<S: Simd>(&self, simd: S, x: Block<S>, values: &mut [Block<S>]) {
        let [zero, one] = [0.0, 1.0].map(|value| simd.splat_f64s(value));
        for (piece, ends) in values[self.degree..].iter_mut().zip(&self.pieces) {
            let (low, high) = (simd.splat_f64s(ends[0]), simd.splat_f64s(ends[1]));
            for i in 0..VECTORS {
                let within = simd.and_m64s(simd.less_than_or_equal_f64s(low, x[i]), simd.less_than_f64s(x[i], high));
                piece[i] = simd.select_f64s(within, one, zero);
            }
        }
        for (first, supports) in (0..self.degree).rev().zip(&self.supports) {
            let (values, mut rising) = (&mut values[first..], [zero; VECTORS]);
            for (j, &[start, end, share]) in supports.iter().enumerate() {
                let (start, end, share) = (simd.splat_f64s(start), simd.splat_f64s(end), simd.splat_f64s(share));
                for i in 0..VECTORS {
                    let lower = simd.mul_f64s(values[j + 1][i], share);
                    values[j][i] = simd.mul_add_e_f64s(simd.sub_f64s(end, x[i]), lower, rising[i]);
                    rising[i] = simd.mul_f64s(simd.sub_f64s(x[i], start), lower);
                }
            }
            values[supports.len()] = rising;
        }
    }
}

/// Some rows' combinations. `x` is padded to whole blocks.
struct Combinations<'a, 'b> {
    basis: &'a Basis,
    terms: &'a [Vec<(usize, f64)>],
    x: &'a [f64],
    out: &'a mut [&'b mut [f64]],
}

impl WithSimd for Combinations<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (zeros, rows) = ([simd.splat_f64s(0.0); VECTORS], VECTORS * S::F64_LANES);
        let mut values = vec![zeros; self.basis.degree + self.basis.pieces.len()];
        for (first, &x) in (0..self.out[0].len()).step_by(rows).zip(S::as_simd_f64s(self.x).0.as_chunks().0) {
            self.basis.evaluate(simd, x, &mut values);
            for (column, terms) in self.out.iter_mut().zip(self.terms) {
                let mut sum = zeros;
                for &(j, a) in terms {
                    for (sum, &value) in sum.iter_mut().zip(&values[j]) {
                        *sum = simd.mul_add_e_f64s(simd.splat_f64s(a), value, *sum);
                    }
                }
                match column.get_mut(first..first + rows) {
                    Some(out) => S::as_mut_simd_f64s(out).0.copy_from_slice(&sum),
                    None => {
                        let pieces = column[first..].chunks_mut(S::F64_LANES);
                        pieces.zip(sum).for_each(|(out, sum)| simd.partial_store_f64s(out, sum));
                    }
                }
            }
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
    if count <= degree || mix.len() < count || mix.len() / count * n != out.len() {
        return Err(Error::Shape("a spline needs both ends' knots, and a coefficient for each function"));
    }
    let (lowest, highest) = (knots[0], knots[knots.len() - 1]);
    let basis = Basis::new(knots, degree, count);
    let numbers = basis.supports.iter().flatten().flatten().chain(mix);
    let is_plain = AtomicBool::new((highest - lowest + numbers.sum::<f64>()).is_finite());
    let terms = |mix: &[f64]| Vec::from_iter(mix.iter().copied().enumerate().filter(|term| term.1 != 0.0));
    let combinations: Vec<_> = mix.chunks_exact(count).map(terms).collect();
    let mut parts: Vec<Vec<&mut [f64]>> = (0..n.div_ceil(CHUNK)).map(|_| vec![]).collect();
    for column in out.chunks_mut(n.max(1)) {
        parts.iter_mut().zip(column.chunks_mut(CHUNK)).for_each(|(part, piece)| part.push(piece));
    }
    threads::for_each(parts.into_iter(), n * knots.len() * (degree + 1), |chunk, mut columns| {
        let len = CHUNK.min(n - chunk * CHUNK);
        let mut own = vec![lowest; len.next_multiple_of(VECTORS * LANES)];
        x.read(Span::From(chunk * CHUNK), &mut own[..len]);
        arch().dispatch(Combinations { basis: &basis, terms: &combinations, x: &own, out: &mut columns });
        let (low, high) = range(&own);
        if !(lowest <= low && high <= highest && sum(&own).is_finite()) {
            is_plain.store(false, Relaxed);
            for (row, x) in own[..len].iter().enumerate().filter(|(_, x)| !x.is_finite()) {
                columns.iter_mut().for_each(|column| column[row] = x.abs());
            }
        }
    })?;
    Ok(is_plain.into_inner())
}
