//! The map's kernels: searching, projecting and the steps of training.

use cytarium_core::embed::{self, Outputs, Settings, Weighting};
use cytarium_core::{simd, som as kernels};
use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1, PyReadwriteArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::{PyColumns, columns};
use crate::runtime::run;

#[pymodule]
pub mod som {
    #[pymodule_export]
    use super::{Index, Layout, relocate, simd_levels, smooth};
}

/// The instruction sets that this machine runs, the best first.
#[pyfunction]
fn simd_levels() -> Vec<&'static str> {
    simd::levels().into_iter().map(|(name, _)| name).collect()
}

/// A map's codes, ready for searching with one instruction set.
#[pyclass(frozen)]
struct Index(kernels::Index);

#[pymethods]
impl Index {
    #[new]
    #[pyo3(signature = (codes, weights, level, earlier=None))]
    fn new(
        py: Python<'_>,
        codes: PyReadonlyArray2<f32>,
        weights: Vec<f32>,
        level: &str,
        earlier: Option<&Self>,
    ) -> PyResult<Self> {
        let (_, level) = (simd::levels().into_iter().find(|(name, _)| *name == level))
            .ok_or_else(|| PyValueError::new_err(format!("this machine cannot run {level}")))?;
        let codes = codes.as_array();
        let earlier = earlier.map(|index| &index.0);
        run(py, |_| kernels::Index::new(codes, &weights, level, earlier)).map(Self)
    }

    fn assign(
        &self,
        py: Python<'_>,
        cells: PyColumns,
        mut nodes: PyReadwriteArray1<u32>,
        mut distances: PyReadwriteArray1<f32>,
    ) -> PyResult<()> {
        let (cells, nodes, distances) = (
            columns(&cells)?,
            nodes.as_slice_mut()?,
            distances.as_slice_mut()?,
        );
        run(py, |control| {
            kernels::assign(&self.0, &cells, nodes, distances, control)
        })
    }

    fn k_nearest(
        &self,
        py: Python<'_>,
        cells: PyColumns,
        mut nodes: PyReadwriteArray2<u32>,
        mut distances: PyReadwriteArray2<f32>,
    ) -> PyResult<()> {
        let k = nodes.as_array().ncols();
        let (cells, nodes, distances) = (
            columns(&cells)?,
            nodes.as_slice_mut()?,
            distances.as_slice_mut()?,
        );
        run(py, |control| {
            kernels::k_nearest(&self.0, &cells, k, nodes, distances, control)
        })
    }

    /// Assigns `cells`, and adds them to `totals`.
    fn accumulate(
        &self,
        py: Python<'_>,
        cells: PyColumns,
        limits: PyReadonlyArray2<f32>,
        mut totals: PyReadwriteArray2<f64>,
    ) -> PyResult<()> {
        let (cells, limits, totals) = (
            columns(&cells)?,
            limits.as_slice()?.as_chunks().0,
            totals.as_array_mut(),
        );
        run(py, |control| {
            let (mut nodes, mut distances) = (vec![0; cells.cells()], vec![0.0; cells.cells()]);
            kernels::assign(&self.0, &cells, &mut nodes, &mut distances, control)?;
            kernels::accumulate(&cells, &nodes, limits, totals)
        })
    }
}

/// An [`Index`] with its nodes' positions, ready for projecting.
#[pyclass(frozen)]
struct Layout(Py<Index>, embed::Layout);

#[pymethods]
impl Layout {
    #[new]
    fn new(
        py: Python<'_>,
        index: Py<Index>,
        positions: PyReadonlyArray2<f32>,
        a: f32,
    ) -> PyResult<Self> {
        let (positions, codes) = (positions.as_array(), &index.get().0);
        let layout = run(py, |_| embed::Layout::new(codes, positions, a))?;
        Ok(Self(index, layout))
    }

    /// The settings are n, k, and the `b` of smooth weights or `None` for the paper's.
    fn embed(
        &self,
        py: Python<'_>,
        cells: PyColumns,
        settings: (usize, usize, Option<f32>),
        mut position: Vec<PyReadwriteArray1<f32>>,
        mut nodes: PyReadwriteArray1<u32>,
        mut distances: PyReadwriteArray1<f32>,
    ) -> PyResult<()> {
        let (n, k, b) = settings;
        let weighting = b.map_or(Weighting::Paper, |b| Weighting::Smooth { b });
        let out = Outputs {
            position: position
                .iter_mut()
                .map(|axis| axis.as_slice_mut())
                .collect::<Result<_, _>>()?,
            nodes: nodes.as_slice_mut()?,
            distances: distances.as_slice_mut()?,
        };
        let (cells, settings) = (columns(&cells)?, Settings { n, k, weighting });
        run(py, |control| {
            embed::embed(&self.0.get().0, &self.1, settings, &cells, out, control)
        })
    }
}

#[pyfunction]
fn smooth(
    py: Python<'_>,
    mut totals: PyReadwriteArray2<f64>,
    grid: Vec<usize>,
    radius: f64,
) -> PyResult<()> {
    let totals = totals.as_array_mut();
    run(py, |control| {
        kernels::smooth(totals, &grid, radius, control)
    })
}

#[pyfunction]
fn relocate(
    py: Python<'_>,
    cells: PyColumns,
    fit: (PyReadonlyArray1<u32>, PyReadonlyArray1<f32>),
    weights: Vec<f32>,
    positions: PyReadonlyArray2<f32>,

    mut codes: PyReadwriteArray2<f32>,
) -> PyResult<()> {
    let (cells, fit) = (columns(&cells)?, (fit.0.as_slice()?, fit.1.as_slice()?));
    let (positions, codes) = (positions.as_array(), codes.as_array_mut());
    run(py, |control| {
        kernels::relocate(&cells, fit, &weights, positions, codes, control)
    })
}
