//! The map's kernels: searching, projecting and the steps of training.

use cytarium_core::embed::{self, Neighbourhood, Outputs, Weighting};
use cytarium_core::som as kernels;
use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1, PyReadwriteArray2};
use pyo3::prelude::*;

use crate::arrays::{PyColumns, columns, slices};
use crate::runtime::run;

/// A map's codes, ready for searching.
#[pyclass(frozen)]
pub struct Index(kernels::Index);

#[pymethods]
impl Index {
    #[new]
    #[pyo3(signature = (codes, weights, earlier=None))]
    fn new(
        py: Python<'_>,
        codes: PyReadonlyArray2<f32>,
        weights: Vec<f32>,
        earlier: Option<&Self>,
    ) -> PyResult<Self> {
        let codes = codes.as_array();
        let earlier = earlier.map(|index| &index.0);
        run(py, |_| kernels::Index::new(codes, &weights, earlier)).map(Self)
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
pub struct Projector(Py<Index>, embed::Projector);

#[pymethods]
impl Projector {
    /// `blend` is the plane and the reach, for a map of landmarks.
    #[new]
    fn new(
        py: Python<'_>,
        index: Py<Index>,
        positions: PyReadonlyArray2<f32>,
        a: f32,
        blend: Option<(PyReadonlyArray2<f32>, f32)>,
    ) -> PyResult<Self> {
        let (positions, codes) = (positions.as_array(), &index.get().0);
        let blend = blend
            .as_ref()
            .map(|(plane, reach)| (plane.as_array(), *reach));
        let projector = run(py, |control| {
            let blend = blend.map(|(plane, reach)| embed::Blend::new(codes, plane, reach));
            embed::Projector::new(codes, positions, a, blend.transpose()?, control)
        })?;
        Ok(Self(index, projector))
    }

    /// `b` is the decay of the smooth weights, or `None` for the paper's.
    #[pyo3(signature = (cells, *, n, k, b, position, nodes, distances))]
    #[expect(clippy::too_many_arguments, reason = "Python gives them by name")]
    fn embed(
        &self,
        py: Python<'_>,
        cells: PyColumns,
        n: usize,
        k: usize,
        b: Option<f32>,
        mut position: Vec<PyReadwriteArray1<f32>>,
        mut nodes: PyReadwriteArray1<u32>,
        mut distances: PyReadwriteArray1<f32>,
    ) -> PyResult<()> {
        let weighting = b.map_or(Weighting::Paper, |b| Weighting::Smooth { b });
        let out = Outputs {
            position: slices(&mut position)?,
            nodes: nodes.as_slice_mut()?,
            distances: distances.as_slice_mut()?,
        };
        let (cells, neighbourhood) = (columns(&cells)?, Neighbourhood { n, k, weighting });
        run(py, |control| {
            embed::embed(
                &self.0.get().0,
                &self.1,
                neighbourhood,
                &cells,
                out,
                control,
            )
        })
    }
}

#[pyfunction]
pub fn smooth_totals(
    py: Python<'_>,
    mut totals: PyReadwriteArray2<f64>,
    grid: Vec<usize>,
    radius: f64,
) -> PyResult<()> {
    let totals = totals.as_array_mut();
    run(py, |control| {
        kernels::smooth_totals(totals, &grid, radius, control)
    })
}

#[pyfunction]
#[pyo3(signature = (cells, *, nodes, distances, weights, positions, codes))]
pub fn relocate(
    py: Python<'_>,
    cells: PyColumns,
    nodes: PyReadonlyArray1<u32>,
    distances: PyReadonlyArray1<f32>,
    weights: Vec<f32>,
    positions: PyReadonlyArray2<f32>,
    mut codes: PyReadwriteArray2<f32>,
) -> PyResult<()> {
    let (cells, nodes, distances) = (columns(&cells)?, nodes.as_slice()?, distances.as_slice()?);
    let (positions, codes) = (positions.as_array(), codes.as_array_mut());
    run(py, |control| {
        kernels::relocate(
            &cells, nodes, distances, &weights, positions, codes, control,
        )
    })
}
