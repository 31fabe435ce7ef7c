//! Sums and products carried to twice the precision of float64.

use super::panel::PAD;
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
    vectorised! {
        let (mut highs, mut lows) = ([0.0; PAD], [0.0; PAD]);
        let blocks = |column| <[f64]>::as_chunks::<PAD>(column).0.iter();
        for ((high, low), x) in blocks(high).zip(blocks(low)).zip(blocks(x)) {
            for i in 0..PAD {
                let term = Exact { high: high[i], low: low[i] }.times(x[i]);
                Exact { high: highs[i], low: lows[i] } = Exact { high: highs[i], low: lows[i] }.plus(term);
            }
        }
        let mut fold_onto = |half: usize| {
            for i in 0..half {
                let sum = Exact { high: highs[i], low: lows[i] }.plus(Exact { high: highs[i + half], low: lows[i + half] });
                (highs[i], lows[i]) = (sum.high, sum.low);
            }
        };
        for half in [16, 8, 4, 2, 1] {
            fold_onto(half);
        }
        Exact { high: highs[0], low: lows[0] }
    }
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
