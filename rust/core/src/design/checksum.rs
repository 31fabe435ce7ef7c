//! A checksum of a column's values and their places, by which a fit notices that borrowed data was edited.

use crate::kernels::panel::TILE;

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

const fn scrambled(value: u64) -> u64 {
    let value = (value ^ (value >> 31)).wrapping_mul(GOLDEN);
    (value ^ (value >> 29)).wrapping_mul(GOLDEN) ^ (value >> 32)
}

/// One for each row of a tile.
pub(super) static KEYS: [u64; TILE] = {
    let (mut keys, mut row) = ([0; TILE], 0);
    while row < TILE {
        keys[row] = scrambled(GOLDEN.wrapping_mul(row as u64 + 1));
        row += 1;
    }
    keys
};

/// That of one tile of one column. It is made of plain sums, so any loop that adds to it vectorises.
#[derive(Clone, Copy, Default)]
pub(super) struct Checksum {
    sum: u64,
    /// Its first bit is set by an exponent that has all its bits set.
    carries: u64,
}

impl Checksum {
    #[inline(always)]
    pub fn add(&mut self, value: f64, key: u64) {
        let (bits, keyed) = (value.to_bits(), value.to_bits() ^ key);
        self.sum = self.sum.wrapping_add((keyed & 0xffff_ffff) * (keyed >> 32)).wrapping_add(bits);
        self.carries |= (bits & f64::INFINITY.to_bits()) + (1 << 52);
    }

    /// That of each `value(i, out[i])`, which it converts into `out[i]`.
    #[inline(always)]
    pub fn converting(out: &mut [f64], value: impl Fn(usize, f64) -> f64, convert: impl Fn(f64) -> f64) -> Self {
        let mut checksum = Self::default();
        for (i, (out, &key)) in out.iter_mut().zip(&KEYS).enumerate() {
            let value = value(i, *out);
            checksum.add(value, key);
            *out = convert(value);
        }
        checksum
    }

    /// The tile's share of the whole sum, and whether all its values are finite. `place` counts the values before it.
    pub fn finish(self, place: usize) -> (u64, bool) {
        (scrambled(self.sum ^ scrambled(place as u64)), self.carries >> 63 == 0)
    }
}
