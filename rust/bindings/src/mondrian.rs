//! Mondrian-process gating.

use cytarium_core::mondrian as kernels;
use numpy::ndarray::{ArrayView1, Axis};
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyArray4, PyReadonlyArray1, PyReadonlyArray2,
    PyReadonlyArray3, PyReadonlyArray4, PyReadwriteArray1, PyReadwriteArray2,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::{PyColumns, columns};
use crate::errors::to_python;
use crate::runtime::{run, run_reporting};

/// The Beta laws of cuts, with the lowest and highest edge that each marker allows.
#[pyclass(frozen)]
pub struct CutPrior(kernels::CutPrior);

#[pymethods]
impl CutPrior {
    #[new]
    #[pyo3(signature = (*, bins, phi, bounds))]
    fn new(bins: u8, phi: (f64, f64), bounds: Vec<(u8, u8)>) -> PyResult<Self> {
        let prior = kernels::CutPrior::new(bins, phi, bounds);
        prior.map(Self).map_err(to_python)
    }
}

/// Trees in preorder: (marker, lean) for a cut or (-1, row) for a leaf, and each cut's edge.
#[pyclass(frozen, get_all)]
pub struct DrawnTrees {
    nodes: Py<PyArray2<i32>>,
    cuts: Py<PyArray1<u8>>,
}

#[pyfunction]
#[pyo3(signature = (signs, *, sides, lengths, lifetime, gamma, per_blank, prior, trees, seed, generations = None))]
#[allow(clippy::too_many_arguments)]
pub fn draw_trees(
    signs: PyReadonlyArray2<i8>,
    sides: Option<PyReadonlyArray2<i8>>,
    lengths: Vec<f64>,
    lifetime: f64,
    gamma: [f64; 3],
    per_blank: f64,
    prior: &CutPrior,
    trees: usize,
    seed: u64,
    generations: Option<PyReadonlyArray2<u8>>,
) -> PyResult<DrawnTrees> {
    let py = signs.py();
    let prior = kernels::TreePrior {
        signs: signs.as_array(),
        sides: sides.as_ref().map(|sides| sides.as_array()),
        generations: generations.as_ref().map(|ages| ages.as_array()),
        lengths: &lengths,
        lifetime,
        gamma,
        per_blank,
        cuts: &prior.0,
    };
    let (forest, cuts) = run(py, |_| prior.draw(trees, seed))?;
    Ok(DrawnTrees {
        nodes: forest.to_array().into_pyarray(py).unbind(),
        cuts: cuts.into_pyarray(py).unbind(),
    })
}

/// The cuts (sweeps x nodes) and log likelihoods (sweeps x trees) after each sweep.
#[pyclass(frozen, get_all)]
pub struct Draws {
    cuts: Py<PyArray2<u8>>,
    scores: Py<PyArray2<f64>>,
}

#[pyfunction]
#[pyo3(signature = (nodes, cuts, *, prior, bins, sweeps, seed, advance = None))]
pub fn draw_cuts(
    nodes: PyReadonlyArray2<i32>,
    cuts: PyReadonlyArray1<u8>,
    prior: &CutPrior,
    bins: PyReadonlyArray2<u8>,
    sweeps: usize,
    seed: u64,
    advance: Option<Py<PyAny>>,
) -> PyResult<Draws> {
    let (py, start) = (nodes.py(), cuts.as_slice()?);
    let forest = kernels::Forest::from_array(nodes.as_array(), prior.0.markers(), usize::MAX);
    let sampler = kernels::Sampler {
        forest: &forest.map_err(to_python)?,
        prior: &prior.0,
        bins: bins.as_array(),
    };
    let draws = run_reporting(py, advance.as_ref(), |control| {
        sampler.run(start, sweeps, seed, control)
    })?;
    Ok(Draws {
        cuts: draws.cuts.into_pyarray(py).unbind(),
        scores: draws.scores.into_pyarray(py).unbind(),
    })
}

/// How many contradictions each component bears.
#[pyclass(frozen)]
pub struct Tolerance(kernels::Tolerance);

#[pymethods]
impl Tolerance {
    #[new]
    #[pyo3(signature = (*, contradictions, steepness, distrust))]
    fn new(contradictions: PyReadonlyArray1<f32>, steepness: f32, distrust: f32) -> Self {
        Self(kernels::Tolerance {
            contradictions: contradictions.as_array().to_vec(),
            steepness,
            distrust,
        })
    }
}

/// Trees that vote for components.
#[pyclass(frozen)]
pub struct Votes(kernels::Votes);

#[pymethods]
impl Votes {
    #[new]
    #[pyo3(signature = (*, nodes, markers, sharing, anchor, slack))]
    fn new(
        nodes: PyReadonlyArray2<i32>,
        markers: usize,
        sharing: PyReadonlyArray2<f32>,
        anchor: f32,
        slack: f32,
    ) -> PyResult<Self> {
        let sharing = sharing.as_array().to_owned();
        let forest = kernels::Forest::from_array(nodes.as_array(), markers, sharing.nrows());
        Ok(Self(kernels::Votes {
            forest: forest.map_err(to_python)?,
            sharing,
            anchor,
            slack,
        }))
    }
}

#[pyclass(frozen, get_all)]
pub struct Tally {
    moments: Py<PyArray4<f64>>,
    histograms: Py<PyArray4<u32>>,
    scores: Py<PyArray2<f64>>,
}

/// A fitted model. The first axis of `means`, `whitening` and `ramps` runs over the mixtures, and
/// that of `origins`, `scales`, `offsets`, `limits` and `cuts` over the samples.
///
/// `entries` holds the (component, marker) of each ramp (start, slope, weight, reach), and of
/// each limit (low, high).
#[pyclass(frozen)]
pub struct Classifier(kernels::Classifier);

