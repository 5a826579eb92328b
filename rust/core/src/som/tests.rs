use ndarray::{Array2, Axis, array, s};
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::testing::*;
use crate::{Control, Error, Result};

#[derive(Debug, Clone)]
struct Case {
    cells: Array2<f32>,
    codes: Array2<f32>,
    weights: Vec<f32>,
}

/// Maps of any size and scale. Rounding makes ties and equal codes, and a shift tests cancellation.
fn cases() -> impl Strategy<Value = Case> {
    let sizes = (
        lengths(TILE),
        prop_oneof![1..40_usize, 40..300_usize],
        1..20_usize,
    );
    let scale =
        prop_oneof![3 => Just(1.0_f32), 1 => Just(2_f32.powi(-80)), 1 => Just(2_f32.powi(80))];
    (sizes, scale, any::<(bool, bool, u64)>()).prop_map(
        |((cells, nodes, markers), scale, (whole, by_column, seed))| {
            let shape = |x: f32| if whole { (x / 3.0).round() + 1e4 } else { x };
            let codes = populations(nodes, markers, !seed).mapv(shape);
            // Equal codes have no spread, so nothing tells the index their scale.
            let equal = codes.rows().into_iter().all(|code| code == codes.row(0));
            let scale = if equal { 1.0 } else { scale };
            Case {
                cells: stored(
                    &populations(cells, markers, seed).mapv(|x| scale * shape(x)),
                    by_column,
                ),
                codes: codes * scale,
                // Products with these are exact, so the shift costs no accuracy.
                weights: if whole {
                    vec![0.5; markers]
                } else {
                    weights(markers, seed)
                },
            }
        },
    )
}

impl Case {
    fn index(&self) -> Index {
        Index::new(self.codes.view(), &self.weights, None).unwrap()
    }

    /// Fails unless each cell's `k` nodes differ, and lie at the `k` least distances, in order.
    fn assert_nearest(&self, k: usize, search: impl Fn(&Control) -> Result<(Vec<u32>, Vec<f32>)>) {
        let found: Vec<_> = controls()
            .map(|(name, control)| (name, search(&control).unwrap()))
            .collect();
        let exact = self.weights.iter().all(|&weight| weight == 0.5);
        for (row, cell) in self.cells.rows().into_iter().enumerate() {
            let all = by_distance(cell, &self.codes, &self.weights);
            let rounding = if exact {
                0.0
            } else {
                2e-7 * distance(cell, (&cell * 0.0).view(), &self.weights)
            };
            for (name, (nodes, distances)) in &found {
                let nodes = &nodes[row * k..][..k];
                for (i, (&node, &(want, _))) in nodes.iter().zip(&all).enumerate() {
                    let actual = distance(cell, self.codes.row(node as usize), &self.weights);
                    assert_close(
                        distances[row * k + i],
                        want,
                        1e-6 * want + rounding,
                        (name, row, i),
                    );
                    assert_close(actual, want, 1e-6 * want + rounding, (name, row, i));
                    assert!(!nodes[..i].contains(&node), "{name}: node {node} twice");
                }
            }
        }
    }
}

fn assigned(index: &Index, cells: &Array2<f32>, control: &Control) -> Result<(Vec<u32>, Vec<f32>)> {
    let (mut nodes, mut distances) = (vec![0; cells.nrows()], vec![0.0; cells.nrows()]);
    assign(index, &columns(cells), &mut nodes, &mut distances, control)?;
    Ok((nodes, distances))
}

fn listed(
    index: &Index,
    cells: &Array2<f32>,
    k: usize,
    control: &Control,
) -> Result<(Vec<u32>, Vec<f32>)> {
    let (mut nodes, mut distances) = (vec![0; cells.nrows() * k], vec![0.0; cells.nrows() * k]);
    k_nearest(
        index,
        &columns(cells),
        k,
        &mut nodes,
        &mut distances,
        control,
    )?;
    Ok((nodes, distances))
}

