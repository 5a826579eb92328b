//! Borrowing NumPy arrays for the kernels.

use cytarium_core::Columns;
use numpy::{Element, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

use crate::errors::to_python;

/// One float32 array per marker, as `Cells.batches` yields them.
pub type PyColumns<'py> = Vec<PyReadonlyArray1<'py, f32>>;

pub fn columns<'a>(arrays: &'a PyColumns<'_>) -> PyResult<Columns<'a>> {
    Columns::new(arrays.iter().map(|array| array.as_array()).collect()).map_err(to_python)
}

/// Borrows contiguous arrays to fill.
pub fn slices<'a, T: Element>(
    arrays: &'a mut [PyReadwriteArray1<'_, T>],
) -> PyResult<Vec<&'a mut [T]>> {
    arrays
        .iter_mut()
        .map(|out| Ok(out.as_slice_mut()?))
        .collect()
}
