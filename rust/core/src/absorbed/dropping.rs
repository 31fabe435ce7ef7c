//! The rows that their levels fit perfectly, and that so say nothing of the coefficients.
//!
//! Those are a level's only row, and the rows of a level whose responses are all at the same end of their range.
//! Dropping them may leave another level so, and the cascade is followed to its end (Correia, 2015, "Singletons,
//! cluster-robust standard errors and fixed effects: a bad mix").

use super::Keys;
use crate::design::Rows;
use crate::glm::Model;
use crate::kernels::panel::TILE;
use crate::runtime::{ensure_memory, threads, zeros};
use crate::{Error, Result};

const SINGLETON: u8 = 1;
const AT_A_LIMIT: u8 = 2;

pub struct Pruned {
    /// For each row: 0 if it stays, 1 for a singleton, and 2 if only an infinite effect fits it. Empty if all stay.
    pub fates: Vec<u8>,
    /// For each factor, how many rows stay in each level.
    pub counts: Vec<Vec<u32>>,
}

/// For each row, the direction in which an infinite predictor fits it; 0 for none.
fn escapes(rows: Rows, model: Model) -> Result<Vec<i8>> {
    let (mut found, mut y, escape) = (Vec::with_capacity(rows.count()), [0.0; TILE], model.escape());
    let response = rows.table.response.ok_or(Error::Shape("the table has no response"))?;
    for tile in 0..rows.tiles() {
        let (span, len) = rows.tile(tile);
        response.read(span, &mut y[..len]);
        if let Some(i) = y[..len].iter().position(|&y| !model.family.allows(y)) {
            return Err(Error::Response { row: span.row(i) });
        }
        found.extend(y[..len].iter().map(|&y| escape(y) as i8));
    }
    Ok(found)
}

/// One factor's levels.
struct Tally {
    counts: Vec<u32>,
    /// The sum of the rows' escapes; empty if there are none.
    pulls: Vec<i32>,
}

impl Tally {
    fn fate(&self, level: usize) -> u8 {
        match self.counts[level] {
            0 => 0,
            count if self.pulls.get(level).is_some_and(|pull| pull.unsigned_abs() == count) => AT_A_LIMIT,
            count => SINGLETON * u8::from(count == 1),
        }
    }
}

/// With a `model`, the table has its response.
pub fn prune(keys: Keys, rows: Rows, model: Option<Model>) -> Result<Pruned> {
    ensure_memory(rows.count() / 4 + 4 * keys.effects())?;
    let escapes = model.map(|model| escapes(rows, model)).transpose()?.unwrap_or_default();
    let (factors, cycles) = (keys.shapes.len(), 4 * keys.shapes.len() * rows.count());
    let tally = |factor: usize| {
        let levels = keys.shapes[factor].levels + 1;
        let mut tally = Tally { counts: zeros(levels), pulls: zeros(if model.is_some() { levels } else { 0 }) };
        keys.for_codes(factor, rows, |first, codes| {
            codes.iter().for_each(|&code| tally.counts[code as usize] += 1);
            for (&code, &escape) in codes.iter().zip(escapes.get(first..).unwrap_or_default()) {
                tally.pulls[code as usize] += i32::from(escape);
            }
        });
        Ok(tally)
    };
    let mut tallies = vec![];
    threads::fold(factors, cycles, tally, |tally| tallies.push(tally))?;

    let mut due: Vec<_> = (0..factors)
        .filter(|&factor| keys.shapes[factor].intercept)
        .flat_map(|factor| (0..keys.shapes[factor].levels).map(move |level| (factor, level)))
        .filter(|&(factor, level)| tallies[factor].fate(level) != 0)
        .collect();
    let mut fates = zeros(if due.is_empty() { 0 } else { rows.count() });
    // The first rounds each read every row, which is quick. Only a long cascade needs each level's rows listed.
    let mut lists: Option<Vec<Members>> = None;
    for round in 0.. {
        due.retain(|&(factor, level)| tallies[factor].fate(level) != 0);
        if due.is_empty() {
            break;
        }
        threads::poll_if_long(rows.count())?;
        if round == 4 {
            lists = Some((0..factors).map(|factor| Members::of(keys, factor, rows)).collect());
        }
        let members = match &lists {
            Some(lists) => due.iter().flat_map(|&(factor, level)| lists[factor].of_level(level)).collect(),
            None => rows_of(keys, rows, &due)?,
        };
        due.clear();
        let (mut codes, mut code) = (vec![0; factors], [0]);
        for row in members {
            let span = rows.part(row, 1).tile(0).0;
            for (factor, shape) in keys.shapes.iter().enumerate() {
                keys.table.codes[factor].read_codes(span, shape.levels as u32, &mut code);
                codes[factor] = code[0] as usize;
            }
            if fates[row] != 0 {
                continue;
            }
            // A row that an infinite effect fits can only be in a level of such rows, or alone.
            let escape = escapes.get(row).copied().unwrap_or(0);
            fates[row] = if escape == 0 { SINGLETON } else { AT_A_LIMIT };
            for (factor, (tally, &level)) in tallies.iter_mut().zip(&codes).enumerate() {
                let was_due = tally.fate(level) != 0;
                tally.counts[level] -= 1;
                tally.pulls.get_mut(level).into_iter().for_each(|pull| *pull -= i32::from(escape));
                due.extend(
                    (keys.shapes[factor].intercept && !was_due && tally.fate(level) != 0).then_some((factor, level)),
                );
            }
        }
    }
    Ok(Pruned { fates, counts: tallies.into_iter().map(|tally| tally.counts).collect() })
}

/// The rows of some levels, given with their factors.
fn rows_of(keys: Keys, rows: Rows, levels: &[(usize, usize)]) -> Result<Vec<usize>> {
    const AT_ONCE: usize = 256 * TILE;
    let mut found = vec![];
    for (factor, shape) in keys.shapes.iter().enumerate().filter(|(k, _)| levels.iter().any(|level| level.0 == *k)) {
        let mut wanted = vec![false; shape.levels + 1];
        levels.iter().filter(|level| level.0 == factor).for_each(|level| wanted[level.1] = true);
        let search = |part: usize| {
            let (mut own, start) = (vec![], part * AT_ONCE);
            keys.for_codes(factor, rows.part(start, AT_ONCE.min(rows.count() - start)), |first, codes| {
                own.extend(
                    (start + first..).zip(codes).filter(|(_, code)| wanted[**code as usize]).map(|(row, _)| row),
                );
            });
            Ok(own)
        };
        threads::fold(rows.count().div_ceil(AT_ONCE), 2 * rows.count(), search, |own| found.extend(own))?;
    }
    Ok(found)
}

/// Each level's rows, as a linked list. A link is one more than the row, and 0 at the end.
struct Members {
    last: Vec<u32>,
    before: Vec<u32>,
}

impl Members {
    fn of(keys: Keys, factor: usize, rows: Rows) -> Self {
        let (mut last, mut before) = (zeros(keys.shapes[factor].levels + 1), zeros(rows.count()));
        keys.for_codes(factor, rows, |first, codes| {
            for (row, &code) in (first..).zip(codes) {
                before[row] = std::mem::replace(&mut last[code as usize], row as u32 + 1);
            }
        });
        Self { last, before }
    }

    fn of_level(&self, level: usize) -> impl Iterator<Item = usize> {
        let row = |link: u32| (link as usize).checked_sub(1);
        std::iter::successors(row(self.last[level]), move |&later| row(self.before[later]))
    }
}
