//! Loops that write wherever their rows say.

/// Calls `write(i, place(i))` for each row. Eight places are found before any is written to, so the writes overlap.
#[inline(always)]
pub fn scatter(len: usize, place: impl Fn(usize) -> usize, mut write: impl FnMut(usize, usize)) {
    for first in (0..len / 8).map(|block| 8 * block) {
        let places: [usize; 8] = std::array::from_fn(|k| place(first + k));
        for (k, place) in places.into_iter().enumerate() {
            write(first + k, place);
        }
    }
    for i in len - len % 8..len {
        write(i, place(i));
    }
}
