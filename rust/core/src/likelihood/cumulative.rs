//! Ordered classes: `P(y <= j) = F(threshold_j - eta)`.
//!
//! Predictor 0 is `eta`, which takes in the first threshold, so that is zero. Predictor `j` is threshold `j`.

use super::loss::{Escape, Inputs, Margin, Outputs, RowLoss, first, map_rows};
use crate::kernels::elementary::{exp, exp_m1, ln, mills_ratio, zero_unless};
use crate::runtime::simd::vectorised;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Latent {
    Logistic,
    Normal,
    /// That of the complementary log-log link.
    ExtremeValue,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cumulative {
    pub classes: usize,
    pub latent: Latent,
}

// Each distribution gives its lower and upper tails, its density, and the density's logarithmic derivative.

#[inline(always)]
fn logistic(x: f64) -> [f64; 4] {
    let odds = exp(-x.abs());
    let large = 1.0 / (1.0 + odds);
    let (lower, upper) = if x > 0.0 { (large, odds * large) } else { (odds * large, large) };
    [lower, upper, lower * upper, upper - lower]
}

#[inline(always)]
fn normal(x: f64) -> [f64; 4] {
    let density = exp(-0.5 * x * x) * (0.5 * std::f64::consts::FRAC_2_SQRT_PI * std::f64::consts::FRAC_1_SQRT_2);
    let small = density * mills_ratio(x.abs());
    let (lower, upper) = if x > 0.0 { (1.0 - small, small) } else { (small, 1.0 - small) };
    [lower, upper, density, -x]
}

#[inline(always)]
fn extreme_value(x: f64) -> [f64; 4] {
    let hazard = exp(if x > 30.0 { 30.0 } else { x });
    let upper = exp(-hazard);
    [-exp_m1(-hazard), upper, hazard * upper, 1.0 - hazard]
}

/// The loss of a class between `b` and `a`, then its derivatives by a, b, a twice, b twice, and both.
#[inline(always)]
fn between([y, a, b]: [f64; 3], last: f64, at: impl Fn(f64) -> [f64; 4]) -> [f64; 6] {
    let (has_a, has_b) = (y < last, y > 0.0);
    let ([lower_a, upper_a, density_a, bend_a], [lower_b, upper_b, density_b, bend_b]) = (at(a), at(b));
    let from_above = if has_b { upper_b } else { 1.0 } - zero_unless(has_a, upper_a);
    let from_below = if has_a { lower_a } else { 1.0 } - zero_unless(has_b, lower_b);
    let p = if has_b & (b > 0.0) { from_above } else { from_below };
    let (by_a, by_b) = (zero_unless(has_a, -density_a / p), zero_unless(has_b, density_b / p));
    [-ln(p), by_a, by_b, by_a * (by_a + bend_a), by_b * (by_b + bend_b), by_a * by_b]
}

impl RowLoss for Cumulative {
    fn predictors(&self) -> usize {
        self.classes.saturating_sub(1)
    }

    /// After `eta` with itself, each threshold with `eta`, with itself, and with the one before it.
    fn pairs(&self) -> Vec<(usize, usize)> {
        let own = |j: usize| [(j, 0), (j, j), (j, j - 1)].into_iter().take(if j > 1 { 3 } else { 2 });
        [(0, 0)].into_iter().chain((1..self.predictors()).flat_map(own)).collect()
    }

    fn evaluate(&self, Inputs { responses, eta }: Inputs, Outputs { value, gradient, curvature, spare }: Outputs) {
        let (y, last, [a, b, by_a, by_b, aa, bb, ab]) = (responses[0], eta.len() as f64, first(spare));
        vectorised! {
            a.iter_mut().zip(eta[0]).for_each(|(a, eta)| *a = -eta);
            b.copy_from_slice(a);
            for (j, threshold) in eta.iter().enumerate().skip(1) {
                for (((a, b), &y), &threshold) in a.iter_mut().zip(&mut *b).zip(y).zip(*threshold) {
                    *a += zero_unless(y == j as f64, threshold);
                    *b += zero_unless(y == (j + 1) as f64, threshold);
                }
            }
        }
        let (ends, found) = ([y, a, b], [value, &mut *by_a, &mut *by_b, &mut *aa, &mut *bb, &mut *ab]);
        macro_rules! under {
            ($at:ident) => {
                vectorised!(map_rows(
                    ends,
                    found,
                    #[inline(always)]
                    |row| between(
                        row,
                        last,
                        #[inline(always)]
                        |x| $at(x)
                    )
                ))
            };
        }
        match self.latent {
            Latent::Logistic => under!(logistic),
            Latent::Normal => under!(normal),
            Latent::ExtremeValue => under!(extreme_value),
        }
        let (found, mut curvature) = ([y, by_a, by_b, aa, bb, ab], curvature.iter_mut().map(|column| &mut **column));
        let mut next = || curvature.next().unwrap_or_default();
        vectorised! {
            map_rows(found, [&mut *gradient[0], next()], #[inline(always)] |[_, by_a, by_b, aa, bb, ab]| {
                [-(by_a + by_b), (aa + ab) + (bb + ab)]
            });
            for (j, gradient) in gradient.iter_mut().enumerate().skip(1) {
                let out = [&mut **gradient, next(), next(), if j > 1 { next() } else { &mut *a }];
                map_rows(found, out, #[inline(always)] |[y, by_a, by_b, aa, bb, ab]| {
                    let (is_a, is_b) = (y == j as f64, y == (j + 1) as f64);
                    [
                        zero_unless(is_a, by_a) + zero_unless(is_b, by_b),
                        -(zero_unless(is_a, aa + ab) + zero_unless(is_b, bb + ab)),
                        zero_unless(is_a, aa) + zero_unless(is_b, bb),
                        zero_unless(is_a, ab),
                    ]
                });
            }
        }
    }

    fn margins(&self, responses: &[f64], out: &mut Vec<Margin>) {
        let (class, threshold) = (responses[0] as usize, |j: usize| (j > 0).then_some(j));
        if class < self.predictors() {
            out.push(Margin { plus: threshold(class), minus: Some(0), escape: Escape::Up });
        }
        if (1..self.classes).contains(&class) {
            out.push(Margin { plus: Some(0), minus: threshold(class - 1), escape: Escape::Up });
        }
    }
}
