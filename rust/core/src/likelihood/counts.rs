//! Poisson and negative binomial counts with extra zeros, or with none. The loss leaves out `ln(y!)`.
//!
//! The predictors are the log mean, then the log odds of an extra zero if there are any, then any log theta.

use super::Loss;
use super::loss::{Escape, Inputs, Margin, Outputs, RowLoss, first, map_rows};
use crate::kernels::elementary::{exp, exp_m1, ln, ln_1p, ln_1p_small, zero_unless};
use crate::kernels::special::{Tabulated, lgamma, polygamma_differences};
use crate::runtime::simd::vectorised;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Zeros {
    Inflated,
    /// Every count is positive.
    Truncated,
    /// For a start: the zeros have a regression of their own, and this weight in that of the counts.
    Apart(f64),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Counts {
    pub zeros: Zeros,
    /// Whether they are negative binomial.
    pub dispersed: bool,
}

/// A log-probability, and its derivatives by eta, eta twice, log theta, both, and log theta twice.
type Expansion = [f64; 6];

/// Beyond these, a mean's or theta's square is out of range.
const MOST_ETA: f64 = 250.0;
const MOST_LOG_THETA: f64 = 100.0;

/// The expansions at the count `y` and at zero.
#[inline(always)]
fn poisson(y: f64, eta: f64) -> [Expansion; 2] {
    let mean = exp(eta.clamp(-MOST_ETA, MOST_ETA));
    [[y * eta - mean, y - mean, -mean, 0.0, 0.0, 0.0], [-mean, -mean, -mean, 0.0, 0.0, 0.0]]
}

#[inline(always)]
fn negative_binomial(y: f64, eta: f64, theta: f64, rising: [f64; 3]) -> [Expansion; 2] {
    let ratio = exp(eta.clamp(-MOST_ETA, MOST_ETA)) / theta;
    let (log, rest) = (ln_1p(ratio), 1.0 / (1.0 + ratio));
    let (share, at_zero) = (ratio * rest, -theta * log);
    let (mean, bend) = (theta * share, y * share * rest);
    let zero = [at_zero, -mean, -mean * rest, at_zero + mean, -mean * share, at_zero + mean + mean * share];
    let own = [
        zero[0] + rising[0] + y * (eta.min(MOST_ETA) - log),
        zero[1] + y * rest,
        zero[2] - bend,
        zero[3] + rising[1] + y * share,
        zero[4] + bend,
        zero[5] + rising[2] - bend,
    ];
    [own, zero]
}

/// `ln(Gamma(y + theta) / Gamma(theta) / theta^y)`, and its first two derivatives by log theta.
fn rising(theta: f64, y: f64) -> [f64; 3] {
    // The remainder of Stirling's series. With it, nothing cancels as theta grows.
    let tail = |z: f64| {
        let series = [1.0 / 1188.0, -1.0 / 1680.0, 1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0];
        series.iter().fold(0.0, |sum, term| sum / (z * z) + term) / z
    };
    let value = match theta < 16.0 {
        true => lgamma(y + theta) - lgamma(theta) - y * theta.ln(),
        false => (y + theta - 0.5) * (y / theta).ln_1p() - y + (tail(y + theta) - tail(theta)),
    };
    let [first, second] = polygamma_differences(theta, y);
    [value, theta * first - y, theta * (first + theta * second)]
}

/// The logistic function at `x` and at `-x`, and `ln(1 + exp(-|x|))`.
#[inline(always)]
fn logistic(x: f64) -> [f64; 3] {
    let odds = exp(-x.abs());
    let large = 1.0 / (1.0 + odds);
    let (own, other) = if x > 0.0 { (large, odds * large) } else { (odds * large, large) };
    [own, other, ln_1p_small(odds)]
}

/// The loss, its gradient and its curvature by eta, the log odds and log theta. `apart` is negative for none.
#[inline(always)]
fn inflated(y: f64, odds: f64, apart: f64, [log, e, ee, t, et, tt]: Expansion) -> [f64; 10] {
    let ([extra, ordinary, tail], [counted, uncounted, mixed_tail]) = (logistic(odds), logistic(log - odds));
    let (is_zero, is_mixed) = (y == 0.0, (y == 0.0) & (apart < 0.0));
    // `weight` is the probability that the row came from the count distribution.
    let fixed = if is_zero { apart } else { 1.0 };
    let (weight, doubt) = (if is_mixed { counted } else { fixed }, zero_unless(is_mixed, counted * uncounted));
    let larger = if odds > log { odds } else { log };
    let explained = if is_mixed { larger + mixed_tail } else { fixed * log + zero_unless(is_zero, odds) };
    let of_zero = if is_mixed { extra * counted - ordinary * uncounted } else { -ordinary };
    [
        (zero_unless(odds > 0.0, odds) - explained) + tail,
        -weight * e,
        if is_zero { of_zero } else { extra },
        -weight * t,
        -weight * ee - doubt * e * e,
        doubt * e,
        extra * ordinary - doubt,
        -weight * et - doubt * e * t,
        doubt * t,
        -weight * tt - doubt * t * t,
    ]
}

/// The loss, its gradient and its curvature by eta and log theta.
#[inline(always)]
fn truncated(eta: f64, [[log, e, ee, t, et, tt], zero]: [Expansion; 2]) -> [f64; 6] {
    let positive = -exp_m1(zero[0]);
    let odds = exp(zero[0]) / positive;
    let (by_eta, by_theta) = (zero[1] / positive, zero[3] / positive);
    [
        // Where the mean is held at its least, the chance of a positive count falls on in proportion.
        ln(positive) + zero_unless(eta < -MOST_ETA, eta + MOST_ETA) - log,
        -e - odds * zero[1],
        -t - odds * zero[3],
        -ee - odds * (zero[2] + zero[1] * by_eta),
        -et - odds * (zero[4] + zero[1] * by_theta),
        -tt - odds * (zero[5] + zero[3] * by_theta),
    ]
}

impl RowLoss for Counts {
    fn predictors(&self) -> usize {
        1 + usize::from(self.zeros != Zeros::Truncated) + usize::from(self.dispersed)
    }

    fn is_convex(&self) -> bool {
        !self.dispersed && self.zeros != Zeros::Inflated
    }

    fn evaluate(&self, Inputs { responses, eta }: Inputs, Outputs { value, gradient, curvature, spare }: Outputs) {
        let (y, [r0, r1, r2], [g0, g1, g2]) = (responses[0], first(spare), first(gradient));
        let [h00, h10, h11, h20, h21, h22] = first(curvature);
        let apart = if let Zeros::Apart(weight) = self.zeros { weight } else { -1.0 };
        // Theta is the same in every row.
        let theta = eta[eta.len() - 1][0].clamp(-MOST_LOG_THETA, MOST_LOG_THETA).exp();
        if self.dispersed {
            let mut known = Tabulated::new(|y| rising(theta, y));
            for (i, &y) in y.iter().enumerate() {
                [r0[i], r1[i], r2[i]] = known.at(y);
            }
        }
        match (self.zeros == Zeros::Truncated, self.dispersed) {
            (true, false) => vectorised!(map_rows(
                [y, eta[0]],
                [value, g0, h00],
                #[inline(always)]
                |[y, eta]| {
                    let [value, g0, _, h00, ..] = truncated(eta, poisson(y, eta));
                    [value, g0, h00]
                }
            )),
            (true, true) => vectorised! {
                map_rows([y, eta[0], r0, r1, r2], [value, g0, g1, h00, h10, h11], #[inline(always)] |[y, eta, r0, r1, r2]| {
                    truncated(eta, negative_binomial(y, eta, theta, [r0, r1, r2]))
                })
            },
            (false, false) => vectorised! {
                map_rows([y, eta[0], eta[1]], [value, g0, g1, h00, h10, h11], #[inline(always)] |[y, eta, odds]| {
                    let [value, g0, g1, _, h00, h10, h11, ..] = inflated(y, odds, apart, poisson(y, eta)[0]);
                    [value, g0, g1, h00, h10, h11]
                })
            },
            (false, true) => vectorised! {
                let out = [value, g0, g1, g2, h00, h10, h11, h20, h21, h22];
                map_rows([y, eta[0], eta[1], r0, r1, r2], out, #[inline(always)] |[y, eta, odds, r0, r1, r2]| {
                    inflated(y, odds, apart, negative_binomial(y, eta, theta, [r0, r1, r2])[0])
                })
            },
        }
    }

    fn margins(&self, responses: &[f64], out: &mut Vec<Margin>) {
        let (y, theta) = (responses[0], self.dispersed.then(|| self.predictors() - 1));
        let mut add = |plus, minus, escape| out.push(Margin { plus, minus, escape });
        match self.zeros {
            // The mean and theta can vanish together, which leaves the logarithmic distribution.
            Zeros::Truncated if self.dispersed => {
                add(None, Some(0), Escape::Up);
                add(theta, Some(0), Escape::Up);
            }
            Zeros::Truncated => add(None, Some(0), if y == 1.0 { Escape::Up } else { Escape::Nowhere }),
            _ if y == 0.0 => {
                add(None, Some(0), Escape::UpFitsRow);
                add(Some(1), None, Escape::UpFitsRow);
            }
            _ => {
                add(None, Some(0), Escape::Nowhere);
                add(None, Some(1), Escape::Up);
            }
        }
        if self.dispersed {
            add(theta, None, Escape::EitherWay);
        }
    }

    fn may_be_step(&self) -> Option<usize> {
        (self.zeros == Zeros::Inflated).then_some(1)
    }

    fn guides(&self) -> Vec<Loss> {
        let apart = |weight| Loss::Counts(Self { zeros: Zeros::Apart(weight), ..*self });
        if self.zeros == Zeros::Inflated { vec![apart(1.0), apart(0.0)] } else { vec![] }
    }
}
