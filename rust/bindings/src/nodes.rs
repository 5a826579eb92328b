//! Clusters, layouts and the surface of a trained map.

use cytarium_core::nodes::{self as kernels, Edge, Phase};
use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1, PyReadwriteArray2};
use pyo3::prelude::*;

use crate::arrays::{PyColumns, columns};
use crate::runtime::{run, run_reporting};

#[pymodule]
pub mod nodes {
    #[pymodule_export]
    use super::{Surface, hierarchy, scatter, tsne};
}

/// Pairs of nodes (edges x 2), and a weight for each pair.
type PyEdges<'py> = (PyReadonlyArray2<'py, u32>, PyReadonlyArray1<'py, f64>);

fn edge_list((pairs, weights): &PyEdges) -> PyResult<Vec<Edge>> {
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

#[pyfunction]
fn hierarchy(
    py: Python<'_>,
    means: PyReadonlyArray2<f64>,
    variances: PyReadonlyArray2<f64>,
    shares: Vec<f64>,
    edges: PyEdges,
) -> PyResult<Vec<Edge>> {
    let (means, variances, edges) = (means.as_array(), variances.as_array(), edge_list(&edges)?);
    run(py, |control| {
        kernels::hierarchy(means, variances, &shares, &edges, control)
    })
}

#[pyfunction]
fn tsne(
    py: Python<'_>,
    mut positions: PyReadwriteArray2<f32>,
    affinities: PyEdges,
    phases: Vec<Phase>,
    advance: Py<PyAny>,
) -> PyResult<()> {
    let (positions, affinities) = (positions.as_array_mut(), edge_list(&affinities)?);
    run_reporting(py, Some(&advance), |control| {
        kernels::tsne(positions, &affinities, &phases, control)
    })
}

#[pyfunction]
fn scatter(
    py: Python<'_>,
    cells: PyColumns,
    nodes: PyReadonlyArray1<u32>,
    codes: PyReadonlyArray2<f32>,
    most: Vec<f64>,
    mut sums: PyReadwriteArray2<f64>,
) -> PyResult<()> {
    let (cells, nodes) = (columns(&cells)?, nodes.as_slice()?);
    let (codes, sums) = (codes.as_array(), sums.as_array_mut());
    run(py, |_| kernels::scatter(&cells, nodes, codes, &most, sums))
}

/// The triangles around each node of a map.
#[pyclass(frozen)]
struct Surface(kernels::Surface);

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
