//! Minima that put a mean at the edge of its range, as the identity link can for a count of 0.
//!
//! Such a row's deviance does not keep its mean inside, so the edge is a constraint, met by the method of multipliers
//! (Rockafellar, 1973). The row's loss goes on in a straight line beyond the edge, and gains
//! `(max(0, push - stiffness * slack)^2 - push^2) / (2 stiffness)`. After each minimum, that maximum is the new push.

use crate::glm::Model;

/// How far inside a predictor is held, in its typical size, so that rounding cannot take it outside.
const MARGIN: f64 = 1e-10;

struct Edge {
    row: usize,
    /// The predictor at the edge, and the sign of the way inside.
    at: f64,
    inwards: f64,
    /// The constraint's multiplier, per unit of weight.
    push: f64,
}

pub(super) struct Edges {
    rows: Vec<Edge>,
    /// A typical row's predictor and second derivative, and the number of rows.
    unit: f64,
    curvature: f64,
    count: f64,
    stiffness: f64,
    /// How far the constraints were from being met, in `unit`s, when the pushes last changed.
    shortfall: f64,
}

impl Edges {
    /// Those of the rows that have one, if any has. `mean` is that of the response.
    pub fn new(model: Model, y: &[f64], mean: f64) -> Option<Self> {
        let ([lower, upper], is_open) = (model.reaches_limits(), model.is_open_at_zero());
        let typical = model.link.apply(mean);
        let edge = |(row, &y): (usize, &f64)| {
            let at = match y {
                1.0 if upper => model.link.apply(1.0),
                _ if is_open || (lower && y == 0.0) => 0.0,
                _ => return None,
            };
            Some(Edge { row, at, inwards: (typical - at).signum(), push: 0.0 })
        };
        let rows: Vec<_> = y.iter().enumerate().filter_map(edge).collect();
        let curvature = model.family.contribution(mean, model.link.mean(typical)).fisher;
        let (unit, count) = (model.link.unit(typical).abs(), y.len() as f64);
        (!rows.is_empty() && curvature.is_normal()).then(|| Self {
            rows,
            unit,
            curvature,
            count,
            stiffness: curvature * count.sqrt(),
            shortfall: 0.0,
        })
    }

    /// How far inside its margin each row's predictor is.
    pub fn slacks(&self, eta: &[f64], offset: &[f64]) -> Vec<f64> {
        let slack = |edge: &Edge| edge.inwards * (eta[edge.row] + offset[edge.row] - edge.at) - MARGIN * self.unit;
        self.rows.iter().map(slack).collect()
    }

    /// How far a predictor must move for its row's deviance to be evaluated.
    fn beyond(&self, slack: f64) -> f64 {
        (-slack - 0.5 * MARGIN * self.unit).max(0.0)
    }

    /// Moves the predictors that are outside to the edge.
    pub fn confine(&self, slacks: &[f64], eta: &mut [f64]) {
        self.rows.iter().zip(slacks).for_each(|(edge, &slack)| eta[edge.row] += edge.inwards * self.beyond(slack));
    }

    /// Adds to the weighted derivatives at the confined predictors. Returns what the deviance gains, and the
    /// rounding of the scores' sum.
    pub fn extend(&self, slacks: &[f64], weights: &[f64], first: &mut [f64], second: &mut [f64]) -> [f64; 2] {
        let (mut loss, mut stiffness) = (0.0, 0.0);
        for (&Edge { row, inwards, push, .. }, &slack) in self.rows.iter().zip(slacks) {
            let (weight, beyond, force) = (weights[row], self.beyond(slack), (push - self.stiffness * slack).max(0.0));
            let gain = if force > 0.0 { -slack * (force + push) } else { -push * push / self.stiffness };
            loss += 0.5 * weight * gain - first[row] * inwards * beyond;
            first[row] -= weight * inwards * force;
            let added = if force > 0.0 { weight * self.stiffness } else { 0.0 };
            // Such a row's own loss may be straight, which would leave a step no length.
            second[row] = (second[row] * f64::from(beyond == 0.0)).max(1e-4 * weight * self.curvature) + added;
            stiffness += added;
        }
        [2.0 * loss, 4e-15 * stiffness * self.unit]
    }

    /// Begins another lambda with soft edges, which a step may cross. Says whether the objective has changed.
    pub fn soften(&mut self) -> bool {
        self.stiffness = self.curvature * self.count.sqrt();
        std::mem::replace(&mut self.shortfall, f64::INFINITY) > 0.0
    }

    /// Renews the pushes at a minimum, and says whether it met the constraints to within this many margins.
    pub fn tighten(&mut self, slacks: &[f64], weights: &[f64], margins: f64) -> bool {
        let mut shortfall = 0f64;
        for (edge, &slack) in self.rows.iter_mut().zip(slacks).filter(|(edge, _)| weights[edge.row] > 0.0) {
            let change = (-self.stiffness * slack).max(-edge.push);
            edge.push += change;
            // One that pushes is never quite met, so that `soften` knows of it.
            let least = if edge.push > 0.0 { f64::MIN_POSITIVE } else { 0.0 };
            shortfall = shortfall.max(change.abs() / (self.stiffness * self.unit)).max(least);
        }
        if shortfall > 0.01 * self.shortfall {
            self.stiffness = (10.0 * self.stiffness).min(1e5 * self.curvature * self.count);
        }
        self.shortfall = shortfall;
        shortfall <= 0.5 * MARGIN * margins
    }
}
