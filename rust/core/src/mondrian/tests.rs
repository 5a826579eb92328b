//! The classifier and its tallies, against the formulas in `f64`.

use ndarray::{Array1, Array2, Array3, ArrayView1, array};
use proptest::prelude::*;

use super::*;
use crate::testing::{
    assert_close, columns, controls, lengths, normal, populations, same_on_any_threads, seeded,
    stopped,
};
use crate::{Control, Error};

const LABELS: [usize; 5] = [0, 1, 1, 2, 0];
const TYPES: usize = 2;

/// Two mixtures and two samples. The last component takes no cells. `full` adds what is optional.
fn model(markers: usize, full: bool, seed: u64) -> Classifier {
    let (components, band) = (LABELS.len(), if full { markers } else { 1 });
    let mixture = |seed| {
        let ramp = |(index, draws): (usize, ArrayView1<f32>)| Ramp {
            component: index % components,
            marker: index % markers,
            start: 16.0 + 4.0 * draws[0],
            slope: 0.2 * draws[1],
            weight: 1.0 + draws[2].abs(),
            reach: [f32::INFINITY, 0.6][usize::from(full) * (index % 2)],
        };
        let weights = normal(components * markers, band, seed + 1) * 0.1;
        let draws = normal(7, 3, seed + 2);
        Mixture {
            means: normal(components, markers, seed) * 5.0 + 16.0,
            whitening: weights
                .into_shape_with_order((components, markers, band))
                .unwrap(),
            ramps: draws.rows().into_iter().enumerate().map(ramp).collect(),
        }
    };
    let sample = |index: u8| {
        let mut offsets = normal(2, components, seed + u64::from(index)) + 2.0;
        offsets.column_mut(components - 1).fill(f32::NEG_INFINITY);
        let limit = Limit {
            component: 1,
            marker: 0,
            low: -1.0,
            high: 3.0,
        };
        Sample {
            origin: vec![-8.0 + f32::from(index); markers],
            scale: vec![2.0; markers],
            offsets,
            limits: if full { vec![limit] } else { vec![] },
            cuts: if full {
                vec![12 + index, 0, 0, 20, 0, 0]
            } else {
                vec![]
            },
        }
    };
    let nodes = array![[0, 0], [-1, 0], [-1, 1], [0, 0], [-1, 2], [-1, 1]];
    let classifier = Classifier {
        bins: 32,
        types: TYPES,
        labels: LABELS.into(),
        mixtures: vec![mixture(seed), mixture(seed + 10)],
        scoring: Scoring {
            power: 2.5,
            strictness: 1.5,
            tolerance: full.then(|| Tolerance {
                contradictions: vec![1.0, 2.0, 0.5, 1.0, 1.0],
                steepness: 3.0,
                distrust: 0.5,
            }),
        },
        votes: full.then(|| Votes {
            forest: Forest::from_array(nodes.view(), markers, components).unwrap(),
            sharing: Array2::eye(components) + 0.1,
            anchor: 0.7,
            slack: 0.03,
        }),
        samples: vec![sample(0), sample(1)],
    };
    classifier.validated().unwrap()
}

/// What one mixture makes of one cell.
struct Reference {
    places: Vec<f64>,
    distances: Vec<f64>,
    probabilities: Vec<f64>,
    top: f64,
}

