//! Mondrian-process gating. Settings arrive as objects, and are read by attribute.

use pyo3::prelude::*;

#[pymodule]
pub mod mondrian {
    use cytarium_core::mondrian as core;
    use numpy::{
        IntoPyArray, PyArray1, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2,
        PyReadonlyArray3, PyReadwriteArray1, PyReadwriteArray2,
    };
    use pyo3::prelude::*;

    use crate::arrays::{PyColumns, columns};
    use crate::errors::to_python;
    use crate::runtime::{run, run_reporting};

    type Pair<'py, A, B> = (Bound<'py, A>, Bound<'py, B>);

    #[derive(FromPyObject)]
    struct CutLaw {
        bins: u8,
        phi: (f64, f64),
        bounds: Vec<(u8, u8)>,
    }

    impl CutLaw {
        fn prior(self) -> PyResult<core::CutPrior> {
            core::CutPrior::new(self.bins, self.phi, self.bounds).map_err(to_python)
        }
    }

    #[derive(FromPyObject)]
    struct TreeLaw {
        lengths: Vec<f64>,
        lifetime: f64,
        gamma: [f64; 3],
        per_blank: f64,
        decisive: bool,
    }

    #[derive(FromPyObject)]
    struct Leaves {
        full: bool,
        weighted: bool,
        floor: f64,
        broad: f64,
        ballast: f64,
    }

