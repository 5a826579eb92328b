//! Decoding, compensating and transforming.

use std::path::PathBuf;

use cytarium_core::events::{self as kernels, Amplification, Destination, Segment, Storage};
use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1};
use pyo3::prelude::*;

use crate::arrays::{PyColumns, columns, slices};
use crate::errors::to_python;
use crate::runtime;

/// Up to this many values are done sooner on the calling thread than they are handed to the pool.
const SHORT: usize = 1 << 18;

/// One channel within an event's bytes.
///
/// `mask` has the bits of an integer that count, and is `None` for a float. A stored `x` stands
/// for `factor * x`, or for `factor * exp(rate * x)` unless `rate` is zero.
#[pyclass(frozen)]
pub struct Field(kernels::Field);

#[pymethods]
impl Field {
    #[new]
    #[pyo3(signature = (*, offset, size, mask, factor, rate))]
    fn new(offset: usize, size: usize, mask: Option<u64>, factor: f64, rate: f64) -> Self {
        let storage = match (mask, size) {
            (Some(mask), bytes) => Storage::Integer { bytes, mask },
            (None, 4) => Storage::Single,
            (None, _) => Storage::Double,
        };
        let amplification = if rate == 0.0 {
            Amplification::Linear { factor }
        } else {
            Amplification::Logarithmic { factor, rate }
        };
        Self(kernels::Field {
            offset,
            storage,
            amplification,
        })
    }
}

#[derive(FromPyObject)]
enum PyDestination<'py> {
    Single(PyReadwriteArray1<'py, f32>),
    Double(PyReadwriteArray1<'py, f64>),
}

/// What to take from each event of `stride` bytes: the `plain` fields, and then the sum of the
/// `mixed` ones under each row of `weights`.
#[pyclass(frozen)]
pub struct Decoder(kernels::Decoder);

#[pymethods]
impl Decoder {
    #[new]
    #[pyo3(signature = (*, stride, big_endian, plain, mixed, weights))]
    fn new(
        stride: usize,
        big_endian: bool,
        plain: Vec<Bound<'_, Field>>,
        mixed: Vec<Bound<'_, Field>>,
        weights: Vec<Vec<f64>>,
    ) -> Self {
        let [plain, mixed] = [plain, mixed].map(|all| all.iter().map(|one| one.get().0).collect());
        Self(kernels::Decoder {
            stride,
            big_endian,
            plain,
            mixed,
            weights,
        })
    }

    /// Fills `outputs` from the events that start `offset` bytes into a file.
    fn decode_file(
        &self,
        py: Python<'_>,
        path: PathBuf,
        offset: u64,
        outputs: Vec<PyDestination<'_>>,
        advance: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        self.decode(
            py,
            Segment::File {
                path: &path,
                offset,
            },
            outputs,
            advance,
        )
    }

    /// Fills `outputs` from the events in `content`.
    fn decode_bytes(
        &self,
        py: Python<'_>,
        content: PyReadonlyArray1<'_, u8>,
        outputs: Vec<PyDestination<'_>>,
        advance: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        self.decode(py, Segment::Memory(content.as_slice()?), outputs, advance)
    }
}

impl Decoder {
    fn decode(
        &self,
        py: Python<'_>,
        segment: Segment<'_>,
        mut outputs: Vec<PyDestination<'_>>,
        advance: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        let outputs = outputs
            .iter_mut()
            .map(|out| match out {
                PyDestination::Single(out) => out.as_slice_mut().map(Destination::Single),
                PyDestination::Double(out) => out.as_slice_mut().map(Destination::Double),
            })
            .collect::<Result<_, _>>()?;
        runtime::run_reporting(py, advance.as_ref(), |control| {
            self.0.decode(segment, outputs, control)
        })
    }
}

/// Fills each of `outputs` with the sum of `inputs` under its row of `weights`.
#[pyfunction]
pub fn mix(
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

/// Arcsinh, or a curve over it.
#[pyclass(frozen)]
pub struct Transform(kernels::Transform);

#[pymethods]
impl Transform {
    #[staticmethod]
    fn arcsinh(cofactor: f64) -> PyResult<Self> {
        kernels::Transform::arcsinh(cofactor)
            .map(Self)
            .map_err(to_python)
    }

    /// The curve that is `centre + values[i]` where the arcsinh is `i * spacing`.
    #[staticmethod]
    #[pyo3(signature = (cofactor, *, centre, spacing, values))]
    fn curve(
        cofactor: f64,
        centre: f64,
        spacing: f64,
        values: PyReadonlyArray1<'_, f64>,
    ) -> PyResult<Self> {
        let curve = kernels::Transform::curve(cofactor, centre, spacing, values.as_slice()?);
        curve.map(Self).map_err(to_python)
    }
}

/// Transforms each of `inputs` into its output, with its own transform.
#[pyfunction]
pub fn transform(
    py: Python<'_>,
    transforms: Vec<Bound<'_, Transform>>,
    inputs: PyColumns<'_>,
    mut outputs: Vec<PyReadwriteArray1<'_, f32>>,
) -> PyResult<()> {
    let transforms: Vec<_> = transforms.iter().map(|bound| &bound.get().0).collect();
    let (inputs, outputs) = (columns(&inputs)?, slices(&mut outputs)?);
    let pieces = kernels::Pieces::new(&transforms, &inputs, outputs).map_err(to_python)?;
    if inputs.cells() * inputs.markers() <= SHORT {
        let control = runtime::control(py)?;
        py.detach(|| pieces.run_here(&control));
        return Ok(());
    }
    runtime::run(py, |control| pieces.run(control))
}
