//! Register-blocked products of a tile's columns.

use super::panel::{LANES, Panel};
use super::totals::totals;
use crate::runtime::simd::{arch, prefetch, prefetch_run, vectorised};
use pulp::{Simd, WithSimd};

/// The most weighted columns that stay in the first-level cache while the others stream past them.
pub const RESIDENT: usize = 8;
/// A tile with more columns than this fills much of the second-level cache.
pub const WIDE: usize = 128;

/// Sums `term(i)` over `0..len` in eight lanes: vectorisable, and the same on every instruction set.
#[inline(always)]
pub fn lane_sum<const N: usize>(columns: [&[f64]; N], term: impl Fn([f64; N]) -> f64) -> f64 {
    let (len, mut sum) = (columns[0].len(), 0.0);
    if len >= LANES {
        let mut lanes = [0.0; LANES];
        let blocks = columns.map(|column| &column.as_chunks::<LANES>().0[..len / LANES]);
        #[expect(clippy::needless_range_loop, reason = "it indexes every column")]
        for block in 0..len / LANES {
            for (lane, sum) in lanes.iter_mut().enumerate() {
                *sum += term(std::array::from_fn(|k| blocks[k][block][lane]));
            }
        }
        sum = lanes.iter().sum();
    }
    (len - len % LANES..len).fold(sum, |sum, i| sum + term(std::array::from_fn(|k| columns[k][i])))
}

pub fn sum(a: &[f64]) -> f64 {
    vectorised!(lane_sum([a], |[a]| a))
}

/// The sum of `w a^2`.
pub fn weighted_squares(w: &[f64], a: &[f64]) -> f64 {
    vectorised!(lane_sum([w, a], |[w, a]| w * a * a))
}

/// The least and greatest of `a`.
pub fn range(a: &[f64]) -> (f64, f64) {
    struct Range<'a>(&'a [f64]);
    impl WithSimd for Range<'_> {
        type Output = (f64, f64);

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> (f64, f64) {
            let (vectors, rest) = S::as_simd_f64s(self.0);
            let (mut low, mut high) = (simd.splat_f64s(f64::INFINITY), simd.splat_f64s(f64::NEG_INFINITY));
            for &vector in vectors {
                (low, high) = (simd.min_f64s(vector, low), simd.max_f64s(vector, high));
            }
            let ends = (simd.reduce_min_f64s(low), simd.reduce_max_f64s(high));
            rest.iter().fold(ends, |(low, high), &value| (low.min(value), high.max(value)))
        }
    }
    arch().dispatch(Range(a))
}

/// `out += a x`
#[inline(always)]
pub fn axpy(out: &mut [f64], a: f64, x: &[f64]) {
    for (out, x) in out.iter_mut().zip(x) {
        *out += a * x;
    }
}

/// Adds `sum(w x_i x_j)` to `out[i * size + j]` for `i <= j`, where `size` is `columns.len()`.
/// With `last`, that stands for the weighted last column. Entries with `i > j` are left meaningless.
pub struct CrossProducts<'a> {
    pub columns: &'a [&'a [f64]],
    pub weights: Option<&'a [f64]>,
    pub last: Option<&'a [f64]>,
    /// Room for `RESIDENT` columns, if there are weights.
    pub scratch: &'a mut Panel,
    pub out: &'a mut [f64],
    /// Addresses of the next tile's columns, fetched from memory while these products are formed.
    pub upcoming: &'a mut dyn Iterator<Item = usize>,
}

impl CrossProducts<'_> {
    pub fn run(self) {
        arch().dispatch(self);
    }
}

impl WithSimd for CrossProducts<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        // Taller blocks need more registers, and waste more beside the diagonal. Processors with fewer registers
        // have smaller caches too.
        if S::REGISTER_COUNT >= 32 && self.columns.len() > 64 {
            self.in_blocks::<S, RESIDENT>(simd, 192);
        } else {
            self.in_blocks::<S, 4>(simd, 96);
        }
    }
}

