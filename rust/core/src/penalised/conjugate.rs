//! The minimum of a quadratic plus the penalty, by conjugate gradients that stop coefficients at zero.
//!
//! It needs only products with the Hessian, which cost a read of the columns. It treats every column alike, so its
//! answer does not depend on their order, and duplicates share equally.

use super::cholesky::{add_multiple, dot};
use super::penalty::Penalty;
use crate::Result;

const MOST_STEPS: usize = 2000;

/// From `b`, where the quadratic has this `gradient`. Only coefficients with a positive `diagonal` move.
pub(super) fn solve(
    mut product: impl FnMut(&[f64]) -> Result<Vec<f64>>,
    diagonal: &[f64],
    penalty: &Penalty,
    (mut b, mut gradient): (Vec<f64>, Vec<f64>),
    tolerance: f64,
) -> Result<Vec<f64>> {
    let (width, moving): (_, Vec<_>) = (b.len(), (0..b.len()).filter(|&j| diagonal[j] > 0.0).collect());
    let gather = |all: &[f64]| moving.iter().map(|&j| all[j]).collect::<Vec<_>>();
    let (penalty, size, mut whole) = (penalty.of(&moving), moving.len(), vec![0.0; width]);
    let inverse: Vec<_> = moving.iter().zip(&penalty.l2).map(|(&j, l2)| 1.0 / (diagonal[j] + l2)).collect();
    let mut times = |direction: &[f64]| {
        moving.iter().zip(direction).for_each(|(&j, &value)| whole[j] = value);
        product(&whole).map(|all| gather(&all))
    };
    let curvature = |direction: &[f64], change: &[f64]| {
        dot(direction, change) + direction.iter().zip(&penalty.l2).map(|(d, l2)| l2 * d * d).sum::<f64>()
    };
    let mut x = gather(&b);
    gradient = gather(&gradient);
    let (mut direction, mut last_slopes, mut last_norm) = (vec![0.0; size], vec![0.0; size], f64::INFINITY);
    for _ in 0..MOST_STEPS {
        let mut slopes: Vec<_> = penalty.slopes(&x, &gradient).collect();
        if slopes.iter().all(|slope| slope.abs() <= tolerance) {
            break;
        }
        // Coefficients leave zero only once they have a fair share of the gain, or they would come and go for ever.
        let is_held = |j: usize| x[j] == 0.0 && penalty.l1[j] > 0.0;
        let mut norms = [0.0; 2];
        (0..size).for_each(|j| norms[usize::from(is_held(j))] += slopes[j] * slopes[j] * inverse[j]);
        if norms[1] < 0.05 * norms[0] {
            (0..size).filter(|&j| is_held(j)).for_each(|j| slopes[j] = 0.0);
        }
        let scaled: Vec<_> = slopes.iter().zip(&inverse).map(|(slope, inverse)| slope * inverse).collect();
        let norm = dot(&scaled, &slopes);
        // Polak and Ribiere's rule, which is the usual one while the same coefficients move.
        let memory = ((norm - dot(&scaled, &last_slopes)) / last_norm).max(0.0);
        for j in 0..size {
            let next = memory * direction[j] - scaled[j];
            direction[j] = if is_held(j) && next * slopes[j] >= 0.0 { 0.0 } else { next };
        }
        if -dot(&direction, &slopes) < 0.1 * norm {
            direction = scaled.iter().map(|scaled| -scaled).collect();
        }
        let change = times(&direction)?;
        let (fall, bend) = (-dot(&direction, &slopes), curvature(&direction, &change));
        let length = fall / bend.max(1e-12 * fall);
        if !length.is_finite() {
            break;
        }
        let reach = |j: usize| {
            if penalty.l1[j] > 0.0 && x[j] * direction[j] < 0.0 { -x[j] / direction[j] } else { f64::INFINITY }
        };
        let reaches: Vec<_> = (0..size).map(reach).collect();
        let first = reaches.iter().fold(length, |least, &reach| least.min(reach));
        let step_of = |length: f64| -> Vec<f64> {
            (0..size).map(|j| if reaches[j] <= length * (1.0 + 1e-9) { -x[j] } else { length * direction[j] }).collect()
        };
        // A longer step that stops many coefficients at zero is taken if it gains more than stopping at the first.
        let (mut longer, mut taken) = (length, None);
        while longer > first * (1.0 + 1e-9) && taken.is_none() {
            let step = step_of(longer);
            let cut: Vec<_> = step.iter().zip(&direction).map(|(step, d)| step - longer * d).collect();
            let mut own = times(&cut)?;
            add_multiple(&mut own, longer, &change);
            if -dot(&step, &slopes) - 0.5 * curvature(&step, &own) >= first * (fall - 0.5 * first * bend) {
                taken = Some((step, own));
            }
            longer = if longer > 8.0 * first { (longer / 4.0).min((longer * first).sqrt() * 4.0) } else { first };
        }
        let (step, own) = taken.unwrap_or_else(|| (step_of(first), change.iter().map(|c| first * c).collect()));
        add_multiple(&mut x, 1.0, &step);
        add_multiple(&mut gradient, 1.0, &own);
        (last_slopes, last_norm) = (slopes, norm);
    }
    moving.iter().zip(x).for_each(|(&j, value)| b[j] = value);
    Ok(b)
}
