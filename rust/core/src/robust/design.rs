//! A linear model's rows, with its least-squares factor, and the products that robust fits take of them.

use crate::design::{Column, Combination, Rows, Scaling, Table, Tile};
use crate::kernels::panel::{Panel, TILE};
use crate::kernels::products::{axpy, lane_sum};
use crate::pass::Source;
use crate::pass::survey::{Survey, with_scaling};
use crate::qr::{Factor, Qr, Solution};
use crate::runtime::simd::vectorised;
use crate::runtime::{ensure_memory, threads, zeros};
use crate::{Error, Result};
use nalgebra::DVector;

const CHUNK: usize = 32 * TILE;

/// Everything is on the engine's centred, scaled columns. Vectors have an entry for each row that is used.
pub(super) struct Design<'a> {
    source: Source<'a>,
    scaling: Scaling,
    pub factor: Factor,
    /// The response less its offset.
    pub response: Vec<f64>,
    pub weights: Vec<f64>,
}

impl<'a> Design<'a> {
    /// Runs `work` on rows of which none has a missing value or a zero weight.
    pub fn with<T>(source: Source<'a>, work: impl Fn(Self) -> Result<T>) -> Result<T> {
        if source.count() == 0 {
            return Err(Error::NoRows);
        }
        ensure_memory(12 * source.count())?;
        with_scaling(source, Survey { response: true, origins: true }, |scaling| work(Self::new(source, scaling)?))
    }

    fn new(source: Source<'a>, scaling: Scaling) -> Result<Self> {
        let mut qr = Qr::new(source, scaling)?;
        qr.rehearse()?;
        let (factor, null, rows) = (qr.factor_linear()?, source.layout.null(), source.rows());
        let (p, mut alone) = (factor.width(), Scaling::none(&null));
        (alone.centre[null.width()], alone.scale[null.width()]) = (qr.scaling.centre[p], qr.scaling.scale[p]);
        let (mut response, mut weights) = (zeros(rows.count()), zeros(rows.count()));
        let (mut tile, mut spare) = (Tile::new(&null, &alone, rows), [0.0; TILE]);
        for (k, (y, w)) in response.chunks_mut(TILE).zip(weights.chunks_mut(TILE)).enumerate() {
            tile.load(k);
            tile.read_linear_response(y, &mut spare);
            tile.read(rows.table.weights, 1.0, w);
        }
        if weights.iter().all(|&weight| weight < 1e-290) {
            return Err(Error::Overflow);
        }
        Ok(Self { source, scaling: qr.scaling, factor, response, weights })
    }

    pub fn count(&self) -> usize {
        self.response.len()
    }

    /// The columns that are not aliased.
    pub fn kept(&self) -> Vec<usize> {
        (0..self.factor.width()).filter(|&j| self.factor.keeps(j)).collect()
    }

    /// A length on the response's scale, in the user's units.
    pub fn unscaled(&self, length: f64) -> f64 {
        length / self.scaling.scale[self.factor.width()]
    }

    /// How far the response's centre is from zero. Its values were rounded in proportion to that.
    pub fn level(&self) -> f64 {
        self.scaling.shift(self.factor.width()).abs()
    }

    /// The weighted norm of the predictor if none of its terms cancelled, to which its rounding is proportional.
    pub fn size(&self, coef: &DVector<f64>) -> f64 {
        coef.iter().zip(&self.factor.squared_norms).map(|(b, norm)| b.abs() * norm.abs().sqrt()).sum()
    }

    pub fn combination(&self, coef: &DVector<f64>) -> Combination {
        Combination::new(self.source.layout, [coef.as_slice()])
    }

    /// Where in the table the `i`th row is.
    pub fn place(&self, i: usize) -> usize {
        self.source.rows().tile(i / TILE).0.row(i % TILE)
    }

    /// The table's rows at these places, held in tiles.
    pub fn tiles<'b>(&'b self, places: &'b [i64]) -> Result<Vec<Tile<'b>>> {
        let (layout, rows) = (self.source.layout, self.source.rows().table.rows(Some(places.into())));
        ensure_memory(places.len() * (layout.dense.len() + 2 * layout.blocks.len() + 8))?;
        let load = |k: usize| {
            let mut tile = Tile::new(layout, &self.scaling, rows);
            tile.load(k);
            tile
        };
        Ok((0..rows.tiles()).map(load).collect())
    }

    /// Runs `fill(first row, tile, scratch, out)` on every tile, with that tile's part of `out`.
    fn fill(
        &self,
        out: &mut [f64],
        cost: usize,
        fill: impl Fn(usize, &Tile, &mut Panel, &mut [f64]) + Sync,
    ) -> Result<()> {
        let layout = self.source.layout;
        threads::for_each(out.chunks_mut(CHUNK), self.count() * (layout.row_cost() + cost), |chunk, out| {
            let mut tile = Tile::new(layout, &self.scaling, self.source.rows());
            let mut scratch = Panel::scratch(tile.capacity, 3);
            for (k, out) in (chunk * CHUNK / TILE..).zip(out.chunks_mut(TILE)) {
                tile.load(k);
                fill(k * TILE, &tile, &mut scratch, out);
            }
        })
    }

    /// Writes `map(row, predictor)` for each row.
    pub fn predict(&self, coef: &DVector<f64>, out: &mut [f64], map: impl Fn(usize, f64) -> f64 + Sync) -> Result<()> {
        let combination = self.combination(coef);
        self.fill(out, 0, |first, tile, scratch, out| {
            combination.apply(tile, 0, &mut scratch.split::<1>());
            out.iter_mut().zip(scratch.column(0)).zip(first..).for_each(|((out, &eta), i)| *out = map(i, eta));
        })
    }

