//! The sums of several vectors' lanes at once, in a third of the instructions that they take singly.

use pulp::Simd;
#[cfg(target_arch = "x86_64")]
use {
    pulp::bytemuck::{Pod, cast, cast_slice},
    pulp::core_arch::x86::Avx512f,
    pulp::x86::{V3, V4},
    std::any::Any,
    std::arch::x86_64::{__m256d, __m512d},
};

/// Each vector's sum.
#[inline(always)]
pub fn totals<S: Simd, const M: usize>(simd: S, vectors: [S::f64s; M]) -> [f64; M] {
    #[cfg(target_arch = "x86_64")]
    if let Some(&V4 { avx, avx512f, .. }) = (&simd as &dyn Any).downcast_ref() {
        let vectors: &[__m512d] = &vectors.map(cast);
        if M == 8 {
            return lanes(joined(avx512f, four(avx512f, vectors), four(avx512f, &vectors[4..])));
        } else if M == 4 {
            let halves = four(avx512f, vectors);
            let [low, high]: [__m256d; 2] = cast(avx512f._mm512_shuffle_f64x2::<0xd8>(halves, halves));
            return lanes(avx._mm256_add_pd(low, high));
        }
    } else if let (Some(&V3 { avx, .. }), 4) = ((&simd as &dyn Any).downcast_ref(), M) {
        let v: &[__m256d] = &vectors.map(cast);
        let a = avx._mm256_add_pd(avx._mm256_unpacklo_pd(v[0], v[1]), avx._mm256_unpackhi_pd(v[0], v[1]));
        let b = avx._mm256_add_pd(avx._mm256_unpacklo_pd(v[2], v[3]), avx._mm256_unpackhi_pd(v[2], v[3]));
        return lanes(avx._mm256_add_pd(avx._mm256_blend_pd::<0b1100>(a, b), avx._mm256_permute2f128_pd::<0x21>(a, b)));
    }
    let mut out = [0.0; M];
    for j in 0..M {
        out[j] = simd.reduce_sum_f64s(vectors[j]);
    }
    out
}

/// Halves of the sums of four vectors: twice those of the first two, and then twice those of the others.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn four(avx: Avx512f, v: &[__m512d]) -> __m512d {
    let a = avx._mm512_add_pd(avx._mm512_unpacklo_pd(v[0], v[1]), avx._mm512_unpackhi_pd(v[0], v[1]));
    let b = avx._mm512_add_pd(avx._mm512_unpacklo_pd(v[2], v[3]), avx._mm512_unpackhi_pd(v[2], v[3]));
    joined(avx, a, b)
}

/// The sums of neighbouring pairs of lanes: those of `a`, and then those of `b`.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn joined(avx: Avx512f, a: __m512d, b: __m512d) -> __m512d {
    avx._mm512_add_pd(avx._mm512_shuffle_f64x2::<0x88>(a, b), avx._mm512_shuffle_f64x2::<0xdd>(a, b))
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn lanes<const M: usize>(vector: impl Pod) -> [f64; M] {
    let mut out = [0.0; M];
    out.copy_from_slice(cast_slice(&[vector]));
    out
}
