//! The probability of each component of one mixture, for a block of cells.

use fearless_simd::prelude::*;
use ndarray::{Array2, Array3, ArrayView1};

use super::{BLOCK, Classifier, Lanes, Sample};
use crate::simd::{exp, ln};

/// Breaking a limit counts as this many contradictions, so that a like type gets the cell.
const BREACH: f32 = 10.0;
/// How much more a wholly distrusted cell's contradictions count.
const SEVERITY: f32 = 8.0;
/// A component that scores this far under the best gets nothing, which keeps subnormals away.
const NEGLIGIBLE: f32 = 40.0;

/// One sign of a component: a cell at `z` has `weight * clamp((z - start) * slope, 0, 1)^2`
/// contradictions of it. Where `(z - start) * slope` exceeds `reach`, the component's share of the
/// cell goes to no type, though a tally still counts it.
#[derive(Debug, Clone, Copy)]
pub struct Ramp {
    pub component: usize,
    pub marker: usize,
    pub start: f32,
    pub slope: f32,
    pub weight: f32,
    pub reach: f32,
}

/// A Student-t density and a gate with soft edges for each component, in units of bins.
#[derive(Debug, Clone)]
pub struct Mixture {
    /// Components by markers.
    pub means: Array2<f32>,
    /// Components by markers by band: each row of a lower triangular matrix `W`, as its last
    /// entries up to the diagonal. A band of one is a diagonal matrix.
    pub whitening: Array3<f32>,
    pub ramps: Vec<Ramp>,
}

/// A component's log score is `offset - power ln(1 + |W (z - mean)|^2) - strictness c`, for a cell
/// at `z` with `c` contradictions. The scores are normalized to probabilities.
#[derive(Debug, Clone)]
pub struct Scoring {
    pub power: f32,
    pub strictness: f32,
    pub tolerance: Option<Tolerance>,
}

/// Of its probability, a component keeps `1 / (1 + exp(steepness (c / contradictions - 1)))`.
///
/// A cell whose best score is under 0 is like few others. Its doubt is
/// `distrust / (1 + exp(score))`: its probabilities are divided by `1 + doubt`, and `c` is
/// multiplied by `1 + 8 doubt`.
#[derive(Debug, Clone)]
pub struct Tolerance {
    /// For each component.
    pub contradictions: Vec<f32>,
    pub steepness: f32,
    pub distrust: f32,
}

/// A block of one sample's cells, and what the latest mixture made of them.
pub(super) struct Block {
    pub values: Vec<Lanes<f32>>,
    /// Where the cells lie on the grid, on which the centre of bin `b` is at `b`.
    pub unbounded: Vec<Lanes<f32>>,
    /// The same, with cells off the grid moved to its ends.
    pub places: Vec<Lanes<f32>>,
    /// What the trees' votes add to each component's score.
    pub support: Vec<Lanes<f32>>,
    /// `1 + |W (z - mean)|^2`.
    pub distances: Vec<Lanes<f32>>,
    contradictions: Vec<Lanes<f32>>,
    pub probabilities: Vec<Lanes<f32>>,
    /// The component with the best score, as a float.
    pub best: Lanes<f32>,
    /// That score.
    pub top: Lanes<f32>,
}

impl Block {
    pub fn new(classifier: &Classifier) -> Self {
        let zeros = |count| vec![[0.0; BLOCK]; count];
        let (markers, components) = (classifier.markers(), classifier.labels.len());
        Self {
            values: zeros(markers),
            unbounded: zeros(markers),
            places: zeros(markers),
            support: zeros(components),
            distances: zeros(components),
            contradictions: zeros(components),
            probabilities: zeros(components),
            best: [0.0; BLOCK],
            top: [0.0; BLOCK],
        }
    }
}

#[inline(always)]
pub(super) fn load<S: Simd>(simd: S, lanes: &Lanes<f32>, at: usize) -> S::f32s {
    S::f32s::from_slice(simd, &lanes[at..at + S::f32s::LEN])
}

#[inline(always)]
pub(super) fn store<S: Simd>(lanes: &mut Lanes<f32>, at: usize, value: S::f32s) {
    value.store_slice(&mut lanes[at..at + S::f32s::LEN]);
}

