//! The kernels of batch correction.

use cytarium_core::batches as kernels;
use numpy::{
    IntoPyArray, PyArray3, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3, PyReadwriteArray1,
};
use pyo3::prelude::*;

use crate::arrays::{PyColumns, columns, slices};
use crate::runtime::run;

/// Read from the attributes of a Python object.
#[derive(FromPyObject)]
pub struct Mixtures<'py> {
    measured: PyReadonlyArray3<'py, f32>,
    knots: PyReadonlyArray2<'py, f32>,
    limits: PyReadonlyArray2<'py, f32>,
    weights: PyReadonlyArray2<'py, f32>,
    means: PyReadonlyArray3<'py, f32>,
    spreads: PyReadonlyArray3<'py, f32>,
    freedom: f32,
}

impl Mixtures<'_> {
    fn view(&self) -> kernels::Mixtures<'_> {
        kernels::Mixtures {
            measured: self.measured.as_array(),
            knots: self.knots.as_array(),
            limits: self.limits.as_array(),
            weights: self.weights.as_array(),
            means: self.means.as_array(),
            spreads: self.spreads.as_array(),
            freedom: self.freedom,
        }
    }
}

/// Each population's size and sums in each batch.
#[pyfunction]
pub fn batch_moments<'py>(
    py: Python<'py>,
    mixtures: Mixtures<'_>,
    cells: PyColumns<'_>,
    batches: PyReadonlyArray1<'_, u32>,
) -> PyResult<Bound<'py, PyArray3<f64>>> {
    let (mixtures, cells, batches) = (mixtures.view(), columns(&cells)?, batches.as_slice()?);
    let moments = run(py, |control| mixtures.moments(&cells, batches, control))?;
    Ok(moments.into_pyarray(py))
}

/// Fills `outputs` with the corrected cells.
#[pyfunction]
pub fn correct_batches(
    py: Python<'_>,
    mixtures: Mixtures<'_>,
    cells: PyColumns<'_>,
    batches: PyReadonlyArray1<'_, u32>,
    shifts: PyReadonlyArray3<'_, f32>,
    slopes: PyReadonlyArray3<'_, f32>,
    mut outputs: Vec<PyReadwriteArray1<'_, f32>>,
) -> PyResult<()> {
    let (mixtures, cells, batches) = (mixtures.view(), columns(&cells)?, batches.as_slice()?);
    let (moves, outputs) = (
        [shifts.as_array(), slopes.as_array()],
        slices(&mut outputs)?,
    );
    run(py, |control| {
        mixtures.correct(&cells, batches, moves, outputs, control)
    })
}