fn reference(
    model: &Classifier,
    index: usize,
    sample: &Sample,
    cell: ArrayView1<f32>,
) -> Reference {
    let (mixture, f) = (&model.mixtures[index], f64::from);
    let unbounded = |m: usize| f((cell[m] - sample.origin[m]) * sample.scale[m]) - 0.5;
    let places: Vec<f64> = (0..cell.len())
        .map(|m| unbounded(m).clamp(0.0, 31.0))
        .collect();
    let band = mixture.whitening.dim().2;
    let (mut distances, mut counts, mut scores, mut kept) = (vec![], vec![], vec![], vec![]);
    for j in 0..LABELS.len() {
        let along = |axis: usize| -> f64 {
            let term = |back: usize| {
                let offset = places[axis - back] - f(mixture.means[[j, axis - back]]);
                f(mixture.whitening[[j, axis, band - 1 - back]]) * offset
            };
            (0..band.min(axis + 1)).map(term).sum()
        };
        let distance = 1.0 + (0..cell.len()).map(|axis| along(axis).powi(2)).sum::<f64>();
        let (mut count, mut reached) = (0.0, true);
        for ramp in mixture.ramps.iter().filter(|ramp| ramp.component == j) {
            let part = (unbounded(ramp.marker) - f(ramp.start)) * f(ramp.slope);
            count += f(ramp.weight) * part.clamp(0.0, 1.0).powi(2);
            reached &= part <= f(ramp.reach);
        }
        let breaks = |l: &Limit| l.component == j && !(l.low..l.high).contains(&cell[l.marker]);
        kept.push(!sample.limits.iter().any(breaks));
        count += if kept[j] { 0.0 } else { 10.0 };
        kept[j] &= reached;
        let mut score = f(sample.offsets[[index, j]]) - 2.5 * distance.ln() - 1.5 * count;
        if let Some(votes) = &model.votes {
            let above = |node: usize| places[0].round_ties_even() >= sample.cuts[node].into();
            let leaves = [usize::from(above(0)), 2 - usize::from(above(3))];
            let share: f64 = leaves
                .map(|leaf| f(votes.sharing[[j, leaf]]) / 2.0)
                .iter()
                .sum();
            score += 0.7 * (share + 0.03).ln();
        }
        distances.push(distance);
        counts.push(count);
        scores.push(score);
    }
    let total: f64 = scores.iter().map(|score| score.exp()).sum();
    let top = scores.iter().copied().fold(f64::MIN, f64::max);
    let doubt = 0.5 / (1.0 + top.exp());
    let probability = |j: usize| {
        let divisor = model.scoring.tolerance.as_ref().map_or(1.0, |tolerance| {
            let excess = counts[j] * (1.0 + 8.0 * doubt) / f(tolerance.contradictions[j]) - 1.0;
            (1.0 + doubt) * (1.0 + (3.0 * excess).exp())
        });
        f64::from(u8::from(kept[j])) * scores[j].exp() / total / divisor
    };
    Reference {
        probabilities: (0..LABELS.len()).map(probability).collect(),
        places,
        distances,
        top,
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn probabilities_and_labels_follow_the_formula(
        cells in lengths(2048), markers in 1..6_usize, full: bool, seed in 0..99_u64,
    ) {
        let (model, values) = (model(markers, full, seed), populations(cells, markers, seed));
        let mut want = Array2::zeros((TYPES + 1, cells));
        for (cell, mut want) in values.rows().into_iter().zip(want.columns_mut()) {
            for index in 0..2 {
                let found = reference(&model, index, &model.samples[1], cell);
                for (share, label) in found.probabilities.iter().zip(LABELS) {
                    want[label] += share / 2.0;
                }
            }
            want[TYPES] = 1.0 - want[0] - want[1];
        }
        for (level, control) in controls() {
            let mut got = Array2::zeros(want.dim());
            let (mut labels, mut chances) = (Array1::zeros(cells), Array1::zeros(cells));
            let cells = columns(&values);
            model.probabilities(1, &cells, got.view_mut(), &control).unwrap();
            model.predict(1, &cells, labels.view_mut(), chances.view_mut(), &control).unwrap();
            for ((label, cell), &want) in want.indexed_iter() {
                assert_close(got[[label, cell]], want, 1e-4, (level, label, cell));
                assert!(got[[usize::from(labels[cell]), cell]] >= got[[label, cell]]);
                assert_eq!(chances[cell], got[[0, cell]].max(got[[1, cell]]).min(1.0));
            }
        }
    }

    #[test]
    fn tallies_are_the_sums_over_each_samples_cells(
        first in lengths(4096), second in 0..70_usize, markers in 1..5_usize, seed in 0..99_u64,
    ) {
        let (model, cells) = (model(markers, false, seed), first + second);
        let values = populations(cells, markers, seed);
        let mut moments = Array3::<f64>::zeros((2, LABELS.len(), 2 + 2 * markers));
        let mut scores = [0.0; 2];
        let mut histograms = Array3::<u32>::zeros((LABELS.len(), markers, 32));
        for (row, cell) in values.rows().into_iter().enumerate() {
            let sample = usize::from(row >= first);
            let found = reference(&model, 1, &model.samples[sample], cell);
            let shares = &found.probabilities;
            scores[sample] += found.top;
            for (j, &share) in shares.iter().enumerate() {
                let weight = share / found.distances[j];
                moments[[sample, j, 0]] += share;
                moments[[sample, j, 1]] += weight;
                for (m, place) in found.places.iter().enumerate() {
                    let offset = place - f64::from(model.mixtures[1].means[[j, m]]);
                    moments[[sample, j, 2 + m]] += weight * offset;
                    moments[[sample, j, 2 + markers + m]] += weight * offset * offset;
                    let best = shares.iter().all(|&other| other <= share);
                    histograms[[j, m, place.round_ties_even() as usize]] += u32::from(best);
                }
            }
        }
        for (level, control) in controls() {
            let tally = model.tally(&columns(&values), &[first, cells], &control).unwrap();
            for ((sample, j, at), &want) in moments.indexed_iter() {
                let got = tally.moments[[1, sample, j, at]];
                assert_close(got, want, 0.3 + 1e-4 * want.abs(), (level, sample, j, at));
            }
            for (&got, want) in tally.scores.row(1).iter().zip(scores) {
                assert_close(got, want, 1e-4 * (1 + cells) as f64, level);
            }
            let counts = tally.histograms.outer_iter().nth(1).unwrap();
            let moved: u32 = counts.iter().zip(&histograms).map(|(a, b)| a.abs_diff(*b)).sum();
            assert!(moved as usize <= 2 * markers, "{level}: {moved} cells differ");
            assert_eq!(counts.sum() as usize, cells * markers);
        }
    }
}

#[test]
fn results_do_not_depend_on_the_threads() {
    let (model, values) = (model(4, true, 0), populations(20_000, 4, 0));
    same_on_any_threads(|| {
        let (cells, control) = (columns(&values), Control::default());
        let mut shares = Array2::zeros((TYPES + 1, 20_000));
        model
            .probabilities(0, &cells, shares.view_mut(), &control)
            .unwrap();
        (
            shares,
            model.tally(&cells, &[9000, 20_000], &control).unwrap(),
        )
    });
}

#[test]
fn bad_cells_and_a_stop_are_errors() {
    let (model, mut values) = (model(3, false, 0), populations(100, 3, 0));
    let stop = model.tally(&columns(&values), &[50, 100], &stopped());
    assert!(matches!(stop, Err(Error::Stopped)));
    values[[70, 2]] = f32::NAN;
    let bad = model.tally(&columns(&values), &[50, 100], &Control::default());
    assert!(matches!(bad, Err(Error::NotFinite)));
}

#[test]
fn chains_draw_the_same_cuts_on_every_instruction_set_and_part_two_populations() {
    let signs = array![[-1_i8], [1]];
    let cuts = CutPrior::new(32, (5.0, 2.0), vec![(1, 31)]).unwrap();
    let prior = TreePrior {
        signs: signs.view(),
        lengths: &[1.0],
        lifetime: f64::INFINITY,
        gamma: [1.0; 3],
        per_blank: 1.0,
        sides: None,
        generations: None,
        cuts: &cuts,
    };
    let (forest, start) = prior.draw(8, 0).unwrap();
    let bins = Array2::from_shape_fn((400, 1), |(cell, _)| [3, 4, 5, 9, 10, 11][cell % 6]);
    let sampler = Sampler {
        forest: &forest,
        prior: &cuts,
        bins: bins.view(),
    };
    let run = |control: &Control| sampler.run(&start, 2, 0, control).unwrap().cuts;
    let drawn = same_on_any_threads(|| run(&Control::default()));
    assert!(
        drawn
            .row(1)
            .iter()
            .step_by(3)
            .all(|cut| (6..=9).contains(cut))
    );
    assert!(controls().all(|(_, control)| run(&control) == drawn));
}