/// Rounds a number from 0 to 65,535. Adding 1.5 * 2^23 leaves the result in the low bits.
#[inline(always)]
pub(super) fn whole(number: f32) -> u32 {
    (number + 12_582_912.0).to_bits() & 0xffff
}

/// Where each vector of a block starts.
#[inline(always)]
pub(super) fn vectors<S: Simd>() -> impl Iterator<Item = usize> {
    (0..BLOCK / S::f32s::LEN).map(|index| index * S::f32s::LEN)
}

/// A block's running sums, which stay in registers. The narrowest vectors use all of these.
struct Sums<S: Simd>([S::f32s; BLOCK / 4]);

impl<S: Simd> Sums<S> {
    #[inline(always)]
    fn load(simd: S, lanes: &Lanes<f32>) -> Self {
        let mut sums = Self([S::f32s::splat(simd, 0.0); BLOCK / 4]);
        for (sum, at) in sums.each() {
            *sum = load(simd, lanes, at);
        }
        sums
    }

    #[inline(always)]
    fn each(&mut self) -> impl Iterator<Item = (&mut S::f32s, usize)> {
        self.0.iter_mut().zip(vectors::<S>())
    }

    #[inline(always)]
    fn store(mut self, lanes: &mut Lanes<f32>) {
        for (sum, at) in self.each() {
            store::<S>(lanes, at, *sum);
        }
    }
}

impl Mixture {
    pub(super) fn fits(&self, components: usize, markers: usize) -> bool {
        let (rows, axes, band) = self.whitening.dim();
        let inside = |ramp: &Ramp| ramp.component < components && ramp.marker < markers;
        [self.means.dim(), (rows, axes)] == [(components, markers); 2]
            && (1..=markers).contains(&band)
            && self.means.is_standard_layout()
            && self.whitening.is_standard_layout()
            && self.ramps.iter().all(inside)
    }

    /// Fills the block's distances and probabilities. An offset of minus infinity takes no cells.
    #[inline(always)]
    pub(super) fn score<S: Simd>(
        &self,
        simd: S,
        scoring: &Scoring,
        sample: &Sample,
        offsets: ArrayView1<f32>,
        block: &mut Block,
    ) {
        self.contradict(simd, sample, block);
        let (mut top, zero) = ([f32::MIN; BLOCK], S::f32s::splat(simd, 0.0));
        block.best = [0.0; BLOCK];
        for (component, &offset) in offsets.iter().enumerate() {
            if offset == f32::NEG_INFINITY {
                continue;
            }
            let distances = &mut block.distances[component];
            self.distances(simd, component, &block.places, distances);
            let index = S::f32s::splat(simd, component as f32);
            for at in vectors::<S>() {
                let prior = load(simd, &block.support[component], at) + offset;
                let gated = load(simd, &block.contradictions[component], at)
                    .mul_add(-scoring.strictness, prior);
                let score = ln(simd, load(simd, distances, at)).mul_add(-scoring.power, gated);
                let (so_far, best) = (load(simd, &top, at), load(simd, &block.best, at));
                // To select between the two would make a masked store, which is slow on AMD.
                let better = score.simd_gt(so_far).select(index, zero);
                store::<S>(&mut block.best, at, best.max(better));
                store::<S>(&mut top, at, score.max(so_far));
                store::<S>(&mut block.probabilities[component], at, score);
            }
        }

        block.top = top;
        let mut totals = [f32::MIN_POSITIVE; BLOCK];
        for (scores, &offset) in block.probabilities.iter_mut().zip(offsets) {
            if offset == f32::NEG_INFINITY {
                scores.fill(0.0);
                continue;
            }
            for at in vectors::<S>() {
                let short = load(simd, scores, at) - load(simd, &top, at);
                let odds = short.simd_gt(-NEGLIGIBLE).select(exp(simd, short), zero);
                let total = load(simd, &totals, at) + odds;
                store::<S>(&mut totals, at, total);
                store::<S>(scores, at, odds);
            }
        }
        match &scoring.tolerance {
            Some(tolerance) => tolerance.normalize(simd, &top, &totals, block),
            None => {
                let scales = totals.map(f32::recip);
                for odds in &mut block.probabilities {
                    for i in 0..BLOCK {
                        odds[i] *= scales[i];
                    }
                }
            }
        }
        for limit in &sample.limits {
            let shares = &mut block.probabilities[limit.component];
            for (share, &value) in shares.iter_mut().zip(&block.values[limit.marker]) {
                *share *= f32::from(limit.admits(value));
            }
        }
    }

