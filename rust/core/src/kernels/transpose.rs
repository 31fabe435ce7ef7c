//! Rows of four values into four columns, and back. The compiler does not find these shuffles by itself.

#[cfg(target_arch = "x86_64")]
use {pulp::core_arch::x86::Avx, std::arch::x86_64::__m256d};

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn transposed(avx: Avx, [a, b, c, d]: [__m256d; 4]) -> [__m256d; 4] {
    let even = (avx._mm256_unpacklo_pd(a, b), avx._mm256_unpacklo_pd(c, d));
    let odd = (avx._mm256_unpackhi_pd(a, b), avx._mm256_unpackhi_pd(c, d));
    [
        avx._mm256_permute2f128_pd::<0x20>(even.0, even.1),
        avx._mm256_permute2f128_pd::<0x20>(odd.0, odd.1),
        avx._mm256_permute2f128_pd::<0x31>(even.0, even.1),
        avx._mm256_permute2f128_pd::<0x31>(odd.0, odd.1),
    ]
}

/// Sets `out[i][j]` to the product of the `j`th pair of columns in row `i`. The rows are a multiple of four.
pub fn products_by_row(pairs: [[&[f64]; 2]; 4], out: &mut [[f64; 4]]) {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = crate::runtime::simd::avx2() {
        return simd.vectorize(
            #[inline(always)]
            move || {
                let (avx, out) = (simd.avx, out.as_chunks_mut::<4>().0);
                let pairs = pairs.map(|pair| pair.map(|column| &column.as_chunks::<4>().0[..out.len()]));
                for (i, out) in out.iter_mut().enumerate() {
                    let product = |j: usize| avx._mm256_mul_pd(pulp::cast(pairs[j][0][i]), pulp::cast(pairs[j][1][i]));
                    *out = pulp::cast(transposed(avx, [product(0), product(1), product(2), product(3)]));
                }
            },
        );
    }
    out.iter_mut().enumerate().for_each(|(i, out)| *out = pairs.map(|[a, b]| a[i] * b[i]));
}

/// Sets `out[j][i]` to `(row(i)[j] - centre) * scale`, with the `j`th of `scaling`, for as many leading rows as
/// this processor can take in blocks. Returns their number.
#[inline(always)]
pub fn transpose_scaled(row: impl Fn(usize) -> [f64; 4], scaling: [(f64, f64); 4], out: &mut [&mut [f64]; 4]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = crate::runtime::simd::avx2() {
        let (avx, blocks) = (simd.avx, out[0].len() / 4);
        simd.vectorize(
            #[inline(always)]
            move || {
                let mut out = out.each_mut().map(|column| &mut column.as_chunks_mut::<4>().0[..blocks]);
                for block in 0..blocks {
                    let columns = transposed(avx, std::array::from_fn(|i| pulp::cast(row(4 * block + i))));
                    for ((out, column), (centre, scale)) in out.iter_mut().zip(columns).zip(scaling) {
                        let centred = avx._mm256_sub_pd(column, avx._mm256_set1_pd(centre));
                        out[block] = pulp::cast(avx._mm256_mul_pd(centred, avx._mm256_set1_pd(scale)));
                    }
                }
            },
        );
        return 4 * blocks;
    }
    let _ = (row, scaling, out);
    0
}
