//! Preconditioned conjugate gradients for the effects of four columns at once.
//!
//! It starts with each level's own block as the preconditioner, which costs nothing and suits well-mixed factors.
//! Where the residuals fall too slowly, it builds a stronger one, and keeps to that for later columns and weights.

use super::direct::Direct;
use super::lanes::{Lanes, WIDTH};
use super::laplacian::Laplacian;
use super::system::{Entry, System};
use crate::runtime::simd::vectorised;
use crate::{Error, Result};

const MOST_STEPS: usize = 20_000;
/// For each stage, how many steps it may be expected to take before the next is worth building.
const PATIENCE: [f64; 3] = [14.0, 100.0, 400.0];

#[derive(Default)]
struct Preconditioner {
    direct: Option<Direct>,
    graphs: Vec<Laplacian>,
    /// The factors that need their own blocks too.
    by_level: Vec<usize>,
}

impl Preconditioner {
    /// Stage 1 has graphs for the factors that seldom change within a level of the first, stage 2 for all but the
    /// smallest, and stage 3 for each pair of those too.
    fn new(system: &System, stage: usize) -> Result<Self> {
        let (mut this, shapes) = (Self::default(), &system.shapes);
        if stage > 0 && system.is_small() {
            return Ok(Self { direct: Some(Direct::new(system)?), ..this });
        }
        let is_large = |&factor: &usize| shapes[factor].intercept && shapes[factor].levels > 50;
        for factor in 1..shapes.len() {
            let is_due = stage > 1 || stage == 1 && system.mobility(factor) < 0.3;
            let has_graph = is_due && is_large(&factor) && shapes[0].intercept;
            this.graphs.extend(has_graph.then(|| Laplacian::after_first(system, factor)).transpose()?);
            this.by_level.extend((!has_graph || shapes[factor].slopes > 0).then_some(factor));
            for earlier in (1..factor).filter(|earlier| stage > 2 && is_large(earlier) && is_large(&factor)) {
                this.graphs.push(Laplacian::of_pair(system, earlier, factor)?);
            }
        }
        Ok(this)
    }

    fn apply(&self, system: &System, residual: &[Lanes], scratch: &mut [Lanes], out: &mut [Lanes]) {
        out.fill(Lanes::ZERO);
        self.direct.iter().for_each(|direct| direct.solve(residual, scratch, out));
        self.graphs.iter().for_each(|graph| graph.solve(residual, scratch, out));
        for &factor in &self.by_level {
            let range = system.range(factor);
            vectorised!(system.blocks[factor].solve(0, &residual[range.clone()], &mut out[range]));
        }
    }
}

#[derive(Default)]
pub(super) struct Solver {
    stage: usize,
    preconditioner: Option<Preconditioner>,
    /// The longest step so far, which estimates how far a residual understates the error behind it.
    stretch: f64,
}

impl Solver {
    /// To be called when the system's weights have changed.
    pub fn reweigh(&mut self) {
        self.preconditioner = None;
    }

    /// Turns `sums`, which are `D' W x`, into the effects that fit `x`, whose sums of squares are `squares`.
    /// It aims for an error of `tolerance` times the length of the residual, and returns the error's estimate.
    pub fn solve(&mut self, system: &System, sums: &mut [Lanes], squares: Lanes, tolerance: f64) -> Result<Lanes> {
        let (head, rest) = sums.split_at_mut(system.sizes().0);
        let Some(blocks) = system.blocks.first() else { return Ok(Lanes::ZERO) };
        let (mut unexplained, mut own) = (squares, vec![Lanes::ZERO; 256 * blocks.width]);
        vectorised! {
            for (part, sums) in head.chunks_mut(own.len()).enumerate() {
                let own = &mut own[..sums.len()];
                own.fill(Lanes::ZERO);
                blocks.solve(256 * part, sums, own);
                unexplained -= Lanes::dot(sums, own);
                sums.copy_from_slice(own);
            }
        }
        if rest.is_empty() {
            return Ok(Lanes::ZERO);
        }
        let (mut buffers, mut residual) = (system.buffers(), rest.to_vec());
        rest.fill(Lanes::ZERO);
        let mut taken = Lanes::zeros(rest.len());
        system.multiply(rest, head, &mut taken, &mut buffers)?;
        residual.iter_mut().zip(&taken).for_each(|(residual, &taken)| *residual -= taken);
        let goal = Goal { squares, unexplained, tolerance };
        let error = self.iterate(system, goal, &mut residual, &mut buffers, rest)?;
        system.multiply(rest, head, &mut [], &mut buffers)?;
        Ok(error)
    }

