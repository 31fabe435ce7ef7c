//! Sums and products carried to twice the precision of float64.

use crate::runtime::simd::arch;
use pulp::{Scalar, Simd, WithSimd};
use serde::{Deserialize, Serialize};

/// The number `high + low`, where `low` collects the rounding errors of `high`; or a vector of such.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Exact<T = f64> {
    pub high: T,
    pub low: T,
}

#[inline(always)]
fn plus<S: Simd>(simd: S, a: Exact<S::f64s>, b: Exact<S::f64s>) -> Exact<S::f64s> {
    let high = simd.add_f64s(a.high, b.high);
    let taken = simd.sub_f64s(high, a.high);
    let error = simd.add_f64s(simd.sub_f64s(a.high, simd.sub_f64s(high, taken)), simd.sub_f64s(b.high, taken));
    Exact { high, low: simd.add_f64s(a.low, simd.add_f64s(b.low, error)) }
}

#[inline(always)]
fn product<S: Simd>(simd: S, a: S::f64s, b: S::f64s) -> Exact<S::f64s> {
    let high = simd.mul_f64s(a, b);
    Exact { high, low: simd.mul_add_f64s(a, b, simd.neg_f64s(high)) }
}

#[inline(always)]
fn times<S: Simd>(simd: S, a: Exact<S::f64s>, factor: S::f64s) -> Exact<S::f64s> {
    let Exact { high, low } = product(simd, a.high, factor);
    Exact { high, low: simd.mul_add_f64s(a.low, factor, low) }
}

impl Exact {
    #[inline(always)]
    pub fn new(high: f64) -> Self {
        Self { high, low: 0.0 }
    }

    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        plus(Scalar, self, other)
    }

    #[inline(always)]
    pub fn times(self, factor: f64) -> Self {
        times(Scalar, self, factor)
    }

    #[inline(always)]
    pub fn product(a: f64, b: f64) -> Self {
        product(Scalar, a, b)
    }

    #[inline(always)]
    pub fn value(self) -> f64 {
        self.high + self.low
    }
}

/// `(high, low) += a x`, for columns of whole vectors.
pub fn axpy(high: &mut [f64], low: &mut [f64], a: f64, x: &[f64]) {
    struct Axpy<'a>(Exact<&'a mut [f64]>, f64, &'a [f64]);
    impl WithSimd for Axpy<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let Self(Exact { high, low }, a, x) = self;
            let sums = S::as_mut_simd_f64s(high).0.iter_mut().zip(S::as_mut_simd_f64s(low).0);
            for ((high, low), &x) in sums.zip(S::as_simd_f64s(x).0) {
                let term = product(simd, simd.splat_f64s(a), x);
                Exact { high: *high, low: *low } = plus(simd, Exact { high: *high, low: *low }, term);
            }
        }
    }
    arch().dispatch(Axpy(Exact { high, low }, a, x));
}

/// The dot product of `(high, low)` with `x`, for columns of whole vectors.
pub fn dot(high: &[f64], low: &[f64], x: &[f64]) -> Exact {
    struct Dot<'a>(Exact<&'a [f64]>, &'a [f64]);
    impl WithSimd for Dot<'_> {
        type Output = Exact;

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> Exact {
            let [high, low, x] = [self.0.high, self.0.low, self.1].map(|column| S::as_simd_f64s(column).0);
            let mut sum = Exact { high: simd.splat_f64s(0.0), low: simd.splat_f64s(0.0) };
            for ((&high, &low), &x) in high.iter().zip(low).zip(x) {
                sum = plus(simd, sum, times(simd, Exact { high, low }, x));
            }
            let [high, low] =
                [&sum.high, &sum.low].map(|lanes| pulp::bytemuck::cast_slice(std::slice::from_ref(lanes)));
            high.iter().zip(low).map(|(&high, &low)| Exact { high, low }).reduce(Exact::plus).unwrap_or_default()
        }
    }
    arch().dispatch(Dot(Exact { high, low }, x))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dot_product_survives_cancellation() {
        let mut x = [0.0; 32];
        (x[0], x[9], x[17]) = (1e15, 3.0, -1e15);
        assert_eq!(dot(&[0.1; 32], &[0.0; 32], &x).value(), 0.1 * 3.0);
    }
}
