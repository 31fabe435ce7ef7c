//! Columns less their absorbed effects, worked out a tile at a time.

use super::keys::{KeyTile, Keys};
use super::lanes::{Effects, Lanes, WIDTH};
use super::system::parts;
use crate::design::{Combination, Computed, Fill, Layout, Rows, Scaling, Table, Tile};
use crate::kernels::panel::{Panel, TILE};
use crate::kernels::products::{CrossProducts, RESIDENT, axpy};
use crate::kernels::transpose::transpose_scaled;
use crate::runtime::simd::vectorised;
use crate::runtime::{ensure_memory, threads, zeros};
use crate::{Error, Result};
use nalgebra::DMatrix;
use std::ops::Range;

/// The columns `[X - centre | y - offset - centre] * mix - D * effects`.
pub struct Swept<'a> {
    pub(super) layout: &'a Layout,
    pub(super) table: &'a Table<'a>,
    pub(super) keys: Keys<'a>,
    pub(super) scaling: Scaling,
    pub(super) mix: DMatrix<f64>,
    pub(super) effects: Effects,
    /// What another table adds to each column.
    origin: Vec<f64>,
}

/// What a pass takes for each of its rows, in their order.
#[derive(Clone, Copy, Default)]
pub(super) struct Working<'a> {
    pub weights: Option<&'a [f64]>,
    /// In place of the table's own.
    pub response: Option<&'a [f64]>,
}

/// Where a column comes from, before its effects are taken off.
#[derive(Clone, Copy)]
enum Origin {
    Dense(usize),
    Response,
    Mixed(usize),
}

struct Reader<'a> {
    swept: &'a Swept<'a>,
    tile: Tile<'a>,
    keys: KeyTile<'a>,
    /// Those that are wanted. Any other has no origin.
    columns: Range<usize>,
    origins: Vec<Option<Origin>>,
    combination: Combination,
    mixed: Panel,
    /// The response, a spare column, and zeros.
    extra: Panel,
    rows: Vec<Lanes>,
}

