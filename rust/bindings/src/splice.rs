//! Joining Parquet files.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::runtime::run;

/// Makes one Parquet file of those of these `sizes` that lie end to end in `path`.
#[pyfunction]
pub fn splice_parquet(py: Python<'_>, path: PathBuf, sizes: Vec<u64>) -> PyResult<()> {
    Ok(run(py, |control| {
        Ok(cytarium_core::splice::splice_parquet(
            &path, &sizes, control,
        ))
    })??)
}
