//! Text in Arrow's three layouts, as keys.
//!
//! Up to 15 bytes are their own signature, with the length in its last byte. Longer text has its first 8 bytes, a
//! hash of them all, and [`LONG`].

use super::hashed::{Keys, MISSING, SEED, Signature, mix};
use std::cmp::Ordering;

const LONG: u64 = 0xff << 56;

/// Where each row's bytes are.
pub enum Places<'a> {
    /// Between consecutive offsets into one buffer.
    Offsets(&'a [i32], &'a [u8]),
    LargeOffsets(&'a [i64], &'a [u8]),
    /// In 16 bytes: the length, then up to 12 bytes of text, or else a prefix, a buffer and an offset.
    Views(&'a [u8], Vec<&'a [u8]>),
}

/// The rows `offset..offset + len` of an Arrow array.
pub struct Chunk<'a> {
    pub places: Places<'a>,
    /// A bit for each row, set unless it is missing; `None` if no row is.
    pub valid: Option<&'a [u8]>,
    pub offset: usize,
    pub len: usize,
}

/// A text's length, and its buffer from its first byte on. A place outside the buffer reads as empty text.
type Located<'a> = (usize, &'a [u8]);

#[inline(always)]
fn within(buffer: &[u8], start: usize, len: usize) -> Located<'_> {
    buffer.get(start..).filter(|rest| len <= rest.len()).map_or((0, &[]), |rest| (len, rest))
}

#[inline(always)]
fn viewed<'a>(views: &'a [u8], buffers: &[&'a [u8]], i: usize) -> Located<'a> {
    let view = views[16 * i..][..16].as_chunks::<4>().0;
    let field = |k: usize| u32::from_ne_bytes(view[k]) as usize;
    match field(0) {
        len @ ..=12 => (len, &views[16 * i + 4..]),
        len => within(buffers.get(field(2)).copied().unwrap_or_default(), field(3), len),
    }
}

impl<'a> Places<'a> {
    #[inline(always)]
    fn locate(&self, i: usize) -> Located<'a> {
        match self {
            Self::Offsets(at, bytes) => within(bytes, at[i] as usize, at[i + 1].wrapping_sub(at[i]) as usize),
            Self::LargeOffsets(at, bytes) => within(bytes, at[i] as usize, at[i + 1].wrapping_sub(at[i]) as usize),
            Self::Views(views, buffers) => viewed(views, buffers, i),
        }
    }
}

#[inline(always)]
fn signature((len, rest): Located) -> Signature {
    const MASKS: [Signature; 16] = {
        let (mut masks, mut len) = ([[0; 2]; 16], 0);
        while len < 16 {
            let mask = (1u128 << (8 * len)) - 1;
            masks[len] = [mask as u64, (mask >> 64) as u64];
            len += 1;
        }
        masks
    };
    match rest.first_chunk::<16>() {
        Some(bytes) if len < 16 => {
            let [a, b] = words(bytes);
            [a & MASKS[len][0], b & MASKS[len][1] | (len as u64) << 56]
        }
        _ => awkward_signature(&rest[..len]),
    }
}

#[inline(always)]
fn words(bytes: &[u8; 16]) -> Signature {
    let whole = u128::from_le_bytes(*bytes);
    [whole as u64, (whole >> 64) as u64]
}

/// That of text which is long, or at the very end of its buffer.
#[inline(never)]
fn awkward_signature(text: &[u8]) -> Signature {
    let (Some(first), Some(last)) = (text.first_chunk(), text.last_chunk()) else {
        let mut padded = [0; 16];
        padded[..text.len()].copy_from_slice(text);
        padded[15] = text.len() as u8;
        return words(&padded);
    };
    let (seed, blocks) = (*SEED, text[..text.len() - 1].as_chunks().0.iter().chain([last]));
    let hash = blocks.map(words).fold(text.len() as u64, |hash, [a, b]| mix(a ^ seed[0], b ^ seed[1] ^ hash));
    [words(first)[0], hash | LONG]
}

pub(super) struct Texts<'a> {
    chunks: &'a [Chunk<'a>],
    /// The row after each chunk's last.
    ends: Vec<usize>,
}

impl<'a> Texts<'a> {
    pub fn new(chunks: &'a [Chunk<'a>]) -> Self {
        let ends = chunks.iter().scan(0, |end, chunk| {
            *end += chunk.len;
            Some(*end)
        });
        Self { chunks, ends: ends.collect() }
    }

    /// A row's chunk, and its place in that chunk's buffers.
    #[inline(always)]
    fn find(&self, row: usize) -> (&Chunk<'a>, usize) {
        let k = self.ends.partition_point(|&end| end <= row);
        (&self.chunks[k], self.chunks[k].offset + self.chunks[k].len + row - self.ends[k])
    }

    fn text(&self, row: u32) -> &[u8] {
        let (chunk, i) = self.find(row as usize);
        let (len, rest) = chunk.places.locate(i);
        &rest[..len]
    }
}

impl Keys for Texts<'_> {
    fn signatures(&self, mut first: usize, mut out: &mut [Signature]) {
        while !out.is_empty() {
            let (chunk, start) = self.find(first);
            let (own, later) = out.split_at_mut(out.len().min(chunk.offset + chunk.len - start));
            (start..).zip(own.iter_mut()).for_each(|(i, out)| *out = signature(chunk.places.locate(i)));
            if let Some(valid) = chunk.valid {
                let missing = (start..).zip(own.iter_mut()).filter(|(i, _)| valid[i / 8] >> (i % 8) & 1 == 0);
                missing.for_each(|(_, out)| *out = MISSING);
            }
            (first, out) = (first + own.len(), later);
        }
    }

    #[inline(always)]
    fn confirm(&self, signature: Signature, [a, b]: [u32; 2]) -> bool {
        signature[1] < LONG || self.text(a) == self.text(b)
    }

    fn compare(&self, (a, row): (Signature, u32), (b, other): (Signature, u32)) -> Ordering {
        a[0].swap_bytes().cmp(&b[0].swap_bytes()).then_with(|| {
            if a[1].max(b[1]) < LONG {
                a[1].swap_bytes().cmp(&b[1].swap_bytes())
            } else {
                self.text(row).cmp(self.text(other))
            }
        })
    }
}