impl CrossProducts<'_> {
    /// Streams `stripe` columns at a time, which is a multiple of `M`, past each `M` of the others.
    #[inline(always)]
    fn in_blocks<S: Simd, const M: usize>(self, simd: S, stripe: usize) {
        let size = self.columns.len();
        // A score took time enough to fetch some columns, so the others can be asked for at half the rate.
        // A wide tile has many blocks for each column, and fetching only now and then stalls none of them.
        let every = if size > WIDE { size / 64 } else { 1 + usize::from(self.last.is_some()) };
        let mut pace = Pace { upcoming: self.upcoming, every, wait: 0 };
        // Working back from the last column leaves the incomplete group where the triangle is narrowest.
        let (mut end, mut high) = (size, size);
        while high > 0 {
            // The held columns are `start..end`, and the stripe is `low..high`.
            let (start, low) = (end.saturating_sub(M), high.saturating_sub(stripe));
            if let Some(weights) = self.weights {
                for (j, weighted) in (start..end).zip(self.scratch.columns_mut()) {
                    for ((out, x), w) in weighted.iter_mut().zip(self.columns[j]).zip(weights) {
                        *out = w * x;
                    }
                }
            }
            let weighted = |j: usize| match (self.last, self.weights) {
                (Some(last), _) if j == size - 1 => last,
                (_, Some(_)) => self.scratch.column(j - start),
                _ => self.columns[j],
            };
            // An incomplete group begins with repeats, which are not stored.
            let held: [_; M] = std::array::from_fn(|k| weighted((end + k).saturating_sub(M)));
            // Of the last four's products with themselves, only a triangle is needed, and that fits in the registers.
            let corner = end.checked_sub(4).filter(|_| end <= high);
            let streamed = &self.columns[low..corner.unwrap_or(end.min(high))];
            for (b, i) in streamed.chunks(3).zip((low..).step_by(3)) {
                let (mut next, out) = (held[0], &mut self.out[i * size..]);
                if size > WIDE {
                    // The next columns to be held, and the sums, come from beyond the second-level cache.
                    next = self.columns[start.saturating_sub(M - i / 3 % M)];
                    let first = (out.as_ptr().addr() + 8 * end).wrapping_sub(8 * M);
                    (0..3).for_each(|k| prefetch_run(first.wrapping_add(8 * k * size), M + 1));
                }
                let ahead = pace.next_or(next);
                match b.len() {
                    1 => store(dots::<S, M, 1>(simd, held, b, ahead), end, size, out),
                    2 => store(dots::<S, M, 2>(simd, held, b, ahead), end, size, out),
                    _ => store(dots::<S, M, 3>(simd, held, b, ahead), end, size, out),
                }
            }
            if let Some(i) = corner {
                let four = std::array::from_fn(|k| held[M - 4 + k]);
                let triangle = some_dots::<S, 4, 4, true>(simd, four, &self.columns[i..], pace.next_or(four[0]));
                store(triangle, end, size, &mut self.out[i * size..]);
            }
            (end, high) = if start > low { (start, high) } else { (size, low) };
        }
    }
}

/// Hands out the next tile's columns, one for `every` so many blocks of products.
struct Pace<'a> {
    upcoming: &'a mut dyn Iterator<Item = usize>,
    every: usize,
    /// How many blocks are to pass before the next.
    wait: usize,
}

impl Pace<'_> {
    #[inline(always)]
    fn next_or(&mut self, column: &[f64]) -> usize {
        let next = if self.wait == 0 { self.upcoming.next() } else { None };
        self.wait = self.wait.checked_sub(1).unwrap_or(self.every - 1);
        next.unwrap_or(column.as_ptr().addr())
    }
}

