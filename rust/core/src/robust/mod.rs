//! Regression that outliers in the response cannot drag far: M-estimates and quantiles.
//!
//! Both need order statistics of the residuals, which no fold can merge, so the rows must be in memory. Both start
//! from least squares, which settles the rank and gives a basis in which the columns are orthonormal.

mod design;
pub mod m_estimate;
pub mod quantile;
mod simplex;
