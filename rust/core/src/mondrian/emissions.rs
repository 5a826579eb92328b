//! What the votes are weighed with: each row's density, and the cell's agreement with its signs.

use ndarray::{Array1, Array2, Array3, Axis};

use super::classify::{BLOCK, Block, Lanes, ROUNDER};

/// The cells whose sums stay in registers while a density is worked out.
const TILE: usize = 64;
const SEVERITY: f32 = 8.0;

/// A multivariate Student-t density and a set of signs for each row, in units of bins.
///
/// A row's log score is
/// `offset - power ln(1 + |W (z - mean)|^2) + anchor ln(share + slack) - strictness c`,
/// where `share` is the part of the votes that counts for it and `c` is the number of its signs
/// that the cell contradicts. Of the probability that the scores give it, a row keeps
/// `1 / (1 + exp(steepness (c / tolerance - 1)))`; the rest is the chance that no row fits.
#[derive(Debug, Clone)]
pub struct Emissions {
    /// Rows by markers.
    pub means: Array2<f32>,
    /// The lower triangular matrix `W` of each row.
    pub whitening: Array3<f32>,
    /// Minus infinity for a row that takes no cells.
    pub offsets: Array1<f32>,
    pub power: f32,
    /// How much a vote for each row (column) counts for each row (row).
    pub sharing: Array2<f32>,
    pub anchor: f32,
    pub slack: f32,
    /// Rows by markers.
    pub signs: Array2<i8>,
    /// For the low and then the high sign of each marker: where a contradiction starts, and where
    /// it is whole. In between it grows as a square.
    pub ramps: Array3<f32>,
    pub strictness: f32,
    pub tolerances: Array1<f32>,
    pub steepness: f32,
    /// A cell whose best score is under `sparse` is like few others. Its doubt is
    /// `distrust / (1 + exp(score - sparse))`: its probabilities are divided by `1 + doubt`, and
    /// its contradictions multiplied by `1 + SEVERITY doubt` before they meet a tolerance.
    pub sparse: f32,
    pub distrust: f32,
}

impl Emissions {
    pub(super) fn fits(&self, rows: usize, markers: usize) -> bool {
        [self.means.dim(), self.signs.dim()] == [(rows, markers); 2]
            && self.whitening.dim() == (rows, markers, markers)
            && [self.offsets.len(), self.tolerances.len()] == [rows; 2]
            && self.sharing.dim() == (rows, rows)
            && self.ramps.dim() == (2, markers, 2)
    }

    /// Counts each cell's contradictions of each row, from its places on the unbounded grid.
    #[inline(always)]
    pub(super) fn contradict(&self, block: &mut Block) {
        block.contradictions.fill([0.0; BLOCK]);
        for (marker, places) in block.places.iter().enumerate() {
            for (side, sign) in [-1, 1].into_iter().enumerate() {
                let start = self.ramps[[side, marker, 0]];
                let slope = 1.0 / (self.ramps[[side, marker, 1]] - start);
                let mut against = [0.0; BLOCK];
                for i in 0..BLOCK {
                    against[i] = ((places[i] - start) * slope).clamp(0.0, 1.0).powi(2);
                }
                for (row, counts) in block.contradictions.iter_mut().enumerate() {
                    if self.signs[[row, marker]] == sign {
                        for i in 0..BLOCK {
                            counts[i] += against[i];
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn score(&self, block: &mut Block, per_vote: f32) {
        let mut top = [f32::MIN; BLOCK];
        for (row, scores) in block.probabilities.iter_mut().enumerate() {
            let offset = self.offsets[row];
            if offset == f32::NEG_INFINITY {
                scores.fill(f32::MIN);
                continue;
            }
            let mut shares = [self.slack; BLOCK];
            for (votes, &part) in block.votes.iter().zip(self.sharing.row(row)) {
                if part > 0.0 {
                    for i in 0..BLOCK {
                        shares[i] += f32::from(votes[i]) * (part * per_vote);
                    }
                }
            }
            self.distances(row, &block.places, scores);
            let against = &block.contradictions[row];
            for i in 0..BLOCK {
                scores[i] = offset - self.power * ln(1.0 + scores[i]) + self.anchor * ln(shares[i])
                    - self.strictness * against[i];
                top[i] = if scores[i] > top[i] {
                    scores[i]
                } else {
                    top[i]
                };
            }
        }
        let mut total = [0.0; BLOCK];
        for scores in &mut block.probabilities {
            for i in 0..BLOCK {
                scores[i] = exp(scores[i] - top[i]);
                total[i] += scores[i];
            }
        }
        let mut severity = [0.0; BLOCK];
        for i in 0..BLOCK {
            let doubt = self.distrust / (1.0 + exp(top[i] - self.sparse));
            total[i] *= 1.0 + doubt;
            severity[i] = self.steepness * (1.0 + SEVERITY * doubt);
        }
        for (row, scores) in block.probabilities.iter_mut().enumerate() {
            let (against, slope) = (&block.contradictions[row], 1.0 / self.tolerances[row]);
            for i in 0..BLOCK {
                let odds = exp(against[i] * slope * severity[i] - self.steepness);
                scores[i] /= total[i] * (1.0 + odds);
            }
        }
    }

    /// Writes `|W (z - mean)|^2` for one row.
    #[inline(always)]
    fn distances(&self, row: usize, places: &[Lanes<f32>], out: &mut Lanes<f32>) {
        out.fill(0.0);
        let (whitening, mean) = (self.whitening.index_axis(Axis(0), row), self.means.row(row));
        for (axis, weights) in whitening.rows().into_iter().enumerate() {
            let shift = -(0..=axis).map(|m| weights[m] * mean[m]).sum::<f32>();
            for (tile, out) in out.as_chunks_mut::<TILE>().0.iter_mut().enumerate() {
                let mut along = [shift; TILE];
                for (marker, places) in places[..=axis].iter().enumerate() {
                    let (weight, places) = (weights[marker], &places.as_chunks::<TILE>().0[tile]);
                    for i in 0..TILE {
                        along[i] += weight * places[i];
                    }
                }
                for i in 0..TILE {
                    out[i] += along[i] * along[i];
                }
            }
        }
    }
}

/// The logarithm of a positive, normal number, to about 1e-7.
#[inline(always)]
fn ln(x: f32) -> f32 {
    let power = (x.to_bits() as i32 - std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let near_one = f32::from_bits((x.to_bits() as i32 - (power << 23)) as u32);
    let s = (near_one - 1.0) / (near_one + 1.0);
    let q = s * s;
    let series = 2.0 + q * (2.0 / 3.0 + q * (2.0 / 5.0 + q * (2.0 / 7.0)));
    power as f32 * std::f32::consts::LN_2 + s * series
}

/// The exponential, to a few parts in a million. It is 0 below -40, and stops growing at 40.
#[inline(always)]
fn exp(x: f32) -> f32 {
    let tiny = x < -40.0;
    let x = x.clamp(-40.0, 40.0);
    let rounded = x * std::f32::consts::LOG2_E + ROUNDER;
    let r = x - (rounded - ROUNDER) * std::f32::consts::LN_2;
    let series = 1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r / 120.0))));
    let power = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    if tiny { 0.0 } else { series * power }
}
