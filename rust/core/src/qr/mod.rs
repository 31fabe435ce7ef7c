//! The triangular factor of the weighted `[X | y]`, by Cholesky QR with reorthogonalisation.
//!
//! The Cholesky factor of the centred, scaled cross-products is R, but its error grows with the square
//! of the condition number. That growth is measured for each column. Where it is too large, the column is
//! replaced by its residual on the columns before it, computed row by row, and the pass is repeated. A
//! column is aliased only once that residual proves no larger than the rounding of the inputs.

mod basis;
mod derived;
mod factor;
mod null_space;
mod orthogonal;
mod solution;
mod triangular;

pub(crate) use basis::Basis;
pub(crate) use derived::Derived;
pub(crate) use factor::Factor;
pub(crate) use null_space::Dependence;
pub use solution::Solution;
pub(crate) use triangular::{factor_and_invert, is_positive_definite, rotate_to_triangles};

use crate::design::{Column, Scaling};
use crate::glm::working::Point;
use crate::pass::Source;
use crate::pass::gram::{self, Gram, Totals};
use crate::runtime::{ensure_memory, zeros};
use crate::{Error, Result};
use nalgebra::DMatrix;

/// A pivot below this share of its column's squared norm has too few digits to build on.
pub(crate) const UNRESOLVED: f64 = 1e-9;
/// A bound on a pivot's rounding error, as a share of its column's squared norm.
pub(crate) const PIVOT_NOISE: f64 = 1e-13;
/// The relative rounding allowed in an input; enough for one that was saved with 15 digits.
pub(crate) const ROUNDING: f64 = 16.0 * f64::EPSILON;
pub(crate) const SINGLE_ROUNDING: f64 = f32::EPSILON as f64;
/// The most of a float32 column's own variation that is put down to its rounding.
pub(crate) const MOST_BLURRED: f64 = 1e-3;
const MOST_ROUNDS: usize = 16;

/// Why there is no factor at a GLM's trial point.
pub(crate) enum Refusal {
    Invalid,
    RisingDeviance,
    Indefinite,
}

pub(crate) type Outcome = std::result::Result<Factor, Refusal>;

#[derive(Clone)]
pub(crate) struct Qr<'a> {
    pub source: Source<'a>,
    pub scaling: Scaling,
    /// Columns that take no part in the solve.
    pub held: Vec<bool>,
    /// Whether the aliased columns are known, and held. No other is then put down to the rounding of float32.
    pub knows_rank: bool,
    /// In column order. They carry over from one factorisation to the next.
    derived: Vec<Derived>,
    rehearsing: bool,
}

impl<'a> Qr<'a> {
    pub fn new(source: Source<'a>, scaling: Scaling) -> Result<Self> {
        let p = source.layout.width();
        ensure_memory(4 * p * p)?;
        let derived = Derived::of_centred_blocks(source.layout, &scaling);
        Ok(Self { source, scaling, held: zeros(p), knows_rank: false, derived, rehearsing: false })
    }

    /// Whether another pass costs so little that the last digits are worth having.
    pub fn is_cheap(&self) -> bool {
        self.source.count().saturating_mul(self.held.len().pow(2).max(16)) <= 4_000_000
    }

    /// How far a column may amplify the rounding of the cross-products.
    fn amplification_limit(&self) -> f64 {
        if self.is_cheap() { 1e3 } else { 1e5 }
    }

    /// The model columns that float32's rounding may yet alias, and whether each is a product of variables.
    fn single_precision(&self) -> Vec<(usize, bool)> {
        let (layout, table) = (self.source.layout, self.source.local.table);
        if self.knows_rank || !table.numerics.iter().any(Column::is_single_precision) {
            return vec![];
        }
        let dense = layout.dense.iter().map(|dense| (&dense.numerics, std::slice::from_ref(&dense.column)));
        let all = dense.chain(layout.blocks.iter().map(|block| (&block.numerics, &block.columns[..])));
        let single = all.filter(|(numerics, _)| numerics.iter().any(|&k| table.numerics[k].is_single_precision()));
        let mut found: Vec<_> =
            single.flat_map(|(numerics, columns)| columns.iter().map(|&j| (j, numerics.len() > 1))).collect();
        found.sort_unstable();
        found
    }

    /// Whether the sample that the scaling came from missed values or weights that dwarf its own.
    fn has_outgrown_sample(&self, squared_norms: &[f64], totals: Totals, point: Option<&Point>) -> bool {
        self.scaling.sampled_weight.filter(|_| !self.rehearsing).is_some_and(|weight| {
            let heavier = point.is_none() && totals.weights > 1e6 * weight * self.source.count() as f64;
            heavier || !squared_norms.iter().all(|norm| norm.abs() <= 1e12 * totals.weights.abs())
        })
    }

