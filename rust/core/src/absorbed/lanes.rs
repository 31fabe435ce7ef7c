//! Four columns side by side, so that one look-up of a level serves them all.

use crate::runtime::room_for;
use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};

pub const WIDTH: usize = 4;

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub struct Lanes(pub [f64; WIDTH]);

impl Lanes {
    pub const ZERO: Self = Self([0.0; WIDTH]);

    #[inline(always)]
    pub fn from_fn(value: impl FnMut(usize) -> f64) -> Self {
        Self(std::array::from_fn(value))
    }

    pub fn zeros(len: usize) -> Vec<Self> {
        let mut values = room_for(len);
        values.resize(len, Self::ZERO);
        values
    }

    #[inline(always)]
    pub fn dot(a: &[Self], b: &[Self]) -> Self {
        a.iter().zip(b).fold(Self::ZERO, |sum, (&a, &b)| sum + a * b)
    }

    #[inline(always)]
    pub fn add_all(total: &mut [Self], more: &[Self]) {
        total.iter_mut().zip(more).for_each(|(total, &more)| *total += more);
    }
}

macro_rules! by_lane {
    ($($name:ident $method:ident),*) => {$(
        impl $name for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::from_fn(|k| self.0[k].$method(other.0[k]))
            }
        }
    )*};
}
by_lane!(Add add, Sub sub, Mul mul);

impl Mul<f64> for Lanes {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f64) -> Self {
        self * Self([factor; WIDTH])
    }
}

impl AddAssign for Lanes {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Lanes {
    #[inline(always)]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// A matrix with a row for each effect, in blocks of [`WIDTH`] columns.
pub struct Effects {
    pub(super) blocks: Vec<Vec<Lanes>>,
}

impl Effects {
    pub fn zeros(len: usize, columns: usize) -> Self {
        Self { blocks: (0..columns.div_ceil(WIDTH)).map(|_| Lanes::zeros(len)).collect() }
    }

    pub fn column(&self, j: usize) -> impl ExactSizeIterator<Item = f64> {
        self.blocks[j / WIDTH].iter().map(move |lanes| lanes.0[j % WIDTH])
    }

    pub fn set_column(&mut self, j: usize, values: impl IntoIterator<Item = f64>) {
        self.blocks[j / WIDTH].iter_mut().zip(values).for_each(|(lanes, value)| lanes.0[j % WIDTH] = value);
    }

    /// This matrix times a vector.
    pub fn times(&self, coef: &[f64]) -> Vec<f64> {
        let mut out = crate::runtime::zeros(self.blocks.first().map_or(0, Vec::len));
        for (block, coef) in self.blocks.iter().zip(coef.chunks(WIDTH)).filter(|(_, c)| c.iter().any(|&c| c != 0.0)) {
            let coef = Lanes::from_fn(|k| coef.get(k).copied().unwrap_or(0.0));
            for (out, &lanes) in out.iter_mut().zip(block) {
                let [a, b, c, d] = (lanes * coef).0;
                *out += (a + b) + (c + d);
            }
        }
        out
    }
}
