//! How terms become columns of the model matrix.
//!
//! A model column is stored in one of two ways. A *dense* column is written out for each tile. The
//! columns of a term with many factor levels belong to a *block*: each row falls in one of its cells,
//! so the cost per row does not depend on the number of levels, and contrasts are applied to the totals.

use super::margins::{Entries, margins};
use crate::runtime::ensure_memory;
use crate::{Error, Result};
use nalgebra::DMatrix;
use std::ops::Range;

/// Up to this many coded columns, writing a term out is faster than adding it by cell.
const MOST_DENSE: usize = 3;
const MOST_COLUMNS: usize = 1 << 20;

pub enum Coding {
    Indicators,
    /// Indicators of every level but this one.
    Treatment(usize),
    /// Levels by columns.
    Matrix(DMatrix<f64>),
}

/// One variable of a term.
pub enum Part {
    Numeric(Vec<usize>),
    Factor { factor: usize, levels: usize, coding: Coding },
}

impl Part {
    fn width(&self) -> usize {
        match self {
            Self::Numeric(columns) => columns.len(),
            Self::Factor { levels, coding: Coding::Indicators, .. } => *levels,
            Self::Factor { levels, coding: Coding::Treatment(_), .. } => levels.saturating_sub(1),
            Self::Factor { coding: Coding::Matrix(matrix), .. } => matrix.ncols(),
        }
    }
}

impl Coding {
    /// The nonzero `(column, value)` pairs of one level.
    fn row(&self, level: usize) -> Vec<(usize, f64)> {
        match self {
            Self::Indicators => vec![(level, 1.0)],
            Self::Treatment(reference) if level == *reference => vec![],
            Self::Treatment(reference) => vec![(level - usize::from(level > *reference), 1.0)],
            Self::Matrix(matrix) => matrix.row(level).iter().copied().enumerate().filter(|e| e.1 != 0.0).collect(),
        }
    }
}

/// The product of some numeric columns and some functions of factors; of none, for the intercept.
pub(crate) struct Dense {
    pub column: usize,
    pub numerics: Vec<usize>,
    /// A factor and its value at each level, then NaN for a missing level.
    pub lookups: Vec<(usize, Vec<f64>)>,
}

/// The cells of some factors, times the product of some numeric columns.
pub(crate) struct Block {
    pub numerics: Vec<usize>,
    pub factors: Vec<usize>,
    /// For each cell, first factor fastest, the model columns that it adds to and by how much.
    pub cells: Vec<Entries>,
    pub columns: Vec<usize>,
    /// See [`margins`]; empty if the values cannot be centred.
    pub margins: Vec<(usize, Entries)>,
}

#[derive(Default)]
pub struct Layout {
    width: usize,
    pub(crate) intercept: bool,
    pub(crate) numerics: usize,
    /// The level count of each factor; 0 for one that no term uses.
    pub(crate) levels: Vec<usize>,
    pub(crate) dense: Vec<Dense>,
    pub(crate) blocks: Vec<Block>,
    /// The longest run of a block's columns of which no row has more than one.
    pub(crate) orthogonal: Range<usize>,
}

/// A term at one choice of its numeric columns: those columns, its first model column, and its factors.
struct Slice<'a> {
    numerics: Vec<usize>,
    first: usize,
    factors: Vec<Coded<'a>>,
}

#[derive(Clone, Copy)]
struct Coded<'a> {
    factor: usize,
    coding: &'a Coding,
    width: usize,
    /// The distance between this factor's columns in the model matrix.
    step: usize,
}

impl Slice<'_> {
    fn width(&self) -> usize {
        self.factors.iter().map(|coded| coded.width).product()
    }

    /// The model column that is this slice's `k`th, and the column of each factor's coding that makes it.
    fn column(&self, mut k: usize) -> (usize, Vec<usize>) {
        let mut column = self.first;
        let mut digit = |coded: &Coded| {
            let digit = k % coded.width;
            (k, column) = (k / coded.width, column + digit * coded.step);
            digit
        };
        let digits = self.factors.iter().map(&mut digit).collect();
        (column, digits)
    }

    /// Lists this slice's entries under each cell of `factors`, which include its own.
    fn add_to_cells(&self, factors: &[usize], levels: &[usize], cells: &mut [Entries]) {
        for (cell, entries) in cells.iter_mut().enumerate() {
            let mut product = vec![(self.first, 1.0)];
            for coded in &self.factors {
                let before = factors.iter().take_while(|&&factor| factor != coded.factor);
                let row =
                    coded.coding.row(before.fold(cell, |rest, &factor| rest / levels[factor]) % levels[coded.factor]);
                let times_row = |&(j, a): &(usize, f64)| row.iter().map(move |(k, b)| (j + k * coded.step, a * b));
                product = product.iter().flat_map(times_row).collect();
            }
            entries.extend(product);
        }
    }

    fn is_within(&self, block: &Block) -> bool {
        self.factors.iter().all(|coded| block.factors.contains(&coded.factor))
    }
}

