//! The steps of a gating fit that surround its tallies: populations, cuts and walks down trees.

use cytarium_core::mondrian as kernels;
use numpy::{
    Element, IntoPyArray, PyArray1, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2,
    PyReadonlyArray3, PyReadwriteArray2,
};
use pyo3::prelude::*;

use crate::errors::to_python;
use crate::runtime::run;

/// Counts each group's cells in each bin: groups by markers by bins.
#[pyfunction]
pub fn histograms<'py>(
    places: PyReadonlyArray2<'py, f32>,
    groups: Option<PyReadonlyArray1<'_, usize>>,
    count: usize,
    bins: usize,
) -> PyResult<Bound<'py, PyArray3<f64>>> {
    let (py, places) = (places.py(), places.as_array());
    let groups = groups.as_ref().map(|own| own.as_slice()).transpose()?;
    Ok(run(py, |_| kernels::histograms(places, groups, count, bins))?.into_pyarray(py))
}

/// The centres of the best split of weighted points into `count` runs.
#[pyfunction]
pub fn centres<'py>(
    points: PyReadonlyArray1<'py, f64>,
    weights: PyReadonlyArray1<'_, f64>,
    count: usize,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let found = kernels::centres(points.as_slice()?, weights.as_slice()?, count);
    Ok(found.map_err(to_python)?.into_pyarray(points.py()))
}

/// The depth of each bin of each row, beside its peaks.
#[pyfunction]
pub fn valleys<'py>(heights: PyReadonlyArray2<'py, f64>, errors: f64) -> Bound<'py, PyArray2<f64>> {
    let mut depths = heights.as_array().to_owned();
    for mut row in depths.rows_mut() {
        let own = kernels::valleys(&row.to_vec(), errors);
        row.assign(&numpy::ndarray::aview1(&own));
    }
    depths.into_pyarray(heights.py())
}

type Found<'py> = (Bound<'py, PyArray1<usize>>, Bound<'py, PyArray3<f64>>);

/// Returns each cell's population, and three quantiles of each population on each marker.
#[pyfunction]
#[pyo3(signature = (places, *, smoothing, weight, depth, errors, zero, deep, most))]
#[allow(clippy::too_many_arguments)]
pub fn populations<'py>(
    places: PyReadonlyArray2<'py, f32>,
    smoothing: PyReadonlyArray3<'_, f64>,
    weight: f64,
    depth: f64,
    errors: f64,
    zero: Option<Vec<f64>>,
    deep: f64,
    most: usize,
) -> PyResult<Found<'py>> {
    let (py, places) = (places.py(), places.as_array());
    let splitting = kernels::Splitting {
        smoothing: smoothing.as_array(),
        weight,
        depth,
        errors,
        zero: zero.as_deref(),
        deep,
        most,
    };
    let found = run(py, |control| splitting.split(places, control))?;
    Ok((
        found.of_cell.into_pyarray(py),
        found.quantiles.into_pyarray(py),
    ))
}

/// The log likelihood per cell under the table, for each boundary and each place `tried`.
#[pyfunction]
#[pyo3(signature = (places, *, signs, tried, edge, broken, prior, weight))]
pub fn agreement<'py>(
    places: PyReadonlyArray2<'py, f32>,
    signs: PyReadonlyArray2<'_, i8>,
    tried: Vec<f32>,
    edge: f32,
    broken: f32,
    prior: PyReadonlyArray2<'_, f64>,
    weight: f64,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (py, prior) = (places.py(), prior.as_array());
    let agreement = kernels::Agreement {
        places: places.as_array(),
        signs: signs.as_array(),
        tried: &tried,
        edge,
        broken,
    };
    Ok(run(py, |control| agreement.profiles(prior, weight, control))?.into_pyarray(py))
}

/// The sum of the `heights` of each cut's `members`, on its marker.
#[pyfunction]
pub fn branch_histograms<'py>(
    heights: PyReadonlyArray3<'py, f64>,
    markers: PyReadonlyArray1<'_, usize>,
    members: PyReadonlyArray2<'_, bool>,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (py, markers) = (heights.py(), markers.as_slice()?);
    let branches = kernels::Branches::new(heights.as_array(), markers, members.as_array());
    Ok(branches.map_err(to_python)?.histograms().into_pyarray(py))
}

/// Turns `logs` (cuts by bins) into each cut's posterior.
#[pyfunction]
#[pyo3(signature = (heights, markers, members, *, logs, centres, spreads, valley))]
pub fn cut_posteriors(
    heights: PyReadonlyArray3<'_, f64>,
    markers: PyReadonlyArray1<'_, usize>,
    members: PyReadonlyArray2<'_, bool>,
    mut logs: PyReadwriteArray2<'_, f64>,
    centres: PyReadonlyArray1<'_, f64>,
    spreads: PyReadonlyArray1<'_, f64>,
    valley: f64,
) -> PyResult<()> {
    let (py, markers, logs) = (heights.py(), markers.as_slice()?, logs.as_array_mut());
    let branches = kernels::Branches::new(heights.as_array(), markers, members.as_array());
    let (centres, spreads) = (centres.as_slice()?, spreads.as_slice()?);
    run(py, |_| branches?.posteriors(logs, centres, spreads, valley))
}

type Branches<'py> = (Bound<'py, PyArray2<i8>>, Bound<'py, PyArray2<bool>>);

/// For each node: the side taken of each marker on the way to it, and the rows under it.
#[pyfunction]
pub fn tree_branches(
    nodes: PyReadonlyArray2<'_, i32>,
    markers: usize,
    rows: usize,
) -> PyResult<Branches<'_>> {
    let (py, forest) = (
        nodes.py(),
        kernels::Forest::from_array(nodes.as_array(), markers, rows),
    );
    let (paths, under) = forest.map_err(to_python)?.branches(markers, rows);
    Ok((paths.into_pyarray(py), under.into_pyarray(py)))
}

#[derive(FromPyObject)]
pub enum Numbers<'py> {
    Single(Vec<PyReadonlyArray1<'py, f32>>),
    Double(Vec<PyReadonlyArray1<'py, f64>>),
}

/// The node that each cell ends in: trees by cells. A NaN stops it at a cut.
#[pyfunction]
pub fn tree_ends<'py>(
    nodes: PyReadonlyArray2<'py, i32>,
    places: Vec<f64>,
    columns: Numbers<'_>,
) -> PyResult<Bound<'py, PyArray2<u32>>> {
    match columns {
        Numbers::Single(columns) => ends(&nodes, &places, &columns),
        Numbers::Double(columns) => ends(&nodes, &places, &columns),
    }
}

fn ends<'py, T: Element + Copy + Into<f64>>(
    nodes: &PyReadonlyArray2<'py, i32>,
    places: &[f64],
    columns: &[PyReadonlyArray1<'_, T>],
) -> PyResult<Bound<'py, PyArray2<u32>>> {
    let forest = kernels::Forest::from_array(nodes.as_array(), columns.len(), usize::MAX);
    let columns = columns.iter().map(|column| Ok(column.as_slice()?));
    let (py, columns) = (nodes.py(), columns.collect::<PyResult<Vec<_>>>()?);
    Ok(run(py, |control| forest?.ends(places, &columns, control))?.into_pyarray(py))
}