/// The codes of a map on a line, after `relocate`.
fn relocated(cells: &Array2<f32>, codes: &Array2<f32>, weights: &[f32]) -> Array2<f32> {
    let (index, control) = (
        Index::new(codes.view(), weights, None).unwrap(),
        Control::default(),
    );
    let (nodes, distances) = assigned(&index, cells, &control).unwrap();
    let grid = Array2::from_shape_fn((codes.nrows(), 1), |(node, _)| node as f32 / 4.0);
    let mut codes = codes.clone();
    relocate(
        &columns(cells),
        &nodes,
        &distances,
        weights,
        grid.view(),
        codes.view_mut(),
        &control,
    )
    .unwrap();
    codes
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn scaling_keeps_distances_and_brings_the_spread_near_one(case in cases()) {
        let Case { codes, weights, .. } = &case;
        let scaled = ScaledCodes::new(codes.view(), weights).unwrap();
        prop_assert_eq!(f64::from(scaled.unit).log2().fract(), 0.0);
        let mut spread = 0.0_f64;
        for ((node, marker), &got) in scaled.codes.indexed_iter() {
            let want = f64::from(codes[(node, marker)]) * f64::from(weights[marker]) / f64::from(scaled.unit);
            assert_close(got, want.clamp(-1e17, 1e17), 1e-7 * want.abs(), (node, marker));
            spread = spread.max(f64::from(got - scaled.codes[(0, marker)]).abs());
        }
        prop_assert!(spread == 0.0 || (0.999..2.001).contains(&spread), "{spread}");
    }

    #[test]
    fn assign_finds_the_nearest_node(case in cases()) {
        let index = case.index();
        case.assert_nearest(1, |control| assigned(&index, &case.cells, control));
    }

    #[test]
    fn the_buckets_of_any_earlier_index_leave_the_search_exact(case in cases()) {
        let other = normal(case.codes.nrows(), case.codes.ncols(), 0);
        let earlier = Index::new(other.view(), &case.weights, None).unwrap();
        let index = Index::new(case.codes.view(), &case.weights, Some(&earlier)).unwrap();
        case.assert_nearest(1, |control| assigned(&index, &case.cells, control));
    }

    #[test]
    fn k_nearest_lists_nodes_in_order_of_distance(case in cases(), k in 1..70_usize) {
        let (index, k) = (case.index(), k.min(case.codes.nrows()));
        case.assert_nearest(k, |control| listed(&index, &case.cells, k, control));
    }

    #[test]
    fn totals_are_clipped_sums_however_the_cells_are_split(
        nodes in lengths(TILE).prop_flat_map(|len| vec(0..9_u32, len)),
        markers in 1..8_usize, split in 0.0..1.0, by_column: bool, seed: u64,
    ) {
        let cells = stored(&populations(nodes.len(), markers, seed), by_column);
        let limits: Vec<_> = (0..markers).map(|marker| [-3.0, marker as f32]).collect();
        let mut want = Array2::zeros((markers + 1, 9));
        for (cell, &node) in cells.rows().into_iter().zip(&nodes) {
            for (marker, [low, high]) in limits.iter().enumerate() {
                want[(marker, node as usize)] += f64::from(cell[marker].clamp(*low, *high));
            }
            want[(markers, node as usize)] += 1.0;
        }
        let split = (split * nodes.len() as f64) as usize;
        let got = same_on_any_threads(|| {
            let mut totals = Array2::zeros(want.dim());
            for rows in [0..split, split..nodes.len()] {
                let batch = columns(cells.slice(s![rows.clone(), ..]));
                accumulate(&batch, &nodes[rows], &limits, totals.view_mut()).unwrap();
            }
            totals
        });
        prop_assert_eq!(got, want);
    }

    #[test]
    fn smoothing_is_a_gaussian_sum_over_the_grid(grid in vec(1..8_usize, 2..=3), radius in 0.1..5.0, seed: u64) {
        let totals = normal(7, grid.iter().product(), seed).mapv(f64::from);
        let got = same_on_any_threads(|| {
            let mut out = totals.clone();
            smooth_totals(out.view_mut(), &grid, radius, &Control::default()).unwrap();
            out
        });
        let place = |node: usize| [node % grid[0], node / grid[0] % grid[1], node / grid[0] / grid[1]];
        let weight = |a: usize, b: usize| {
            let square: usize = (0..3).map(|axis| place(a)[axis].abs_diff(place(b)[axis]).pow(2)).sum();
            (-(square as f64) / (2.0 * radius * radius)).exp()
        };
        for ((row, node), &got) in got.indexed_iter() {
            let want = totals.row(row).indexed_iter().map(|(other, x)| weight(node, other) * x).sum();
            assert_close(got, want, 1e-7, (row, node));
        }
    }

    #[test]
    fn a_rare_population_gets_a_node_at_its_mean(
        rare in 8..30_usize, markers in 2..10_usize, seed: u64,
    ) {
        let (mut cells, codes) = (normal(2000, markers, seed), normal(16, markers, !seed));
        cells.slice_mut(s![..rare, ..]).mapv_inplace(|x| 40.0 + 0.1 * x);
        let got = relocated(&cells, &codes, &weights(markers, seed));
        let mean = cells.slice(s![..rare, ..]).mapv(f64::from).sum_axis(Axis(0)) / rare as f64;
        let (gap, _) = by_distance(mean.mapv(|x| x as f32).view(), &got, &vec![1.0; markers])[0];
        prop_assert!(gap < 1e-4, "{gap}");
    }

    #[test]
    fn a_few_stray_cells_move_no_node(cells in lengths(TILE), strays in 0..5_usize) {
        let codes = populations(16, 3, 0);
        let cells = Array2::from_shape_fn((cells, 3), |(cell, marker)| {
            if cell < strays { 90.0 } else { codes[(cell % 16, marker)] }
        });
        prop_assert_eq!(relocated(&cells, &codes, &[1.0; 3]), codes);
    }
}