#[pymethods]
impl Classifier {
    #[new]
    #[pyo3(signature = (
        *, bins, types, labels, means, whitening, entries, ramps, power, strictness, tolerance,
        votes, origins, scales, offsets, limits, cuts
    ))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        bins: u8,
        types: usize,
        labels: Vec<usize>,
        means: PyReadonlyArray3<f32>,
        whitening: PyReadonlyArray4<f32>,
        entries: Vec<[usize; 2]>,
        ramps: PyReadonlyArray3<f32>,
        power: f32,
        strictness: f32,
        tolerance: Option<&Tolerance>,
        votes: Option<&Votes>,
        origins: PyReadonlyArray2<f32>,
        scales: PyReadonlyArray2<f32>,
        offsets: PyReadonlyArray3<f32>,
        limits: PyReadonlyArray3<f32>,
        cuts: PyReadonlyArray2<u8>,
    ) -> PyResult<Self> {
        let (means, whitening, ramps) = (means.as_array(), whitening.as_array(), ramps.as_array());
        let (origins, scales, cuts) = (origins.as_array(), scales.as_array(), cuts.as_array());
        let (offsets, limits) = (offsets.as_array(), limits.as_array());
        let (mixtures, samples) = (means.len_of(Axis(0)), origins.nrows());
        if whitening.len_of(Axis(0)) != mixtures
            || ramps.dim() != (mixtures, entries.len(), 4)
            || limits.dim() != (samples, entries.len(), 2)
            || [scales.nrows(), offsets.len_of(Axis(0)), cuts.nrows()] != [samples; 3]
        {
            return Err(PyValueError::new_err(
                "the parts of the model differ in size",
            ));
        }
        let ramp = |(&[component, marker], row): (&[usize; 2], ArrayView1<f32>)| kernels::Ramp {
            component,
            marker,
            start: row[0],
            slope: row[1],
            weight: row[2],
            reach: row[3],
        };
        let mixture = |at: usize| {
            let ramps = ramps.index_axis(Axis(0), at);
            kernels::Mixture {
                means: means
                    .index_axis(Axis(0), at)
                    .as_standard_layout()
                    .into_owned(),
                whitening: whitening
                    .index_axis(Axis(0), at)
                    .as_standard_layout()
                    .into_owned(),
                ramps: entries.iter().zip(ramps.rows()).map(ramp).collect(),
            }
        };
        let limit = |(&[component, marker], row): (&[usize; 2], ArrayView1<f32>)| {
            (row[0].is_finite() || row[1].is_finite()).then(|| kernels::Limit {
                component,
                marker,
                low: row[0],
                high: row[1],
            })
        };
        let sample = |at: usize| {
            let limits = limits.index_axis(Axis(0), at);
            kernels::Sample {
                origin: origins.row(at).to_vec(),
                scale: scales.row(at).to_vec(),
                offsets: offsets.index_axis(Axis(0), at).to_owned(),
                limits: entries
                    .iter()
                    .zip(limits.rows())
                    .filter_map(limit)
                    .collect(),
                cuts: cuts.row(at).to_vec(),
            }
        };
        let classifier = kernels::Classifier {
            bins,
            types,
            labels,
            mixtures: (0..mixtures).map(mixture).collect(),
            scoring: kernels::Scoring {
                power,
                strictness,
                tolerance: tolerance.map(|tolerance| tolerance.0.clone()),
            },
            votes: votes.map(|votes| votes.0.clone()),
            samples: (0..samples).map(sample).collect(),
        };
        classifier.validated().map(Self).map_err(to_python)
    }

    fn probabilities(
        &self,
        sample: usize,
        cells: PyColumns<'_>,
        mut out: PyReadwriteArray2<'_, f32>,
    ) -> PyResult<()> {
        let (py, cells, out) = (out.py(), columns(&cells)?, out.as_array_mut());
        run(py, |control| {
            self.0.probabilities(sample, &cells, out, control)
        })
    }

    fn predict(
        &self,
        sample: usize,
        cells: PyColumns<'_>,
        mut labels: PyReadwriteArray1<'_, u16>,
        mut chances: PyReadwriteArray1<'_, f32>,
    ) -> PyResult<()> {
        let (py, cells) = (labels.py(), columns(&cells)?);
        let (labels, chances) = (labels.as_array_mut(), chances.as_array_mut());
        run(py, |control| {
            self.0.predict(sample, &cells, labels, chances, control)
        })
    }

    fn tally(&self, py: Python<'_>, cells: PyColumns<'_>, ends: Vec<usize>) -> PyResult<Tally> {
        let cells = columns(&cells)?;
        let tally = run(py, |control| self.0.tally(&cells, &ends, control))?;
        Ok(Tally {
            moments: tally.moments.into_pyarray(py).unbind(),
            histograms: tally.histograms.into_pyarray(py).unbind(),
            scores: tally.scores.into_pyarray(py).unbind(),
        })
    }
}

type Labels<'py> = (Bound<'py, PyArray1<u16>>, Bound<'py, PyArray1<f32>>);

/// Returns each cell's label and its probability, from the probabilities of all types and none.
#[pyfunction]
pub fn labels_of<'py>(py: Python<'py>, shares: PyColumns<'_>) -> PyResult<Labels<'py>> {
    let shares = columns(&shares)?;
    let (labels, chances) = run(py, |control| kernels::labels_of(&shares, control))?;
    Ok((labels.into_pyarray(py), chances.into_pyarray(py)))
}
