use ndarray::{Array1, Array2, ArrayView1, Axis, array};
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::testing::*;
use crate::{Control, Error, Result};

/// The lower and higher neighbour along each axis of a grid, or the node itself at a border.
fn neighbours(grid: &[usize]) -> Array2<u32> {
    Array2::from_shape_fn((grid.iter().product(), 2 * grid.len()), |(node, side)| {
        let stride: usize = grid[..side / 2].iter().product();
        let place = node / stride % grid[side / 2];
        let other = match side % 2 {
            0 if place > 0 => node - stride,
            1 if place + 1 < grid[side / 2] => node + stride,
            _ => node,
        };
        other as u32
    })
}

/// The least squared distance from `x` to the triangle with corners 0, `a` and `b`.
fn to_triangle(x: &Array1<f64>, a: &Array1<f64>, b: &Array1<f64>) -> f64 {
    let square = |v: Array1<f64>| v.dot(&v);
    let to_segment = |x: &Array1<f64>, end: &Array1<f64>| {
        square(x - end * (x.dot(end) / end.dot(end).max(1e-300)).clamp(0.0, 1.0))
    };
    let border = to_segment(x, a)
        .min(to_segment(x, b))
        .min(to_segment(&(x - a), &(b - a)));
    let upright = b - a * (a.dot(b) / a.dot(a));
    let t = x.dot(&upright) / upright.dot(&upright);
    let s = (x - b * t).dot(a) / a.dot(a);
    if s >= 0.0 && t >= 0.0 && s + t <= 1.0 {
        square(x - a * s - b * t)
    } else {
        border
    }
}

fn measured(
    surface: &Surface,
    cells: &Array2<f32>,
    nodes: &[u32],
    control: &Control,
) -> Result<(Vec<u32>, Vec<f32>)> {
    let (mut nodes, mut distances) = (nodes.to_vec(), vec![0.0; nodes.len()]);
    surface.distances(&columns(cells), &mut nodes, &mut distances, control)?;
    Ok((nodes, distances))
}

/// Each point with the next and the third next, at equal weights that sum to 1/2.
fn chain(points: usize) -> Vec<Edge> {
    let pairs = (0..points).flat_map(|a| [(a, (a + 1) % points), (a, (a + 3) % points)]);
    pairs.map(|(a, b)| (a, b, 0.25 / points as f64)).collect()
}

fn descended(start: &Array2<f32>, phases: &[Phase], control: &Control) -> Result<Array2<f32>> {
    let mut positions = start.clone();
    tsne(positions.view_mut(), &chain(start.nrows()), phases, control)?;
    Ok(positions)
}

/// t-SNE's objective but for a constant: the cross-entropy of affinities and similarities.
fn divergence(positions: &Array2<f64>) -> f64 {
    let points = positions.nrows();
    let similarity = |a: usize, b: usize| {
        let squares = (0..positions.ncols())
            .map(|axis| (positions[(a, axis)] - positions[(b, axis)]).powi(2));
        1.0 / (1.0 + squares.sum::<f64>())
    };
    let total: f64 = (0..points)
        .flat_map(|a| (0..a).map(move |b| 2.0 * similarity(a, b)))
        .sum();
    chain(points)
        .iter()
        .map(|&(a, b, p)| -2.0 * p * (similarity(a, b) / total).ln())
        .sum()
}

const CRITERION: Criterion = Criterion {
    small: 0.02,
    valley: 0.3,
};

/// The cost at the head of hierarchy.rs, of joining two lists of nodes.
fn merge_cost(means: &Array2<f64>, shares: &[f64], edges: &[Edge], sides: [&[usize]; 2]) -> f64 {
    let [(na, ma, volume_a), (nb, mb, volume_b)] = sides.map(|nodes| {
        let parts: Array1<f64> = nodes.iter().map(|&node| shares[node]).collect();
        let (share, own) = (parts.sum(), means.select(Axis(0), nodes));
        let mean = parts.dot(&own) / share;
        let ends = edges
            .iter()
            .flat_map(|&(a, b, weight)| [(a, weight), (b, weight)]);
        let volume: f64 = ends
            .filter(|(end, _)| nodes.contains(end))
            .map(|(_, weight)| weight)
            .sum();
        (share, mean, volume + 1e-5 * nodes.len() as f64)
    });
    let across = |a, b| sides[0].contains(a) && sides[1].contains(b);
    let between: f64 = edges
        .iter()
        .filter(|(a, b, _)| across(a, b) || across(b, a))
        .map(|edge| edge.2)
        .sum();
    let contact = between / volume_a + between / volume_b + 0.005;
    let ward = (ma - mb).pow2().sum() * na * nb / (na + nb);
    (ward / (na * nb / (na + nb) + CRITERION.small)).sqrt() / contact.powf(CRITERION.valley)
}

