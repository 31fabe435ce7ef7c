//! The blocks of `[Z U]' W [Z U]`, where `U` holds the fixed effects' columns and perhaps the response.

use super::links::Links;
use super::structure::pairs_among;
use super::{Effects, Factored, Grouping, Pair, RowPattern, Shape, Stack, Structure};
use crate::design::{Rows, Span};
use crate::kernels::panel::TILE;
use crate::kernels::products::{axpy, lane_sum};
use crate::rowwise::Centred;
use crate::runtime::simd::vectorised;
use crate::runtime::{ensure_memory, threads, zeros};
use crate::{Error, Result};
use nalgebra::DMatrix;

/// A symmetric matrix with the pattern of `Z' Z`.
#[derive(Clone)]
pub struct Blocks {
    /// For each factor, a matrix for each level.
    pub own: Vec<Stack>,
    /// For each pair of factors, a matrix for each cell.
    pub cross: Vec<Stack>,
}

impl Blocks {
    pub(super) fn zeros(shapes: &[Shape], pairs: &[Pair]) -> Self {
        let cross =
            |pair: &Pair| Stack::zeros(pair.count(), shapes[pair.factors[0]].width, shapes[pair.factors[1]].width);
        let own = shapes.iter().map(|shape| Stack::zeros(shape.levels, shape.width, shape.width));
        Self { own: own.collect(), cross: pairs.iter().map(cross).collect() }
    }

    /// `M self M'`, where `M` has one of `matrices` for every level of each factor.
    pub(crate) fn between(&self, matrices: &[DMatrix<f64>]) -> Self {
        let turned = |stack: &Stack, [f, g]: [usize; 2]| stack.after(&matrices[f]).times(&matrices[g].transpose());
        Self {
            own: self.own.iter().enumerate().map(|(f, stack)| turned(stack, [f, f])).collect(),
            cross: self.cross.iter().zip(pairs_among(self.own.len())).map(|(stack, fs)| turned(stack, fs)).collect(),
        }
    }

    pub(crate) fn times(&self, structure: &Structure, effects: &[Stack]) -> Effects {
        let mut out: Effects = self.own.iter().zip(effects).map(|(own, x)| own.view().product(x.view())).collect();
        let mut dense = vec![];
        for part in &structure.dense {
            let links = Links::of(structure, part, &self.cross);
            part.pack(effects, &mut dense);
            links.add_to_first(part, 1.0, &dense, &mut out[0]);
            part.pack(&out, &mut dense);
            links.add_to_dense(part, 1.0, &effects[0], &mut dense);
            part.unpack(&dense, &mut out);
        }
        let others = structure.pairs.iter().zip(&self.cross).skip(structure.links().len());
        for (Pair { factors: [f, g], levels: [early, late], .. }, cross) in others {
            out[*f].scatter(early, 1.0, &cross.view().product(effects[*g].gather(late).view()));
            out[*g].scatter(late, 1.0, &cross.t().product(effects[*f].gather(early).view()));
        }
        out
    }

    /// Adds blocks whose cells are at these `places` among this one's.
    fn add<'a>(&mut self, other: &Self, places: impl Iterator<Item = &'a [u32]>) {
        self.own.iter_mut().zip(&other.own).for_each(|(own, other)| own.add(1.0, other));
        self.cross.iter_mut().zip(&other.cross).zip(places).for_each(|((own, other), at)| own.scatter(at, 1.0, other));
    }
}

/// All that a linear mixed model needs of its rows. Those of two sets of rows merge.
pub struct Products {
    pub structure: Structure,
    /// `Z' W Z`
    pub blocks: Blocks,
    /// `Z' W U`
    pub border: Effects,
    /// `U' W U`
    pub totals: DMatrix<f64>,
    pub count: usize,
}

/// Adds `columns' W columns`.
pub(crate) fn add_totals(totals: &mut DMatrix<f64>, weights: Option<&[f64]>, columns: &[&[f64]]) -> Result<()> {
    let (size, len) = (columns.len(), columns.first().map_or(0, |column| column.len()));
    threads::for_each(totals.as_mut_slice().chunks_mut(size.max(1)), size * size * len / 4, |j, out| {
        for (out, other) in out.iter_mut().zip(&columns[..=j]) {
            *out += vectorised!(match weights {
                None => lane_sum([other, columns[j]], |[a, b]| a * b),
                Some(weights) => lane_sum([other, columns[j], weights], |[a, b, w]| a * b * w),
            });
        }
    })?;
    totals.fill_lower_triangle_with_upper_triangle();
    Ok(())
}

