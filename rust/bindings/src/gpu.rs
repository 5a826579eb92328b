//! What the GPU path needs from Rust: the shaders' text, scaled codes and fast copies.

use std::collections::HashMap;

use cytarium_core::{som, staging};
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1,
};
use pyo3::prelude::*;

use crate::arrays::{PyColumns, columns, slices};
use crate::errors::to_python;
use crate::runtime::run;

/// A map's codes in the units of a search, as the CPU's index has them.
#[pyclass(frozen, get_all)]
pub struct ScaledCodes {
    unit: f32,
    factors: Py<PyArray1<f32>>,
    codes: Py<PyArray2<f32>>,
}

#[pymethods]
impl ScaledCodes {
    #[new]
    fn new(py: Python<'_>, codes: PyReadonlyArray2<f32>, weights: Vec<f32>) -> PyResult<Self> {
        let scaled = som::ScaledCodes::new(codes.as_array(), &weights).map_err(to_python)?;
        Ok(Self {
            unit: scaled.unit,
            factors: scaled.factors.into_pyarray(py).unbind(),
            codes: scaled.codes.into_pyarray(py).unbind(),
        })
    }
}

/// The text of each file in `wgsl/`, by stem.
#[pyfunction]
pub fn shaders() -> HashMap<&'static str, &'static str> {
    HashMap::from([
        ("accumulate", include_str!("../../../wgsl/accumulate.wgsl")),
        ("project", include_str!("../../../wgsl/project.wgsl")),
        ("search", include_str!("../../../wgsl/search.wgsl")),
    ])
}

#[pyfunction]
pub fn stage(
    py: Python<'_>,
    cells: PyColumns,
    mut tiles: PyReadwriteArray1<f32>,
    at: usize,
) -> PyResult<()> {
    let (cells, tiles) = (columns(&cells)?, tiles.as_slice_mut()?);
    run(py, |_| staging::stage(&cells, tiles, at))
}

#[pyfunction]
pub fn unstage(
    py: Python<'_>,
    words: PyReadonlyArray1<u32>,
    mut rows: Vec<PyReadwriteArray1<u32>>,
) -> PyResult<()> {
    let words = words.as_slice()?;
    let rows = slices(&mut rows)?;
    run(py, |_| staging::unstage(words, rows))
}
