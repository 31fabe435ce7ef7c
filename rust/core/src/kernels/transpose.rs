//! Rows of four values into four columns. The compiler does not find these shuffles by itself.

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
                    let [a, b, c, d] = std::array::from_fn(|i| pulp::cast(row(4 * block + i)));
                    let even = (avx._mm256_unpacklo_pd(a, b), avx._mm256_unpacklo_pd(c, d));
                    let odd = (avx._mm256_unpackhi_pd(a, b), avx._mm256_unpackhi_pd(c, d));
                    let columns = [
                        avx._mm256_permute2f128_pd::<0x20>(even.0, even.1),
                        avx._mm256_permute2f128_pd::<0x20>(odd.0, odd.1),
                        avx._mm256_permute2f128_pd::<0x31>(even.0, even.1),
                        avx._mm256_permute2f128_pd::<0x31>(odd.0, odd.1),
                    ];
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
