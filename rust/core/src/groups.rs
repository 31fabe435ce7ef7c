//! The same work for each group of rows, in parallel over the groups.

use crate::design::{Layout, Rows, Table};
use crate::runtime::threads;
use crate::{Error, Result};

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
        let mut rows = vec![0; codes.len()];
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
        const MOST_COPIED: usize = 1 << 17;
        let one = |group: usize| {
            let index = self.group(group);
            let result = if index.len() * (table.numerics.len() + table.codes.len() + 1) <= MOST_COPIED {
                table.with_copy(index, |copy| work(group, copy.rows(None))).map_err(|error| match error {
                    Error::Response { row } => Error::Response { row: index[row] as usize },
                    other => other,
                })
            } else {
                work(group, table.rows(Some(index)))
            };
            if matches!(result, Err(Error::Interrupted)) { Err(Error::Interrupted) } else { Ok(result) }
        };
        let cycles = 10_000 * self.count() + 4 * layout.row_cost() * self.rows.len();
        let per_batch = (1_000_000 * self.count() / cycles.max(1)).max(1);
        let batch = |batch: usize| (batch * per_batch..self.count().min((batch + 1) * per_batch)).map(one).collect();
        let mut results = Vec::with_capacity(self.count());
        threads::fold(self.count().div_ceil(per_batch), cycles, batch, |batch: Vec<_>| results.extend(batch))?;
        Ok(results)
    }
}