/// What a point's push has beyond plain t-SNE's, along one axis.
fn core_push(positions: &Array2<f64>, (point, axis): (usize, usize)) -> f64 {
    let square = |a: usize, b: usize| (&positions.row(a) - &positions.row(b)).pow2().sum();
    let others = |a: usize| (0..positions.nrows()).filter(move |&b| b != a);
    let pairs = (0..positions.nrows()).flat_map(|a| others(a).map(move |b| (a, b)));
    let total: f64 = pairs.map(|(a, b)| 1.0 / (1.0 + square(a, b))).sum();
    let push = |other: usize| {
        let (gap, square) = (
            positions[(point, axis)] - positions[(other, axis)],
            square(point, other),
        );
        gap / (1.0 + square) * (1.0 / (0.02 + square) - 1.0 / (1.0 + square))
    };
    others(point).map(push).sum::<f64>() / total
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn squares_are_capped_and_summed_by_node(
        nodes in lengths(256).prop_flat_map(|len| vec(0..6_u32, len)),
        most in vec(0.5..5.0, 1..6), by_column: bool, seed: u64,
    ) {
        let cells = stored(&normal(nodes.len(), most.len(), seed), by_column);
        let codes = normal(most.len(), 6, !seed);
        let mut sums = Array2::ones(codes.dim());
        sum_squares(&columns(&cells), &nodes, codes.view(), &most, sums.view_mut()).unwrap();
        for ((marker, node), &got) in sums.indexed_iter() {
            let own = (0..nodes.len()).filter(|&cell| nodes[cell] as usize == node);
            let gaps = own.map(|cell| f64::from(cells[(cell, marker)]) - f64::from(codes[(marker, node)]));
            let want: f64 = gaps.map(|gap| gap.powi(2).min(most[marker])).sum();
            assert_close(got, 1.0 + want, 1e-9, (marker, node));
        }
    }

    #[test]
    fn the_surface_is_the_triangles_at_an_occupied_node(
        cells in lengths(256), grid in vec(2..4_usize, 2..=3), markers in 2..20_usize, by_column: bool, seed: u64,
    ) {
        let (neighbours, weights) = (neighbours(&grid), weights(markers, seed));
        let count = neighbours.nrows();
        let (cells, codes) = (stored(&normal(cells, markers, seed), by_column), normal(count, markers, !seed));
        let occupied: Vec<bool> = (0..count).map(|node| node % 3 != 1).collect();
        let surface = Surface::new(codes.view(), &weights, neighbours.view(), occupied.clone()).unwrap();
        let given: Vec<u32> = (0..cells.nrows()).map(|cell| (cell % count) as u32).collect();
        let (nodes, distances) = measured(&surface, &cells, &given, &Control::default()).unwrap();
        let weighted = |x: ArrayView1<f32>| x.mapv(f64::from) * ArrayView1::from(&weights).mapv(f64::from);
        for (row, cell) in cells.rows().into_iter().enumerate() {
            let nearest = by_distance(cell, &codes, &weights).into_iter().map(|(_, node)| node);
            let node = [row % count].into_iter().chain(nearest).find(|&node| occupied[node]).unwrap();
            prop_assert_eq!(nodes[row] as usize, node);
            let origin = weighted(codes.row(node));
            let x = weighted(cell) - &origin;
            let edges = neighbours.row(node).mapv(|other| weighted(codes.row(other as usize)) - &origin);
            let pairs = (0..edges.len()).flat_map(|a| (0..a / 2 * 2).map(move |b| (a, b)));
            let want = pairs.map(|(a, b)| to_triangle(&x, &edges[a], &edges[b])).fold(f64::MAX, f64::min);
            assert_close(distances[row].powi(2), want, 1e-4 * (1.0 + x.dot(&x)), row);
        }
    }

    #[test]
    fn a_step_of_tsne_goes_down_the_gradient_and_parts_close_points(points in 4..40_usize, axes in 2..=3_usize, seed: u64) {
        let start = normal(points, axes, seed);
        let phases = [Phase { steps: 1, exaggeration: 1.0, momentum: 0.5 }];
        let best = descended(&start, &phases, &Control::default()).unwrap();
        for (at, &got) in best.indexed_iter() {
            let [below, above] = [-1e-5, 1e-5].map(|shift| {
                let mut positions = start.mapv(f64::from);
                positions[at] += shift;
                divergence(&positions)
            });
            // The rate is a quarter of the points. From rest, the first gain is 1.2 or 0.8.
            let slope = (above - below) / 2e-5 - 4.0 * core_push(&start.mapv(f64::from), at);
            let step = points as f64 / 4.0 * slope * if slope > 0.0 { 1.2 } else { 0.8 };
            assert_close(got, f64::from(start[at]) - step, 1e-5, at);
        }
        for (name, control) in controls() {
            prop_assert_eq!(&descended(&start, &phases, &control).unwrap(), &best, "{}", name);
        }
    }

    #[test]
    fn each_merge_joins_the_cheapest_pair_that_may_join(
        nodes in prop_oneof![6 => 4..16_usize, 1 => 49..56_usize], markers in 1..6_usize, seed: u64,
    ) {
        let means = populations(nodes, markers, seed).mapv(f64::from);
        let shares: Vec<f64> = weights(nodes, seed).iter().map(|&x| f64::from(x) / nodes as f64).collect();
        let edges = chain(nodes);
        let merges = hierarchy(means.view(), &shares, &edges, CRITERION, &Control::default()).unwrap();
        prop_assert_eq!(merges.len(), nodes - 1);

        let mut members: Vec<Vec<usize>> = (0..nodes).map(|node| vec![node]).collect();
        for Merge { clusters: [a, b], cost } in merges {
            let live: Vec<&[usize]> = members.iter().map(Vec::as_slice).filter(|m| !m.is_empty()).collect();
            let linked = |[a, b]: [&[usize]; 2]| edges.iter().any(|(x, y, _)| a.contains(x) && b.contains(y));
            let pairs = (0..live.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
            let allowed = pairs.map(|(a, b)| [live[a], live[b]]).filter(|&[a, b]| live.len() <= 48 || linked([a, b]) || linked([b, a]));
            let cost_of = |sides| merge_cost(&means, &shares, &edges, sides);
            assert_close(cost, allowed.map(cost_of).fold(f64::MAX, f64::min), 1e-9 * cost, "least");
            assert_close(cost, cost_of([&members[a], &members[b]]), 1e-9 * cost, "own");
            let joined = [a, b].map(|cluster| std::mem::take(&mut members[cluster])).concat();
            members.push(joined);
        }
    }
}

#[test]
fn tsne_lowers_the_divergence_with_the_same_bits_everywhere() {
    let start = normal(1501, 2, 0);
    let phases = [(3, 4.0, 0.5), (5, 1.0, 0.9)].map(|(steps, exaggeration, momentum)| Phase {
        steps,
        exaggeration,
        momentum,
    });
    let best = same_on_any_threads(|| descended(&start, &phases, &Control::default())).unwrap();
    assert!(divergence(&best.mapv(f64::from)) < divergence(&start.mapv(f64::from)) - 0.5);
    for (name, control) in controls() {
        assert!(
            descended(&start, &phases, &control).unwrap() == best,
            "{name}"
        );
        assert_eq!(control.take_progress(), 8);
    }
}

#[test]
fn the_surface_gives_the_same_bits_on_any_threads() {
    let (codes, cells) = (populations(36, 9, 0), populations(10_001, 9, 1));
    let occupied = (0..36).map(|node| node != 7).collect();
    let surface = Surface::new(
        codes.view(),
        &[1.0; 9],
        neighbours(&[6, 6]).view(),
        occupied,
    )
    .unwrap();
    let nodes: Vec<u32> = (0..10_001).map(|cell| cell % 36).collect();
    same_on_any_threads(|| measured(&surface, &cells, &nodes, &Control::default()).unwrap());
}

#[test]
fn a_cell_on_a_huge_code_is_on_the_surface() {
    let codes = array![[0.0, 1e30], [1.0, 1e30]];
    let surface = Surface::new(
        codes.view(),
        &[1.0; 2],
        neighbours(&[2, 1]).view(),
        vec![true; 2],
    );
    let found = measured(&surface.unwrap(), &codes, &[0, 1], &Control::default());
    assert_eq!(found.unwrap().1, [0.0; 2]);
}

#[test]
fn bad_input_and_a_stop_are_errors() {
    let (mut codes, control, sides) = (normal(4, 2, 0), Control::default(), neighbours(&[2, 2]));
    let surface = |occupied| Surface::new(codes.view(), &[1.0; 2], sides.view(), vec![occupied; 4]);
    assert!(surface(false).is_err());
    let surface = surface(true).unwrap();
    assert!(measured(&surface, &codes, &[4; 4], &control).is_err());
    assert_eq!(
        measured(&surface, &codes, &[0; 4], &stopped()),
        Err(Error::Stopped)
    );

    let phases = [Phase {
        steps: 1,
        exaggeration: 1.0,
        momentum: 0.0,
    }];
    assert!(descended(&normal(9, 4, 0), &phases, &control).is_err());
    assert_eq!(descended(&codes, &phases, &stopped()), Err(Error::Stopped));

    let means = codes.mapv(f64::from);
    let merged = |share, edges: &[Edge], control| {
        hierarchy(means.view(), &[share; 4], edges, CRITERION, control)
    };
    assert!(merged(0.0, &[], &control).is_err());
    assert!(merged(0.25, &[(0, 4, 1.0)], &control).is_err());
    assert_eq!(merged(0.25, &[], &stopped()), Err(Error::Stopped));

    codes[(3, 1)] = f32::NAN;
    assert_eq!(
        measured(&surface, &codes, &[0; 4], &control),
        Err(Error::NotFinite)
    );
}
