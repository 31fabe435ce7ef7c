//! Numbering by a hash table for each thread. The values are sorted at the end, so neither the number of threads
//! nor the table's random seed shows in the result.

use crate::Result;
use crate::kernels::panel::TILE;
use crate::runtime::simd::prefetch;
use crate::runtime::{ensure_memory, room_for, threads};
use std::cmp::Ordering;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

/// Equal values have equal signatures.
pub(super) type Signature = [u64; 2];
/// That of a missing value.
pub(super) const MISSING: Signature = [0, 0xfe << 56];

pub(super) static SEED: LazyLock<Signature> = LazyLock::new(|| [0, 1].map(|k| RandomState::new().hash_one(k)));

pub(super) trait Keys: Sync {
    /// Those of up to a tile of rows.
    fn signatures(&self, first: usize, out: &mut [Signature]);

    /// Whether two rows that have this signature have one value.
    fn confirm(&self, _: Signature, _rows: [u32; 2]) -> bool {
        true
    }

    /// The order of two rows, each beside its signature.
    fn compare(&self, a: (Signature, u32), b: (Signature, u32)) -> Ordering;
}

/// The two halves of a 128-bit product, folded together.
#[inline(always)]
pub(super) fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    (product >> 64) as u64 ^ product as u64
}

#[derive(Clone, Copy)]
struct Slot {
    signature: Signature,
    row: u32,
    /// How many values were seen before this one; -1 in an empty slot.
    number: i32,
}

/// Open addressing, with a power of two of slots.
struct Seen {
    slots: Vec<Slot>,
    len: usize,
    seed: Signature,
}

impl Seen {
    fn new() -> Self {
        Self { slots: vec![], len: 0, seed: *SEED }
    }

    #[inline(always)]
    fn home(&self, [a, b]: Signature) -> usize {
        let hash = mix(a ^ self.seed[0], b ^ self.seed[1]).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (hash >> (self.slots.len().leading_zeros() + 1 + 64 - usize::BITS)) as usize
    }

    fn values(&self) -> impl Iterator<Item = Slot> {
        self.slots.iter().copied().filter(|slot| slot.number >= 0)
    }

    /// Makes room for a tile of new values. A table that stays in cache is kept emptier, to spare collisions.
    fn reserve(&mut self) -> Result<()> {
        let needed = (2 * (self.len + TILE)).max((16 * self.len).min(1 << 13));
        if needed > self.slots.len() {
            let size = needed.next_power_of_two();
            ensure_memory(3 * size)?;
            let mut larger = Self { slots: room_for(size), ..*self };
            larger.slots.resize(size, Slot { signature: MISSING, row: 0, number: -1 });
            for slot in self.values() {
                let mut place = larger.home(slot.signature);
                while larger.slots[place].number >= 0 {
                    place = (place + 1) & (size - 1);
                }
                larger.slots[place] = slot;
            }
            *self = larger;
        }
        Ok(())
    }

    /// Writes the numbers of up to a tile of values, the `i`th of which is in `row(i)`.
    fn look_up(
        &mut self,
        keys: &impl Keys,
        signatures: &[Signature],
        row: impl Fn(usize) -> u32,
        out: &mut [i32],
    ) -> Result<()> {
        self.reserve()?;
        let mut homes = [0; TILE];
        homes.iter_mut().zip(signatures).for_each(|(home, &signature)| *home = self.home(signature));
        let slots = &mut self.slots[..];
        if slots.len() > 1 << 13 {
            homes.iter().for_each(|&home| prefetch(slots.as_ptr().wrapping_add(home).addr() + 8));
        }
        for (i, ((out, &signature), &home)) in out.iter_mut().zip(signatures).zip(&homes).enumerate() {
            let (mut place, mask) = (home, slots.len() - 1);
            *out = loop {
                let slot = &mut slots[place];
                if slot.number < 0 {
                    *slot = Slot { signature, row: row(i), number: self.len as i32 };
                    self.len += 1;
                    break slot.number;
                }
                if slot.signature == signature && keys.confirm(signature, [slot.row, row(i)]) {
                    break slot.number;
                }
                place = (place + 1) & mask;
            };
        }
        Ok(())
    }
}

/// Returns what `describe` makes of each value's signature and of a row that holds it.
pub(super) fn number(keys: &impl Keys, codes: &mut [i32], describe: fn(Signature, u32) -> i64) -> Result<Vec<i64>> {
    let n = codes.len();
    let size = n.div_ceil(threads::count()).max(super::CHUNK);
    let mut parts: Vec<Result<Seen>> = codes.chunks(size).map(|_| Ok(Seen::new())).collect();
    threads::for_each(codes.chunks_mut(size).zip(&mut parts), 20 * n, |part, (codes, out)| {
        let (mut seen, mut signatures) = (Seen::new(), [MISSING; TILE]);
        let done = codes.chunks_mut(TILE).zip((part * size..).step_by(TILE)).try_for_each(|(codes, first)| {
            threads::poll_if_long(if first % super::CHUNK < TILE { 20 * n } else { 0 })?;
            let signatures = &mut signatures[..codes.len()];
            keys.signatures(first, signatures);
            seen.look_up(keys, signatures, |i| (first + i) as u32, codes)
        });
        *out = done.map(|()| seen);
    })?;
    let mut parts = parts.into_iter();
    let mut all = parts.next().unwrap_or_else(|| Ok(Seen::new()))?;
    // For each part, the number among all the values of each of its own.
    let mut places = vec![Vec::from_iter(0..all.len as i32)];
    for part in parts {
        let values: Vec<_> = part?.values().collect();
        let (mut own, mut found) = (vec![0; values.len()], [0; TILE]);
        for values in values.chunks(TILE) {
            let signatures: Vec<_> = values.iter().map(|slot| slot.signature).collect();
            all.look_up(keys, &signatures, |i| values[i].row, &mut found)?;
            values.iter().zip(found).for_each(|(slot, number)| own[slot.number as usize] = number);
        }
        places.push(own);
    }
    ensure_memory(5 * all.len)?;
    let mut sorted: Vec<_> = all.values().filter(|slot| slot.signature != MISSING).collect();
    sorted.sort_unstable_by(|a, b| keys.compare((a.signature, a.row), (b.signature, b.row)));
    let mut ranks = vec![-1; all.len];
    sorted.iter().enumerate().for_each(|(rank, slot)| ranks[slot.number as usize] = rank as i32);
    threads::for_each(codes.chunks_mut(size).zip(places), 2 * n, |_, (codes, mut places)| {
        super::renumber(&mut places, &ranks);
        super::renumber(codes, &places);
    })?;
    Ok(sorted.iter().map(|slot| describe(slot.signature, slot.row)).collect())
}
