//! exp, log and the normal tail without branches or calls, so that loops over them vectorise.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// Adding this rounds a float to an integer and leaves that integer in the low bits.
const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;
/// ln 2 in two parts; the first has few enough bits that its product with an exponent is exact.
const LN_2_HIGH: f64 = f64::from_bits(LN_2.to_bits() & !0xffff);
const LN_2_LOW: f64 = (LN_2 - LN_2_HIGH) + 2.319_046_813_846_299_6e-17;

/// `value` or, whatever that is, zero. Unlike `if`, it never becomes a branch that stops a loop vectorising.
#[inline(always)]
pub fn zero_unless(keep: bool, value: f64) -> f64 {
    f64::from_bits(value.to_bits() & u64::from(keep).wrapping_neg())
}

/// A polynomial by Horner's rule in x^4, on four independent chains.
#[inline(always)]
fn polynomial<const N: usize>(x: f64, coef: &[[f64; 4]; N]) -> f64 {
    let square = x * x;
    let cubic = |c: &[f64; 4]| (c[0] + c[1] * x) + (c[2] + c[3] * x) * square;
    let mut sum = cubic(&coef[N - 1]);
    for k in 1..N {
        sum = sum * (square * square) + cubic(&coef[N - 1 - k]);
    }
    sum
}

/// exp(r) - 1 for |r| <= ln(2) / 2, by Taylor's series.
#[inline(always)]
fn exp_m1_near_zero(r: f64) -> f64 {
    const SERIES: [[f64; 4]; 3] = [
        [1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0],
        [1.0 / 720.0, 1.0 / 5040.0, 1.0 / 40320.0, 1.0 / 362880.0],
        [1.0 / 3628800.0, 1.0 / 39916800.0, 1.0 / 479001600.0, 1.0 / 6227020800.0],
    ];
    r + r * r * polynomial(r, &SERIES)
}

#[inline(always)]
pub fn exp(x: f64) -> f64 {
    let x = x.clamp(-746.0, 710.0);
    let whole = x * LOG2_E + ROUNDER;
    let k = whole - ROUNDER;
    let r = (x - k * LN_2_HIGH) - k * LN_2_LOW;
    // 2^k is applied in two halves, each a normal number even where the result is not.
    let half = (k * 0.5 + ROUNDER).to_bits();
    let power = |bits: u64| f64::from_bits(bits.wrapping_add(1023) << 52);
    (1.0 + exp_m1_near_zero(r)) * power(half) * power(whole.to_bits().wrapping_sub(half))
}

#[inline(always)]
pub fn exp_m1(x: f64) -> f64 {
    let (near, far) = (exp_m1_near_zero(x), exp(x) - 1.0);
    if x.abs() <= LN_2 / 2.0 { near } else { far }
}

/// ln(1 + f) for 1 + f within a factor of sqrt(2) of one, as 2 atanh(s) with s = f / (2 + f).
#[inline(always)]
fn ln_1p_near_zero(f: f64) -> f64 {
    const SERIES: [[f64; 4]; 3] = [
        [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0],
        [2.0 / 11.0, 2.0 / 13.0, 2.0 / 15.0, 2.0 / 17.0],
        [2.0 / 19.0, 2.0 / 21.0, 2.0 / 23.0, 2.0 / 25.0],
    ];
    let s = f / (2.0 + f);
    f - s * (f - s * s * polynomial(s * s, &SERIES))
}

#[inline(always)]
pub fn ln(x: f64) -> f64 {
    let tiny = x < f64::MIN_POSITIVE;
    let bits = (x * if tiny { (1u64 << 54) as f64 } else { 1.0 }).to_bits();
    // x = 2^k m with m in [sqrt(1/2), sqrt(2)).
    let biased = bits.wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52;
    let m = f64::from_bits(bits.wrapping_sub(biased.wrapping_sub(1023) << 52));
    let k = f64::from_bits(ROUNDER.to_bits() + biased) - ROUNDER - if tiny { 1077.0 } else { 1023.0 };
    let finite = k * LN_2_HIGH + (ln_1p_near_zero(m - 1.0) + k * LN_2_LOW);
    let positive = if x < f64::INFINITY { finite } else { x };
    let otherwise = if x == 0.0 { f64::NEG_INFINITY } else { f64::NAN };
    if x > 0.0 { positive } else { otherwise }
}

