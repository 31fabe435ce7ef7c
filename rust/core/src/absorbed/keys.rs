//! The absorbed factors: which effects each row has.

use super::lanes::Lanes;
use crate::design::{Rows, Span, Table};
use crate::kernels::panel::TILE;
use crate::runtime::simd::{prefetch, vectorised};
use crate::runtime::threads;
use crate::{Error, Result};
use std::ops::Range;

/// What each level of a factor has: perhaps an intercept, and then some slopes.
#[derive(Clone, Copy)]
pub struct Shape {
    pub levels: usize,
    pub intercept: bool,
    pub slopes: usize,
}

impl Shape {
    pub fn width(self) -> usize {
        usize::from(self.intercept) + self.slopes
    }

    /// How many effects it has. Those of one level more stand for a row that has none.
    pub fn len(self) -> usize {
        (self.levels + 1) * self.width()
    }

    pub fn is_empty(self) -> bool {
        self.width() == 0
    }
}

/// Where a factor's effects are among those of `shapes`, level by level.
pub fn range_of(shapes: &[Shape], factor: usize) -> Range<usize> {
    let start = shapes[..factor].iter().map(|shape| shape.len()).sum();
    start..start + shapes[factor].len()
}

/// A table with each factor's codes and, in the same order, the values of their slopes.
#[derive(Clone, Copy)]
pub struct Keys<'a> {
    pub(super) shapes: &'a [Shape],
    pub(super) table: &'a Table<'a>,
}

impl<'a> Keys<'a> {
    pub fn new(shapes: &'a [Shape], table: &'a Table<'a>) -> Result<Self> {
        let slopes: usize = shapes.iter().map(|shape| shape.slopes).sum();
        if table.codes.len() != shapes.len() || table.numerics.len() != slopes || shapes.iter().any(|s| s.is_empty()) {
            return Err(Error::Shape("each absorbed factor needs its codes and its slopes' values"));
        }
        let keys = Self { shapes, table };
        if keys.effects().max(table.len) >= i32::MAX as usize {
            return Err(Error::Shape("absorbing takes up to 2,000,000,000 rows, and as many effects"));
        }
        Ok(keys)
    }

    /// The number of effects.
    pub fn effects(self) -> usize {
        self.shapes.iter().map(|shape| shape.len()).sum()
    }

    /// Adds a constant to every row, through the first factor that has intercepts.
    pub(super) fn add_constant(self, effects: &mut [f64], constant: f64) {
        if let Some(k) = self.shapes.iter().position(|shape| shape.intercept && constant != 0.0) {
            let intercepts = effects[range_of(self.shapes, k)].iter_mut().step_by(self.shapes[k].width());
            intercepts.take(self.shapes[k].levels).for_each(|effect| *effect += constant);
        }
    }

    /// Gives `visit` each tile's first place among `rows`, and its codes of one factor.
    pub(super) fn for_codes(self, factor: usize, rows: Rows, mut visit: impl FnMut(usize, &[u32])) {
        let mut codes = [0; TILE];
        for tile in 0..rows.tiles() {
            let (span, len) = rows.tile(tile);
            self.table.codes[factor].read_codes(span, self.shapes[factor].levels as u32, &mut codes[..len]);
            visit(tile * TILE, &codes[..len]);
        }
    }

    /// Adds each row's effects to its entry of `out`.
    pub fn add_effects(self, rows: Rows, effects: &[f64], out: &mut [f64]) -> Result<()> {
        const STEP: usize = 64;
        if effects.len() != self.effects() || out.len() != rows.count() || rows.table.len != self.table.len {
            return Err(Error::Shape("the effects or the rows are not those of the keys"));
        }
        threads::for_each(out.chunks_mut(STEP * TILE), 4 * self.shapes.len() * rows.count(), |part, out| {
            let mut tile = KeyTile::new(self, 0..self.shapes.len());
            for (number, out) in (part * STEP..).zip(out.chunks_mut(TILE)) {
                tile.load(rows.tile(number).0, out.len());
                for Term { places, values } in &tile.terms {
                    let rows = out.iter_mut().zip(places);
                    match values {
                        None => rows.for_each(|(out, &place)| *out += effects[place as usize]),
                        Some(values) => {
                            rows.zip(values).for_each(|((out, &place), v)| *out += v * effects[place as usize])
                        }
                    }
                }
            }
        })
    }

