use ndarray::{Array1, ArrayView1, s};
use proptest::prelude::*;

use super::*;
use crate::Error;
use crate::testing::{
    assert_close, columns, controls, lengths, normal, populations, same_on_any_threads, seeded,
    stopped, stored,
};

const BATCHES: usize = 3;
const POPULATIONS: usize = 5;
const FREEDOM: f64 = 12.0;

struct Case {
    cells: Array2<f32>,
    batches: Vec<u32>,
    measured: Array3<f32>,
    knots: Array2<f32>,
    limits: Array2<f32>,
    weights: Array2<f32>,
    /// Means, spreads, shifts and slopes.
    parts: [Array3<f32>; 4],
}

impl Case {
    fn new(cells: usize, markers: usize, by_column: bool) -> Self {
        let noise = |seed| {
            let values = normal(BATCHES * POPULATIONS, markers, seed);
            let shape = (BATCHES, POPULATIONS, markers);
            values.into_shape_with_order(shape).unwrap()
        };
        let knots = Array2::from_shape_fn((markers, POPULATIONS), |(_, at)| 3.0 * at as f32 - 6.0);
        Self {
            cells: stored(&populations(cells, markers, 1), by_column),
            batches: (0..cells)
                .map(|at| (at * at % 7 % BATCHES) as u32)
                .collect(),
            measured: noise(2).permuted_axes([0, 2, 1]).mapv(f32::tanh) + &knots,
            limits: Array2::from_shape_fn((markers, 2), |(_, at)| [-7.0, 7.5][at]),
            knots,
            weights: normal(BATCHES, POPULATIONS, 3).mapv(f32::exp),
            parts: [
                noise(4) * 3.0,
                noise(5).mapv(|x| 2.0 + x.tanh()),
                noise(6),
                noise(7) * 0.1,
            ],
        }
    }

    fn mixtures(&self) -> Mixtures<'_> {
        Mixtures {
            measured: self.measured.view(),
            knots: self.knots.view(),
            limits: self.limits.view(),
            weights: self.weights.view(),
            means: self.parts[0].view(),
            spreads: self.parts[1].view(),
            freedom: FREEDOM as f32,
        }
    }

    fn run(&self, control: &Control) -> Result<(Array3<f64>, Vec<Vec<f32>>)> {
        let (mixtures, cells) = (self.mixtures(), columns(&self.cells));
        let mut corrected = vec![vec![0.0; cells.cells()]; cells.markers()];
        let outputs = corrected.iter_mut().map(Vec::as_mut_slice).collect();
        let moves = [self.parts[2].view(), self.parts[3].view()];
        let written = mixtures.correct(&cells, &self.batches, moves, outputs, control);
        let moments = mixtures.moments(&cells, &self.batches, control);
        assert_eq!(written.err(), moments.clone().err());
        Ok((moments?, corrected))
    }

    /// The moments and the corrected cells (cells x markers), by the module's formulas.
    fn reference(&self) -> (Array3<f64>, Array2<f64>) {
        let markers = self.cells.ncols();
        let [means, spreads, shifts, slopes] = self.parts.each_ref().map(|x| x.mapv(f64::from));
        let mut moments = Array3::zeros((BATCHES, POPULATIONS, 1 + 2 * markers));
        let mut corrected = Array2::zeros(self.cells.dim());
        for (cell, &batch) in self.batches.iter().enumerate() {
            let b = batch as usize;
            let y = Array1::from_shape_fn(markers, |j| {
                let from = self.measured.slice(s![b, j, ..]);
                curve(self.cells[[cell, j]].into(), from, self.knots.row(j))
            });
            let z = y.mapv(|y| y.clamp(-7.0, 7.5));
            let densities = Array1::from_shape_fn(POPULATIONS, |k| {
                let spreads = spreads.slice(s![b, k, ..]);
                let distance = ((&z - &means.slice(s![b, k, ..])) / spreads).pow2().sum();
                let fall = (1.0 + distance / FREEDOM).powf(-(FREEDOM + markers as f64) / 2.0);
                f64::from(self.weights[[b, k]]) / spreads.product() * fall
            });
            corrected.row_mut(cell).assign(&y);
            for (k, share) in (&densities / densities.sum()).into_iter().enumerate() {
                moments[[b, k, 0]] += share;
                for j in 0..markers {
                    let gap = z[j] - means[[b, k, j]];
                    moments[[b, k, 1 + j]] += share * gap;
                    moments[[b, k, 1 + markers + j]] += share * gap * gap;
                    corrected[[cell, j]] += share * (shifts[[b, k, j]] + slopes[[b, k, j]] * z[j]);
                }
            }
        }
        (moments, corrected)
    }
}

fn curve(x: f64, from: ArrayView1<f32>, to: ArrayView1<f32>) -> f64 {
    let (from, to) = (from.mapv(f64::from), to.mapv(f64::from));
    match from.iter().position(|&knot| knot > x) {
        Some(0) => x + to[0] - from[0],
        Some(i) => to[i] + (x - from[i]) * (to[i] - to[i - 1]) / (from[i] - from[i - 1]),
        None => x + to[to.len() - 1] - from[to.len() - 1],
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn moments_and_cells_follow_the_formulas(
        cells in lengths(PIECE), markers in 1..=9_usize, by_column: bool
    ) {
        let case = Case::new(cells, markers, by_column);
        let (moments, corrected) = case.reference();
        for (name, control) in controls() {
            let got = case.run(&control).unwrap();
            for (at, &want) in moments.indexed_iter() {
                assert_close(got.0[at], want, 1e-4 * (1.0 + want.abs()) + 1e-5 * cells as f64, name);
            }
            for ((cell, marker), &want) in corrected.indexed_iter() {
                assert_close(got.1[marker][cell], want, 1e-4, name);
            }
        }
    }
}

#[test]
fn threads_change_no_bit() {
    let case = Case::new(5 * PIECE + 3, 4, true);
    same_on_any_threads(|| case.run(&Control::default()).unwrap());
}

#[test]
fn bad_input_is_refused() {
    let (mut case, control) = (Case::new(100, 3, true), Control::default());
    assert_eq!(case.run(&stopped()), Err(Error::Stopped));
    case.cells[[99, 2]] = f32::INFINITY;
    assert_eq!(case.run(&control), Err(Error::NotFinite));
    case.batches[0] = BATCHES as u32;
    assert!(matches!(case.run(&control), Err(Error::Invalid(_))));
}