    /// Learns from a sample which columns need deriving, so that a long table is read once.
    pub fn rehearse(&mut self) -> Result<()> {
        let size = (8 * self.held.len()).max(8192);
        if self.source.layout.blocks.is_empty() && self.source.count() >= 16 * size {
            let mut pilot = self.on_sample(self.source.sample(size));
            match pilot.factor_linear() {
                Ok(_) => self.adopt_basis(pilot),
                Err(Error::Overflow) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// A copy that works on a sample of the rows.
    pub fn on_sample(&self, source: Source<'a>) -> Self {
        Self { source, rehearsing: true, ..self.clone() }
    }

    /// Takes over what a fit to a sample has learned, except about blocks, whose rarer cells it hardly saw.
    pub fn adopt_basis(&mut self, pilot: Self) {
        for derived in pilot.derived {
            if !self.source.layout.is_in_block(derived.column) {
                self.derive(derived);
            }
        }
    }

    fn derive(&mut self, derived: Derived) {
        match self.derived.binary_search_by_key(&derived.column, |d| d.column) {
            Ok(place) => self.derived[place] = derived,
            Err(place) => self.derived.insert(place, derived),
        }
    }

    fn written_out(&self) -> impl Iterator<Item = &Derived> {
        self.derived.iter().filter(|derived| !derived.by_cell)
    }

    pub fn factor_linear(&mut self) -> Result<Factor> {
        self.factor(None, f64::INFINITY)?.map_err(|_| Error::Overflow)
    }

    /// Factors the least-squares problem or, at `point`, a GLM's information and score.
    pub fn factor(&mut self, point: Option<&Point>, most_deviance: f64) -> Result<Outcome> {
        let mut rounds = 0;
        loop {
            rounds += 1;
            let task = Gram::new(self.source.layout, self.written_out().cloned().collect(), point, None);
            let partial = self.source.run(&self.scaling, &task)?;
            let totals = Totals::read(&partial);
            if totals.deviance > most_deviance {
                return Ok(Err(Refusal::RisingDeviance));
            }
            if !totals.deviance.is_finite() {
                return Ok(Err(Refusal::Invalid));
            }
            let (gram, squared_norms) = gram::assemble(self.source.layout, &task, &partial);
            drop(partial);
            if self.has_outgrown_sample(&squared_norms, totals, point) {
                return Err(Error::Overflow);
            }
            let (factor, unresolved) = match self.decompose(gram, squared_norms, totals, point)? {
                Ok(decomposed) => decomposed,
                Err(refusal) => return Ok(Err(refusal)),
            };
            if rounds == MOST_ROUNDS || !self.improve(&factor, unresolved, point)? {
                return Ok(Ok(factor));
            }
        }
    }

    /// Returns the factor, and the columns that it leaves out without their being proven dependent.
    fn decompose(
        &self,
        mut l: DMatrix<f64>,
        squared_norms: Vec<f64>,
        totals: Totals,
        point: Option<&Point>,
    ) -> Result<std::result::Result<(Factor, Vec<usize>), Refusal>> {
        let p = self.held.len();
        let diagonal: Vec<_> = (0..=p).map(|j| l[(j, j)]).collect();
        if !diagonal.iter().chain(l.row(p).iter()).all(|value| value.is_finite()) {
            return Ok(Err(Refusal::Invalid));
        }
        let norms = gram::uncentred_norms(&self.scaling, &squared_norms, totals.weights);
        let (single, mut blurred) = (self.single_precision(), vec![]);
        let place = |j: usize| single.binary_search_by_key(&j, |&(column, _)| column);
        let coarse = |j: usize| if place(j).is_ok() { SINGLE_ROUNDING } else { ROUNDING };
        let observed = point.is_some_and(|point| point.observed);
        let (mut unresolved, mut indefinite) = (vec![], false);
        // A column that is written out is no longer orthogonal to its neighbours.
        let run = &self.source.layout.orthogonal;
        let end = self.written_out().map(|d| d.column).find(|column| run.contains(column)).unwrap_or(run.end);
        let inverse = triangular::factor_and_invert(&mut l, run.start..end, |j, pivot| {
            if self.held.get(j).copied().unwrap_or(point.is_some()) {
                return false;
            }
            let residual = (pivot.max(0.0) + PIVOT_NOISE * diagonal[j]).sqrt();
            let resolved = pivot > UNRESOLVED * diagonal[j];
            // Of a column that is zero in these rows, deriving would leave only ever smaller rounding.
            let mut dependent = residual <= self.input_noise(j, &norms, |_| ROUNDING) || squared_norms[j] == 0.0;
            // A total that was rounded to float32 still depends on its parts. The engine's own products are not
            // rounded so, and can only inherit such a dependence.
            if let Ok(place) = place(j)
                && resolved
                && !dependent
                && (!blurred.is_empty() || !single[place].1)
                && residual <= self.input_noise(j, &norms, coarse).min(MOST_BLURRED * squared_norms[j].abs().sqrt())
                && self.written_out().any(|derived| derived.column == j)
            {
                dependent = true;
                blurred.push(j);
            }
            indefinite |= observed && (dependent || pivot <= -UNRESOLVED * diagonal[j].max(0.0));
            unresolved.extend((!dependent && !resolved).then_some(j));
            resolved && !dependent
        })?;
        if indefinite {
            return Ok(Err(Refusal::Indefinite));
        }
        Ok(Ok((Factor::new(l, inverse, &diagonal, self.derived.clone(), squared_norms, blurred, totals), unresolved)))
    }

    /// How large a residual the rounding of the inputs could leave of a column if it were dependent.
    /// `precision` gives each column's relative rounding.
    fn input_noise(&self, column: usize, norms: &[f64], precision: impl Fn(usize) -> f64) -> f64 {
        let own = norms[column] * precision(column);
        let Ok(place) = self.derived.binary_search_by_key(&column, |derived| derived.column) else { return own };
        // Calling a fit perfect discards its residuals, so the response gets no allowance beyond the arithmetic's.
        let most = if column == self.held.len() { 2.0 * f64::EPSILON } else { precision(column) };
        let coef = &self.derived[place].coef;
        own + (0..column).map(|k| coef[k].abs() * norms[k] * precision(k).min(most)).sum::<f64>()
    }

    /// Derives the columns whose pivots cannot be trusted. Returns whether there were any.
    fn improve(&mut self, factor: &Factor, unresolved: Vec<usize>, point: Option<&Point>) -> Result<bool> {
        let (layout, limit) = (self.source.layout, self.amplification_limit());
        // A column that is left out must not return by way of a derived one.
        let mut changed = false;
        for derived in self.derived.iter_mut().filter(|derived| !derived.by_cell || factor.keeps(derived.column)) {
            for k in derived.support() {
                if !factor.keeps(k) && std::mem::take(&mut derived.coef[k]) != 0.0 {
                    (changed, derived.by_cell) = (true, false);
                }
            }
        }
        if changed {
            return Ok(true);
        }

        let in_block = |&j: &usize| layout.is_in_block(j) && self.written_out().all(|derived| derived.column != j);
        let (coded, mut suspects): (Vec<_>, Vec<_>) = unresolved.into_iter().partition(in_block);
        if !suspects.is_empty() || factor.amplification.iter().any(|&amplification| amplification > limit) {
            // Later columns inherit amplification from the collinear ones. Where another round is cheap, only
            // the latter are derived, which keeps the passes over all the rows fast.
            let suspect = |own: bool| {
                (0..=layout.width())
                    .filter(move |&j| if own { factor.collinearity[j] } else { factor.amplification[j] } > limit / 16.0)
            };
            suspects.extend(suspect(true));
            if suspects.is_empty() || !self.rehearsing {
                suspects.extend(suspect(false).filter(|&j| factor.collinearity[j] <= limit / 16.0));
            }
        } else if !coded.is_empty() && !self.all_dependent(factor, &coded, point)? {
            suspects = coded;
        }
        for &column in &suspects {
            self.derive(Derived { column, coef: factor.residual_coef(column).data.into(), by_cell: false });
        }
        Ok(!suspects.is_empty())
    }

    /// Tests many columns for dependence at the price of one: an arbitrary mix of their residuals vanishes
    /// only if each does. This is what keeps nested factors and empty cells fast.
    fn all_dependent(&self, factor: &Factor, columns: &[usize], point: Option<&Point>) -> Result<bool> {
        let mut mix = vec![0.0; self.held.len()];
        for &column in columns {
            let coef = factor.residual_coef(column);
            let size: f64 = coef.iter().zip(&factor.squared_norms).map(|(b, norm)| b.abs() * norm.abs().sqrt()).sum();
            let share = (2.0 + (column as f64).sin()) / size;
            mix.iter_mut().zip(&coef).for_each(|(mix, b)| *mix += share * b);
        }
        let task = Gram::new(self.source.layout, vec![], point, Some(mix));
        Ok(Totals::read(&self.source.run(&self.scaling, &task)?).probe.abs() <= 1e-24 * columns.len() as f64)
    }
}
