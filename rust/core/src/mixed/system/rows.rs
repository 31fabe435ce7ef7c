//! The rows of `Z`: each one's level of every grouping factor, and its values in that factor's columns.

use super::structure::pairs_among;
use super::{Blocks, Effects, Pair, Shape, Stack};
use crate::runtime::{ensure_memory, threads};
use crate::{Error, Result};
use std::borrow::Cow;
use std::ops::Range;

/// One factor on every row. A row whose code is out of range has no level, and so no part in any sum.
pub struct Grouping<'a> {
    pub levels: usize,
    pub codes: Cow<'a, [u32]>,
    /// `None` is a column of ones.
    pub columns: Vec<Option<Cow<'a, [f64]>>>,
}

/// A pair of factors' cells, and the places among them of some that were known.
type Cells = (Pair, Vec<u32>);

pub struct RowPattern<'a> {
    pub len: usize,
    pub shapes: Vec<Shape>,
    pub groupings: Vec<Grouping<'a>>,
    /// For each pair of factors, every row's cell.
    cells: Vec<Vec<u32>>,
}

/// Runs `$body` for each row with `$product` that of the columns that are there, so that no loop has a branch.
macro_rules! for_rows {
    ($columns:expr, $rows:expr, |$row:pat_param, $product:ident| $body:expr) => {{
        let (mut present, rows) = ($columns.into_iter().flatten(), $rows);
        #[allow(unused_mut, reason = "only some bodies hold their output")]
        let mut each = |$row, $product: f64| $body;
        match (present.next(), present.next(), present.next()) {
            (None, ..) => rows.for_each(|row| each(row, 1.0)),
            (Some(a), None, _) => rows.zip(a).for_each(|(row, a)| each(row, *a)),
            (Some(a), Some(b), None) => rows.zip(a).zip(b).for_each(|((row, a), b)| each(row, a * b)),
            (Some(a), Some(b), Some(c)) => {
                rows.zip(a).zip(b).zip(c).for_each(|(((row, a), b), c)| each(row, a * b * c))
            }
        }
    }};
}

/// The sum, at each row's place in `out`, of the product of some columns.
struct Sum<'a> {
    out: &'a mut [f64],
    places: &'a [u32],
    columns: [Option<&'a [f64]>; 3],
}

/// Each sum has its own output, so they share the threads without any merging.
fn add_up(sums: Vec<Sum>) -> Result<()> {
    let cycles = sums.iter().map(|sum| 5 * sum.places.len()).sum();
    threads::for_each(sums.into_iter(), cycles, |_, Sum { out, places, columns }| {
        for_rows!(columns, places.iter(), |place, product| {
            let place: &u32 = place;
            out.get_mut(*place as usize).into_iter().for_each(|out| *out += product);
        });
    })
}

/// Adds to each row its entry of `values`, times `factor` and the product of some columns.
fn add_entries(out: &mut [f64], factor: f64, values: &[f64], places: &[u32], columns: [Option<&[f64]>; 2]) {
    for_rows!(columns, out.iter_mut().zip(places), |row, product| {
        let (out, place): (&mut f64, &u32) = row;
        *out += factor * product * values.get(*place as usize).unwrap_or(&0.0);
    });
}

impl<'a> RowPattern<'a> {
    /// The rows, and the cells that they fill. Those include any that are `known`, and which of them those are.
    pub fn with_cells(groupings: Vec<Grouping<'a>>, known: &[Pair]) -> Result<(Self, Vec<Cells>)> {
        let len = groupings.first().ok_or(Error::Shape("there must be a grouping factor"))?.codes.len();
        let fits = |g: &Grouping| g.codes.len() == len && g.columns.iter().flatten().all(|column| column.len() == len);
        if !groupings.iter().all(|g| fits(g) && g.levels > 0 && !g.columns.is_empty()) || len >= 1 << 31 {
            return Err(Error::Shape("the grouping factors' columns differ in length"));
        }
        let shapes: Vec<_> = groupings.iter().map(|g| Shape { levels: g.levels, width: g.columns.len() }).collect();
        // Each pair of factors may have a cell for every row, and a `Structure` follows.
        let most_cells = len + known.iter().map(Pair::count).max().unwrap_or(0);
        let levels: usize = shapes.iter().map(|shape| shape.levels).sum();
        ensure_memory(6 * most_cells * pairs_among(shapes.len()).count() + (8 + shapes.len()) * levels)?;
        let (mut pairs, mut cells) = (vec![], vec![]);
        for (number, factors) in pairs_among(shapes.len()).enumerate() {
            let codes = [0, 1].map(|side| match known.get(number) {
                None => Cow::Borrowed(&*groupings[factors[side]].codes),
                Some(pair) => Cow::Owned([&*groupings[factors[side]].codes, &pair.levels[side]].concat()),
            });
            let (pair, mut own) = Pair::of(factors, &shapes, [&codes[0], &codes[1]]);
            pairs.push((pair, own.split_off(len)));
            cells.push(own);
        }
        Ok((Self { len, shapes, groupings, cells }, pairs))
    }

