//! Infinite estimates: found, proved, and set aside.
//!
//! A convex loss has no minimum exactly when some direction moves a few margins for ever the way that lowers it, and
//! leaves all others alone. A drifting step suggests which margins those are; the null space of the others turns it
//! into an exact direction; one more pass proves it. A loss that is not convex also has limits that some rows pay
//! for, as when a model needs no extra zeros. Those are taken only where the descent has all but stopped and the
//! limit is no worse.

use super::Problem;
use super::newton::Iterate;
use super::pass::{FAR, Mark};
use crate::Result;
use crate::qr::factor_and_invert;
use nalgebra::{DMatrix, DVector};

#[derive(Clone)]
struct Direction {
    coef: DVector<f64>,
    tolerance: f64,
}

/// What the margins that are not marked leave undetermined, and what the last direction does.
struct Verdict {
    /// Each such column, with the combination of it and earlier ones that moves none of those margins.
    free: Vec<(usize, DVector<f64>)>,
    /// The cross-products of those margins, in a lower triangle.
    squares: DMatrix<f64>,
    harm: f64,
    /// The multiple of the direction that takes its margins `FAR`; minus infinity if it has none.
    distance: f64,
}

#[derive(Clone)]
pub(super) struct Limits {
    /// Each leaves alone the margins that neither it nor an earlier one marks.
    directions: Vec<Direction>,
    /// The columns that are aliased, or that those margins do not determine.
    pub held: Vec<bool>,
    approaches: usize,
}

/// The combination of `free` whose margins are nearest to those of `coef`, by least squares in their `squares`.
fn nearest(coef: &DVector<f64>, free: &[(usize, DVector<f64>)], squares: &DMatrix<f64>) -> Option<DVector<f64>> {
    let space = DMatrix::from_fn(coef.len(), free.len(), |i, k| free[k].1[i]);
    let weighted = squares.map_with_location(|i, j, _| squares[(i.max(j), i.min(j))]) * &space;
    Some(&space * weighted.tr_mul(&space).cholesky()?.solve(&weighted.tr_mul(coef)))
}

impl Problem<'_> {
    fn magnitude(&self, coef: &DVector<f64>) -> f64 {
        coef.iter().zip(&self.sizes).map(|(b, size)| b.abs() * size).sum()
    }

    fn judge(&self, coef: &DVector<f64>, directions: &[Direction], held: &[bool]) -> Result<Verdict> {
        let marks = directions.iter().map(|d| Mark { direction: self.scaled(&d.coef), tolerance: d.tolerance });
        let partial = self.run(coef, marks.collect())?;
        let (size, squares) = (held.len(), self.plan.assemble(&partial.sums, &self.starts).1);
        let (diagonal, mut l, mut lost) = (squares.diagonal(), squares.clone().resize(size + 1, size + 1, 0.0), vec![]);
        let root = factor_and_invert(&mut l, 0..0, |j, pivot| {
            if j == size || held[j] {
                return false;
            }
            // A derived column that is zero in these rows still has the rounding of its terms.
            let rounding = if self.sizes[j] == 1.0 { 0.0 } else { 1e-26 * self.count as f64 };
            let kept = pivot > 1e-11 * diagonal[j] + rounding;
            lost.extend((!kept).then_some(j));
            kept
        })?;
        let dependence = |j: usize| {
            let mut coef = -(root.columns(0, j) * l.row(j).columns(0, j).transpose());
            coef[j] = 1.0;
            let noise = 1e-9 * self.magnitude(&coef);
            coef.iter_mut()
                .zip(&self.sizes)
                .take(j)
                .filter(|(b, size)| b.abs() * *size < noise)
                .for_each(|(b, _)| *b = 0.0);
            (j, coef)
        };
        Ok(Verdict {
            free: lost.into_iter().map(dependence).collect(),
            squares,
            harm: partial.maxima[0],
            distance: partial.maxima[1],
        })
    }
}