    /// Whether all the rows of each level of a factor are in one of `clusters`, which has an entry for each row.
    pub fn is_nested(self, factor: usize, rows: Rows, clusters: &[i32]) -> Result<bool> {
        const AT_ONCE: usize = 64 * TILE;
        if factor >= self.shapes.len() || clusters.len() != rows.count() {
            return Err(Error::Shape("each row needs a cluster"));
        }
        let (mut seen, mut nested) = (vec![-1; self.shapes[factor].levels + 1], true);
        for (part, clusters) in clusters.chunks(AT_ONCE).enumerate() {
            self.for_codes(factor, rows.part(part * AT_ONCE, clusters.len()), |first, codes| {
                for (&code, &cluster) in codes.iter().zip(&clusters[first..]) {
                    let before = std::mem::replace(&mut seen[code as usize], cluster);
                    nested &= (before < 0) | (before == cluster);
                }
            });
            if !nested {
                break;
            }
        }
        Ok(nested)
    }
}

/// One effect of each row of a tile: its place among all the effects, and what it is multiplied by unless that is one.
pub(super) struct Term {
    pub places: Vec<u32>,
    pub values: Option<Vec<f64>>,
}

/// The effects of a tile's rows for a run of the factors.
pub(super) struct KeyTile<'a> {
    keys: Keys<'a>,
    factors: Range<usize>,
    pub terms: Vec<Term>,
}

impl<'a> KeyTile<'a> {
    pub fn new(keys: Keys<'a>, factors: Range<usize>) -> Self {
        let slopes = keys.shapes[factors.clone()].iter().flat_map(|s| (0..s.width()).map(|k| k > 0 || !s.intercept));
        let terms = slopes.map(|slope| Term { places: vec![0; TILE], values: slope.then(|| vec![0.0; TILE]) });
        Self { keys, factors, terms: terms.collect() }
    }

    pub fn load(&mut self, span: Span, len: usize) {
        let Keys { shapes, table } = self.keys;
        let earlier = &shapes[..self.factors.start];
        let mut slopes = table.numerics[earlier.iter().map(|shape| shape.slopes).sum()..].iter();
        let (mut terms, mut start) =
            (self.terms.iter_mut(), earlier.iter().map(|shape| shape.len() as u32).sum::<u32>());
        for factor in self.factors.clone() {
            let (shape, width) = (shapes[factor], shapes[factor].width() as u32);
            for (k, term) in (0..width).zip(&mut terms) {
                let places = &mut term.places[..len];
                table.codes[factor].read_codes(span, shape.levels as u32, places);
                if (start, width) != (0, 1) {
                    vectorised!(places.iter_mut().for_each(|place| *place = start + *place * width + k));
                }
                if let Some(values) = &mut term.values
                    && let Some(column) = slopes.next()
                {
                    column.read(span, &mut values[..len]);
                }
            }
            start += shape.len() as u32;
        }
    }

    /// Asks for the rows' effects of the first factor, which has too many to stay in cache.
    #[inline(always)]
    pub fn prefetch(&self, effects: &[Lanes], len: usize) {
        for term in self.terms.iter().take(usize::from(effects.len() > 1 << 14)) {
            term.places[..len].iter().for_each(|&place| prefetch(effects.as_ptr().wrapping_add(place as usize).addr()));
        }
    }

    /// Takes each row's effects from it.
    #[inline(always)]
    pub fn subtract(&self, effects: &[Lanes], rows: &mut [Lanes]) {
        for Term { places, values } in &self.terms {
            let rows = rows.iter_mut().zip(places);
            match values {
                None => rows.for_each(|(row, &place)| *row -= effects[place as usize]),
                Some(values) => rows.zip(values).for_each(|((row, &place), &v)| *row -= effects[place as usize] * v),
            }
        }
    }

    /// Adds each row to the sums of its effects.
    #[inline(always)]
    pub fn add_to(&self, sums: &mut [Lanes], rows: &[Lanes]) {
        for Term { places, values } in &self.terms {
            let rows = rows.iter().zip(places);
            match values {
                None => rows.for_each(|(&row, &place)| sums[place as usize] += row),
                Some(values) => rows.zip(values).for_each(|((&row, &place), &v)| sums[place as usize] += row * v),
            }
        }
    }
}
