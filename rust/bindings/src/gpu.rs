//! What the GPU path needs from Rust: the shaders' text, and fast copies.

use std::collections::HashMap;

use cytarium_core::staging;
use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

use crate::arrays::{PyColumns, columns};
use crate::runtime::run;

#[pymodule]
pub mod gpu {
    #[pymodule_export]
    use super::{shaders, stage, unstage};

    #[pymodule_export]
    const TILE: usize = super::staging::TILE;
}

/// The text of each file in `wgsl/`, by stem.
#[pyfunction]
fn shaders() -> HashMap<&'static str, &'static str> {
    HashMap::from([
        ("accumulate", include_str!("../../../wgsl/accumulate.wgsl")),
        ("project", include_str!("../../../wgsl/project.wgsl")),
        ("search", include_str!("../../../wgsl/search.wgsl")),
    ])
}

#[pyfunction]
fn stage(
    py: Python<'_>,
    cells: PyColumns,
    mut tiles: PyReadwriteArray1<f32>,
    at: usize,
) -> PyResult<()> {
    let (cells, tiles) = (columns(&cells)?, tiles.as_slice_mut()?);
    run(py, |_| staging::stage(&cells, tiles, at))
}

#[pyfunction]
fn unstage(
    py: Python<'_>,
    words: PyReadonlyArray1<u32>,
    mut rows: Vec<PyReadwriteArray1<u32>>,
) -> PyResult<()> {
    let words = words.as_slice()?;
    let rows = (rows.iter_mut().map(|row| row.as_slice_mut())).collect::<Result<_, _>>()?;
    run(py, |_| staging::unstage(words, rows))
}
