//! The time check of a clean-up.

use cytarium_core::stretches as kernels;
use numpy::{IntoPyArray, PyArray2, PyArray3, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::arrays::{PyColumns, columns};
use crate::runtime::run;

/// The events of each bin that lie up to each octile: bins by channels by octiles.
#[pyfunction]
pub fn under_octiles<'py>(
    channels: PyColumns<'_>,
    bins: PyReadonlyArray2<'py, usize>,
) -> PyResult<Bound<'py, PyArray3<f32>>> {
    let (py, channels, bins) = (bins.py(), columns(&channels)?, bins.as_array());
    Ok(run(py, |control| {
        kernels::under_octiles(&channels, bins, control)
    })?
    .into_pyarray(py))
}

/// The stretches of each column with the greatest gain, less `cost` for each.
#[pyfunction]
pub fn best_stretches(gains: PyReadonlyArray2<'_, f64>, cost: f64) -> Bound<'_, PyArray2<bool>> {
    let (py, gains) = (gains.py(), gains.as_array());
    py.detach(|| kernels::best_stretches(gains, cost))
        .into_pyarray(py)
}
