//! Gamma-function differences for count likelihoods.

pub use libm::lgamma;

/// psi(x + y) - psi(x) and psi'(x + y) - psi'(x), without the cancellation of the plain differences.
pub fn polygamma_differences(mut x: f64, y: f64) -> [f64; 2] {
    let (mut first, mut second) = (0.0, 0.0);
    while x < 16.0 {
        let gap = y / (x * (x + y));
        first += gap;
        second -= gap * (1.0 / x + 1.0 / (x + y));
        x += 1.0;
    }
    // The asymptotic series in Bernoulli numbers, past the terms whose differences are written out.
    let tails = |z: f64| {
        const BERNOULLI: [f64; 5] = [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0];
        let (mut power, mut sums) = (1.0, [0.0; 2]);
        for (b, order) in BERNOULLI.iter().zip([2.0, 4.0, 6.0, 8.0, 10.0]) {
            power /= z * z;
            sums = [sums[0] - b * power / order, sums[1] + b * power / z];
        }
        sums
    };
    let (near, far, gap) = (tails(x), tails(x + y), y / (x * (x + y)));
    [
        first + (y / x).ln_1p() + gap / 2.0 + (far[0] - near[0]),
        second - gap * (1.0 + 0.5 / x + 0.5 / (x + y)) + (far[1] - near[1]),
    ]
}

/// A function of a count, with its values at the small counts, which make up most data, remembered.
pub struct Tabulated<T, F> {
    known: [Option<T>; 128],
    function: F,
}

impl<T: Copy, F: Fn(f64) -> T> Tabulated<T, F> {
    pub fn new(function: F) -> Self {
        Self { known: [None; 128], function }
    }

    #[inline]
    pub fn at(&mut self, count: f64) -> T {
        let whole = count as u8;
        match self.known.get_mut(usize::from(whole)) {
            Some(slot) if f64::from(whole) == count => *slot.get_or_insert_with(|| (self.function)(count)),
            _ => (self.function)(count),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polygamma_differences_match_their_finite_sums() {
        for (x, y) in [(0.01, 3), (2.5, 40), (17.0, 1), (1e7, 12), (3.0, 0)] {
            let sum = |power: i32| (0..y).map(|k| (x + f64::from(k)).powi(-power)).sum::<f64>();
            let [first, second] = polygamma_differences(x, f64::from(y));
            assert!((first - sum(1)).abs() <= 1e-14 * sum(1) && (second + sum(2)).abs() <= 1e-13 * sum(2));
        }
    }
}
