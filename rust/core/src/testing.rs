//! What the kernels' tests share. References are plain `f64` loops, written beside each test.

use std::fmt::Debug;

use ndarray::{Array2, ArrayView1, ArrayView2};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand_distr::{Distribution, StandardNormal};

use crate::{Columns, Control, simd, stream};

/// Settings for `proptest!` that draw the same `cases` on every run, and write no file.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..ProptestConfig::default()
    }
}

/// Numbers of cells: none, every tail of a vector, and those around the ends of `chunk`s.
pub fn lengths(chunk: usize) -> impl Strategy<Value = usize> {
    prop_oneof![
        1 => Just(0),
        5 => 1..=70_usize,
        2 => (1..=2_usize, 0..=2_usize).prop_map(move |(chunks, off)| chunks * chunk + off - 1),
        2 => chunk..3 * chunk,
    ]
}

/// A control for each instruction set that this machine runs, with the set's name.
pub fn controls() -> impl Iterator<Item = (&'static str, Control)> {
    let levels = simd::levels().into_iter();
    levels.map(|(name, level)| (name, Control::new(level)))
}

/// A control on which every kernel must give up.
pub fn stopped() -> Control {
    let control = Control::default();
    control.stop();
    control
}

/// Runs `kernel` on pools of several sizes, and returns the result that all of them must give.
#[track_caller]
pub fn same_on_any_threads<T: PartialEq + Send>(kernel: impl Fn() -> T + Sync) -> T {
    let on = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads);
        pool.build().unwrap().install(&kernel)
    };
    let alone = on(1);
    for threads in [2, 5] {
        assert!(on(threads) == alone, "{threads} threads differ from one");
    }
    alone
}

/// Standard normal values.
pub fn normal(rows: usize, columns: usize, seed: u64) -> Array2<f32> {
    let mut rng = stream(seed, 0);
    Array2::from_shape_simple_fn((rows, columns), || StandardNormal.sample(&mut rng))
}

/// Cells x markers, in five populations of deviation 1 whose centres are the same for every seed.
pub fn populations(cells: usize, markers: usize, seed: u64) -> Array2<f32> {
    let centres = normal(5, markers, u64::MAX) * 4.0;
    let mut values = normal(cells, markers, seed);
    for (cell, mut row) in values.rows_mut().into_iter().enumerate() {
        row += &centres.row(cell % 5);
    }
    values
}

/// The same matrix, with each column in one piece as in a frame, or else row after row.
pub fn stored(values: &Array2<f32>, by_column: bool) -> Array2<f32> {
    if by_column {
        values.t().as_standard_layout().into_owned().reversed_axes()
    } else {
        values.as_standard_layout().into_owned()
    }
}

/// The columns of cells x markers.
pub fn columns<'a>(values: impl Into<ArrayView2<'a, f32>>) -> Columns<'a> {
    let values = values.into();
    let column = |marker| values.index_axis_move(ndarray::Axis(1), marker);
    Columns::new((0..values.ncols()).map(column).collect()).unwrap()
}

/// Fails unless `got` is within `tolerance` of `want`. NaN and each infinity match only themselves.
#[track_caller]
pub fn assert_close(got: impl Into<f64>, want: f64, tolerance: f64, context: impl Debug) {
    let got = got.into();
    let close = if want.is_finite() {
        (got - want).abs() <= tolerance
    } else {
        got == want || (got.is_nan() && want.is_nan())
    };
    assert!(close, "{got} is not {want} ± {tolerance}: {context:?}");
}

/// The distance `|weights * (a - b)|`.
pub fn distance(a: ArrayView1<f32>, b: ArrayView1<f32>, weights: &[f32]) -> f64 {
    let gap = |i: usize| (f64::from(a[i]) - f64::from(b[i])) * f64::from(weights[i]);
    (0..weights.len())
        .map(|i| gap(i).powi(2))
        .sum::<f64>()
        .sqrt()
}

/// Every row of `points` as its distance from `cell` and its number, the nearest first.
pub fn by_distance(
    cell: ArrayView1<f32>,
    points: &Array2<f32>,
    weights: &[f32],
) -> Vec<(f64, usize)> {
    let distances = points
        .rows()
        .into_iter()
        .map(|point| distance(cell, point, weights));
    let mut all: Vec<_> = distances.zip(0..).collect();
    all.sort_by(|a, b| a.0.total_cmp(&b.0));
    all
}

/// Marker weights from 0.5 to 2.
pub fn weights(markers: usize, seed: u64) -> Vec<f32> {
    normal(1, markers, seed)
        .iter()
        .map(|x| x.tanh().exp2())
        .collect()
}
