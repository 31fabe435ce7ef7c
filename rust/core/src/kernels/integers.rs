//! Products of small whole numbers. The compiler finds only half-width instructions for them by itself.

/// 512 products of an `i8` and an `i16` fit in 32 bits.
const RUN: usize = 512;

/// The exact sum of `a b`.
pub fn integer_dot(a: &[i8], b: &[i16]) -> i64 {
    let (mut done, mut total) = (0, 0);
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = crate::runtime::simd::avx2() {
        let (avx2, a, b) = (simd.avx2, a.as_chunks::<16>().0, b.as_chunks::<16>().0);
        total = simd.vectorize(
            #[inline(always)]
            move || {
                let mut total = 0;
                // Each of the eight lanes takes two products at a time.
                for (a, b) in a.chunks(RUN / 2).zip(b.chunks(RUN / 2)) {
                    let mut sums = pulp::cast([0i32; 8]);
                    for (&a, &b) in a.iter().zip(b) {
                        let products = avx2._mm256_madd_epi16(avx2._mm256_cvtepi8_epi16(pulp::cast(a)), pulp::cast(b));
                        sums = avx2._mm256_add_epi32(sums, products);
                    }
                    total += pulp::cast::<_, [i32; 8]>(sums).map(i64::from).iter().sum::<i64>();
                }
                total
            },
        );
        done = 16 * a.len().min(b.len());
    }
    for (a, b) in a[done..].chunks(RUN).zip(b[done..].chunks(RUN)) {
        total += i64::from(a.iter().zip(b).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum::<i32>());
    }
    total
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_largest_values_do_not_overflow() {
        assert_eq!(super::integer_dot(&[-127; 10_007], &[32_767; 10_007]), -127 * 32_767 * 10_007);
    }
}
