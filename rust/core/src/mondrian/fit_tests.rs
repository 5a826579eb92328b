//! The steps of a fit, against enumeration and the formulas in `f64`.

use ndarray::{Array2, Array3, ArrayView1, Axis, array};
use proptest::prelude::*;

use super::*;
use crate::testing::{
    assert_close, controls, lengths, normal, same_on_any_threads, seeded, stopped,
};
use crate::{Control, Error};

const BINS: usize = 64;

fn bell(at: usize, centre: f64, width: f64) -> f64 {
    (-0.5 * ((at as f64 - centre) / width).powi(2)).exp()
}

/// Markers by cells. Cell `i` lies around `centres[i % centres.len()]`, with a deviation of 2.
fn around(centres: &[[f32; 2]], cells: usize) -> Array2<f32> {
    let noise = normal(2, cells, 0);
    let place = |(m, i): (usize, usize)| centres[i % centres.len()][m] + 2.0 * noise[[m, i]];
    Array2::from_shape_fn((2, cells), place)
}

fn split(places: &Array2<f32>, zero: Option<&[f64]>, most: usize) -> (Vec<usize>, Array3<f64>) {
    let share = |(_, from, to)| bell(to, from as f64, 1.0) / 2.5;
    let smoothing = Array3::from_shape_fn((2, BINS, BINS), share);
    let splitting = Splitting {
        smoothing: smoothing.view(),
        weight: 1.0,
        depth: 0.7,
        errors: 3.0,
        zero,
        deep: 0.1,
        most,
    };
    let stop = splitting.split(places.view(), &stopped());
    assert_eq!(stop.err(), Some(Error::Stopped));
    let found = splitting.split(places.view(), &Control::default()).unwrap();
    (found.of_cell, found.quantiles)
}

#[test]
fn populations_are_the_groups_that_valleys_set_apart() {
    let centres = [[12.0, 12.0], [12.0, 45.0], [45.0, 45.0]];
    let places = around(&centres, 9000);
    let (of_cell, quantiles) = same_on_any_threads(|| split(&places, None, 200));
    assert_eq!(quantiles.dim(), (3, 3, 2));
    assert!((0..9000).all(|i| of_cell[i] == of_cell[i % 3]));
    for (own, centre) in centres.iter().enumerate() {
        for (which, marker) in ndarray::indices((3, 2)) {
            let want = f64::from(centre[marker]) + 2.0 * (which as f64 - 1.0);
            assert_close(quantiles[[which, of_cell[own], marker]], want, 0.4, own);
        }
    }
    assert_eq!(split(&places, None, 1).1.dim(), (3, 2, 2));
}

#[test]
fn a_shallow_valley_at_zero_splits_nothing() {
    let places = around(&[[16.0, 30.0], [24.0, 30.0]], 9000);
    let found = |zero: [f64; 2]| split(&places, Some(&zero), 200).1.len_of(Axis(1));
    assert_eq!((found([5.0, 5.0]), found([20.0, 5.0])), (2, 1));
}

#[test]
fn a_valley_must_lie_some_errors_under_the_lower_peak() {
    assert_eq!(valleys(&[99.0, 9.0, 199.0, 0.0], 3.0), [1.0, 0.1, 1.0, 1.0]);
    assert_eq!(valleys(&[4.0, 1.0, 199.0], 3.0), [1.0; 3]);
}

#[test]
fn histograms_count_each_cell_in_the_nearest_bin_of_its_group() {
    let places = array![[-3.0, 0.49, 0.5, 1.6, 9.0]];
    let counts = histograms(places.view(), Some(&[0, 1, 1, 0, 0]), 2, 3).unwrap();
    assert_eq!(counts, array![[[1.0, 0.0, 2.0]], [[1.0, 1.0, 0.0]]]);
    assert!(histograms(places.view(), Some(&[0, 1, 2, 0, 0]), 2, 3).is_err());
}

