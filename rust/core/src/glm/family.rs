//! Response distributions. A new one is a variant, an arm in each method, and an entry in `with_family!`.

use super::link::{Link, Mean};
use crate::kernels::elementary::{exp, ln, zero_unless};
use crate::kernels::special::lgamma;
use serde::{Deserialize, Serialize};
use std::f64::consts::PI;

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
pub enum Family {
    Gaussian,
    Binomial,
    /// The binomial where every response is 0 or 1, which saves two logarithms a row.
    Bernoulli,
    Poisson,
    Gamma,
    InverseGaussian,
    /// With this theta.
    NegativeBinomial(f64),
    /// With this variance power, other than 0, 1, 2 and 3.
    Tweedie(f64),
}

/// Compiles `$body` once for each family, with `$family()` a constant.
macro_rules! with_family {
    ($family:ident, $body:expr) => {
        $crate::glm::specialise!(
            $family,
            Family,
            [Gaussian, Binomial, Bernoulli, Poisson, Gamma, InverseGaussian],
            [NegativeBinomial, Tweedie],
            $body
        )
    };
}
pub(crate) use with_family;

/// What a row of unit weight adds to the likelihood; derivatives are by the linear predictor.
pub(crate) struct Contribution {
    /// NaN where the mean is invalid.
    pub deviance: f64,
    pub score: f64,
    pub fisher: f64,
    pub observed: f64,
}

/// Sums over the rows, with prior weights `w`, that the likelihood needs besides the deviance.
#[derive(Clone, Copy, Default)]
pub(crate) struct ResponseSums {
    pub count: f64,
    pub weights: f64,
    pub response: f64,
    pub log_weights: f64,
    /// The sum of `w` times [`Family::saturated`].
    pub saturated: f64,
}

/// `y ln(y / mu)`, also where `y` is zero or `mu` has underflowed.
#[inline(always)]
fn y_log_ratio(y: f64, mean: Mean) -> f64 {
    const LOG_FLOOR: f64 = -460.517_018_598_809_1;
    let (mu, beyond) = if mean.mu < 1e-200 { (1e-200, LOG_FLOOR - mean.log_mu) } else { (mean.mu, 0.0) };
    zero_unless(y > 0.0, y * (ln(y / mu) + beyond))
}

#[inline(always)]
fn y_log_y(y: f64) -> f64 {
    zero_unless(y > 0.0, y * ln(y))
}

impl Family {
    pub fn named(name: &str, parameter: f64) -> Option<Self> {
        Some(match (name, parameter) {
            ("gaussian", _) | ("tweedie", 0.0) => Self::Gaussian,
            ("binomial", _) => Self::Binomial,
            ("poisson", _) | ("tweedie", 1.0) => Self::Poisson,
            ("gamma", _) | ("tweedie", 2.0) => Self::Gamma,
            ("inverse_gaussian", _) | ("tweedie", 3.0) => Self::InverseGaussian,
            ("negative_binomial", theta) => Self::NegativeBinomial(theta),
            ("tweedie", power) => Self::Tweedie(power),
            _ => return None,
        })
    }

    #[inline(always)]
    pub(crate) fn contribution(self, y: f64, mean: Mean) -> Contribution {
        let Mean { mu, slope, bend, rise, fall, log_mu, log_rest, .. } = mean;
        let checked = |valid: bool, deviance: f64| if valid & mean.valid { deviance } else { f64::NAN };
        // For a positive mean: `precision` is mu / V(mu), and `elasticity` is mu V'(mu) / V(mu).
        let positive = |half_deviance: f64, precision: f64, elasticity: f64| {
            let (score, fisher) = ((y - mu) * precision * rise, mu * precision * rise * rise);
            let deviance = checked((mu >= 0.0) & (rise.abs() < f64::INFINITY), 2.0 * half_deviance);
            Contribution { deviance, score, fisher, observed: fisher - score * (bend - elasticity * rise) }
        };
        match self {
            Self::Gaussian => {
                let (score, fisher) = ((y - mu) * slope, slope * slope);
                let deviance = checked(true, (y - mu) * (y - mu));
                Contribution { deviance, score, fisher, observed: fisher - score * bend }
            }
            Self::Binomial | Self::Bernoulli => {
                let saturated = if matches!(self, Self::Binomial) { y_log_y(y) + y_log_y(1.0 - y) } else { 0.0 };
                Contribution {
                    deviance: checked(true, 2.0 * (saturated - y * log_mu - (1.0 - y) * log_rest)),
                    score: y * rise - (1.0 - y) * fall,
                    fisher: rise * fall,
                    observed: y * rise * (rise - bend) + (1.0 - y) * fall * (fall + bend),
                }
            }
            Self::Poisson => positive(y_log_ratio(y, mean) - (y - mu), 1.0, 1.0),
            Self::Gamma => {
                let ratio = y * (1.0 / mu);
                positive((ratio - 1.0) - ln(ratio), 1.0 / mu, 2.0)
            }
            Self::InverseGaussian => {
                let relative = (y - mu) * (1.0 / mu);
                positive(relative * relative / (2.0 * y), (1.0 / mu) * (1.0 / mu), 3.0)
            }
            Self::NegativeBinomial(theta) => {
                let share = 1.0 / (mu + theta);
                // Near one, the ratio's rounding is corrected by its excess over one, which is known more exactly.
                let (ratio, excess) = ((y + theta) * share, (y - mu) * share);
                let log_ratio = ln(ratio) + zero_unless(ratio > 0.5, (excess - (ratio - 1.0)) / ratio);
                positive(y_log_ratio(y, mean) - (y + theta) * log_ratio, theta * share, 1.0 + mu * share)
            }
            Self::Tweedie(power) => {
                let (a, b) = (1.0 - power, 2.0 - power);
                // The mean of a zero response may underflow, and then its precision must not overflow.
                let log_precision = if (y == 0.0) & (a * log_mu > 700.0) { 700.0 } else { a * log_mu };
                let (precision, own) = (exp(log_precision), zero_unless(y > 0.0, exp(b * ln(y))));
                positive(own / (a * b) - y * precision / a + mu * precision / b, precision, power)
            }
        }
    }