impl<'a> Reader<'a> {
    fn new(swept: &'a Swept<'a>, rows: Rows<'a>, columns: Range<usize>) -> Self {
        let (layout, p, mut vectors) = (swept.layout, swept.layout.width(), vec![]);
        let mut origin = |coef: &'a [f64]| {
            let mut used = (0..=p).filter(|&j| coef[j] != 0.0);
            let only = used.next().filter(|&j| coef[j] == 1.0 && used.next().is_none());
            match only.and_then(|j| layout.dense.iter().position(|dense| dense.column == j)) {
                Some(k) => Origin::Dense(k),
                None if only == Some(p) => Origin::Response,
                None => {
                    vectors.push(&coef[..p]);
                    Origin::Mixed(vectors.len() - 1)
                }
            }
        };
        let mixes = swept.mix.as_slice().chunks_exact(p + 1).enumerate();
        let origins = mixes.map(|(j, coef)| columns.contains(&j).then(|| origin(coef))).collect();
        let tile = Tile::new(layout, &swept.scaling, rows.of(swept.table));
        let (mixed, extra) = (Panel::new(tile.capacity, vectors.len()), Panel::new(tile.capacity, 3));
        let (keys, rows) = (KeyTile::new(swept.keys, 0..swept.keys.shapes.len()), vec![Lanes::ZERO; tile.capacity]);
        Self { swept, tile, keys, columns, origins, combination: Combination::new(layout, vectors), mixed, extra, rows }
    }

    /// The rows' entries of `wanted` arrive from memory while their columns are read.
    fn load(&mut self, number: usize, response: Option<&[f64]>, wanted: &Effects) {
        let ((span, len), [y, spare]) = (self.tile.rows.tile(number), self.extra.split());
        self.keys.load(span, len);
        wanted
            .blocks
            .iter()
            .skip(self.columns.start / WIDTH)
            .take(self.columns.len().div_ceil(WIDTH).min(3))
            .for_each(|block| self.keys.prefetch(block, len));
        self.tile.load(number);
        self.combination.apply_all(&self.tile, &mut self.mixed);
        let shares = self.swept.mix.row(self.swept.layout.width());
        match response {
            _ if shares.iter().all(|&share| share == 0.0) => return,
            Some(response) => y[..len].copy_from_slice(&response[number * TILE..][..len]),
            None => self.tile.read_linear_response(y, spare),
        }
        for (origin, &share) in self.origins.iter().zip(&shares) {
            if let (&Some(Origin::Mixed(k)), true) = (origin, share != 0.0) {
                vectorised!(axpy(self.mixed.column_mut(k), share, &y[..len]));
            }
        }
    }

    /// Puts one block of the columns in `rows`, without their effects if `sweep`.
    #[inline(always)]
    fn block(&mut self, block: usize, sweep: bool) {
        let rows = &mut self.rows[..self.tile.len];
        let [a, b, c, d]: [&[f64]; WIDTH] =
            std::array::from_fn(|k| match self.origins.get(block * WIDTH + k).and_then(Option::as_ref) {
                Some(&Origin::Dense(k)) => self.tile.dense.column(k),
                Some(&Origin::Mixed(k)) => self.mixed.column(k),
                Some(Origin::Response) => self.extra.column(0),
                None => self.extra.column(2),
            });
        for ((((row, &a), &b), &c), &d) in rows.iter_mut().zip(a).zip(b).zip(c).zip(d) {
            *row = Lanes([a, b, c, d]);
        }
        if sweep {
            self.keys.subtract(&self.swept.effects.blocks[block], rows);
        }
    }

    /// Writes the swept columns, and zeros beyond the tile's rows.
    fn write(&mut self, out: &mut Panel) {
        let (mut columns, len, mut spare) = (out.columns_mut(), self.tile.len, [[0.0; TILE]; WIDTH]);
        vectorised! {
            for block in self.columns.start / WIDTH..self.columns.end.div_ceil(WIDTH) {
                self.block(block, true);
                let mut wanted = (block * WIDTH..).map(|j| self.columns.contains(&j).then(|| columns.next()).flatten());
                let mut out = spare.each_mut().map(|spare| wanted.next().flatten().unwrap_or(spare));
                let done = transpose_scaled(|i| self.rows[i].0, [(0.0, 1.0); WIDTH], &mut out.each_mut().map(|out| &mut out[..len]));
                for (k, column) in out.into_iter().enumerate() {
                    column[done..len].iter_mut().zip(&self.rows[done..]).for_each(|(out, row)| *out = row.0[k]);
                    column[len..].fill(0.0);
                }
            }
        }
    }
}

