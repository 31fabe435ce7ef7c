//! The same work for each group of rows, in parallel over the groups.

use crate::design::{Layout, Rows, Table};
use crate::runtime::{threads, zeros};
use crate::{Error, Result};
use std::ops::Range;

/// Rows sorted by group, each group in the table's own order.
pub struct Groups {
    pub rows: Vec<i64>,
    /// Group `g` is `rows[bounds[g]..bounds[g + 1]]`.
    pub bounds: Vec<usize>,
}

impl Groups {
    /// `codes` has an entry for each row of the table; a row whose code is not in `0..count` is left out.
    pub fn new(codes: &[i64], count: usize) -> Self {
        let slot = |code: i64| (code as usize).min(count);
        let mut bounds = vec![0; count + 3];
        codes.iter().for_each(|&code| bounds[slot(code) + 2] += 1);
        (1..bounds.len()).for_each(|g| bounds[g] += bounds[g - 1]);
        let mut rows = zeros(codes.len());
        for (row, &code) in codes.iter().enumerate() {
            let next = &mut bounds[slot(code) + 1];
            rows[*next] = row as i64;
            *next += 1;
        }
        bounds.truncate(count + 1);
        rows.truncate(bounds[count]);
        Self { rows, bounds }
    }

    pub fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn group(&self, group: usize) -> &[i64] {
        &self.rows[self.bounds[group]..self.bounds[group + 1]]
    }

    /// Runs `work(group, rows)` for every group. A group's error is its own, unless it is an interruption.
    pub fn map<T: Send>(
        &self,
        layout: &Layout,
        table: &Table,
        work: impl Fn(usize, Rows) -> Result<T> + Sync,
    ) -> Result<Vec<Result<T>>> {
        // Scattered rows cost a cache miss for each value. Copying many groups at once, a column at a time,
        // finds most of them in the last-level cache instead.
        const MOST_COPIED: usize = 1 << 23;
        let most_rows = MOST_COPIED.min(8 * table.len) / table.width().max(1);
        let mut results = Vec::with_capacity(self.count());
        while results.len() < self.count() {
            let (first, start) = (results.len(), self.bounds[results.len()]);
            let fitting = self.bounds[first + 1..].partition_point(|&end| end - start <= most_rows);
            let wave = first..first + fitting.max(1);
            let index = &self.rows[start..self.bounds[wave.end]];
            if fitting == 0 || index.is_empty() {
                results.extend(self.map_wave(layout, wave, table.rows(Some(index)), &work)?);
                continue;
            }
            let copied = table.with_copy(index, |copy| self.map_wave(layout, wave, copy.rows(None), &work))?;
            results.extend(copied.into_iter().map(|result| match result {
                Err(Error::Response { row }) => Err(Error::Response { row: index[row] as usize }),
                other => other,
            }));
        }
        Ok(results)
    }

    /// `rows` are those of the groups in `wave`, in order.
    fn map_wave<T: Send>(
        &self,
        layout: &Layout,
        wave: Range<usize>,
        rows: Rows,
        work: impl Fn(usize, Rows) -> Result<T> + Sync,
    ) -> Result<Vec<Result<T>>> {
        let one = |group: usize| {
            let own = rows.part(self.bounds[group] - self.bounds[wave.start], self.group(group).len());
            let result = work(group, own);
            if matches!(result, Err(Error::Interrupted)) { Err(Error::Interrupted) } else { Ok(result) }
        };
        let cycles = 10_000 * wave.len() + 4 * layout.row_cost() * rows.count();
        let per_batch = (1_000_000 * wave.len() / cycles).max(1);
        let batch = |batch: usize| wave.clone().skip(batch * per_batch).take(per_batch).map(one).collect();
        let mut results = Vec::with_capacity(wave.len());
        threads::fold(wave.len().div_ceil(per_batch), cycles, batch, |batch: Vec<_>| results.extend(batch))?;
        Ok(results)
    }
}
