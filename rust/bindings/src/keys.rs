//! Ranks, and the numbering of integers and of text that arrives through Arrow's C stream interface.

use crate::arrays::{Array, column, zeros};
use crate::engine::{raise, run};
use linmod_core::keys::{self, Chunk, Places};
use linmod_core::{Error, Result};
use numpy::prelude::*;
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::ffi::{CStr, c_char, c_int, c_void};

type Numbered<'py> = (Bound<'py, PyArray1<i32>>, Bound<'py, PyArray1<i64>>);

fn numbered(
    py: Python<'_>,
    len: usize,
    number: impl FnOnce(&mut [i32]) -> Result<Vec<i64>> + Send,
) -> PyResult<Numbered<'_>> {
    let codes = zeros(py, [len])?;
    // SAFETY: the array is new, so nothing else refers to its data.
    let out = unsafe { codes.as_slice_mut() }?;
    let rows = run(py, || number(out))?;
    Ok((codes, rows.into_pyarray(py)))
}

#[pyfunction]
pub fn number_integers(values: Array<'_>) -> PyResult<Numbered<'_>> {
    let integers = column(&values)?;
    numbered(values.py(), values.len(), |codes| keys::number_integers(integers, codes))
}

#[pyfunction]
pub fn order_statistics(values: PyReadonlyArray1<f64>, places: Vec<usize>) -> PyResult<Vec<f64>> {
    let own = values.as_slice()?;
    run(values.py(), || keys::order_statistics(own, &places))
}

#[pyfunction]
pub fn inversions(ranks: PyReadonlyArray1<i64>, largest: u32) -> PyResult<u64> {
    let own = ranks.as_slice()?;
    run(ranks.py(), || keys::inversions(own, largest as usize))
}

// The three structures of https://arrow.apache.org/docs/format/CStreamInterface.html.

#[repr(C)]
struct Schema {
    format: *const c_char,
    name_and_metadata: [*const c_char; 2],
    flags_and_child_count: [i64; 2],
    children_and_dictionary: [*mut c_void; 2],
    release: Option<unsafe extern "C" fn(*mut Self)>,
    private_data: *mut c_void,
}

#[repr(C)]
struct ArrowArray {
    length: i64,
    null_count: i64,
    offset: i64,
    buffer_count: i64,
    child_count: i64,
    buffers: *const *const c_void,
    children_and_dictionary: [*mut c_void; 2],
    release: Option<unsafe extern "C" fn(*mut Self)>,
    private_data: *mut c_void,
}

#[repr(C)]
struct Stream {
    get_schema: Option<unsafe extern "C" fn(*mut Self, *mut Schema) -> c_int>,
    get_next: Option<unsafe extern "C" fn(*mut Self, *mut ArrowArray) -> c_int>,
    get_last_error: *const c_void,
    release: *const c_void,
    private_data: *mut c_void,
}

impl Drop for Schema {
    fn drop(&mut self) {
        // SAFETY: its consumer releases a structure, once.
        self.release.inspect(|release| unsafe { release(self) });
    }
}

impl Drop for ArrowArray {
    fn drop(&mut self) {
        // SAFETY: as above.
        self.release.inspect(|release| unsafe { release(self) });
    }
}

const UNREADABLE: Error = Error::Shape("its Arrow stream cannot be read as text");

impl ArrowArray {
    /// # Safety
    /// Buffer `k` must exist, and hold `len` values unless it is null.
    unsafe fn buffer<T>(&self, k: usize, len: usize) -> Result<&[T]> {
        // SAFETY: the caller's.
        let start = unsafe { *self.buffers.add(k) }.cast::<T>();
        match len {
            0 => Ok(&[]),
            _ if start.is_null() || !start.is_aligned() => Err(UNREADABLE),
            // SAFETY: the caller's. Arrow's buffers do not change, and live until the array is released.
            _ => Ok(unsafe { std::slice::from_raw_parts(start, len) }),
        }
    }

    /// # Safety
    /// The array must have rows, and be of this `format`.
    unsafe fn chunk(&self, format: &[u8]) -> Result<Chunk<'_>> {
        let (offset, len, buffers) = (self.offset as usize, self.length as usize, self.buffer_count as usize);
        let end = offset + len;
        // SAFETY: these are the buffers, and their sizes, that Arrow's specification gives each format.
        unsafe {
            let places = match (format, buffers) {
                (b"u", 3) => {
                    let at = self.buffer::<i32>(1, end + 1)?;
                    Places::Offsets(at, self.buffer(2, at[end].max(0) as usize)?)
                }
                (b"U", 3) => {
                    let at = self.buffer::<i64>(1, end + 1)?;
                    Places::LargeOffsets(at, self.buffer(2, at[end].max(0) as usize)?)
                }
                (b"vu", 3..) => {
                    let sizes = self.buffer::<i64>(buffers - 1, buffers - 3)?.iter().zip(2..);
                    let texts = sizes.map(|(&size, k)| self.buffer(k, size as usize));
                    Places::Views(self.buffer(1, 16 * end)?, texts.collect::<Result<_>>()?)
                }
                _ => return Err(UNREADABLE),
            };
            let valid = self.buffer(0, end.div_ceil(8)).ok().filter(|_| self.null_count != 0);
            Ok(Chunk { places, valid, offset, len })
        }
    }
}

/// # Safety
/// `stream` must point to a stream that nothing else is using.
unsafe fn read(stream: *mut Stream) -> Result<(Vec<u8>, Vec<ArrowArray>)> {
    // SAFETY: the caller's. Zeros make a released structure, which the producer then fills in.
    unsafe {
        let live = !(*stream).release.is_null();
        let (get_schema, get_next) = (*stream).get_schema.zip((*stream).get_next).filter(|_| live).ok_or(UNREADABLE)?;
        let (mut schema, mut arrays): (Schema, _) = (std::mem::zeroed(), vec![]);
        if get_schema(stream, &raw mut schema) != 0 {
            return Err(UNREADABLE);
        }
        loop {
            let mut array: ArrowArray = std::mem::zeroed();
            if get_next(stream, &raw mut array) != 0 {
                return Err(UNREADABLE);
            }
            if array.release.is_none() {
                return Ok((CStr::from_ptr(schema.format).to_bytes().to_vec(), arrays));
            }
            arrays.extend((array.length > 0).then_some(array));
        }
    }
}

#[pyfunction]
pub fn number_text<'py>(values: Bound<'py, PyAny>) -> PyResult<Numbered<'py>> {
    let capsule = values.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
    // SAFETY: a capsule of that name holds a stream, and this one is new. It releases the stream itself.
    let (format, arrays) = unsafe { read(stream.as_ptr().cast()) }.map_err(raise)?;
    // SAFETY: the arrays came with that format, and the empty ones were left out.
    let chunks: Result<Vec<_>> = arrays.iter().map(|array| unsafe { array.chunk(&format) }).collect();
    let chunks = chunks.map_err(raise)?;
    numbered(values.py(), chunks.iter().map(|chunk| chunk.len).sum(), |codes| keys::number_text(&chunks, codes))
}