impl Limits {
    pub fn new(problem: &Problem) -> Self {
        Self { directions: vec![], held: problem.aliased(), approaches: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.directions.is_empty()
    }

    /// If `at` and its `step` reveal a new limit, adds it and returns the iterate there. Once the loss is `flat`,
    /// smaller margins are suspected too, as some tails vanish far sooner than the logistic one.
    pub fn extend(
        &mut self,
        problem: &Problem,
        at: &Iterate,
        step: &DVector<f64>,
        flat: bool,
    ) -> Result<Option<Iterate>> {
        match self.prove(problem, at, step, FAR / 3.0)? {
            None if flat => self.prove(problem, at, step, 2.0),
            found => Ok(found),
        }
    }

    /// The suspects are the margins that the step moves, and those that are already `extreme`.
    fn prove(&mut self, problem: &Problem, at: &Iterate, step: &DVector<f64>, extreme: f64) -> Result<Option<Iterate>> {
        let judge = |more: &[Direction]| problem.judge(&at.coef, &[&self.directions, more].concat(), &self.held);
        let suspects =
            [(step, 1e-3), (&at.coef, extreme)].map(|(coef, tolerance)| Direction { coef: coef.clone(), tolerance });
        let suspected = judge(&suspects)?.free;
        // Where a tail has vanished, no step points along it. The last guide is how far the margins have gone.
        let guides = [Some(step), Some(&at.coef), None];
        for guide in guides.into_iter().take(2 + usize::from(problem.loss.row().is_convex())) {
            let mut free = suspected.clone();
            let nothing = Direction { coef: 0.0 * step, tolerance: 1.0 };
            let unmarked = (guide.is_none() && !free.is_empty()).then(|| judge(&[nothing])).transpose()?;
            // Where the guide's projection harms some margins, those were extreme but finite, and the space shrinks.
            while !free.is_empty() {
                let along = |guide: &DVector<f64>| free.iter().fold(0.0 * guide, |sum, (j, own)| sum + guide[*j] * own);
                let fitted = || nearest(&at.coef, &free, &unmarked.as_ref()?.squares);
                let Some(coef) = guide.map(along).or_else(fitted) else { break };
                let direction = Direction { tolerance: 1e-10 * problem.magnitude(&coef), coef };
                let found = judge(std::slice::from_ref(&direction))?;
                if found.harm <= direction.tolerance && found.distance.is_finite() && !found.free.is_empty() {
                    let mut coef = &at.coef + found.distance.max(0.0) * &direction.coef;
                    self.retreat(problem, &mut coef, 0.0)?;
                    let is_no_worse =
                        |next: &Iterate| problem.loss.row().is_convex() || next.value <= problem.with_rounding(at);
                    if let Some(next) = problem.evaluate(coef)?.filter(is_no_worse) {
                        found.free.iter().for_each(|(j, _)| self.held[*j] = true);
                        self.directions.push(direction);
                        return Ok(Some(next));
                    }
                }
                free = if found.free.len() < free.len() { found.free } else { vec![] };
            }
        }
        Ok(None)
    }

    /// Takes each direction's margins `FAR`, and says whether any was well short of that. The first direction goes
    /// last, as it alone leaves the margins of all the later ones unmoved. `overshoot` is in multiples of `coef`.
    fn retreat(&self, problem: &Problem, coef: &mut DVector<f64>, overshoot: f64) -> Result<bool> {
        let (mut moved, all) = (false, vec![true; coef.len()]);
        for (k, direction) in self.directions.iter().enumerate().rev() {
            let distance = problem.judge(coef, &self.directions[..=k], &all)?.distance;
            if distance * problem.magnitude(&direction.coef) > 1.0 {
                *coef +=
                    (distance + overshoot * problem.reach(coef) / problem.reach(&direction.coef)) * &direction.coef;
                moved = true;
            }
        }
        Ok(moved)
    }

    /// The iterate at the limits, if the other parameters have drawn `coef` back from them. If they do so again, the
    /// margins that were set aside are holding them back, and are sent much further.
    pub fn approach(&mut self, problem: &Problem, coef: &DVector<f64>) -> Result<Option<Iterate>> {
        let mut coef = coef.clone();
        let moved = self.retreat(problem, &mut coef, if self.approaches > 1 { 4.0 } else { 0.0 })?;
        self.approaches += 1;
        if moved { problem.evaluate(coef) } else { Ok(None) }
    }

    /// The null space of the margins that stay finite, as [`super::LikelihoodFit::divergent`] holds it.
    pub fn divergent(&self, problem: &Problem, coef: &DVector<f64>) -> Result<Vec<Vec<f64>>> {
        if self.is_empty() {
            return Ok(vec![]);
        }
        let in_user_units = |(_, coef): &(usize, DVector<f64>)| {
            let (magnitude, mut tolerance, mut user) = (problem.magnitude(coef), 0.0, vec![]);
            for (basis, range) in problem.predictors() {
                let (own, rounding) = basis.direction_in_user_units(&coef.as_slice()[range], magnitude);
                tolerance = rounding.max(tolerance);
                user.extend(own);
            }
            user.into_iter().map(|b| b / tolerance).collect()
        };
        Ok(problem.judge(coef, &self.directions, &problem.aliased())?.free.iter().map(in_user_units).collect())
    }
}
