//! Why a computation could not finish.

use std::fmt;

#[derive(Debug, Clone, PartialEq)]
pub enum Error {
    /// The caller's description of the data contradicts itself.
    Shape(&'static str),
    NoRows,
    /// The response in this row is outside the family's range.
    Response {
        row: usize,
    },
    NoFeasibleStart,
    InvalidStart,
    Overflow,
    /// This column's coefficient or standard error is too large or too small for float64.
    Range {
        column: usize,
    },
    /// The likelihood or its information would be too large or too small for float64.
    ResponseRange,
    /// With a variable's origin moved, other columns would be left out. The fit is made again without that.
    OriginMatters,
    /// The random effects leave so little of the response that rounding hides it.
    Swamped,
    /// The random effects have no conditional modes at which every mean is in range.
    NoModes,
    /// The absorbed effects could not be solved for to the accuracy that is promised.
    Inaccurate,
    Memory {
        bytes: usize,
    },
    /// The host asked to stop, or its callback failed; it holds the reason.
    Interrupted,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// The message of [`Self::Range`], for a host that knows the column's name.
    pub fn out_of_range(name: &str) -> String {
        format!(
            "the coefficient of {name} or its standard error is too large or too small for float64; \
             rescale that term or the response"
        )
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shape(what) => f.write_str(what),
            Self::NoRows => f.write_str("there are no usable rows"),
            Self::Response { row } => write!(f, "the response in row {row} is outside the family's range"),
            Self::NoFeasibleStart => f.write_str(
                "no coefficients were found that give every row a valid mean under this link; \
                 try another link, add an intercept, or give start=",
            ),
            Self::InvalidStart => f.write_str("start= gives some row a mean outside the family's range"),
            Self::Overflow => {
                f.write_str("the values or weights are too large or too small for float64 arithmetic; rescale them")
            }
            Self::Range { column } => f.write_str(&Self::out_of_range(&format!("column {}", column + 1))),
            Self::ResponseRange => f.write_str(
                "the response or its weights are too large or too small for float64 under this family and link; \
                 rescale them",
            ),
            Self::OriginMatters => f.write_str("the choice of aliased columns depends on a variable's origin"),
            Self::Swamped => f.write_str(
                "the groups and the fixed effects predict the response exactly, or to within a millionth of its \
                 spread, so no residual variance can be estimated; fit the groups' means with lm instead",
            ),
            Self::NoModes => f.write_str(
                "under this link the groups' effects take some fitted mean to the edge of its range; \
                 use the logit link for a binomial response, and the log link for any other",
            ),
            Self::Inaccurate => f.write_str(
                "the absorbed effects could not be found accurately, as the factors' levels are barely connected or \
                 the weights are too unequal; absorb fewer factors or slopes",
            ),
            Self::Memory { bytes } => {
                let size = (*bytes as f64 / 1e9).max(0.1);
                write!(f, "this model needs about {size:.1} GB of memory, more than is available")
            }
            Self::Interrupted => f.write_str("interrupted"),
        }
    }
}

impl std::error::Error for Error {}
