//! Link functions. A new one is a variant, an arm in each method, and an entry in `with_link!`.

use crate::kernels::elementary::{exp, exp_m1, ln, ln_1p_small, mills_ratio};
use serde::{Deserialize, Serialize};
use std::f64::consts::PI;

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
pub enum Link {
    Identity,
    Log,
    Logit,
    Probit,
    Cloglog,
    Cauchit,
    Inverse,
    InverseSquare,
    Sqrt,
    /// The mean to this power, which is not zero.
    Power(f64),
}

/// Compiles `$body` once for each link and instruction set, with `$link` a constant, so that its loops have no branches.
macro_rules! with_link {
    ($link:ident, $body:expr) => {
        $crate::glm::specialise!(
            $link,
            Link,
            [Identity, Log, Logit, Probit, Cloglog, Cauchit, Inverse, InverseSquare, Sqrt],
            [Power],
            $crate::runtime::simd::vectorised! { let $link = $link(); $body }
        )
    };
}
pub(crate) use with_link;

/// The mean at some linear predictor, in the forms that stay accurate where it nears 0 or 1.
/// A family reads only some of them, and the compiler drops the rest.
#[derive(Clone, Copy)]
pub(crate) struct Mean {
    pub valid: bool,
    pub mu: f64,
    /// d mu / d eta
    pub slope: f64,
    /// The second derivative over the first.
    pub bend: f64,
    pub log_mu: f64,
    /// slope / mu
    pub rise: f64,
    /// ln(1 - mu)
    pub log_rest: f64,
    /// slope / (1 - mu)
    pub fall: f64,
}

impl Mean {
    #[inline(always)]
    fn plain(valid: bool, mu: f64, slope: f64, bend: f64) -> Self {
        let rest = 1.0 - mu;
        Self { valid, mu, slope, bend, log_mu: ln(mu), rise: slope / mu, log_rest: ln(rest), fall: slope / rest }
    }

    /// From a symmetric distribution: each pair is the tail beyond |eta|, then the remainder.
    #[inline(always)]
    fn symmetric(eta: f64, slope: f64, bend: f64, tail: f64, logs: [f64; 2], hazards: [f64; 2]) -> Self {
        let pick = |pair: [f64; 2], below: bool| if below { pair[0] } else { pair[1] };
        let below = eta < 0.0;
        Self {
            valid: true,
            mu: pick([tail, 1.0 - tail], below),
            slope,
            bend,
            log_mu: pick(logs, below),
            rise: pick(hazards, below),
            log_rest: pick(logs, !below),
            fall: pick(hazards, !below),
        }
    }
}

#[inline(always)]
fn log_normal_density(eta: f64) -> f64 {
    -0.5 * eta * eta - 0.5 * (2.0 * PI).ln()
}

impl Link {
    pub fn named(name: &str, power: f64) -> Option<Self> {
        Some(match name {
            "identity" => Self::Identity,
            "log" => Self::Log,
            "logit" => Self::Logit,
            "probit" => Self::Probit,
            "cloglog" => Self::Cloglog,
            "cauchit" => Self::Cauchit,
            "inverse" => Self::Inverse,
            "1/mu^2" => Self::InverseSquare,
            "sqrt" => Self::Sqrt,
            "power" => Self::Power(power),
            _ => return None,
        })
    }

    #[inline(always)]
    pub(crate) fn mean(self, eta: f64) -> Mean {
        self.mean_from(eta, self.first_step(eta))
    }

    /// The exponential that the mean is made from, if there is one.
    #[inline(always)]
    pub(crate) fn first_step(self, eta: f64) -> f64 {
        match self {
            Self::Log => exp(eta),
            Self::Logit => exp(-eta.abs()),
            Self::Probit => exp(log_normal_density(eta)),
            Self::Cloglog => exp(eta.clamp(f64::NEG_INFINITY, 300.0)),
            _ => 0.0,
        }
    }

    #[inline(always)]
    pub(crate) fn mean_from(self, eta: f64, first_step: f64) -> Mean {
        let size = eta.abs();
        match self {
            Self::Identity => Mean::plain(true, eta, 1.0, 0.0),
            Self::Log => {
                let (mu, rest) = (first_step, -exp_m1(eta));
                Mean { log_mu: eta, rise: 1.0, log_rest: ln(rest), fall: mu / rest, ..Mean::plain(true, mu, mu, 1.0) }
            }
            Self::Logit => {
                let odds = first_step;
                let (bulk, log_bulk) = (1.0 / (1.0 + odds), -ln_1p_small(odds));
                let (tail, logs) = (odds * bulk, [log_bulk - size, log_bulk]);
                Mean::symmetric(eta, tail * bulk, (bulk - tail).copysign(-eta), tail, logs, [bulk, tail])
            }
            Self::Probit => {
                let (log_density, density, ratio) = (log_normal_density(eta), first_step, mills_ratio(size));
                let (tail, odds) = (density * ratio, density * ratio / (1.0 - density * ratio));
                let logs = [log_density + ln(ratio), -ln_1p_small(odds)];
                Mean::symmetric(eta, density, -eta, tail, logs, [1.0 / ratio, density * (1.0 + odds)])
            }
            Self::Cauchit => {
                let (tail, density) = (libm::atan2(1.0, size) / PI, 1.0 / (PI * (1.0 + eta * eta)));
                let (logs, hazards) = ([ln(tail), -ln_1p_small(tail / (1.0 - tail))], [tail, 1.0 - tail]);
                Mean::symmetric(eta, density, -2.0 * PI * eta * density, tail, logs, hazards.map(|p| density / p))
            }
            Self::Cloglog => {
                let hazard = first_step;
                let (mu, slope, tiny) = (-exp_m1(-hazard), hazard * exp(-hazard), eta < -40.0);
                let (log_mu, rise) = if tiny { (eta, 1.0) } else { (ln(mu), slope / mu) };
                Mean { valid: true, mu, slope, bend: 1.0 - hazard, log_mu, rise, log_rest: -hazard, fall: hazard }
            }
            Self::Inverse => Self::power(eta != 0.0, 1.0 / eta, eta, -1.0),
            Self::InverseSquare => Self::power(eta > 0.0, 1.0 / eta.sqrt(), eta, -0.5),
            Self::Sqrt => Mean { slope: 2.0 * eta, ..Self::power(eta > 0.0, eta * eta, eta, 2.0) },
            Self::Power(power) => Self::power(eta > 0.0, exp(ln(eta) / power), eta, 1.0 / power),
        }
    }

