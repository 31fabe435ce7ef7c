//! Numbers as Python's `json` writes them, since a saved file's checksum is of that text.

use crate::engine::{raise, run};
use linmod_core::Error;
use linmod_core::runtime::{ensure_memory, threads};
use numpy::PyReadonlyArray2;
use numpy::prelude::*;
use pyo3::prelude::*;

/// Ryu has the same digits as `repr`, but keeps 1e-5 in fixed notation, and has no sign or padding in an exponent.
fn push(out: &mut String, value: f64) {
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format_finite(value.abs());
    out.push_str(if value.is_sign_negative() { "-" } else { "" });
    if let Some(digits) = text.strip_prefix("0.0000") {
        out.extend([&digits[..1], if digits.len() > 1 { "." } else { "" }, &digits[1..], "e-05"]);
    } else if let Some((digits, exponent)) = text.split_once('e') {
        let (sign, size) = exponent.strip_prefix('-').map_or(("e+", exponent), |size| ("e-", size));
        out.extend([digits, sign, if size.len() < 2 { "0" } else { "" }, size]);
    } else {
        out.push_str(text);
    }
}

#[pyfunction]
pub fn json_rows(py: Python<'_>, matrix: PyReadonlyArray2<f64>) -> PyResult<Vec<String>> {
    const CHUNK: usize = 256;
    let (values, (rows, width)) = (matrix.as_slice()?, (matrix.shape()[0], matrix.shape()[1]));
    if !(matrix.is_c_contiguous() && values.iter().all(|value| value.is_finite())) {
        return Err(raise(Error::Shape("JSON needs rows of finite numbers")));
    }
    ensure_memory(7 * values.len()).map_err(raise)?;
    let mut texts = vec![String::new(); rows];
    run(py, || {
        threads::for_each(texts.chunks_mut(CHUNK), 150 * values.len(), |chunk, texts| {
            for (row, text) in (chunk * CHUNK..).zip(texts) {
                text.reserve(25 * width);
                for &value in &values[row * width..][..width] {
                    push(text, value);
                    text.push(',');
                }
                text.pop();
            }
        })
    })?;
    Ok(texts)
}