impl<'a> Swept<'a> {
    /// `centre` has an entry for the response too, and `origin` one for each column of `mix`.
    pub fn new(
        (layout, table): (&'a Layout, &'a Table<'a>),
        keys: Keys<'a>,
        centre: Vec<f64>,
        (mix, effects): (DMatrix<f64>, Effects),
        origin: Vec<f64>,
    ) -> Result<Self> {
        let blocks = &effects.blocks;
        let fits = blocks.len() == mix.ncols().div_ceil(WIDTH) && blocks.iter().all(|one| one.len() == keys.effects());
        let p = layout.width();
        if !fits || (centre.len(), mix.shape(), keys.table.len) != (p + 1, (p + 1, origin.len()), table.len) {
            return Err(Error::Shape("the effects and the mix do not match the columns"));
        }
        Ok(Self { layout, table, keys, scaling: Scaling { centre, ..Scaling::none(layout) }, mix, effects, origin })
    }

    /// Other combinations of the same columns, with no effects yet.
    pub(super) fn mixing(
        layout: &'a Layout,
        rows: Rows<'a>,
        keys: Keys<'a>,
        scaling: Scaling,
        mix: DMatrix<f64>,
    ) -> Result<Self> {
        ensure_memory(4 * keys.effects() * mix.ncols().next_multiple_of(WIDTH) + 8 * mix.len())?;
        let effects = Effects::zeros(keys.effects(), mix.ncols());
        Ok(Self { layout, table: rows.table, keys, scaling, mix, effects, origin: vec![] })
    }

    fn cost(&self, rows: Rows) -> usize {
        rows.count() * (self.layout.row_cost() + 6 * self.effects.blocks.len() * (self.keys.shapes.len() + 1))
    }

    /// `D' W x` and `x' W x` for each column `x`. Unless `sweep`, the effects are still zero.
    pub(super) fn sums(&self, rows: Rows, working: Working, sweep: bool) -> Result<(Effects, Vec<Lanes>)> {
        let (count, blocks) = (parts(rows.count(), 4 * self.keys.effects()), self.effects.blocks.len());
        let step = rows.tiles().div_ceil(count);
        let part = |part: usize| {
            let (mut sums, mut squares) =
                (Effects::zeros(self.keys.effects(), self.mix.ncols()), vec![Lanes::ZERO; blocks]);
            let mut reader = Reader::new(self, rows, 0..self.width());
            for number in (part * step..rows.tiles()).take(step) {
                if number % 1024 == 1023 {
                    threads::poll_if_long(usize::MAX)?;
                }
                reader.load(number, working.response, &sums);
                let weights = working.weights.map(|weights| &weights[number * TILE..]);
                vectorised! {
                    for (block, (sums, squares)) in sums.blocks.iter_mut().zip(&mut squares).enumerate() {
                        reader.block(block, sweep);
                        let (rows, mut total) = (&mut reader.rows[..reader.tile.len], Lanes::ZERO);
                        match weights {
                            None => total = Lanes::dot(rows, rows),
                            Some(weights) => rows.iter_mut().zip(weights).for_each(|(row, &w)| {
                                total += *row * *row * w;
                                *row = *row * w;
                            }),
                        }
                        *squares += total;
                        reader.keys.add_to(sums, rows);
                    }
                }
            }
            Ok((sums, squares))
        };
        let mut total: Option<(Effects, Vec<Lanes>)> = None;
        threads::fold(count, self.cost(rows), part, |more| match &mut total {
            None => total = Some(more),
            Some((sums, squares)) => {
                sums.blocks.iter_mut().zip(&more.0.blocks).for_each(|(a, b)| vectorised!(Lanes::add_all(a, b)));
                Lanes::add_all(squares, &more.1);
            }
        })?;
        total.ok_or(Error::NoRows)
    }

    /// The columns' weighted cross-products, in the lower triangle.
    pub(super) fn products(&self, rows: Rows, working: Working) -> Result<DMatrix<f64>> {
        let size = self.mix.ncols();
        let step = (size * size / TILE).clamp(64, 1024);
        let part = |part: usize| {
            let (mut reader, mut out) = (Reader::new(self, rows, 0..self.width()), zeros(size * size));
            let [mut panel, mut scratch, mut weights] =
                [size, RESIDENT, 1].map(|k| Panel::new(reader.tile.capacity, k));
            for number in (part * step..rows.tiles()).take(step) {
                reader.load(number, working.response, &self.effects);
                reader.write(&mut panel);
                let (len, filled) = (reader.tile.len, reader.tile.filled());
                if let Some(all) = working.weights {
                    weights.column_mut(0)[..len].copy_from_slice(&all[number * TILE..][..len]);
                }
                CrossProducts {
                    columns: &Vec::from_iter(panel.rows(0, filled)),
                    weights: working.weights.map(|_| &weights.column(0)[..filled]),
                    last: None,
                    scratch: &mut scratch,
                    out: &mut out,
                    upcoming: &mut reader.tile.upcoming(),
                }
                .run();
            }
            Ok(out)
        };
        let mut total = DMatrix::zeros(size, size);
        let cycles = self.cost(rows) + rows.count() * size * size / 8;
        threads::fold(rows.tiles().div_ceil(step), cycles, part, |more| axpy(total.as_mut_slice(), 1.0, &more))?;
        Ok(total.lower_triangle())
    }
}

impl Computed for Swept<'_> {
    fn width(&self) -> usize {
        self.mix.ncols()
    }

    fn reader<'a>(&'a self, rows: Rows<'a>, columns: Range<usize>, scaling: &'a Scaling) -> Fill<'a> {
        let mut reader = Reader::new(self, rows, columns);
        Box::new(move |number, out| {
            reader.load(number, None, &self.effects);
            reader.write(out);
            for (j, column) in reader.columns.clone().zip(out.columns_mut()) {
                let (shift, scale) = (self.origin[j] - scaling.centre[j], scaling.scale[j]);
                if (shift, scale) != (0.0, 1.0) {
                    vectorised!(
                        column[..reader.tile.len].iter_mut().for_each(|value| *value = (*value + shift) * scale)
                    );
                }
            }
        })
    }
}