    #[derive(FromPyObject)]
    struct Trees<'py> {
        nodes: PyReadonlyArray2<'py, i32>,
        cuts: PyReadonlyArray1<'py, u8>,
    }

    #[derive(FromPyObject)]
    struct Training<'py> {
        bins: PyReadonlyArray2<'py, u8>,
        chance: PyReadonlyArray1<'py, f32>,
        affinity: Option<PyReadonlyArray2<'py, f32>>,
    }

    #[derive(FromPyObject)]
    struct Emissions<'py> {
        means: PyReadonlyArray2<'py, f32>,
        whitening: PyReadonlyArray3<'py, f32>,
        offsets: PyReadonlyArray1<'py, f32>,
        power: f32,
        sharing: PyReadonlyArray2<'py, f32>,
        anchor: f32,
        slack: f32,
        signs: PyReadonlyArray2<'py, i8>,
        ramps: PyReadonlyArray3<'py, f32>,
        strictness: f32,
        tolerances: PyReadonlyArray1<'py, f32>,
        steepness: f32,
        sparse: f32,
        distrust: f32,
    }

    impl From<Emissions<'_>> for core::Emissions {
        fn from(given: Emissions<'_>) -> Self {
            Self {
                means: given.means.as_array().to_owned(),
                whitening: given.whitening.as_array().to_owned(),
                offsets: given.offsets.as_array().to_owned(),
                power: given.power,
                sharing: given.sharing.as_array().to_owned(),
                anchor: given.anchor,
                slack: given.slack,
                signs: given.signs.as_array().to_owned(),
                ramps: given.ramps.as_array().to_owned(),
                strictness: given.strictness,
                tolerances: given.tolerances.as_array().to_owned(),
                steepness: given.steepness,
                sparse: given.sparse,
                distrust: given.distrust,
            }
        }
    }

    #[derive(FromPyObject)]
    struct Grid {
        bins: u8,
        origin: Vec<f32>,
        scale: Vec<f32>,
    }

    /// Draws trees from a table's prior; returns their nodes and cuts.
    #[pyfunction]
    fn draw<'py>(
        signs: PyReadonlyArray2<'py, i8>,
        tree_law: TreeLaw,
        cut_law: CutLaw,
        trees: usize,
        seed: u64,
    ) -> PyResult<Pair<'py, PyArray2<i32>, PyArray1<u8>>> {
        let py = signs.py();
        let prior = core::TreePrior {
            signs: signs.as_array(),
            lengths: &tree_law.lengths,
            lifetime: tree_law.lifetime,
            gamma: tree_law.gamma,
            per_blank: tree_law.per_blank,
            decisive: tree_law.decisive,
            cuts: &cut_law.prior()?,
        };
        let (forest, cuts) = run(py, |_| prior.draw(trees, seed))?;
        Ok((forest.to_array().into_pyarray(py), cuts.into_pyarray(py)))
    }

    /// Runs a chain from each tree; returns the cuts and log likelihoods after each sweep.
    #[pyfunction]
    #[allow(clippy::too_many_arguments)]
    fn sample<'py>(
        trees: Trees<'py>,
        cut_law: CutLaw,
        spread: Option<Vec<f64>>,
        leaves: Leaves,
        training: Training<'py>,
        sweeps: usize,
        seed: u64,
        advance: Option<Py<PyAny>>,
    ) -> PyResult<Pair<'py, PyArray2<u8>, PyArray2<f64>>> {
        let (py, prior) = (trees.nodes.py(), cut_law.prior()?);
        let affinity = training.affinity.as_ref().map(|array| array.as_array());
        let rows = affinity.map_or(usize::MAX, |array| array.ncols());
        let forest = core::Forest::from_array(trees.nodes.as_array(), prior.markers(), rows);
        let sampler = core::Sampler {
            forest: &forest.map_err(to_python)?,
            prior: &prior,
            spread: spread.as_deref(),
            leaves: core::Leaves {
                full: leaves.full,
                weighted: leaves.weighted,
                floor: leaves.floor,
                broad: leaves.broad,
                ballast: leaves.ballast,
            },
            training: core::Training {
                bins: training.bins.as_array(),
                chance: training.chance.as_slice()?,
                affinity,
            },
        };
        let start = trees.cuts.as_slice()?;
        let draws = run_reporting(py, advance.as_ref(), |control| {
            sampler.run(start, sweeps, seed, control)
        })?;
        Ok((draws.cuts.into_pyarray(py), draws.scores.into_pyarray(py)))
    }

    /// Returns each row's total share of the cells, and its Student-t weighted moments.
    #[pyfunction]
    fn moments<'py>(
        bins: PyReadonlyArray2<'py, u8>,
        shares: PyReadonlyArray2<'py, f32>,
        emissions: Emissions<'py>,
    ) -> PyResult<Pair<'py, PyArray1<f64>, PyArray3<f64>>> {
        let py = bins.py();
        let (bins, shares, emissions) = (bins.as_array(), shares.as_array(), emissions.into());
        let (totals, sums) = run(py, |control| {
            core::moments(bins, shares, &emissions, control)
        })?;
        Ok((totals.into_pyarray(py), sums.into_pyarray(py)))
    }

    /// A fitted model for the cells of one sample.
    #[pyclass(frozen)]
    struct Classifier(core::Classifier);

    #[pymethods]
    impl Classifier {
        #[new]
        fn new(
            trees: Trees<'_>,
            grid: Grid,
            emissions: Option<Emissions<'_>>,
            rows: usize,
            types: usize,
            limits: Vec<(usize, usize, f32, f32)>,
        ) -> PyResult<Self> {
            let forest = core::Forest::from_array(trees.nodes.as_array(), grid.origin.len(), rows);
            let classifier = core::Classifier {
                forest: forest.map_err(to_python)?,
                cuts: trees.cuts.as_array().to_vec(),
                bins: grid.bins,
                origin: grid.origin,
                scale: grid.scale,
                emissions: emissions.map(Into::into),
                rows,
                types,
                limits,
            };
            classifier.validated().map(Self).map_err(to_python)
        }

        fn probabilities(
            &self,
            py: Python<'_>,
            cells: PyColumns<'_>,
            mut out: PyReadwriteArray2<'_, f32>,
        ) -> PyResult<()> {
            let (cells, out) = (columns(&cells)?, out.as_array_mut());
            run(py, |control| self.0.probabilities(&cells, out, control))
        }

        fn predict(
            &self,
            py: Python<'_>,
            cells: PyColumns<'_>,
            mut labels: PyReadwriteArray1<'_, u16>,
            mut chances: PyReadwriteArray1<'_, f32>,
        ) -> PyResult<()> {
            let cells = columns(&cells)?;
            let (labels, chances) = (labels.as_array_mut(), chances.as_array_mut());
            run(py, |control| {
                self.0.predict(&cells, labels, chances, control)
            })
        }
    }
}