impl Layout {
    /// Within a term, the first part varies fastest. A first term with no parts is the intercept.
    pub fn new(terms: &[Vec<Part>]) -> Result<Self> {
        let intercept = terms.first().is_some_and(Vec::is_empty);
        let mut layout = Self { intercept, ..Self::default() };
        let mut slices = Vec::new();
        for term in terms {
            slices.extend(layout.slice(term)?);
        }
        // The highest interactions make the blocks, and the terms within them share their cells.
        slices.sort_by_key(|slice| std::cmp::Reverse(slice.factors.len()));
        slices.iter_mut().for_each(|slice| slice.numerics.sort_unstable());
        for slice in &slices {
            let holds = |block: &Block| block.numerics == slice.numerics && slice.is_within(block);
            match layout.blocks.iter().position(holds) {
                Some(block) if !slice.factors.is_empty() => layout.add_to_block(block, slice),
                _ if slice.width() <= MOST_DENSE => layout.add_dense(slice),
                _ => {
                    layout.add_block(slice)?;
                    layout.add_to_block(layout.blocks.len() - 1, slice);
                }
            }
        }
        layout.dense.sort_by_key(|dense| dense.column);
        for block in layout.blocks.iter_mut().filter(|block| !block.numerics.is_empty()) {
            let mut plain = vec![vec![]; block.cells.len()];
            for slice in slices.iter().filter(|slice| slice.numerics.is_empty() && slice.is_within(block)) {
                slice.add_to_cells(&block.factors, &layout.levels, &mut plain);
            }
            block.margins = margins(&block.cells, &plain).unwrap_or_default();
        }
        Ok(layout)
    }

    /// The null model: the intercept alone, or no column at all.
    pub(crate) fn null(&self) -> Self {
        let ones = self.intercept.then(|| Dense { column: 0, numerics: vec![], lookups: vec![] });
        let (width, intercept) = (usize::from(self.intercept), self.intercept);
        Self { width, intercept, dense: ones.into_iter().collect(), ..Self::default() }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub(crate) fn is_in_block(&self, column: usize) -> bool {
        column < self.width && self.dense.binary_search_by_key(&column, |dense| dense.column).is_err()
    }

    /// Roughly the cycles that reading one row takes.
    pub(crate) fn row_cost(&self) -> usize {
        10 + 3 * self.dense.len() + 8 * self.blocks.len()
    }

    fn slice<'a>(&mut self, term: &'a [Part]) -> Result<Vec<Slice<'a>>> {
        let width = term.iter().fold(1usize, |width, part| width.saturating_mul(part.width()));
        if width.saturating_add(self.width) > MOST_COLUMNS {
            return Err(Error::Shape("the model has too many columns"));
        }
        let mut slices = vec![Slice { numerics: vec![], first: self.width, factors: vec![] }];
        let mut step = 1;
        for part in term {
            match part {
                Part::Numeric(columns) => {
                    self.numerics = columns.iter().fold(self.numerics, |n, column| n.max(column.saturating_add(1)));
                    let extend = |slice: &Slice<'a>, k: usize| Slice {
                        numerics: [&slice.numerics[..], &columns[k..=k]].concat(),
                        first: slice.first + k * step,
                        factors: slice.factors.clone(),
                    };
                    slices = slices.iter().flat_map(|s| (0..columns.len()).map(move |k| extend(s, k))).collect();
                }
                Part::Factor { factor, levels, coding } => {
                    self.declare(*factor, *levels, coding)?;
                    let coded = Coded { factor: *factor, coding, width: part.width(), step };
                    slices.iter_mut().for_each(|slice| slice.factors.push(coded));
                }
            }
            step = step.saturating_mul(part.width());
        }
        self.width += width;
        Ok(if width == 0 { vec![] } else { slices })
    }

    fn declare(&mut self, factor: usize, levels: usize, coding: &Coding) -> Result<()> {
        let fits = match coding {
            Coding::Indicators => true,
            Coding::Treatment(reference) => *reference < levels,
            Coding::Matrix(matrix) => matrix.nrows() == levels,
        };
        let known = self.levels.get(factor).is_none_or(|&known| known == 0 || known == levels);
        if !fits || !known || levels == 0 || levels.max(factor) > MOST_COLUMNS {
            return Err(Error::Shape("a factor's coding does not match its levels"));
        }
        self.levels.resize(self.levels.len().max(factor + 1), 0);
        self.levels[factor] = levels;
        Ok(())
    }

    fn add_dense(&mut self, slice: &Slice) {
        for k in 0..slice.width() {
            let (column, digits) = slice.column(k);
            let lookup = |(coded, digit): (&Coded, usize)| {
                let value = |level| coded.coding.row(level).iter().find(|e| e.0 == digit).map_or(0.0, |e| e.1);
                (coded.factor, (0..self.levels[coded.factor]).map(value).chain([f64::NAN]).collect())
            };
            let lookups = slice.factors.iter().zip(digits).map(lookup).collect();
            self.dense.push(Dense { column, numerics: slice.numerics.clone(), lookups });
        }
    }

    fn add_block(&mut self, slice: &Slice) -> Result<()> {
        let factors: Vec<_> = slice.factors.iter().map(|coded| coded.factor).collect();
        let cells = factors.iter().fold(1usize, |cells, &factor| cells.saturating_mul(self.levels[factor]));
        if cells > 16 * MOST_COLUMNS {
            return Err(Error::Shape("an interaction has too many cells"));
        }
        ensure_memory(16 * cells)?;
        let cells = vec![Vec::new(); cells];
        self.blocks.push(Block { numerics: slice.numerics.clone(), factors, cells, columns: vec![], margins: vec![] });
        Ok(())
    }

    fn add_to_block(&mut self, block: usize, slice: &Slice) {
        let (width, indicators) = (slice.width(), slice.factors.iter().all(|c| !matches!(c.coding, Coding::Matrix(_))));
        if indicators && width > self.orthogonal.len() && slice.column(width - 1).0 == slice.first + width - 1 {
            self.orthogonal = slice.first..slice.first + width;
        }
        let Block { factors, cells, columns, .. } = &mut self.blocks[block];
        columns.extend((0..slice.width()).map(|k| slice.column(k).0));
        slice.add_to_cells(factors, &self.levels, cells);
    }
}
