//! The same work for each group of rows, in parallel over the groups.

use crate::design::{Column, Layout, Records, Rows, Span, Table};
use crate::kernels::panel::TILE;
use crate::pass::Source;
use crate::runtime::{room_for, threads, zeros};
use crate::{Error, Result};
use std::ops::Range;
use std::sync::OnceLock;

/// An order of a table's rows: by group, and within a group the table's own.
pub struct Groups {
    /// Group `g` has the places `bounds[g]..bounds[g + 1]` in that order.
    bounds: Vec<usize>,
    /// Each row's place. Those in no group come last.
    places: Vec<u32>,
    /// The row in each place.
    rows: OnceLock<Vec<i64>>,
    /// Each group's first row, if no group's rows have any other between them.
    starts: Option<Vec<usize>>,
}

fn starts(slots: &[u32], count: usize) -> Option<Vec<usize>> {
    let (mut starts, mut row) = (vec![slots.len(); count], 0);
    for run in slots.chunk_by(u32::eq) {
        match starts.get_mut(run[0] as usize) {
            Some(start) if *start < row => return None,
            Some(start) => *start = row,
            None => {}
        }
        row += run.len();
    }
    Some(starts)
}

impl Groups {
    /// `codes` has an entry for each row of the table; a row whose code is not in `0..count` is left out.
    pub fn new(codes: Column, count: usize) -> Result<Self> {
        if codes.len().max(count) > i32::MAX as usize {
            return Err(Error::Shape("groups can have at most 2^31 - 1 rows in all"));
        }
        // A counting sort, in one part for each thread unless the parts' counters would outweigh their rows.
        // Each code is read once, into the place that it will become, so the places are all different even if
        // another thread changes the codes meanwhile.
        let size = codes.len().div_ceil(threads::count()).max(4 * count).max(1 << 16);
        let (mut counters, mut places) =
            (vec![vec![0u32; count + 1]; codes.len().div_ceil(size)], room_for(codes.len()));
        let parts = places.spare_capacity_mut()[..codes.len()].chunks_mut(size).zip(&mut counters);
        threads::for_each(parts, 3 * codes.len(), |part, (slots, counters)| {
            let (mut tile, counters) = ([0; TILE], &mut counters[..]);
            for (slots, first) in slots.chunks_mut(TILE).zip((part * size..).step_by(TILE)) {
                codes.read_codes(Span::From(first), count as u32, &mut tile[..slots.len()]);
                slots.iter_mut().zip(tile).for_each(|(slot, code)| counters[*slot.write(code) as usize] += 1);
            }
        })?;
        // SAFETY: a slot was written for each code.
        unsafe { places.set_len(codes.len()) };
        let (starts, mut bounds, mut place) = (starts(&places, count), vec![0; count + 1], 0);
        for (group, bound) in bounds.iter_mut().enumerate() {
            *bound = place as usize;
            counters.iter_mut().for_each(|counters| place += std::mem::replace(&mut counters[group], place));
        }
        threads::for_each(places.chunks_mut(size).zip(counters), 2 * codes.len(), |_, (places, mut counters)| {
            for place in places {
                let next = &mut counters[*place as usize];
                *place = std::mem::replace(next, *next + 1);
            }
        })?;
        Ok(Self { bounds, places, rows: OnceLock::new(), starts })
    }

    pub fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn size(&self, group: usize) -> usize {
        self.bounds[group + 1] - self.bounds[group]
    }

    /// A group's rows, in ascending order.
    pub fn rows(&self, group: usize) -> &[i64] {
        &self.sorted()[self.bounds[group]..self.bounds[group + 1]]
    }

    /// Writes each group's `values`, one group after another, and returns each group's part of `out`.
    pub(crate) fn arrange<'a>(
        &self,
        values: &[f64],
        out: &'a mut [f64],
    ) -> Result<impl Iterator<Item = &'a mut [f64]>> {
        if values.len() != self.places.len() || out.len() != values.len() {
            return Err(Error::Shape("each row needs a value"));
        }
        self.places.iter().zip(values).for_each(|(&place, &value)| out[place as usize] = value);
        let mut rest = out;
        Ok((0..self.count()).filter_map(move |group| rest.split_off_mut(..self.size(group))))
    }

    /// Writes each group's `values` in ascending order, one group after another.
    pub fn sort(&self, values: &[f64], out: &mut [f64]) -> Result<()> {
        threads::for_each(self.arrange(values, out)?, 50 * values.len(), |_, own| own.sort_unstable_by(f64::total_cmp))
    }

    fn sorted(&self) -> &[i64] {
        self.rows.get_or_init(|| {
            let mut rows = zeros(self.places.len());
            self.places.iter().enumerate().for_each(|(row, &place)| rows[place as usize] = row as i64);
            rows
        })
    }
}

/// Some of the groups of a table. Work on them is told a group's position among these.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    groups: &'a Groups,
    layout: &'a Layout,
    table: &'a Table<'a>,
    wanted: &'a [usize],
}