    pub fn residuals(&self, coef: &DVector<f64>, out: &mut [f64]) -> Result<()> {
        self.predict(coef, out, |i, eta| self.response[i] - eta)
    }

    /// Each row's length in a factor's orthonormal basis: the standard error of its least-squares predictor.
    pub fn spreads(&self, factor: &Factor) -> Result<Vec<f64>> {
        let (p, mut out) = (self.factor.width(), zeros(self.count()));
        let root = Combination::new(self.source.layout, factor.root.as_slice().chunks_exact(p.max(1)));
        self.fill(&mut out, p * self.source.layout.row_cost() / 8, |_, tile, scratch, out| {
            root.squared_norms(tile, scratch, out);
            vectorised!(out.iter_mut().for_each(|value| *value = value.sqrt()));
        })?;
        Ok(out)
    }

    /// The sum of each row times `factor(row)`.
    pub fn total(&self, factor: impl Fn(usize) -> f64 + Sync) -> Result<DVector<f64>> {
        let (layout, rows) = (self.source.layout, self.source.rows());
        let work = |chunk: usize| {
            let (mut tile, mut sum) = (Tile::new(layout, &self.scaling, rows), DVector::zeros(layout.width()));
            let mut factors = [0.0; TILE];
            for k in (chunk * CHUNK / TILE..rows.tiles()).take(CHUNK / TILE) {
                tile.load(k);
                factors[..tile.len].iter_mut().zip(k * TILE..).for_each(|(out, i)| *out = factor(i));
                add_rows(&tile, &factors[..tile.len], sum.as_mut_slice());
            }
            Ok(sum)
        };
        let mut total = DVector::zeros(layout.width());
        threads::fold(self.count().div_ceil(CHUNK), self.count() * layout.row_cost(), work, |sum| total += sum)?;
        Ok(total)
    }

    /// The factor under other weights, of which some may be zero, and another response.
    pub fn reweighted(&self, weights: &[f64], response: Option<&[f64]>) -> Result<Factor> {
        let rows: Rows = self.source.rows();
        let in_place = |values: &[f64]| {
            let mut placed = zeros(rows.table.len);
            values.iter().enumerate().for_each(|(i, &value)| placed[self.place(i)] = value);
            placed
        };
        let given = [Some(weights), response];
        let placed = given.map(|values| values.filter(|_| !rows.is_whole()).map(in_place));
        let [weights, response] = [0, 1].map(|k| placed[k].as_deref().or(given[k]).map(Column::floats));
        let table = Table { weights, response, offset: None, ..rows.table.clone() };
        let (p, mut scaling) = (self.factor.width(), self.scaling.clone());
        (scaling.centre[p], scaling.scale[p], scaling.sampled_weight) = (0.0, 1.0, None);
        let mut qr = Qr::new(Source::new(self.source.layout, rows.of(&table), None), scaling)?;
        (qr.held, qr.knows_rank) = ((0..p).map(|j| !self.factor.keeps(j)).collect(), true);
        qr.factor_linear()
    }

    /// Whether a reweighted factor leaves some coefficient undetermined.
    pub fn is_lost_in(&self, other: &Factor) -> bool {
        (0..other.width()).any(|j| self.factor.keeps(j) && !other.keeps(j))
    }

    /// A reweighted factor's triangles, in the user's columns.
    pub fn triangles(&self, other: Factor) -> Result<Solution> {
        let none = zeros(other.width());
        Solution::new(other, &self.scaling, &none, &[], self.count())
    }

    /// These coefficients, whose errors are about `sigma` times those at unit dispersion, with the least-squares factor.
    pub fn into_solution(self, coef: &DVector<f64>, sigma: f64) -> Result<Solution> {
        let (dependences, count) = (self.factor.dependences(&self.scaling)?, self.count());
        let solution = Solution::new(self.factor, &self.scaling, coef.as_slice(), &dependences, count)?;
        solution.check_range(&self.scaling, coef.as_slice(), sigma)?;
        Ok(solution)
    }
}

/// `out += factor * X[i]`
pub(super) fn add_row(tile: &Tile, i: usize, factor: f64, out: &mut [f64]) {
    for (dense, value) in tile.layout.dense.iter().zip(tile.dense.rows(i, 1)) {
        out[dense.column] += factor * value[0];
    }
    add_cells(tile, i, factor, out);
}

fn add_cells(tile: &Tile, i: usize, factor: f64, out: &mut [f64]) {
    for (k, block) in tile.layout.blocks.iter().enumerate() {
        let value = factor * tile.values(k).map_or(1.0, |values| values[i]);
        block.cells.get(tile.cells(k)[i] as usize).into_iter().flatten().for_each(|&(j, a)| out[j] += a * value);
    }
}

/// `out += X' factors`
pub(super) fn add_rows(tile: &Tile, factors: &[f64], out: &mut [f64]) {
    vectorised! {
        for (dense, column) in tile.layout.dense.iter().zip(tile.dense.rows(0, tile.len)) {
            out[dense.column] += lane_sum([factors, column], |[factor, x]| factor * x);
        }
    }
    if !tile.layout.blocks.is_empty() {
        // A tile's own sums stay small, and so are rounded less.
        let mut own = zeros(out.len());
        factors.iter().enumerate().for_each(|(i, &factor)| add_cells(tile, i, factor, &mut own));
        axpy(out, 1.0, &own);
    }
}
