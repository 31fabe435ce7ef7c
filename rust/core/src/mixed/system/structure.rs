//! Which levels of the grouping factors meet, and the order of elimination that follows.
//!
//! The first factor, which should be the largest, is eliminated level by level. What is left falls apart into
//! the connected components of the levels that meet: many small ones where factors nest, and one where they cross.

use super::Stack;
use crate::runtime::zeros;

/// A grouping factor's number of levels, and of random effects in each.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    pub levels: usize,
    pub width: usize,
}

/// The cells in which two factors' levels meet, in order of the earlier factor's level and then the later one's.
#[derive(Clone)]
pub struct Pair {
    pub factors: [usize; 2],
    pub levels: [Vec<u32>; 2],
    /// Where the cells of each of the earlier factor's levels start.
    pub(super) starts: Vec<u32>,
}

/// Stands for the cell of a row whose level is unknown.
const NO_CELL: u32 = u32::MAX;

impl Pair {
    /// The distinct cells among these pairs of codes, and which of them each pair is. A code may be out of range.
    pub fn of(factors: [usize; 2], shapes: &[Shape], [early, late]: [&[u32]; 2]) -> (Self, Vec<u32>) {
        let [count, others] = factors.map(|f| shapes[f].levels);
        let known = || (0..early.len()).filter(|&row| (early[row] as usize) < count && (late[row] as usize) < others);
        let mut ends = zeros::<usize>(count + 1);
        known().for_each(|row| ends[early[row] as usize + 1] += 1);
        (0..count).for_each(|level| ends[level + 1] += ends[level]);
        let mut sorted = zeros::<(u32, u32)>(ends[count]);
        for row in known() {
            let end = &mut ends[early[row] as usize];
            sorted[*end] = (late[row], row as u32);
            *end += 1;
        }

        let mut pair = Self { factors, levels: [vec![], vec![]], starts: vec![0] };
        let (mut cells, mut cell_of, mut start) = (vec![NO_CELL; early.len()], vec![NO_CELL; others], 0);
        for (level, &end) in ends[..count].iter().enumerate() {
            let (rows, first) = (&sorted[start..end], pair.levels[1].len());
            for &(other, _) in rows {
                if std::mem::replace(&mut cell_of[other as usize], 0) == NO_CELL {
                    pair.levels[1].push(other);
                }
            }
            let met = &mut pair.levels[1][first..];
            met.sort_unstable();
            (first as u32..).zip(&*met).for_each(|(cell, &other)| cell_of[other as usize] = cell);
            rows.iter().for_each(|&(other, row)| cells[row as usize] = cell_of[other as usize]);
            met.iter().for_each(|&other| cell_of[other as usize] = NO_CELL);
            pair.levels[0].resize(pair.levels[1].len(), level as u32);
            pair.starts.push(pair.levels[1].len() as u32);
            start = end;
        }
        (pair, cells)
    }

    pub fn count(&self) -> usize {
        self.levels[0].len()
    }

    /// The cells of one of the earlier factor's levels.
    pub(super) fn cells(&self, level: u32) -> std::ops::Range<usize> {
        self.starts[level as usize] as usize..self.starts[level as usize + 1] as usize
    }
}

/// Every two of `count` factors. Those that include the first come first.
pub(super) fn pairs_among(count: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..count).flat_map(move |f| (f + 1..count).map(move |g| [f, g]))
}

/// One or more components, which are factored as one dense matrix.
#[derive(Default)]
pub(super) struct Dense {
    pub size: usize,
    /// The levels of the first factor that meet it.
    pub firsts: Vec<u32>,
    /// Each other factor and level in it, in the order of its columns.
    pub members: Vec<(usize, u32)>,
    /// Whether each of `firsts` meets so many columns that it is quicker to take it as meeting all.
    pub filled: bool,
    /// Otherwise the columns that they meet, in ascending order for one after another.
    met: Vec<u32>,
    /// How many columns, of either sort, come before each one's.
    pub starts: Vec<usize>,
    /// Roughly the cycles that the products of a row of each take.
    pub products: usize,
}

impl Dense {
    /// The columns that the level at this place among `firsts` meets; `None` is all of them.
    #[inline(always)]
    pub fn met(&self, place: usize) -> Option<&[u32]> {
        if self.filled { None } else { Some(&self.met[self.starts[place]..self.starts[place + 1]]) }
    }

    /// Replaces `out` with its members' rows of `effects`, a column after another.
    pub fn pack(&self, effects: &[Stack], out: &mut Vec<f64>) {
        out.clear();
        for j in 0..effects[0].columns {
            for &(f, level) in &self.members {
                out.extend((0..effects[f].rows).map(|i| effects[f].at(i, j)[level as usize]));
            }
        }
    }

    /// The reverse.
    pub fn unpack(&self, values: &[f64], effects: &mut [Stack]) {
        let mut values = values.iter();
        for j in 0..effects[0].columns {
            for &(f, level) in &self.members {
                (0..effects[f].rows).zip(&mut values).for_each(|(i, v)| effects[f].at_mut(i, j)[level as usize] = *v);
            }
        }
    }