impl Products {
    /// `U` is `design` times the columns of `vectors`, and its last column also has the response, less the offset
    /// and `level`, times `scale`. `weights` stand in for the table's.
    pub fn of(
        (design, rows): (&Centred, Rows),
        vectors: &DMatrix<f64>,
        (level, scale): (f64, f64),
        weights: Option<&[f64]>,
        groupings: Vec<Grouping>,
    ) -> Result<Self> {
        let ((pattern, pairs), width, count) = (RowPattern::new(groupings)?, vectors.ncols(), rows.count());
        if pattern.len != count || weights.is_some_and(|weights| weights.len() != count) || width == 0 {
            return Err(Error::Shape("the grouping factors and the table differ in length"));
        }
        let structure = Structure::new(pattern.shapes.clone(), pairs);
        ensure_memory(structure.memory(width))?;
        let (mut border, mut totals) = (pattern.no_effects(width), DMatrix::zeros(width, width));
        let step = ((1 << 19) / width).next_multiple_of(TILE).max(16 * TILE);
        let (mut values, mut spare) = (zeros(step.min(count) * width), zeros(step.min(count) * 2));
        for first in (0..count).step_by(step) {
            let (len, table) = (step.min(count - first), rows.table);
            let (part, values) = (rows.part(first, len), &mut values[..len * width]);
            design.by_column(part, vectors.as_slice(), values)?;
            let (response, offset) = spare[..2 * len].split_at_mut(len);
            for (tile, (response, offset)) in response.chunks_mut(TILE).zip(offset.chunks_mut(TILE)).enumerate() {
                let span: Span = part.tile(tile).0;
                table.response.iter().for_each(|column| column.read_scaled(span, level, 1.0, response));
                table.offset.iter().for_each(|column| column.read(span, offset));
                vectorised!(table.offset.iter().for_each(|_| axpy(response, -1.0, offset)));
            }
            vectorised!(axpy(&mut values[len * (width - 1)..], scale, response));
            let (columns, weights): (Vec<_>, _) = (values.chunks(len).collect(), weights.map(|w| &w[first..][..len]));
            pattern.add_products(&mut border, first..first + len, weights, &columns)?;
            add_totals(&mut totals, weights, &columns)?;
        }
        Ok(Self { blocks: pattern.blocks(&structure.pairs, weights)?, structure, border, totals, count })
    }

    /// From parts that may have come from a file. `cells` holds each pair's two levels of every cell, in any order.
    pub fn from_parts(
        blocks: Blocks,
        cells: &[[Vec<u32>; 2]],
        border: Effects,
        totals: DMatrix<f64>,
        count: usize,
    ) -> Result<Self> {
        let shapes: Vec<_> = blocks.own.iter().map(|own| Shape { levels: own.len, width: own.rows }).collect();
        let is = |stack: &Stack, len, rows, columns| (stack.len, stack.rows, stack.columns) == (len, rows, columns);
        let factor = |(f, &Shape { levels, width }): (usize, &Shape)| {
            let bordered = border.get(f).is_some_and(|border| is(border, levels, width, totals.nrows()));
            levels * width > 0 && is(&blocks.own[f], levels, width, width) && bordered
        };
        let pair = |(number, factors): (usize, [usize; 2])| {
            let [early, late] = factors.map(|f| shapes[f]);
            blocks.cross.get(number).zip(cells.get(number)).is_some_and(|(cross, cells)| {
                let within = |codes: &[u32], shape: Shape| codes.iter().all(|&code| (code as usize) < shape.levels);
                let sized = is(cross, cells[0].len(), early.width, late.width) && cells[1].len() == cross.len;
                sized && within(&cells[0], early) && within(&cells[1], late)
            })
        };
        let whole = shapes.iter().enumerate().all(factor) && pairs_among(shapes.len()).enumerate().all(pair);
        if shapes.is_empty() || !whole || !totals.is_square() || border.len() != shapes.len() {
            return Err(Error::Shape("the cross-products of the random effects are misshapen"));
        }
        let found =
            pairs_among(shapes.len()).zip(cells).map(|(fs, cells)| Pair::of(fs, &shapes, [&cells[0], &cells[1]]));
        let (pairs, places): (Vec<_>, Vec<_>) = found.unzip();
        let mut ordered = Blocks::zeros(&shapes, &pairs);
        ordered.add(&blocks, places.iter().map(Vec::as_slice));
        let structure = Structure::new(shapes, pairs);
        Ok(Self { structure, blocks: ordered, border, totals, count })
    }