/// Adds each of `dots` to a row of `out`, so that it ends at `end`. What would come before the row's start is dropped.
#[inline(always)]
fn store<const M: usize, const N: usize>(dots: [[f64; M]; N], end: usize, stride: usize, out: &mut [f64]) {
    for (k, dots) in dots.into_iter().enumerate() {
        let row = &mut out[k * stride..][..end];
        match row.last_chunk_mut::<M>() {
            Some(row) => *row = std::array::from_fn(|j| row[j] + dots[j]),
            None => row.iter_mut().zip(&dots[M - end..]).for_each(|(sum, dot)| *sum += dot),
        }
    }
}

/// Adds `sum(a_i b_j)` to `out[j * a.len() + i]`. The columns have one length, a multiple of `LANES`.
pub fn inner_products(a: &[&[f64]], b: &[&[f64]], out: &mut [f64], upcoming: &mut dyn Iterator<Item = usize>) {
    struct Inner<'a>(&'a [&'a [f64]], &'a [&'a [f64]], &'a mut [f64], &'a mut dyn Iterator<Item = usize>);
    impl WithSimd for Inner<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let Self(a, b, out, upcoming) = self;
            for end in (1..a.len() + 1).rev().step_by(4).rev() {
                let four = std::array::from_fn(|k| a[(end + k).saturating_sub(4)]);
                for j in (0..b.len()).step_by(3) {
                    let (ahead, out) = (upcoming.next().unwrap_or(four[0].as_ptr().addr()), &mut out[j * a.len()..]);
                    match b.len() - j {
                        1 => store(dots::<S, 4, 1>(simd, four, &b[j..], ahead), end, a.len(), out),
                        2 => store(dots::<S, 4, 2>(simd, four, &b[j..], ahead), end, a.len(), out),
                        _ => store(dots::<S, 4, 3>(simd, four, &b[j..], ahead), end, a.len(), out),
                    }
                }
            }
        }
    }
    arch().dispatch(Inner(a, b, out, upcoming));
}

/// For each of the first `N` of `b`, its dot products with the `M` of `a`, all accumulated in registers.
#[inline(always)]
pub fn dots<S: Simd, const M: usize, const N: usize>(
    simd: S,
    a: [&[f64]; M],
    b: &[&[f64]],
    ahead: usize,
) -> [[f64; M]; N] {
    some_dots::<S, M, N, false>(simd, a, b, ahead)
}

/// With `CORNER`, those of `b[k]` with the first `k` of `a` are left as zero.
#[inline(always)]
fn some_dots<S: Simd, const M: usize, const N: usize, const CORNER: bool>(
    simd: S,
    a: [&[f64]; M],
    b: &[&[f64]],
    ahead: usize,
) -> [[f64; M]; N] {
    let len = b[0].len() / S::F64_LANES;
    let a: [_; M] = std::array::from_fn(|j| &S::as_simd_f64s(a[j]).0[..len]);
    let b: [_; N] = std::array::from_fn(|k| &S::as_simd_f64s(b[k]).0[..len]);
    let mut sums = [[simd.splat_f64s(0.0); M]; N];
    for i in 0..len {
        prefetch(ahead + i * size_of::<S::f64s>());
        for j in 0..M {
            for k in 0..if CORNER { j + 1 } else { N } {
                // SAFETY: every slice was cut to `len` above.
                let (a, b) = unsafe { (*a[j].get_unchecked(i), *b[k].get_unchecked(i)) };
                sums[k][j] = simd.mul_add_e_f64s(a, b, sums[k][j]);
            }
        }
    }
    let mut out = [[0.0; M]; N];
    for k in 0..N {
        out[k] = totals(simd, sums[k]);
    }
    out
}

/// Sets `out[m]` to the sum over `k < depth` of `x.column(k) * coef[m * stride + k]`, for up to three `m`.
pub struct Combine<'a, 'b> {
    pub x: &'a Panel,
    pub coef: &'a [f64],
    pub stride: usize,
    pub depth: usize,
    pub out: &'a mut [&'b mut [f64]],
}

impl Combine<'_, '_> {
    pub fn run(self) {
        arch().dispatch(self);
    }