#[test]
fn agreement_is_the_mean_log_likelihood_under_the_boxes() {
    let places = around(&[[14.0, 44.0], [30.0, 16.0], [30.0, 16.0]], 601);
    let (signs, tried) = (array![[-1, 1], [1, -1]], [6.0, 14.0, 22.0, 30.0, 38.0]);
    let (edge, broken) = (8.0, 0.02);
    let gains = |boundary: usize, at: usize, sign: i8| {
        let above = |place: f32| f64::from((place - tried[at]) / edge + 0.5);
        let inside = places.row(boundary).mapv(|place| {
            let above = above(place).clamp(0.02, 0.98);
            if sign > 0 { above } else { 1.0 - above }
        });
        &inside / inside.mean().unwrap()
    };
    let boxes = |at: [usize; 2]| {
        let fit = |row: ArrayView1<i8>| gains(0, at[0], row[0]) * gains(1, at[1], row[1]);
        [
            fit(signs.row(0)),
            fit(signs.row(1)),
            [1.0; 601].into_iter().collect(),
        ]
    };
    // The best cuts lie in the gaps. The first pass finds them, and weighs the boxes there.
    let fits = boxes([2, 3]);
    let totals = &fits[0] + &fits[1] + &fits[2];
    let worth = fits.map(|fits| (fits / &totals).mean().unwrap().sqrt() + 1e-3);
    let agreement = Agreement {
        places: places.view(),
        signs: signs.view(),
        tried: &tried,
        edge,
        broken,
    };
    let prior = Array2::from_shape_fn((2, 5), |(_, at)| -(at.abs_diff(1) as f64));
    for (level, control) in controls() {
        let run = || agreement.profiles(prior.view(), 1e3, &control).unwrap();
        for ((boundary, at), &got) in same_on_any_threads(run).indexed_iter() {
            let [a, b, c] = boxes([[at, 3], [2, at]][boundary]);
            let want = (a * worth[0] + b * worth[1] + c * worth[2]).ln().mean();
            assert_close(got, want.unwrap(), 1e-4, (level, boundary, at));
        }
    }
}

#[test]
fn a_cut_weighs_its_prior_against_dense_cells_and_tails() {
    let height = |(m, j, at)| 40.0 * (1 + j) as f64 * bell(at, (10 + 16 * j + 5 * m) as f64, 3.0);
    let heights = Array3::from_shape_fn((2, 3, BINS), height);
    let (markers, members) = ([1, 0], array![[true, false, true], [false, true, false]]);
    let branches = Branches::new(heights.view(), &markers, members.view()).unwrap();
    let (centres, spreads, valley) = ([30.0, 20.0], [6.0, 9.0], 4.0);
    let given = normal(2, BINS, 0).mapv(f64::from);
    let mut got = given.clone();
    (branches.posteriors(got.view_mut(), &centres, &spreads, valley)).unwrap();
    for (cut, top) in [(0, 47_usize), (1, 26)] {
        let inside = (0..3).filter(|&j| members[[cut, j]]);
        let own = |at| (inside.clone().map(|j| height((markers[cut], j, at)))).sum::<f64>();
        let mirrored = |at: usize| match (2 * top).checked_sub(at) {
            Some(opposite @ ..BINS) => own(opposite).min(own(at)),
            _ => 0.0,
        };
        let odds = |at: usize| {
            let beyond = if at < top { 0..at + 1 } else { at + 1..BINS };
            let all: f64 = beyond.clone().map(own).sum();
            let tail = beyond.map(mirrored).sum::<f64>() / (all + 10.0);
            let cost = valley * (own(at) / (own(top) + 5.0) + tail / 2.0);
            (given[[cut, at]] - cost).exp() * bell(at, centres[cut], spreads[cut])
        };
        let total: f64 = (0..BINS).map(odds).sum();
        for at in 0..BINS {
            assert_close(branches.histograms()[[cut, at]], own(at), 1e-9, (cut, at));
            assert_close(got[[cut, at]], odds(at) / total, 1e-9, (cut, at));
        }
    }
    assert!(Branches::new(heights.view(), &[2, 0], members.view()).is_err());
}