    pub fn merge(&self, other: &Self) -> Result<Self> {
        let Structure { shapes, pairs, .. } = &self.structure;
        if *shapes != other.structure.shapes || self.totals.shape() != other.totals.shape() {
            return Err(Error::Shape("a batch does not have the model's columns"));
        }
        let join = |(own, other): (&Pair, &Pair)| {
            let [early, late] = [0, 1].map(|side| [&own.levels[side][..], &other.levels[side]].concat());
            Pair::of(own.factors, shapes, [&early, &late])
        };
        let (joined, places): (Vec<_>, Vec<_>) = pairs.iter().zip(&other.structure.pairs).map(join).unzip();
        let (mut blocks, mut border) = (Blocks::zeros(shapes, &joined), self.border.clone());
        blocks.add(&self.blocks, places.iter().zip(pairs).map(|(places, pair)| &places[..pair.count()]));
        blocks.add(&other.blocks, places.iter().zip(pairs).map(|(places, pair)| &places[pair.count()..]));
        border.iter_mut().zip(&other.border).for_each(|(own, other)| own.add(1.0, other));
        let (totals, count) = (&self.totals + &other.totals, self.count + other.count);
        Ok(Self { structure: Structure::new(shapes.clone(), joined), blocks, border, totals, count })
    }

    /// Those of a model that has only this grouping factor.
    pub(crate) fn alone(&self, factor: usize) -> Self {
        Self {
            structure: Structure::new(vec![self.structure.shapes[factor]], vec![]),
            blocks: Blocks { own: vec![self.blocks.own[factor].clone()], cross: vec![] },
            border: vec![self.border[factor].clone()],
            totals: self.totals.clone(),
            count: self.count,
        }
    }

    fn check(&self, roots: &[DMatrix<f64>]) -> Result<()> {
        let shapes = &self.structure.shapes;
        let fits =
            roots.len() == shapes.len() && roots.iter().zip(shapes).all(|(t, s)| t.shape() == (s.width, s.width));
        if fits { Ok(()) } else { Err(Error::Shape("there must be a root for each grouping factor")) }
    }

    /// The covariance of each level's effects given the data and the fixed effects, at unit dispersion.
    pub fn conditional(&self, roots: &[DMatrix<f64>]) -> Result<Vec<Stack>> {
        self.check(roots)?;
        Ok(Factored::new(&self.structure, &self.blocks, roots)?.selected_inverse(&self.structure)?.between(roots).own)
    }

    /// The same variance for each of some rows' sum of effects, whether or not its levels have met before.
    pub fn row_variances(&self, roots: &[DMatrix<f64>], groupings: Vec<Grouping>, out: &mut [f64]) -> Result<()> {
        self.check(roots)?;
        let shapes = groupings.iter().map(|g| Shape { levels: g.levels, width: g.columns.len() });
        if !shapes.eq(self.structure.shapes.iter().copied()) || groupings[0].codes.len() != out.len() {
            return Err(Error::Shape("the rows do not have the model's grouping factors"));
        }
        let (pattern, cells) = RowPattern::with_cells(groupings, &self.structure.pairs)?;
        let (pairs, places): (Vec<_>, Vec<_>) = cells.into_iter().unzip();
        let mut blocks = Blocks::zeros(&pattern.shapes, &pairs);
        blocks.add(&self.blocks, places.iter().map(Vec::as_slice));
        let structure = Structure::new(pattern.shapes.clone(), pairs);
        ensure_memory(structure.memory(0))?;
        let covariance = Factored::new(&structure, &blocks, roots)?.selected_inverse(&structure)?.between(roots);
        pattern.add_variances(&covariance, 0, out);
        Ok(())
    }

    /// `Z' V^-1 Z effects`, where `V` is the response's covariance at unit dispersion.
    pub fn precision(&self, roots: &[DMatrix<f64>], effects: &[Stack]) -> Result<Effects> {
        self.check(roots)?;
        let (structure, count) = (&self.structure, effects.first().map_or(0, |first| first.columns));
        let shapes =
            effects.iter().map(|own| (own.columns == count).then_some(Shape { levels: own.len, width: own.rows }));
        if !shapes.eq(structure.shapes.iter().copied().map(Some)) {
            return Err(Error::Shape("the effects do not have the model's shape"));
        }
        let mut plain = self.blocks.times(structure, effects);
        let explained = Factored::new(structure, &self.blocks, roots)?.regress(structure, &plain);
        let explained: Effects = explained.iter().zip(roots).map(|(u, root)| u.after(root)).collect();
        let part = self.blocks.times(structure, &explained);
        plain.iter_mut().zip(&part).for_each(|(plain, part)| plain.add(-1.0, part));
        Ok(plain)
    }
}
