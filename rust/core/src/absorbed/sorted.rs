//! A copy of some rows in the order of the first factor, for a fit that reads them many times.

use super::keys::Keys;
use super::system::System;
use crate::Result;
use crate::design::{Column, Rows, Table};
use crate::kernels::panel::TILE;
use crate::runtime::{ensure_memory, threads, zeros};

pub(super) struct Sorted {
    /// Where each row went.
    pub slots: Vec<u32>,
    /// The table's columns, and then those of the keys.
    columns: Vec<Values>,
}

enum Values {
    Numbers(Vec<f64>),
    Codes(Vec<u32>),
}

impl Sorted {
    pub fn new(rows: Rows, keys: Keys, system: &System) -> Result<Self> {
        let (n, tables) = (rows.count(), [rows.table, keys.table]);
        let is_code = |table: &Table, k: usize| (table.numerics.len()..).take(table.codes.len()).any(|code| code == k);
        let all: Vec<_> =
            tables.iter().flat_map(|&own| own.columns().enumerate().map(move |(k, c)| (c, is_code(own, k)))).collect();
        ensure_memory(n * (all.len() + 1))?;
        let mut slots = Vec::with_capacity(n);
        System::for_slots(&system.starts, keys, rows, |_, own| slots.extend(own));
        fn moved<T: Copy + Default>(rows: Rows, slots: &[u32], read: impl Fn(crate::design::Span, &mut [T])) -> Vec<T> {
            let (mut sorted, mut values) = (zeros(slots.len()), [T::default(); TILE]);
            for (tile, slots) in slots.chunks(TILE).enumerate() {
                read(rows.tile(tile).0, &mut values[..slots.len()]);
                slots.iter().zip(&values).for_each(|(&slot, &value)| sorted[slot as usize] = value);
            }
            sorted
        }
        let copy = |k: usize| match all[k] {
            (column, true) => {
                Ok(Values::Codes(moved(rows, &slots, |span, out| column.read_codes(span, i32::MAX as u32, out))))
            }
            (column, false) => Ok(Values::Numbers(moved(rows, &slots, |span, out| column.read(span, out)))),
        };
        let mut columns = vec![];
        threads::fold(all.len(), 10 * n * all.len(), copy, |column| columns.push(column))?;
        Ok(Self { slots, columns })
    }

    /// The copies of the two tables that this was made from.
    pub fn tables(&self, originals: [&Table; 2]) -> [Table<'_>; 2] {
        let mut columns = self.columns.iter();
        originals.map(|table| {
            table.with_columns(self.slots.len(), |original| match columns.next() {
                Some(Values::Numbers(values)) => Column::floats(values).with_precision_of(original),
                Some(Values::Codes(codes)) => Column::codes(codes),
                None => Column::floats(&[]),
            })
        })
    }
}