    pub fn variance(self, mu: f64) -> f64 {
        match self {
            Self::Gaussian => 1.0,
            Self::Binomial | Self::Bernoulli => mu * (1.0 - mu),
            Self::Poisson => mu,
            Self::Gamma => mu * mu,
            Self::InverseGaussian => mu * mu * mu,
            Self::NegativeBinomial(theta) => mu + mu * mu / theta,
            Self::Tweedie(power) => mu.powf(power),
        }
    }

    #[inline(always)]
    pub(crate) fn allows(self, y: f64) -> bool {
        match self {
            Self::Gaussian => y.is_finite(),
            Self::Binomial | Self::Bernoulli => (0.0..=1.0).contains(&y),
            Self::Poisson | Self::NegativeBinomial(_) => y >= 0.0,
            Self::Tweedie(power) if power < 2.0 => y >= 0.0,
            Self::Gamma | Self::InverseGaussian | Self::Tweedie(_) => y > 0.0,
        }
    }

    /// A mean near `y` to start from; `typical` is a positive value on the response's scale.
    #[inline(always)]
    pub(crate) fn start(self, y: f64, weight: f64, typical: f64) -> f64 {
        match self {
            Self::Binomial | Self::Bernoulli => (weight * y + 0.5) / (weight + 1.0),
            Self::Poisson => y + (0.1 * typical.min(1.0)).max(1e-3 * typical),
            Self::NegativeBinomial(_) | Self::Tweedie(_) if y == 0.0 => typical / 6.0,
            _ => y,
        }
    }

    /// Whether the observed information is the expected, so that Fisher scoring is Newton's method.
    pub(crate) fn is_canonical(self, link: Link) -> bool {
        matches!(
            (self, link),
            (Self::Gaussian, Link::Identity)
                | (Self::Binomial | Self::Bernoulli, Link::Logit)
                | (Self::Poisson, Link::Log)
                | (Self::Gamma, Link::Inverse)
                | (Self::InverseGaussian, Link::InverseSquare)
        )
    }

    /// The part of a row's log-likelihood that involves neither its mean nor the dispersion.
    /// For the binomial, `y` counts the successes in `trials`.
    pub(crate) fn saturated(self, y: f64, trials: f64) -> f64 {
        let stirling = |k: f64| y_log_y(k) - lgamma(k + 1.0);
        match self {
            Self::Gaussian | Self::Tweedie(_) => 0.0,
            Self::Binomial | Self::Bernoulli => stirling(y) + stirling(trials - y) - stirling(trials),
            Self::Poisson if (y - y.round()).abs() > 1e-7 * y.max(1.0) => f64::NEG_INFINITY,
            Self::Poisson => stirling(y) - y,
            Self::Gamma => -y.ln(),
            Self::InverseGaussian => -1.5 * y.ln(),
            Self::NegativeBinomial(theta) => {
                // For a large theta the logarithms of gamma cancel, which Stirling's series does in closed form.
                let rest = |x: f64| (1.0 - (1.0 - 2.0 / (7.0 * x * x)) / (30.0 * x * x)) / (12.0 * x);
                stirling(y)
                    + if theta > 100.0 {
                        rest(theta + y) - rest(theta) - y - 0.5 * (y / theta).ln_1p()
                    } else {
                        lgamma(theta + y) - lgamma(theta) - y * (theta + y).ln() - theta * (y / theta).ln_1p()
                    }
            }
        }
    }

    /// The log-likelihood by R's conventions. Unless `known`, the dispersion is the deviance per unit of weight.
    pub(crate) fn log_likelihood(self, sums: &ResponseSums, deviance: f64, known: bool) -> f64 {
        let normal = |n: f64| -0.5 * n * ((2.0 * PI * deviance / n).ln() + 1.0);
        match self {
            Self::Gaussian => normal(sums.count) + 0.5 * sums.log_weights,
            Self::InverseGaussian => normal(sums.weights) + sums.saturated,
            Self::Gamma if deviance == 0.0 && !known => f64::INFINITY,
            Self::Gamma => {
                let shape = if known { 1.0 } else { sums.weights / deviance };
                let asymptotic = 0.5 * (shape / (2.0 * PI)).ln() - 1.0 / (12.0 * shape);
                let peak = if shape > 1e4 { asymptotic } else { y_log_y(shape) - shape - lgamma(shape) };
                sums.weights * peak + sums.saturated - 0.5 * shape * deviance
            }
            Self::Tweedie(_) => f64::NAN,
            Self::Binomial | Self::Bernoulli | Self::Poisson | Self::NegativeBinomial(_) => {
                sums.saturated - 0.5 * deviance
            }
        }
    }
}
