//! `cytarium._core.events`: decoding, compensating and transforming.

use std::path::PathBuf;

use cytarium_core::events::{self as kernels, Decoder, Field, Output, Scaling, Source, Storage};
use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1};
use pyo3::prelude::*;

use crate::arrays::{PyColumns, columns};
use crate::errors::to_python;
use crate::runtime;

#[pymodule]
pub mod events {
    #[pymodule_export]
    use super::{Transform, decode, mix, transform};
}

/// Up to this many values are done sooner on the calling thread than they are handed to the pool.
const SHORT: usize = 1 << 18;

/// Offset, bytes, mask (none for a float), factor and rate (zero for a linear channel).
type PyField = (usize, usize, Option<u64>, f64, f64);

fn field((offset, bytes, mask, factor, rate): PyField) -> Field {
    let storage = match (mask, bytes) {
        (Some(mask), _) => Storage::Integer { bytes, mask },
        (None, 4) => Storage::Single,
        (None, _) => Storage::Double,
    };
    let scaling = if rate == 0.0 {
        Scaling::Linear { factor }
    } else {
        Scaling::Logarithmic { factor, rate }
    };
    Field {
        offset,
        storage,
        scaling,
    }
}

#[derive(FromPyObject)]
enum PySource<'py> {
    File(PathBuf, u64),
    Memory(PyReadonlyArray1<'py, u8>),
}

#[derive(FromPyObject)]
enum PyOutput<'py> {
    Single(PyReadwriteArray1<'py, f32>),
    Double(PyReadwriteArray1<'py, f64>),
}

/// Fills `outputs` from events at a path and an offset, or in an array of bytes.
///
/// `layout` is the stride and whether it is big-endian; `compensation` is its inputs and weights.
#[pyfunction]
fn decode(
    py: Python<'_>,
    source: PySource<'_>,
    layout: (usize, bool),
    plain: Vec<PyField>,
    compensation: (Vec<PyField>, Vec<Vec<f64>>),
    mut outputs: Vec<PyOutput<'_>>,
    advance: Option<Py<PyAny>>,
) -> PyResult<()> {
    let ((stride, big_endian), (mixed, weights)) = (layout, compensation);
    let decoder = Decoder {
        stride,
        big_endian,
        plain: plain.into_iter().map(field).collect(),
        mixed: mixed.into_iter().map(field).collect(),
        weights,
    };
    let source = match &source {
        PySource::File(path, offset) => Source::File {
            path,
            offset: *offset,
        },
        PySource::Memory(bytes) => Source::Memory(bytes.as_slice()?),
    };
    let outputs = outputs
        .iter_mut()
        .map(|out| match out {
            PyOutput::Single(out) => out.as_slice_mut().map(Output::Single),
            PyOutput::Double(out) => out.as_slice_mut().map(Output::Double),
        })
        .collect::<Result<_, _>>()?;
    runtime::run_reporting(py, advance.as_ref(), |control| {
        decoder.decode(source, outputs, control)
    })
}

/// Fills each of `outputs` with the sum of `inputs` under its row of `weights`.
#[pyfunction]
fn mix(
    py: Python<'_>,
    inputs: PyColumns<'_>,
    weights: PyReadonlyArray2<'_, f64>,
    mut outputs: Vec<PyReadwriteArray1<'_, f32>>,
) -> PyResult<()> {
    let (inputs, weights) = (columns(&inputs)?, weights.as_array());
    let outputs = slices(&mut outputs)?;
    runtime::run(py, |control| {
        kernels::mix(&inputs, weights, outputs, control)
    })
}

/// Arcsinh, or a curve over it, given as its centre, its step and its values.
#[pyclass(frozen)]
struct Transform(kernels::Transform);

#[pymethods]
impl Transform {
    #[new]
    fn new(cofactor: f64, curve: Option<(f64, f64, PyReadonlyArray1<'_, f64>)>) -> PyResult<Self> {
        let transform = match curve {
            Some((centre, step, values)) => {
                kernels::Transform::curve(cofactor, centre, step, values.as_slice()?)
            }
            None => kernels::Transform::arcsinh(cofactor),
        };
        transform.map(Self).map_err(to_python)
    }
}

/// Transforms each of `inputs` into its output, with its own transform.
#[pyfunction]
fn transform(
    py: Python<'_>,
    transforms: Vec<Bound<'_, Transform>>,
    inputs: PyColumns<'_>,
    mut outputs: Vec<PyReadwriteArray1<'_, f32>>,
) -> PyResult<()> {
    let transforms: Vec<_> = transforms.iter().map(|bound| &bound.get().0).collect();
    let (inputs, outputs) = (columns(&inputs)?, slices(&mut outputs)?);
    let jobs = kernels::Jobs::new(&transforms, &inputs, outputs).map_err(to_python)?;
    if inputs.cells() * inputs.markers() <= SHORT {
        let control = runtime::control(py)?;
        py.detach(|| jobs.run_here(&control));
        return Ok(());
    }
    runtime::run(py, |control| jobs.run(control))
}

fn slices<'a>(arrays: &'a mut [PyReadwriteArray1<'_, f32>]) -> PyResult<Vec<&'a mut [f32]>> {
    arrays
        .iter_mut()
        .map(|out| Ok(out.as_slice_mut()?))
        .collect()
}