    fn iterate(
        &mut self,
        system: &System,
        mut goal: Goal,
        residual: &mut [Lanes],
        buffers: &mut [Vec<Entry>],
        effects: &mut [Lanes],
    ) -> Result<Lanes> {
        let [mut direction, mut guess, mut product] = [(); 3].map(|()| Lanes::zeros(residual.len()));
        let (mut sizes, mut errors, mut is_done) = (Vec::<Lanes>::new(), Lanes::ZERO, [false; WIDTH]);
        let mut least = [f64::INFINITY; WIDTH];
        for _ in 0..MOST_STEPS {
            if self.preconditioner.is_none() {
                self.preconditioner = Some(Preconditioner::new(system, self.stage)?);
            }
            self.preconditioner.iter().for_each(|one| one.apply(system, residual, &mut product, &mut guess));
            let (size, mut needed) = (vectorised!(Lanes::dot(residual, &guess)), 0f64);
            for k in (0..WIDTH).filter(|&k| !is_done[k]).collect::<Vec<_>>() {
                let (now, target) = (size.0[k], goal.target(k, self.stretch.max(1.0)));
                if !now.is_finite() {
                    return Err(Error::Overflow);
                }
                // Past the rounding of the sums, which no effects can fit, the residual grows again.
                let has_turned = least[k] < 1e-18 * goal.squares.0[k] && now > 1e4 * least[k];
                (errors.0[k], least[k]) = ((now.max(0.0) * self.stretch.max(1.0)).sqrt(), least[k].min(now));
                is_done[k] = now <= target || has_turned;
                if sizes.len() > 1 && !is_done[k] {
                    let back = sizes.len().div_ceil(2);
                    let rate = (now / sizes[sizes.len() - back].0[k]).ln() / back as f64;
                    needed = needed.max((target / now).ln() / rate.min(-1e-3));
                }
            }
            if is_done == [true; WIDTH] {
                return Ok(errors);
            }
            if self.is_impatient(system, sizes.len(), needed) {
                self.stage += 1;
                let stronger = Preconditioner::new(system, self.stage)?;
                if stronger.direct.is_some() || !stronger.graphs.is_empty() {
                    (self.preconditioner, self.stretch) = (Some(stronger), 1.0);
                    (sizes, least) = (vec![], [f64::INFINITY; WIDTH]);
                    continue;
                }
            }
            let ratio = |above: Lanes, below: Lanes| {
                Lanes::from_fn(|k| if is_done[k] || below.0[k] <= 0.0 { 0.0 } else { above.0[k] / below.0[k] })
            };
            let kept = ratio(size, sizes.last().copied().unwrap_or_default());
            vectorised!(direction.iter_mut().zip(&guess).for_each(|(own, &guess)| *own = guess + *own * kept));
            system.multiply(&direction, &mut [], &mut product, buffers)?;
            let length = ratio(size, vectorised!(Lanes::dot(&direction, &product)));
            vectorised! {
                effects.iter_mut().zip(&direction).for_each(|(effect, &direction)| *effect += direction * length);
                residual.iter_mut().zip(&product).for_each(|(residual, &product)| *residual -= product * length);
            }
            (0..WIDTH).for_each(|k| is_done[k] |= length.0[k] == 0.0);
            goal.unexplained -= length * size;
            self.stretch = length.0.into_iter().fold(self.stretch, f64::max);
            sizes.push(size);
        }
        Err(Error::Inaccurate)
    }

    /// Whether to move to the next stage, after `steps` steps in this one with about `needed` more to go.
    fn is_impatient(&self, system: &System, steps: usize, needed: f64) -> bool {
        let stages = if system.is_small() { 1 } else { system.shapes.len().min(3) };
        // One slow step is no trend, so a stage that is dear to leave gets a fair trial.
        self.stage < stages
            && needed + steps as f64 > PATIENCE[self.stage]
            && steps > 8 * self.stage.pow(2)
            && needed > 4.0
    }
}

struct Goal {
    squares: Lanes,
    /// What the effects so far leave of those.
    unexplained: Lanes,
    tolerance: f64,
}

impl Goal {
    /// The preconditioned square of the residual at which a column is done. One that the factors all but absorb
    /// stops above the rounding of its sums.
    fn target(&self, k: usize, stretch: f64) -> f64 {
        let (squares, floor) = (self.squares.0[k], (0.1 * self.tolerance).min(1e-12));
        (self.tolerance.powi(2) * (self.unexplained.0[k] - 1e-13 * squares) / stretch).max(floor * floor * squares)
    }
}
