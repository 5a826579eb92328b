//! The likelihood of a leaf's cells in the paper's model, from their count, sums and products.
//!
//! A leaf is Gaussian, with a mean and covariance fitted to its own cells. With `n` cells and
//! scatter matrix `S`, its covariance is `C = (S + 800 I) / (n + 2) + I`, in squared bins, and its
//! log likelihood is `-(n / 2) ln det C`, up to a constant.

/// Sums are padded to a multiple of this, so that loops over them have no remainder.
const LANES: usize = 8;
/// The prior on a covariance is as strong as this many cells, with this variance.
const PRIOR_CELLS: f64 = 2.0;
const PRIOR_VARIANCE: f64 = 400.0;
/// Cells are known only to the nearest bin.
const FLOOR: f64 = 1.0;

/// The length of one cell's sums: a count, the values, their products and padding.
pub(super) fn width(markers: usize) -> usize {
    (1 + markers + markers * (markers + 1) / 2).next_multiple_of(LANES)
}

/// Writes the sums of one cell, about `centre`.
#[inline(always)]
pub(super) fn sums(cell: &[u8], centre: f32, out: &mut [f32]) {
    let value = |bin: &u8| f32::from(*bin) - centre;
    out[0] = 1.0;
    let (values, products) = out[1..].split_at_mut(cell.len());
    let mut slots = products.iter_mut();
    for (i, first) in values.iter_mut().enumerate() {
        *first = value(&cell[i]);
        for (bin, slot) in cell[..=i].iter().zip(&mut slots) {
            *slot = *first * value(bin);
        }
    }
}

/// Adds one cell's sums to `totals`.
#[inline(always)]
pub(super) fn add(totals: &mut [f32], sums: &[f32]) {
    let totals = totals.as_chunks_mut::<LANES>().0;
    for (totals, sums) in totals.iter_mut().zip(sums.as_chunks::<LANES>().0) {
        *totals = std::array::from_fn(|lane| totals[lane] + sums[lane]);
    }
}

/// Returns the log likelihood of the cells in `sums`. `scratch` is as long as `sums`.
#[inline(always)]
pub(super) fn score(sums: &[f64], markers: usize, scratch: &mut [f64]) -> f64 {
    let n = sums[0];
    if n <= 0.0 {
        return 0.0;
    }
    let (values, products) = sums[1..].split_at(markers);
    let (per_cell, shrink) = (1.0 / n, 1.0 / (n + PRIOR_CELLS));
    let ridge = PRIOR_CELLS * PRIOR_VARIANCE * shrink + FLOOR;
    // The factors L D L', row by row in the packed triangle; then D moves to the front.
    let row = |i: usize| i * (i + 1) / 2;
    for i in 0..markers {
        for j in 0..=i {
            let mut rest = (products[row(i) + j] - values[i] * values[j] * per_cell) * shrink;
            for k in 0..j {
                rest -= scratch[row(i) + k] * scratch[row(j) + k] * scratch[row(k) + k];
            }
            scratch[row(i) + j] = if i == j {
                rest.max(0.0) + ridge
            } else {
                rest / scratch[row(j) + j]
            };
        }
    }
    for i in 0..markers {
        scratch[i] = scratch[row(i) + i];
    }
    let parts = scratch[..markers].chunks(32);
    let log_det: f64 = parts.map(|part| part.iter().product::<f64>().ln()).sum();
    -0.5 * n * log_det
}
