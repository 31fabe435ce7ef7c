//! Linear and generalised linear mixed models, after Bates, Mächler, Bolker and Walker (2015), "Fitting linear
//! mixed-effects models using lme4", Journal of Statistical Software 67(1).
//!
//! The random effects are `b = T u`, where `u` is standard normal and `T` holds a root of each term's relative
//! covariance `G`. Everything rests on the matrix `A = I + T' Z' W Z T`, which [`system`] factors. [`search`]
//! minimises a criterion over the `G`, from its exact gradient; [`linear`] and [`generalised`] are the criteria.

pub mod generalised;
pub mod linear;
mod quadrature;
pub mod response;
pub mod search;
pub mod system;