/// Two trees. The first cuts marker 0, and then its low side on marker 1.
fn two_trees() -> Forest {
    let first = [[0, 0], [1, 0], [-1, 0], [-1, 1], [-1, 2]];
    let nodes = Array2::from([&first[..], &[[1, 0], [-1, 2], [-1, 0]]].concat());
    Forest::from_array(nodes.view(), 2, 3).unwrap()
}

#[test]
fn a_branch_has_the_sides_above_it_and_the_rows_under_it() {
    let (paths, under) = two_trees().branches(2, 3);
    let sides = [
        [0, 0],
        [-1, 0],
        [-1, -1],
        [-1, 1],
        [1, 0],
        [0, 0],
        [0, -1],
        [0, 1],
    ];
    assert_eq!(paths, Array2::from(sides.to_vec()));
    let bits = [0b111, 0b011, 0b001, 0b010, 0b100, 0b101, 0b100, 0b001];
    let rows = Array2::from_shape_fn((8, 3), |(node, row)| bits[node] >> row & 1 == 1);
    assert_eq!(under, rows);
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn a_cell_ends_where_its_values_lead(cells in lengths(4096), seed: u64) {
        let values = normal(2, cells, seed).mapv(|x| if x > 1.5 { f32::NAN } else { x.round() });
        let columns = [0, 1].map(|marker| values.row(marker).to_slice().unwrap());
        let places = [0.0, 1.0, 0.0, 0.0, 0.0, -0.5, 0.0, 0.0];
        let side = |value: f32, cut: f32, [stay, low, high]: [u32; 3]| match value {
            _ if value.is_nan() => stay,
            _ if value < cut => low,
            _ => high,
        };
        let want = Array2::from_shape_fn((2, cells), |(tree, i)| match tree {
            0 => side(values[[0, i]], 0.0, [0, side(values[[1, i]], 1.0, [1, 2, 3]), 4]),
            _ => side(values[[1, i]], -0.5, [5, 6, 7]),
        });
        for (level, control) in controls() {
            let ends = two_trees().ends(&places, &columns, &control).unwrap();
            prop_assert_eq!(&ends, &want, "{}", level);
        }
    }

    #[test]
    fn centres_are_those_of_the_best_of_all_groupings(
        points in 3..8_usize, count in 1..=3_usize, seed: u64,
    ) {
        let draws = normal(2, points, seed).mapv(f64::from);
        let (places, weights) = (draws.row(0), draws.row(1).exp());
        let grouping = |code: usize| {
            let means = (0..count).map(|group| {
                let inside = |i: usize| f64::from(code / count.pow(i as u32) % count == group);
                let own = &weights * &(0..points).map(inside).collect::<ndarray::Array1<_>>();
                let mean = own.dot(&places) / own.sum();
                (mean, own.dot(&(&places - mean).pow2()))
            });
            let (means, costs): (Vec<_>, Vec<_>) = means.unzip();
            (costs.iter().sum::<f64>(), means)
        };
        let all = (0..count.pow(points as u32)).map(grouping).filter(|g| g.0.is_finite());
        let (_, mut want) = all.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        want.sort_by(f64::total_cmp);
        let got = centres(&places.to_vec(), &weights.to_vec(), count).unwrap();
        prop_assert_eq!(got.len(), count);
        for (got, want) in got.into_iter().zip(want) {
            assert_close(got, want, 1e-9, seed);
        }
    }
}

#[test]
fn too_few_points_give_evenly_spaced_centres() {
    let found = centres(&[1.0, 9.0, 3.0], &[1.0, 0.0, 2.0], 3);
    assert_eq!(found.unwrap(), [1.0, 2.0, 3.0]);
    assert!(centres(&[1.0], &[0.0], 1).is_err());
}