    /// Where `mu` is `eta` to the `exponent`.
    #[inline(always)]
    fn power(valid: bool, mu: f64, eta: f64, exponent: f64) -> Mean {
        let rise = exponent / eta;
        Mean { rise, ..Mean::plain(valid, mu, rise * mu, rise * (1.0 - 1.0 / exponent)) }
    }

    /// The linear predictor of a mean; not finite if the link cannot give that mean.
    #[inline(always)]
    pub fn apply(self, mu: f64) -> f64 {
        let positive = if mu > 0.0 { mu } else { f64::NAN };
        match self {
            Self::Identity => mu,
            Self::Log => ln(mu),
            Self::Logit => ln(mu / (1.0 - mu)),
            Self::Probit => normal_quantile(mu),
            Self::Cloglog => ln(-ln(1.0 - mu)),
            Self::Cauchit => libm::tan(PI * (mu - 0.5)),
            Self::Inverse => 1.0 / mu,
            Self::InverseSquare => 1.0 / (positive * positive),
            Self::Sqrt => positive.sqrt(),
            Self::Power(power) => exp(power * ln(positive)),
        }
    }

    /// Whether the link maps the whole line onto (0, 1).
    #[inline(always)]
    pub(crate) fn is_sigmoid(self) -> bool {
        matches!(self, Self::Logit | Self::Probit | Self::Cloglog | Self::Cauchit)
    }

    /// The direction, -1 or 1, in which the mean tends to zero as the predictor grows without bound; else 0.
    pub(crate) fn vanishes_towards(self) -> f64 {
        match self {
            Self::Log | Self::Logit | Self::Probit | Self::Cloglog | Self::Cauchit => -1.0,
            Self::Inverse | Self::InverseSquare => 1.0,
            Self::Power(power) if power < 0.0 => 1.0,
            Self::Identity | Self::Sqrt | Self::Power(_) => 0.0,
        }
    }

    /// The size of a change in the predictor that changes the mean by about itself.
    #[inline(always)]
    pub(crate) fn unit(self, eta: f64) -> f64 {
        if self.is_sigmoid() || matches!(self, Self::Log) { 1.0 } else { eta }
    }
}

/// By Newton's method on the logarithm of the tail, which is concave.
#[inline(always)]
fn normal_quantile(p: f64) -> f64 {
    let log_tail = ln(if p < 0.5 { p } else { 1.0 - p });
    let improve = |t: f64| {
        let ratio = mills_ratio(t.abs());
        t + (ln(ratio) - 0.5 * t * t - 0.5 * (2.0 * PI).ln() - log_tail) * ratio
    };
    let start = (-PI / 2.0 * (log_tail + ln(4.0 * (1.0 - exp(log_tail))))).abs().sqrt();
    improve(improve(improve(start))).copysign(p - 0.5)
}

#[cfg(test)]
mod tests {
    use super::Link::{self, *};

    const LINKS: [Link; 10] =
        [Identity, Log, Logit, Probit, Cloglog, Cauchit, Inverse, InverseSquare, Sqrt, Power(-0.3)];

    #[test]
    fn every_form_of_the_mean_agrees_with_the_link() {
        for (link, mu) in LINKS.into_iter().flat_map(|link| [0.01, 0.3, 0.62, 0.97].map(|mu| (link, mu))) {
            let eta = link.apply(mu);
            let h = 1e-6 * eta.abs();
            let (at, below, above) = (link.mean(eta), link.mean(eta - h), link.mean(eta + h));
            let pairs = [
                (at.mu, mu),
                (at.slope, (above.mu - below.mu) / (2.0 * h)),
                (at.bend, (above.slope - below.slope) / (2.0 * h * at.slope)),
                (at.log_mu, mu.ln()),
                (at.log_rest, (1.0 - mu).ln()),
                (at.rise, at.slope / mu),
                (at.fall, at.slope / (1.0 - mu)),
            ];
            for (k, (got, want)) in pairs.into_iter().enumerate() {
                assert!((got - want).abs() <= 1e-6 * want.abs(), "{link:?} at {mu}, form {k}: {got} is not {want}");
            }
        }
    }

    #[test]
    fn extreme_predictors_keep_finite_logarithms() {
        for (link, eta) in [Logit, Probit, Cloglog, Cauchit].into_iter().flat_map(|l| [(l, -1e4), (l, 1e4)]) {
            let mean = link.mean(eta);
            assert!([mean.log_mu, mean.log_rest, mean.rise, mean.fall].iter().all(|v| v.is_finite()), "{link:?}");
        }
    }
}
