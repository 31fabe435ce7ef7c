//! Sums and products carried to twice the precision of float64.

use crate::runtime::simd::vectorised;
use serde::{Deserialize, Serialize};

/// The number `high + low`, where `low` collects the rounding errors of `high`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Exact {
    pub high: f64,
    pub low: f64,
}

impl Exact {
    #[inline(always)]
    pub fn new(high: f64) -> Self {
        Self { high, low: 0.0 }
    }

    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        let high = self.high + other.high;
        let taken = high - self.high;
        let error = (self.high - (high - taken)) + (other.high - taken);
        Self { high, low: self.low + (other.low + error) }
    }

    #[inline(always)]
    pub fn times(self, factor: f64) -> Self {
        let high = self.high * factor;
        Self { high, low: self.low.mul_add(factor, self.high.mul_add(factor, -high)) }
    }

    #[inline(always)]
    pub fn product(a: f64, b: f64) -> Self {
        let high = a * b;
        Self { high, low: a.mul_add(b, -high) }
    }

    #[inline(always)]
    pub fn value(self) -> f64 {
        self.high + self.low
    }
}

/// `(high, low) += a x`
pub fn axpy(high: &mut [f64], low: &mut [f64], a: f64, x: &[f64]) {
    vectorised! {
        for ((high, low), &x) in high.iter_mut().zip(low).zip(x) {
            Exact { high: *high, low: *low } = Exact { high: *high, low: *low }.plus(Exact::product(a, x));
        }
    }
}

/// The dot product of `(high, low)` with `x`, all padded columns.
pub fn dot(high: &[f64], low: &[f64], x: &[f64]) -> Exact {
    const LANES: usize = 8;
    vectorised! {
        let (mut highs, mut lows) = ([0.0; LANES], [0.0; LANES]);
        let blocks = |column| <[f64]>::as_chunks::<LANES>(column).0.iter();
        for ((high, low), x) in blocks(high).zip(blocks(low)).zip(blocks(x)) {
            for i in 0..LANES {
                let term = Exact { high: high[i], low: low[i] }.times(x[i]);
                Exact { high: highs[i], low: lows[i] } = Exact { high: highs[i], low: lows[i] }.plus(term);
            }
        }
        (0..LANES).fold(Exact::default(), |sum, i| sum.plus(Exact { high: highs[i], low: lows[i] }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dot_product_survives_cancellation() {
        let mut x = [0.0; 32];
        (x[0], x[9], x[17]) = (1e30, 3.0, -1e30);
        assert_eq!(dot(&[0.1; 32], &[0.0; 32], &x).value(), 0.1 * 3.0);
    }
}