    /// The rows, and the cells that they fill.
    pub fn new(groupings: Vec<Grouping<'a>>) -> Result<(Self, Vec<Pair>)> {
        Self::with_cells(groupings, &[]).map(|(rows, pairs)| (rows, pairs.into_iter().map(|pair| pair.0).collect()))
    }

    fn z(&self, factor: usize, column: usize, rows: &Range<usize>) -> Option<&[f64]> {
        self.groupings[factor].columns[column].as_deref().map(|column| &column[rows.clone()])
    }

    /// `Z' W Z`
    pub fn blocks(&self, pairs: &[Pair], weights: Option<&[f64]>) -> Result<Blocks> {
        let (mut blocks, all, mut sums) = (Blocks::zeros(&self.shapes, pairs), 0..self.len, vec![]);
        for (f, own) in blocks.own.iter_mut().enumerate() {
            for (i, j, out) in own.entries_mut().filter(|(i, j, _)| i >= j) {
                let columns = [weights, self.z(f, i, &all), self.z(f, j, &all)];
                sums.push(Sum { out, places: &self.groupings[f].codes, columns });
            }
        }
        for ((cross, pair), places) in blocks.cross.iter_mut().zip(pairs).zip(&self.cells) {
            let [f, g] = pair.factors;
            let sum = |(i, j, out)| Sum { out, places, columns: [weights, self.z(f, i, &all), self.z(g, j, &all)] };
            sums.extend(cross.entries_mut().map(sum));
        }
        add_up(sums)?;
        for own in &mut blocks.own {
            for (i, j) in (0..own.rows).flat_map(|i| (0..i).map(move |j| (i, j))) {
                let from = (i + own.rows * j) * own.len;
                own.values.copy_within(from..from + own.len, (j + own.rows * i) * own.len);
            }
        }
        Ok(blocks)
    }

    pub fn no_effects(&self, columns: usize) -> Effects {
        self.shapes.iter().map(|shape| Stack::zeros(shape.levels, shape.width, columns)).collect()
    }

    /// Adds `Z' W columns` on some of the rows, which are all that `weights` and `columns` hold.
    pub fn add_products(
        &self,
        out: &mut Effects,
        rows: Range<usize>,
        weights: Option<&[f64]>,
        columns: &[&[f64]],
    ) -> Result<()> {
        let mut sums = vec![];
        for (f, out) in out.iter_mut().enumerate() {
            let places = &self.groupings[f].codes[rows.clone()];
            let sum = |(i, j, out)| Sum { out, places, columns: [weights, self.z(f, i, &rows), Some(columns[j])] };
            sums.extend(out.entries_mut().map(sum));
        }
        add_up(sums)
    }

    /// `Z' W columns`
    pub fn products(&self, weights: Option<&[f64]>, columns: &[&[f64]]) -> Result<Effects> {
        let mut out = self.no_effects(columns.len());
        self.add_products(&mut out, 0..self.len, weights, columns).map(|()| out)
    }

    /// Adds `Z effects` on as many rows as `out` has, from `first` on.
    pub fn add_effects(&self, effects: &[Stack], first: usize, out: &mut [f64]) {
        let rows = first..first + out.len();
        for (f, own) in effects.iter().enumerate() {
            let places = &self.groupings[f].codes[rows.clone()];
            (0..own.rows).for_each(|i| add_entries(out, 1.0, own.at(i, 0), places, [self.z(f, i, &rows), None]));
        }
    }

    /// Likewise the diagonal of `Z covariance Z'`.
    pub fn add_variances(&self, covariance: &Blocks, first: usize, out: &mut [f64]) {
        let (rows, count) = (first..first + out.len(), self.shapes.len());
        let own = (0..count).map(|f| ([f, f], &covariance.own[f], &*self.groupings[f].codes));
        let cross =
            pairs_among(count).zip(&covariance.cross).zip(&self.cells).map(|((fs, s), cells)| (fs, s, &**cells));
        for ([f, g], stack, places) in own.chain(cross) {
            for (i, j) in (0..stack.rows).flat_map(|i| (0..stack.columns).map(move |j| (i, j))) {
                if f != g || i >= j {
                    let (times, columns) =
                        (if (f, i) == (g, j) { 1.0 } else { 2.0 }, [self.z(f, i, &rows), self.z(g, j, &rows)]);
                    add_entries(out, times, stack.at(i, j), &places[rows.clone()], columns);
                }
            }
        }
    }
}