    /// Takes from each component its share of the cells that are beyond its reach.
    #[inline(always)]
    pub(super) fn withhold(&self, block: &mut Block) {
        for ramp in self.ramps.iter().filter(|ramp| ramp.reach < f32::INFINITY) {
            let shares = &mut block.probabilities[ramp.component];
            for (share, &place) in shares.iter_mut().zip(&block.unbounded[ramp.marker]) {
                *share *= f32::from((place - ramp.start) * ramp.slope <= ramp.reach);
            }
        }
    }

    #[inline(always)]
    fn contradict<S: Simd>(&self, simd: S, sample: &Sample, block: &mut Block) {
        block.contradictions.fill([0.0; BLOCK]);
        for ramps in self.ramps.chunk_by(|a, b| a.component == b.component) {
            let held = &mut block.contradictions[ramps[0].component];
            let mut counts = Sums::load(simd, held);
            for ramp in ramps {
                let (places, most) = (&block.unbounded[ramp.marker], ramp.weight.sqrt());
                let slope = ramp.slope * most;
                for (count, at) in counts.each() {
                    let root = load(simd, places, at).mul_add(slope, -ramp.start * slope);
                    let root = root.max(0.0).min(most);
                    *count = root.mul_add(root, *count);
                }
            }
            counts.store(held);
        }
        for limit in &sample.limits {
            let counts = &mut block.contradictions[limit.component];
            for (count, &value) in counts.iter_mut().zip(&block.values[limit.marker]) {
                *count += if limit.admits(value) { 0.0 } else { BREACH };
            }
        }
    }

    #[inline(always)]
    fn distances<S: Simd>(
        &self,
        simd: S,
        component: usize,
        places: &[Lanes<f32>],
        out: &mut Lanes<f32>,
    ) {
        let (_, markers, band) = self.whitening.dim();
        let mean = &self.means.as_slice().unwrap_or(&[])[component * markers..][..markers];
        let whitening = &self.whitening.as_slice().unwrap_or(&[])[component * markers * band..];
        *out = [1.0; BLOCK];
        if band == 1 {
            let mut sums = Sums::load(simd, out);
            for ((places, &mean), &weight) in places.iter().zip(mean).zip(whitening) {
                for (sum, at) in sums.each() {
                    let along = load(simd, places, at).mul_add(weight, -weight * mean);
                    *sum = along.mul_add(along, *sum);
                }
            }
            return sums.store(out);
        }
        for (axis, weights) in whitening.chunks_exact(band).take(markers).enumerate() {
            let mut along = [0.0; BLOCK];
            for (marker, &weight) in (0..=axis).rev().zip(weights.iter().rev()) {
                for at in vectors::<S>() {
                    let offset = load(simd, &places[marker], at) - mean[marker];
                    let sum = offset.mul_add(weight, load(simd, &along, at));
                    store::<S>(&mut along, at, sum);
                }
            }
            for i in 0..BLOCK {
                out[i] += along[i] * along[i];
            }
        }
    }
}

impl Tolerance {
    #[inline(always)]
    fn normalize<S: Simd>(&self, simd: S, top: &Lanes<f32>, odds: &Lanes<f32>, block: &mut Block) {
        for at in vectors::<S>() {
            let trust = exp(simd, load(simd, top, at).min(NEGLIGIBLE)) + 1.0;
            let doubt = S::f32s::splat(simd, self.distrust) / trust;
            let total = load(simd, odds, at) * (doubt + 1.0);
            let severity = doubt.mul_add(SEVERITY, 1.0) * self.steepness;
            let components = block.probabilities.iter_mut().zip(&block.contradictions);
            for ((shares, counts), allowed) in components.zip(&self.contradictions) {
                let excess = load(simd, counts, at).mul_add(severity / *allowed, -self.steepness);
                let against = exp(simd, excess.min(NEGLIGIBLE / 2.0)) + 1.0;
                let share = load(simd, shares, at) / (total * against);
                store::<S>(shares, at, share);
            }
        }
    }
}