impl<'a> Selection<'a> {
    pub fn new(groups: &'a Groups, layout: &'a Layout, table: &'a Table<'a>, wanted: &'a [usize]) -> Result<Self> {
        if table.len != groups.places.len() {
            Err(Error::Shape("the groups are not those of this table's rows"))
        } else if !wanted.iter().chain([&groups.count()]).is_sorted_by(|a, b| a < b) {
            Err(Error::Shape("the wanted groups must exist, and be in ascending order"))
        } else {
            Ok(Self { groups, layout, table, wanted })
        }
    }

    fn places(&self, k: usize) -> Range<usize> {
        self.groups.bounds[self.wanted[k]]..self.groups.bounds[self.wanted[k] + 1]
    }

    fn rows_in(&self, wave: Range<usize>) -> usize {
        wave.map(|k| self.places(k).len()).sum()
    }

    /// Runs `work` on every group, and hands the results to `merge` in order.
    /// A group's error is its own, unless it is an interruption.
    pub fn fold<T: Send>(
        &self,
        work: impl Fn(usize, Source) -> Result<T> + Sync,
        mut merge: impl FnMut(usize, Result<T>) + Send,
    ) -> Result<()> {
        let Self { groups, layout, table, wanted } = *self;
        let work = |k: usize, rows: Rows| work(k, Source::new(layout, rows, None));
        if let Some(starts) = &groups.starts {
            let own = |k: usize| work(k, table.rows(None).part(starts[wanted[k]], self.places(k).len()));
            return self.fold_wave(0..wanted.len(), &own, &mut merge);
        }
        let in_place = |k: usize| work(k, table.rows(Some(groups.rows(wanted[k]).into())));
        if self.rows_in(0..wanted.len()) <= table.len / 8 {
            return self.fold_wave(0..wanted.len(), &in_place, &mut merge);
        }
        // Read where they lie, scattered rows cost a cache miss for each value in each pass. So they are
        // copied in waves: at most a good half of the rows, in 64 MB or the room of two to eight columns.
        let room = (1 << 23).clamp(2 * table.len, 8 * table.len);
        let most_rows = (room / table.width().max(1)).min(table.len / 2 + table.len / 32);
        let (mut records, mut first) = (Records::new(table, most_rows)?, 0);
        while first < wanted.len() {
            let start = self.places(first).start;
            let fitting = wanted[first..].partition_point(|group| groups.bounds[group + 1] - start <= most_rows);
            let wave = first..first + fitting.max(1);
            first = wave.end;
            if fitting == 0 {
                self.fold_wave(wave, &in_place, &mut merge)?;
                continue;
            }
            // SAFETY: the places are the numbers below the table's length, in some order.
            let copy = unsafe { records.copy(&groups.places, start..self.places(wave.end - 1).end) }?;
            let own = |k: usize| {
                let Range { start: first, end } = self.places(k);
                copy.with_rows(first - start..end - start, |rows| work(k, rows)).map_err(|error| match error {
                    Error::Response { row } => Error::Response { row: groups.sorted()[first + row] as usize },
                    other => other,
                })
            };
            self.fold_wave(wave, &own, &mut merge)?;
        }
        Ok(())
    }

    fn fold_wave<T: Send>(
        &self,
        wave: Range<usize>,
        work: &(dyn Fn(usize) -> Result<T> + Sync),
        merge: &mut (impl FnMut(usize, Result<T>) + Send),
    ) -> Result<()> {
        let one = |k: usize| match work(k) {
            Err(Error::Interrupted) => Err(Error::Interrupted),
            result => Ok((k, result)),
        };
        let cycles = 10_000 * wave.len() + 4 * self.layout.row_cost() * self.rows_in(wave.clone());
        let per_batch = (1_000_000 * wave.len() / cycles.max(1)).max(1);
        let batch = |batch: usize| wave.clone().skip(batch * per_batch).take(per_batch).map(one).collect();
        threads::fold(wave.len().div_ceil(per_batch), cycles, batch, |batch: Vec<_>| {
            batch.into_iter().for_each(|(k, result)| merge(k, result));
        })
    }

    /// Gives each of the table's rows the value that `work` writes for it among its group's, or else NaN.
    pub fn fill(&self, out: &mut [f64], work: impl Fn(usize, Rows, &mut [f64]) -> Result<()> + Sync) -> Result<()> {
        const CHUNK: usize = 1 << 15;
        let values = |k: usize, source: Source| {
            let mut values = vec![0.0; source.count()];
            work(k, source.rows(), &mut values).map(|()| values)
        };
        let (mut by_place, mut outcome) = (room_for(out.len()), Ok(()));
        self.fold(values, |k, values| match values {
            Ok(values) => {
                by_place.resize(self.places(k).start, f64::NAN);
                by_place.extend(values);
            }
            Err(error) => outcome = Err(error),
        })?;
        outcome?;
        let cycles = 8 * out.len();
        threads::for_each(out.chunks_mut(CHUNK).zip(self.groups.places.chunks(CHUNK)), cycles, |_, (out, places)| {
            out.iter_mut()
                .zip(places)
                .for_each(|(out, &place)| *out = by_place.get(place as usize).copied().unwrap_or(f64::NAN));
        })
    }
}
