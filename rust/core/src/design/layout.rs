//! How terms become columns of the model matrix.
//!
//! A model column is stored in one of two ways. A *dense* column is written out for each tile. The
//! columns of a term with many factor levels belong to a *block*: each row falls in one of its cells,
//! so the cost per row does not depend on the number of levels, and contrasts are applied to the totals.

use super::margins::{Entries, Margins, margins};
use crate::runtime::ensure_memory;
use crate::{Error, Result};
use nalgebra::DMatrix;
use std::ops::Range;
use std::sync::OnceLock;

/// Up to this many coded columns, writing a term out is faster than adding it by cell.
const MOST_DENSE: usize = 3;
const MOST_COLUMNS: usize = 1 << 20;

#[derive(Clone)]
pub enum Coding {
    Indicators,
    /// Indicators of every level but this one.
    Treatment(usize),
    /// Levels by columns.
    Matrix(DMatrix<f64>),
}

/// One variable of a term.
#[derive(Clone)]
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
#[derive(Clone)]
pub(crate) struct Dense {
    pub column: usize,
    pub numerics: Vec<usize>,
    /// A factor and its value at each level, then NaN for a missing level.
    pub lookups: Vec<(usize, Vec<f64>)>,
}

impl Dense {
    pub fn is_ones(&self) -> bool {
        self.numerics.is_empty() && self.lookups.is_empty()
    }
}

/// The cells of some factors, times the product of some numeric columns.
#[derive(Clone)]
pub(crate) struct Block {
    pub numerics: Vec<usize>,
    pub factors: Vec<usize>,
    /// For each cell, first factor fastest, the model columns that it adds to and by how much.
    pub cells: Vec<Entries>,
    pub columns: Vec<usize>,
    /// See [`margins`]; empty if the values cannot be centred.
    pub margins: Margins,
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
    /// The numeric columns that no centre reaches, in order. Few fits ask for their margins, which are found then.
    movable: Vec<(usize, OnceLock<Option<Margins>>)>,
    /// Empty unless there are such columns.
    terms: Vec<Vec<Part>>,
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

    fn is_within(&self, factors: &[usize]) -> bool {
        self.factors.iter().all(|coded| factors.contains(&coded.factor))
    }

    /// The margins of this slice's columns among the `lower` slices, compared on the cells of `factors`.
    fn margins(&self, lower: &[&Self], factors: &[usize], levels: &[usize], any_order: bool) -> Option<Margins> {
        let cells = factors.iter().try_fold(1usize, |cells, &factor| cells.checked_mul(levels[factor]))?;
        let mut own = vec![vec![]; Some(cells).filter(|&cells| cells <= MOST_COLUMNS)?];
        let mut plain = own.clone();
        self.add_to_cells(factors, levels, &mut own);
        for slice in lower.iter().filter(|slice| slice.is_within(factors)) {
            slice.add_to_cells(factors, levels, &mut plain);
        }
        margins(&own, &plain, any_order)
    }

    /// Whether this is a numeric column on its own, or the intercept.
    fn is_alone(&self) -> bool {
        self.numerics.len() <= 1 && self.factors.is_empty()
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
            let holds = |block: &Block| block.numerics == slice.numerics && slice.is_within(&block.factors);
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
            for slice in slices.iter().filter(|slice| slice.numerics.is_empty() && slice.is_within(&block.factors)) {
                slice.add_to_cells(&block.factors, &layout.levels, &mut plain);
            }
            block.margins = margins(&block.cells, &plain, false).unwrap_or_default();
        }
        let uncentred = slices.iter().filter(|slice| !slice.is_alone() || !intercept && !layout.levels.is_empty());
        let mut movable: Vec<_> = uncentred.flat_map(|slice| &slice.numerics).collect();
        movable.sort_unstable();
        movable.dedup();
        if !movable.is_empty() {
            layout.movable = movable.into_iter().map(|&numeric| (numeric, OnceLock::new())).collect();
            layout.terms = terms.to_vec();
        }
        Ok(layout)
    }

    /// The numeric columns that are in a product, or in a model whose constant is a factor's columns.
    pub(crate) fn movable(&self) -> impl Iterator<Item = usize> {
        self.movable.iter().map(|(numeric, _)| *numeric)
    }

    /// Each model column that has the factor `numeric`, without that factor, as a combination of other columns.
    /// `None` if the model depends on the variable's origin. A column that is [`Self::centred_alone`] is left out.
    pub(crate) fn margins_of(&self, numeric: usize) -> Option<&[(usize, Entries)]> {
        let place = self.movable.binary_search_by_key(&numeric, |(numeric, _)| *numeric).ok()?;
        self.movable[place].1.get_or_init(|| self.find_margins(numeric)).as_deref()
    }

    fn find_margins(&self, numeric: usize) -> Option<Margins> {
        let (mut counter, mut slices, mut found) = (Self::default(), vec![], vec![]);
        for term in &self.terms {
            slices.extend(counter.slice(term).ok()?);
        }
        slices.iter_mut().for_each(|slice| slice.numerics.sort_unstable());
        for slice in slices.iter().filter(|slice| !(self.intercept && slice.is_alone())) {
            let rest: Vec<_> = slice.numerics.iter().copied().filter(|&other| other != numeric).collect();
            match slice.numerics.len() - rest.len() {
                0 => continue,
                1 => {}
                _ => return None,
            }
            let lower: Vec<_> = slices.iter().filter(|lower| lower.numerics == rest).collect();
            // The margin may be spread over another factor's levels, as the ones are in `0 + g + t`.
            let with_factors_of = |other: &Slice, any_order: bool| {
                let mut factors: Vec<_> = slice.factors.iter().chain(&other.factors).map(|c| c.factor).collect();
                factors.sort_unstable();
                factors.dedup();
                slice.margins(&lower, &factors, &self.levels, any_order)
            };
            let search =
                |any_order| [&slice].into_iter().chain(&lower).find_map(|other| with_factors_of(other, any_order));
            found.extend(search(false).or_else(|| search(true))?);
        }
        Some(found)
    }

    /// The numeric column that a model column is, if it stands alone beside an intercept. Its centre is its origin.
    pub(crate) fn centred_alone(&self, column: usize) -> Option<usize> {
        let dense = &self.dense[self.dense.binary_search_by_key(&column, |dense| dense.column).ok()?];
        (self.intercept && dense.numerics.len() == 1 && dense.lookups.is_empty()).then(|| dense.numerics[0])
    }

    /// The null model: the intercept alone, or no column at all.
    pub(crate) fn null(&self) -> Self {
        let ones = self.intercept.then(|| Dense { column: 0, numerics: vec![], lookups: vec![] });
        let (width, intercept) = (usize::from(self.intercept), self.intercept);
        Self { width, intercept, dense: ones.into_iter().collect(), ..Self::default() }
    }

    /// What loads only these dense columns and blocks into a tile. They keep their places in the model matrix.
    pub(crate) fn only(&self, dense: Range<usize>, blocks: Range<usize>) -> Self {
        let (dense, blocks) = (self.dense[dense].to_vec(), self.blocks[blocks].to_vec());
        let coded = !blocks.is_empty() || dense.iter().any(|dense| !dense.lookups.is_empty());
        let levels = if coded { self.levels.clone() } else { vec![] };
        Self { width: self.width, intercept: self.intercept, levels, dense, blocks, ..Self::default() }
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