#[test]
fn searches_and_relocation_have_the_same_bits_on_any_threads() {
    let mut cells = populations(83 * TILE + 5, 6, 0);
    cells
        .slice_mut(s![..60, ..])
        .mapv_inplace(|x| 40.0 + 0.1 * x);
    // Whole numbers make ties, whose order must not depend on the threads either.
    let (codes, weights) = (populations(600, 6, 1).mapv(f32::round), [1.0; 6]);
    let whole = cells.mapv(f32::round);
    for (_, control) in controls() {
        same_on_any_threads(|| {
            let index = Index::new(codes.view(), &weights, None).unwrap();
            [
                assigned(&index, &whole, &control).unwrap(),
                listed(&index, &whole, 5, &control).unwrap(),
            ]
        });
    }
    assert_ne!(
        same_on_any_threads(|| relocated(&cells, &codes, &weights)),
        codes
    );
}

#[test]
fn huge_values_are_clipped_alike_in_cells_and_codes() {
    let codes = array![[0.0, 3e38], [1.0, 3e38]];
    let index = Index::new(codes.view(), &[1.0; 2], None).unwrap();
    for (name, control) in controls() {
        let (nodes, distances) =
            assigned(&index, &array![[0.75, 3e38], [-3e38, -3e38]], &control).unwrap();
        assert_eq!((nodes[0], distances[0]), (1, 0.25), "{name}");
        assert!(distances[1].is_finite(), "{name}");
    }
}

#[test]
fn bad_input_and_a_stop_are_errors() {
    let (mut cells, codes, control) = (normal(300, 2, 0), normal(20, 2, 1), Control::default());
    for weights in [&[1.0][..], &[1.0, f32::NAN], &[1.0, f32::INFINITY]] {
        assert!(
            Index::new(codes.view(), weights, None).is_err(),
            "{weights:?}"
        );
    }
    assert!(Index::new(array![[f32::NAN]].view(), &[1.0], None).is_err());
    assert!(Index::new(normal(0, 1, 0).view(), &[1.0], None).is_err());

    let index = Index::new(codes.view(), &[1.0; 2], None).unwrap();
    assert!(assigned(&index, &normal(5, 3, 0), &control).is_err());
    assert!(listed(&index, &cells, 0, &control).is_err());
    assert!(listed(&index, &cells, 21, &control).is_err());
    assert_eq!(assigned(&index, &cells, &stopped()), Err(Error::Stopped));
    assert_eq!(listed(&index, &cells, 3, &stopped()), Err(Error::Stopped));

    let mut totals = Array2::zeros((3, 20));
    assert!(
        accumulate(
            &columns(&cells),
            &[20; 300],
            &[[0.0; 2]; 2],
            totals.view_mut()
        )
        .is_err()
    );
    assert!(smooth_totals(totals.view_mut(), &[4, 4], 1.0, &control).is_err());

    for bad in [f32::NAN, f32::NEG_INFINITY] {
        cells[(299, 1)] = bad;
        for (_, control) in controls() {
            assert_eq!(assigned(&index, &cells, &control), Err(Error::NotFinite));
            assert_eq!(listed(&index, &cells, 3, &control), Err(Error::NotFinite));
        }
    }
}