    #[inline(always)]
    fn block<S: Simd, const N: usize>(self, simd: S) {
        let coef: [_; N] = std::array::from_fn(|m| &self.coef[m * self.stride..][..self.depth]);
        for i in (0..self.out[0].len() / S::F64_LANES).step_by(4) {
            let mut sums = [[simd.splat_f64s(0.0); 4]; N];
            for (k, x) in (0..self.depth).zip(self.x.rows(i * S::F64_LANES, 4 * S::F64_LANES)) {
                let x = S::as_simd_f64s(x).0;
                for m in 0..N {
                    let c = simd.splat_f64s(coef[m][k]);
                    for (sum, &x) in sums[m].iter_mut().zip(x) {
                        *sum = simd.mul_add_e_f64s(x, c, *sum);
                    }
                }
            }
            for (out, sums) in self.out.iter_mut().zip(&sums) {
                S::as_mut_simd_f64s(out).0[i..i + 4].copy_from_slice(sums);
            }
        }
    }
}

impl WithSimd for Combine<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        match self.out.len() {
            1 => self.block::<S, 1>(simd),
            2 => self.block::<S, 2>(simd),
            _ => self.block::<S, 3>(simd),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::simd::available;
    use pulp::Arch;

    /// Each path that this processor has, and an emulation of the widest vectors in case it lacks them.
    fn paths() -> Vec<(&'static str, Option<Arch>)> {
        available().into_iter().map(|(name, arch)| (name, Some(arch))).chain([("512 bits", None)]).collect()
    }

    fn run(arch: Option<Arch>, kernel: impl WithSimd) {
        match arch {
            Some(arch) => arch.dispatch(kernel),
            None => kernel.with_simd(pulp::Scalar512b),
        };
    }

    /// Small integers, so that every order of summation gives the same answer.
    fn integers(rows: usize, columns: usize) -> Panel {
        let mut panel = Panel::new(rows, columns);
        for (j, column) in panel.columns_mut().enumerate() {
            (0..rows).for_each(|i| column[i] = ((i * 7 + j * j * 3 + i * j) % 11) as f64 - 5.0);
        }
        panel
    }

    #[test]
    fn cross_products_are_right_for_every_size_and_instruction_set() {
        for (size, (name, arch)) in (1..30)
            .chain(63..74)
            .chain(95..102)
            .chain(129..147)
            .chain(191..198)
            .chain(385..390)
            .flat_map(|size| paths().into_iter().map(move |a| (size, a)))
        {
            let x = integers(70, size + 1);
            let columns: Vec<_> = (0..size).map(|j| x.column(j)).collect();
            let (w, mut out) = (x.column(size), vec![0.0; size * size]);
            let scratch = &mut Panel::new(70, RESIDENT);
            run(
                arch,
                CrossProducts {
                    columns: &columns,
                    weights: Some(w),
                    last: None,
                    scratch,
                    out: &mut out,
                    upcoming: &mut std::iter::empty(),
                },
            );
            for (j, i) in (0..size).flat_map(|j| (0..=j).map(move |i| (j, i))) {
                let expected: f64 = (0..70).map(|r| w[r] * columns[i][r] * columns[j][r]).sum();
                assert_eq!(out[i * size + j], expected, "{name}, size {size}, entry {i} {j}");
            }
        }
    }

    #[test]
    fn combinations_are_right_on_every_instruction_set() {
        let (x, coef) = (integers(70, 5), (0..15).map(f64::from).collect::<Vec<_>>());
        for (name, arch) in paths() {
            let mut result = Panel::new(70, 3);
            run(arch, Combine { x: &x, coef: &coef, stride: 5, depth: 4, out: &mut result.split::<3>() });
            for (m, r) in (0..3).flat_map(|m| (0..70).map(move |r| (m, r))) {
                let expected: f64 = (0..4).map(|k| x.column(k)[r] * coef[m * 5 + k]).sum();
                assert_eq!(result.column(m)[r], expected, "{name}");
            }
        }
    }
}
