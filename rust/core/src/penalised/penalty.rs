//! The standardised columns that a fit works on, and the penalty on their coefficients.

use super::Settings;

/// The rows are read as `(x - centre) * scale`, the same for every fold.
pub(super) struct Units {
    pub centre: Vec<f64>,
    pub scale: Vec<f64>,
}

/// One fit's columns are `(read - mean) * inverse`, which have a mean square of one in the rows that it is fitted to.
pub(super) struct Standard {
    pub mean: Vec<f64>,
    /// Zero for a column that can add nothing, whose coefficient stays zero.
    pub inverse: Vec<f64>,
    /// What a standardised coefficient is multiplied by before it is penalised.
    pub weight: Vec<f64>,
}

impl Standard {
    /// From the mean of each column as it is read, and of its square.
    pub fn new(moments: impl Iterator<Item = [f64; 2]>, units: &Units, settings: &Settings) -> Self {
        let mut this = Self { mean: vec![0.0], inverse: vec![f64::from(settings.intercept)], weight: vec![0.0] };
        for (j, [first, second]) in moments.enumerate().skip(1) {
            let (shift, variance) = (units.centre[j] * units.scale[j], second - first * first);
            let level = if (first + shift).abs() > 1e-13 * shift.abs() { first + shift } else { 0.0 };
            // Less than this is the rounding of the sums, or of the data.
            let varies = variance > 1e-13 * second && variance.sqrt() > 16.0 * f64::EPSILON * level.abs();
            let sd = if varies { variance.sqrt() } else { 0.0 };
            let (mean, size) = if settings.intercept { (first, sd) } else { (-shift, sd.hypot(level)) };
            let inverse = if size > 0.0 { 1.0 / size } else { 0.0 };
            this.mean.push(mean);
            this.inverse.push(inverse);
            this.weight.push(inverse * if settings.standardize { sd } else { units.scale[j] });
        }
        this
    }

    pub fn width(&self) -> usize {
        self.mean.len()
    }

    /// One linear predictor's coefficients, for the columns as they are read.
    pub fn as_read(&self, b: &[f64]) -> Vec<f64> {
        let mut read: Vec<_> = b.iter().zip(&self.inverse).map(|(b, inverse)| b * inverse).collect();
        read[0] -= super::cholesky::dot(&read, &self.mean);
        read
    }

    /// Turns products with the columns as they are read into products with the standardised ones.
    pub fn standardise(&self, products: &mut [f64], factor: f64) {
        let ones = products[0];
        for ((product, mean), inverse) in products.iter_mut().zip(&self.mean).zip(&self.inverse) {
            *product = (*product - mean * ones) * (inverse * factor);
        }
    }
}

/// The sum of `l1 |b| + l2 b^2 / 2`.
#[derive(Default)]
pub(super) struct Penalty {
    pub l1: Vec<f64>,
    pub l2: Vec<f64>,
}

impl Penalty {
    /// An infinite lambda holds every penalised coefficient at zero.
    pub fn new(lambda: f64, standard: &Standard, settings: &Settings, predictors: usize) -> Self {
        let (lasso, ridge) = (lambda * settings.l1_ratio, lambda * (1.0 - settings.l1_ratio));
        let each = standard.weight.iter().zip(&settings.factors);
        let (l1, l2): (Vec<_>, Vec<_>) = if lambda.is_finite() {
            let l2 = each.clone().map(|(w, f)| (ridge * (f * w) * w).min(1e300)).collect();
            (each.map(|(w, f)| lasso * (f * w)).collect(), l2)
        } else {
            each.map(|(w, f)| (if f * w > 0.0 { lambda } else { 0.0 }, 0.0)).unzip()
        };
        if predictors == 1 { Self { l1, l2 } } else { Self { l1: l1.repeat(predictors), l2: l2.repeat(predictors) } }
    }

    pub fn of(&self, columns: &[usize]) -> Self {
        let [l1, l2] = [&self.l1, &self.l2].map(|all| columns.iter().map(|&j| all[j]).collect());
        Self { l1, l2 }
    }

    pub fn value(&self, b: &[f64]) -> f64 {
        let used = b.iter().enumerate().filter(|(_, b)| **b != 0.0);
        used.map(|(j, b)| self.l1[j] * b.abs() + 0.5 * self.l2[j] * b * b).sum()
    }

    /// The objective's least subgradient by each coefficient, given the loss's gradient. All are zero at the optimum.
    pub fn slopes<'a>(&'a self, b: &'a [f64], gradient: &'a [f64]) -> impl Iterator<Item = f64> + 'a {
        b.iter().zip(gradient).zip(self.l1.iter().zip(&self.l2)).map(|((&b, &g), (&l1, &l2))| {
            let excess = g.abs() - l1;
            let at_zero = if excess > 0.0 { excess.copysign(g) } else { 0.0 };
            if b == 0.0 { at_zero } else { g + l1.copysign(b) + l2 * b }
        })
    }

    /// How far the optimality conditions are from being met.
    pub fn violation(&self, b: &[f64], gradient: &[f64]) -> f64 {
        self.slopes(b, gradient).fold(0.0, |most, slope| if slope.abs() > most { slope.abs() } else { most })
    }
}
