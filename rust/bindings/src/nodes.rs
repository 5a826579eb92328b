//! Clusters, layouts and the surface of a trained map.

use cytarium_core::nodes::{self as kernels, Edge};
use numpy::ndarray::Array2;
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1,
    PyReadwriteArray2,
};
use pyo3::prelude::*;

use crate::arrays::{PyColumns, columns};
use crate::runtime::{run, run_reporting};

/// From pairs of nodes (edges x 2), and a weight for each pair.
fn edges(pairs: &PyReadonlyArray2<u32>, weights: &PyReadonlyArray1<f64>) -> PyResult<Vec<Edge>> {
    let edges = pairs
        .as_slice()?
        .as_chunks()
        .0
        .iter()
        .zip(weights.as_slice()?);
    Ok(edges
        .map(|(&[a, b], &weight)| (a as usize, b as usize, weight))
        .collect())
}

/// The merges of a map's nodes in order: their two clusters (merges x 2), and their costs.
#[pyclass(frozen, get_all)]
pub struct Merges {
    clusters: Py<PyArray2<isize>>,
    costs: Py<PyArray1<f64>>,
}

#[pyfunction]
#[pyo3(signature = (*, means, shares, pairs, weights, small, valley))]
pub fn hierarchy(
    py: Python<'_>,
    means: PyReadonlyArray2<f64>,
    shares: Vec<f64>,
    pairs: PyReadonlyArray2<u32>,
    weights: PyReadonlyArray1<f64>,
    small: f64,
    valley: f64,
) -> PyResult<Merges> {
    let (means, criterion) = (means.as_array(), kernels::Criterion { small, valley });
    let edges = edges(&pairs, &weights)?;
    let merges = run(py, |control| {
        kernels::hierarchy(means, &shares, &edges, criterion, control)
    })?;
    let cluster = |(merge, side): (usize, usize)| merges[merge].clusters[side] as isize;
    let clusters = Array2::from_shape_fn((merges.len(), 2), cluster);
    Ok(Merges {
        clusters: clusters.into_pyarray(py).unbind(),
        costs: PyArray1::from_iter(py, merges.iter().map(|merge| merge.cost)).unbind(),
    })
}

/// A run of t-SNE's gradient steps with the same settings.
#[pyclass(frozen)]
pub struct Phase(kernels::Phase);

#[pymethods]
impl Phase {
    #[new]
    #[pyo3(signature = (*, steps, exaggeration, momentum))]
    fn new(steps: usize, exaggeration: f32, momentum: f32) -> Self {
        Self(kernels::Phase {
            steps,
            exaggeration,
            momentum,
        })
    }

    #[getter]
    fn steps(&self) -> usize {
        self.0.steps
    }
}

#[pyfunction]
pub fn tsne(
    py: Python<'_>,
    mut positions: PyReadwriteArray2<f32>,
    pairs: PyReadonlyArray2<u32>,
    weights: PyReadonlyArray1<f64>,
    phases: Vec<Bound<'_, Phase>>,
    advance: Py<PyAny>,
) -> PyResult<()> {
    let (positions, affinities) = (positions.as_array_mut(), edges(&pairs, &weights)?);
    let phases: Vec<_> = phases.iter().map(|phase| phase.get().0).collect();
    run_reporting(py, Some(&advance), |control| {
        kernels::tsne(positions, &affinities, &phases, control)
    })
}

#[pyfunction]
pub fn sum_squares(
    py: Python<'_>,
    cells: PyColumns,
    nodes: PyReadonlyArray1<u32>,
    codes: PyReadonlyArray2<f32>,
    most: Vec<f64>,
    mut sums: PyReadwriteArray2<f64>,
) -> PyResult<()> {
    let (cells, nodes) = (columns(&cells)?, nodes.as_slice()?);
    let (codes, sums) = (codes.as_array(), sums.as_array_mut());
    run(py, |_| {
        kernels::sum_squares(&cells, nodes, codes, &most, sums)
    })
}

/// The triangles around each node of a map.
#[pyclass(frozen)]
pub struct Surface(kernels::Surface);

#[pymethods]
impl Surface {
    #[new]
    fn new(
        py: Python<'_>,
        codes: PyReadonlyArray2<f32>,
        weights: Vec<f32>,
        neighbours: PyReadonlyArray2<u32>,
        occupied: Vec<bool>,
    ) -> PyResult<Self> {
        let (codes, neighbours) = (codes.as_array(), neighbours.as_array());
        run(py, |_| {
            kernels::Surface::new(codes, &weights, neighbours, occupied)
        })
        .map(Self)
    }

    fn distances(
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
            self.0.distances(&cells, nodes, distances, control)
        })
    }
}
