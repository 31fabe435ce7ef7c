//! Unordered classes: each predictor is the log odds of one class against the baseline.

use super::loss::{Escape, Inputs, Margin, Outputs, RowLoss, first};
use crate::kernels::elementary::{exp, ln};
use crate::runtime::simd::vectorised;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Multinomial {
    pub classes: usize,
    pub baseline: usize,
    /// Whether the responses are each class's share of the row, rather than the number of its one class.
    pub shares: bool,
}

impl Multinomial {
    fn predictor(&self, class: usize) -> Option<usize> {
        (class != self.baseline).then(|| class - usize::from(class > self.baseline))
    }
}

impl RowLoss for Multinomial {
    fn predictors(&self) -> usize {
        self.classes.saturating_sub(1)
    }

    fn responses(&self) -> usize {
        if self.shares { self.classes } else { 1 }
    }

    fn evaluate(&self, Inputs { responses, eta }: Inputs, Outputs { value, gradient, curvature, spare }: Outputs) {
        let ([top, base, scale], diagonal) = (first(spare), |m: usize| m * (m + 3) / 2);
        let (n, k) = (value.len(), eta.len());
        vectorised! {
            top.fill(0.0);
            for eta in eta {
                top.iter_mut().zip(*eta).for_each(|(top, &eta)| *top = if eta > *top { eta } else { *top });
            }
            for (base, top) in base.iter_mut().zip(&*top) {
                *base = exp(-top);
            }
            scale.copy_from_slice(base);
            // The gradient's columns hold the probabilities until the end.
            for (odds, eta) in gradient.iter_mut().zip(eta) {
                for (((odds, total), eta), top) in odds.iter_mut().zip(&mut *scale).zip(*eta).zip(&*top) {
                    *odds = exp(eta - top);
                    *total += *odds;
                }
            }
            for ((value, scale), top) in value.iter_mut().zip(&mut *scale).zip(&*top) {
                (*value, *scale) = (top + ln(*scale), scale.recip());
            }
            // One less a probability is summed from the others, so that it keeps its digits when it is small.
            for m in 0..k {
                gradient[m].iter_mut().zip(&*scale).for_each(|(p, scale)| *p *= scale);
                let rest = curvature[diagonal(m)].iter_mut().zip(&*base).zip(&*scale);
                rest.for_each(|((rest, base), scale)| *rest = base * scale);
            }
            for m in 0..k {
                for l in (0..k).filter(|&l| l != m) {
                    curvature[diagonal(m)].iter_mut().zip(&*gradient[l]).for_each(|(rest, p)| *rest += p);
                }
                for l in 0..m {
                    let rows = curvature[diagonal(m) - m + l].iter_mut().zip(&*gradient[m]).zip(&*gradient[l]);
                    rows.for_each(|((out, p), q)| *out = -p * q);
                }
            }
            for m in 0..k {
                let class = m + usize::from(m >= self.baseline);
                let (y, number) = (&responses[if self.shares { class } else { 0 }][..n], class as f64);
                let (p, rest, eta) = (&mut gradient[m][..n], &mut curvature[diagonal(m)][..n], &eta[m][..n]);
                for i in 0..n {
                    let share = if self.shares { y[i] } else { f64::from(y[i] == number) };
                    value[i] -= share * eta[i];
                    (p[i], rest[i]) = (p[i] * (1.0 - share) - share * rest[i], p[i] * rest[i]);
                }
            }
        }
    }

    fn margins(&self, responses: &[f64], out: &mut Vec<Margin>) {
        let is_seen = |class: usize| if self.shares { responses[class] > 0.0 } else { responses[0] == class as f64 };
        let Some(own) = (0..self.classes).find(|&class| is_seen(class)) else { return };
        out.extend((0..self.classes).filter(|&class| class != own).map(|class| Margin {
            plus: self.predictor(own),
            minus: self.predictor(class),
            escape: if is_seen(class) { Escape::Nowhere } else { Escape::Up },
        }));
    }
}