    /// Lists the columns that `firsts` meet, and writes each of their cells' place among those.
    fn link(&mut self, shapes: &[Shape], links: &[Pair], columns: &[Vec<u32>], places: &mut [Vec<u32>]) {
        let count = |level: u32| links.iter().map(move |pair| pair.cells(level).len() * shapes[pair.factors[1]].width);
        let sparse: usize = self.firsts.iter().map(|&level| count(level).sum::<usize>().pow(2)).sum();
        // A product of dense matrices does some twelve multiplications in the time that a sparse one does one.
        let dense = self.firsts.len().saturating_mul(self.size.saturating_pow(2)) / 12;
        (self.filled, self.products, self.starts) = (dense < sparse, dense.min(sparse), vec![0]);
        for (number, &level) in self.firsts.iter().enumerate() {
            for (pair, places) in links.iter().zip(&mut *places) {
                for cell in pair.cells(level) {
                    let column = columns[pair.factors[1]][pair.levels[1][cell] as usize];
                    places[cell] = if self.filled { column } else { (self.met.len() - self.starts[number]) as u32 };
                    if !self.filled {
                        self.met.extend(column..column + shapes[pair.factors[1]].width as u32);
                    }
                }
            }
            self.starts.push(if self.filled { (number + 1) * self.size } else { self.met.len() });
        }
    }
}

/// Smaller components are gathered up to this size, which spares a matrix for each.
const SMALLEST_DENSE: usize = 12;

pub struct Structure {
    pub shapes: Vec<Shape>,
    pub pairs: Vec<Pair>,
    /// For each factor and level, a number that it shares with just the levels of its component.
    pub components: Vec<Vec<u32>>,
    pub(super) dense: Vec<Dense>,
    /// For each factor but the first, each level's first column in its dense matrix.
    pub(super) columns: Vec<Vec<u32>>,
    /// For each pair that includes the first factor, each cell's place among the columns that its level meets.
    pub(super) places: Vec<Vec<u32>>,
}

impl Structure {
    pub fn new(shapes: Vec<Shape>, pairs: Vec<Pair>) -> Self {
        let components = components(&shapes, &pairs);
        let (mut dense, mut columns) = (Vec::<Dense>::new(), vec![vec![]]);
        if shapes.len() > 1 {
            let total = shapes.iter().map(|shape| shape.levels).sum();
            let (mut sizes, mut home, mut room) = (vec![0; total], vec![usize::MAX; total], 0);
            for (shape, labels) in shapes.iter().zip(&components).skip(1) {
                labels.iter().for_each(|&label| sizes[label as usize] += shape.width);
            }
            for (label, &size) in sizes.iter().enumerate().filter(|(_, size)| **size > 0) {
                if size > room {
                    dense.push(Dense::default());
                    room = SMALLEST_DENSE;
                }
                (home[label], room) = (dense.len() - 1, room.saturating_sub(size));
            }
            for (level, &label) in components[0].iter().enumerate() {
                dense.get_mut(home[label as usize]).into_iter().for_each(|dense| dense.firsts.push(level as u32));
            }
            for (f, labels) in components.iter().enumerate().skip(1) {
                let place = |(level, &label): (usize, &u32)| {
                    let dense = &mut dense[home[label as usize]];
                    dense.members.push((f, level as u32));
                    dense.size += shapes[f].width;
                    (dense.size - shapes[f].width) as u32
                };
                columns.push(labels.iter().enumerate().map(place).collect());
            }
        }
        let links = &pairs[..shapes.len() - 1];
        let mut places: Vec<_> = links.iter().map(|pair| zeros(pair.count())).collect();
        dense.iter_mut().for_each(|dense| dense.link(&shapes, links, &columns, &mut places));
        Self { shapes, pairs, components, dense, columns, places }
    }

    /// The pairs that include the first factor.
    pub(super) fn links(&self) -> &[Pair] {
        &self.pairs[..self.shapes.len() - 1]
    }

    /// Whether factoring the dense parts is most of an evaluation.
    pub fn is_densely_crossed(&self) -> bool {
        self.dense.iter().any(|dense| dense.size >= 100)
    }

    /// Roughly the most floats that a fit holds at once, beside `border` columns of fixed effects and response.
    pub fn memory(&self, border: usize) -> usize {
        let sizes = self.dense.iter().map(|dense| dense.size.saturating_mul(dense.size));
        let (all, largest) =
            sizes.fold((0usize, 0), |(all, largest), size| (all.saturating_add(size), size.max(largest)));
        let links: usize = self.dense.iter().map(|dense| dense.starts[dense.firsts.len()] * self.shapes[0].width).sum();
        all.saturating_add(largest).saturating_add(links).saturating_mul(2).saturating_add(8 * self.entries(border))
    }

    /// Roughly the cycles of one factorisation with its selected inverse.
    pub fn cost(&self, border: usize) -> usize {
        self.dense.iter().map(|dense| dense.size.saturating_pow(3) / 8).sum::<usize>() + 30 * self.entries(border)
    }

    fn entries(&self, border: usize) -> usize {
        let own = self.shapes.iter().map(|shape| shape.levels * shape.width * (shape.width + border));
        let cross =
            self.pairs.iter().map(|pair| pair.factors.iter().fold(pair.count(), |n, &f| n * self.shapes[f].width));
        own.chain(cross).sum()
    }
}

/// By union and find, with the levels numbered through all the factors.
fn components(shapes: &[Shape], pairs: &[Pair]) -> Vec<Vec<u32>> {
    let mut starts = vec![0];
    shapes.iter().for_each(|shape| starts.push(starts[starts.len() - 1] + shape.levels as u32));
    let mut parents: Vec<u32> = (0..starts[shapes.len()]).collect();
    let find = |parents: &mut [u32], mut node: u32| {
        while parents[node as usize] != node {
            parents[node as usize] = parents[parents[node as usize] as usize];
            node = parents[node as usize];
        }
        node
    };
    for Pair { factors: [f, g], levels: [early, late], .. } in pairs {
        for (a, b) in early.iter().zip(late) {
            let (a, b) = (find(&mut parents, starts[*f] + a), find(&mut parents, starts[*g] + b));
            parents[a.max(b) as usize] = a.min(b);
        }
    }
    starts.windows(2).map(|ends| (ends[0]..ends[1]).map(|node| find(&mut parents, node)).collect()).collect()
}
