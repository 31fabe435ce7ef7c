//! Numbers as Python's `json` writes them, since a saved file's checksum is of that text; and many records'
//! numbers read back at once.

use crate::engine::{raise, run};
use linmod_core::Error;
use linmod_core::runtime::{ensure_memory, threads};
use numpy::PyReadonlyArray2;
use numpy::prelude::*;
use pyo3::prelude::*;
use std::collections::HashMap;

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

/// The length of the JSON number that `text` starts with, and whether it is whole; `None` if there is none.
fn number(text: &[u8]) -> Option<(usize, bool)> {
    let digits = |from: usize| {
        let count = text.get(from..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(from + count)
    };
    let first = usize::from(text[0] == b'-');
    let whole = if text.get(first) == Some(&b'0') { first + 1 } else { digits(first)? };
    let mut end = if text.get(whole) == Some(&b'.') { digits(whole + 1)? } else { whole };
    if matches!(text.get(end), Some(b'e' | b'E')) {
        end = digits(end + 1 + usize::from(matches!(text.get(end + 1), Some(b'+' | b'-'))))?;
    }
    Some((end, end == whole))
}

/// Reads the object that `text` starts with, and returns its length. Its floats and counts go to `numbers`, and the
/// rest to `outline`, with a byte that UTF-8 never has in the place of each.
fn take_apart(text: &str, outline: &mut Vec<u8>, numbers: &mut Vec<f64>) -> Option<usize> {
    let (bytes, mut at, mut depth) = (text.as_bytes(), 0, 0isize);
    loop {
        let mut end = at + 1;
        match *bytes.get(at)? {
            b'{' => depth += 1,
            b'}' => depth -= 1,
            b'"' => {
                while *bytes.get(end)? != b'"' {
                    end += 1 + usize::from(bytes[end] == b'\\');
                }
                end += 1;
            }
            b'-' | b'0'..=b'9' => {
                let (length, whole) = number(&bytes[at..])?;
                end = at + length;
                let value: f64 = text[at..end].parse().ok()?;
                if if whole { bytes[at] != b'-' && length <= 15 } else { value.is_finite() } {
                    numbers.push(value);
                    outline.push(0xFE + u8::from(whole));
                    at = end;
                    continue;
                }
            }
            _ => {}
        }
        outline.extend(&bytes[at..end]);
        at = end;
        if depth <= 0 {
            return (bytes[0] == b'{').then_some(at);
        }
    }
}

/// Where each object of a list ends, which of them have the commonest outline, and those objects' numbers.
fn alike(list: &str) -> Option<(Vec<usize>, Vec<usize>, Vec<f64>)> {
    let (mut ends, mut starts, mut numbers, mut outline) = (vec![], vec![0], vec![], vec![]);
    let mut kinds: HashMap<Vec<u8>, Vec<usize>> = HashMap::new();
    let mut rest = list.strip_prefix('[')?;
    loop {
        outline.clear();
        rest = &rest[take_apart(rest, &mut outline, &mut numbers)?..];
        kinds.entry(outline.clone()).or_default().push(ends.len());
        ends.push(list.len() - rest.len());
        starts.push(numbers.len());
        if rest == "]" {
            break;
        }
        rest = rest.strip_prefix(',')?;
    }
    let chosen = kinds.into_values().max_by_key(|members| (members.len(), members[0]))?;
    let mut kept = 0;
    for &k in &chosen {
        numbers.copy_within(starts[k]..starts[k + 1], kept);
        kept += starts[k + 1] - starts[k];
    }
    numbers.truncate(kept);
    Some((ends, chosen, numbers))
}

#[pyfunction]
pub fn json_alike<'py>(py: Python<'py>, list: &[u8]) -> PyResult<impl IntoPyObject<'py>> {
    ensure_memory(list.len()).map_err(raise)?;
    let found = run(py, || Ok(str::from_utf8(list).ok().and_then(alike)))?;
    Ok(found.map(|(ends, chosen, numbers)| (ends, chosen, numbers.into_pyarray(py))))
}