/// ln(1 + x) for x in [0, 1] or, with less care, down to -0.29.
#[inline(always)]
pub fn ln_1p_small(x: f64) -> f64 {
    let high = x > 0.4;
    ln_1p_near_zero(if high { 0.5 * (x - 1.0) } else { x }) + if high { LN_2 } else { 0.0 }
}

#[inline(always)]
pub fn ln_1p(x: f64) -> f64 {
    let sum = 1.0 + x;
    ln(sum) + (x - (sum - 1.0)) / sum
}

/// Mills' ratio: the normal upper tail at `t >= 0` divided by the density there.
#[inline(always)]
pub fn mills_ratio(t: f64) -> f64 {
    // (t + 5) times the ratio, interpolated at 24 Chebyshev nodes in (t - 5) / (t + 5).
    #[rustfmt::skip]
    const FIT: [[f64; 4]; 6] = [
        [1.9280810471531575, -1.66786659518896, 1.2415470615738775, -0.7859110755465564],
        [0.4136447157321585, -0.17325473408686237, 0.05212550242204108, -0.007503282824110726],
        [-0.001999962068763271, 0.0013658591836822514, -0.00014883252059344195, -0.00012473575030704642],
        [4.1812674011026156e-05, 9.975019887056722e-06, -6.940506858753588e-06, -8.364769829555506e-07],
        [1.0865133209531299e-06, 9.714014063729512e-08, -1.6895078588786814e-07, -1.7716963082651302e-08],
        [2.3233082810126316e-08, 3.314020668482012e-09, -1.9658975117262993e-09, -3.5573872689803867e-10],
    ];
    let scale = 1.0 / (t + 5.0);
    polynomial(1.0 - 10.0 * scale, &FIT) * scale
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(ours: fn(f64) -> f64, reference: fn(f64) -> f64, points: impl Iterator<Item = f64>, ulp: f64) {
        for x in points {
            let (got, want) = (ours(x), reference(x));
            let close = (got - want).abs() <= ulp * f64::EPSILON * want.abs() + 5e-324;
            assert!(close || got == want || (got.is_nan() && want.is_nan()), "at {x}: {got} is not {want}");
        }
    }

    fn grid(low: f64, high: f64) -> impl Iterator<Item = f64> {
        (0..=20_000).map(move |i| low + (high - low) * f64::from(i) / 20_000.0)
    }

    const SPECIAL: [f64; 7] = [0.0, 1.0, -1.0, 5e-324, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

    #[test]
    fn exp_is_within_a_few_ulp() {
        assert_close(exp, f64::exp, grid(-750.0, 720.0).chain(grid(-2.0, 2.0)).chain(SPECIAL), 2.0);
        assert_close(exp_m1, f64::exp_m1, grid(-3.0, 3.0).chain(grid(-1e-9, 1e-9)), 4.0);
    }

    #[test]
    fn ln_is_within_a_few_ulp() {
        assert_close(ln, f64::ln, grid(-744.0, 709.0).map(f64::exp).chain(grid(0.3, 3.0)).chain(SPECIAL), 2.0);
        assert_close(ln_1p, f64::ln_1p, grid(-0.999, 50.0).chain(grid(-1e-9, 1e-9)), 2.0);
        assert_close(ln_1p_small, f64::ln_1p, grid(-0.29, 1.0).chain(grid(0.0, 1e-9)), 3.0);
    }

    #[test]
    fn mills_ratio_matches_erfc() {
        // With t = sqrt(2) x and x a multiple of 1/64, the reference's square is exact.
        let reference = |x: f64| libm::erfc(x) * (x * x).exp() * std::f64::consts::FRAC_PI_2.sqrt();
        assert_close(|x| mills_ratio(x * 2f64.sqrt()), reference, (0..1600).map(|i| f64::from(i) / 64.0), 8.0);
    }
}
