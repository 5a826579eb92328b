//! The weighted sums that one step of expectation-maximization needs.

use fearless_simd::{Level, dispatch};
use ndarray::{Array1, Array2, Array3, ArrayView1, ArrayView2, aview1, s};
use rayon::prelude::*;

use super::Emissions;
use super::leaf::LANES;
use crate::{Control, Result, require};

/// A cell with less than this share in a row is left out of that row's sums.
const NEGLIGIBLE: f32 = 1e-3;
/// Sums move from single to double precision after this many cells.
const RUN: usize = 1024;

/// Returns each row's total share of the cells, and its sum of `share * u * v v'`.
///
/// `v` is a cell's offset from the row's mean, followed by a 1, so the matrix holds the scatter,
/// the sum and the weight. `u = 1 / (1 + |W offset|^2)` is the Student-t weight, up to a constant.
/// `shares` is rows by cells.
///
/// # Errors
/// [`crate::Error::Invalid`] if the sizes differ; [`crate::Error::Stopped`].
pub fn moments(
    bins: ArrayView2<u8>,
    shares: ArrayView2<f32>,
    emissions: &Emissions,
    control: &Control,
) -> Result<(Array1<f64>, Array3<f64>)> {
    let (rows, markers) = emissions.means.dim();
    require!(
        bins.ncols() == markers && shares.dim() == (rows, bins.nrows()),
        "the cells and their shares differ in size"
    );
    let of_row = |row: usize| {
        control.check()?;
        Ok(dispatch!(Level::new(), _simd => row_moments(bins, shares.row(row), emissions, row)))
    };
    let all = (0..rows).into_par_iter().with_max_len(1).map(of_row);
    let mut totals = Array1::zeros(rows);
    let mut sums = Array3::zeros((rows, markers + 1, markers + 1));
    for (row, (total, sum)) in all.collect::<Result<Vec<_>>>()?.into_iter().enumerate() {
        totals[row] = total;
        sums.slice_mut(s![row, .., ..])
            .assign(&sum.slice(s![.., ..=markers]));
    }
    Ok((totals, sums))
}

#[inline(always)]
fn row_moments(
    bins: ArrayView2<u8>,
    shares: ArrayView1<f32>,
    emissions: &Emissions,
    row: usize,
) -> (f64, Array2<f64>) {
    let markers = bins.ncols();
    let width = (markers + 1).next_multiple_of(LANES);
    let mean = emissions.means.row(row).to_vec();
    let mut columns = vec![0.0; markers * width];
    for ((axis, marker), &weight) in emissions.whitening.slice(s![row, .., ..]).indexed_iter() {
        columns[marker * width + axis] = weight;
    }
    let (mut total, mut sum) = (0.0, Array2::zeros((markers + 1, width)));
    let mut run = vec![0.0; (markers + 1) * width];
    let (mut offset, mut whitened) = (vec![0.0; width], vec![0.0; width]);
    offset[markers] = 1.0;
    for start in (0..shares.len()).step_by(RUN) {
        for cell in start..shares.len().min(start + RUN) {
            let share = shares[cell];
            if share < NEGLIGIBLE {
                continue;
            }
            whitened.fill(0.0);
            for (marker, column) in columns.chunks_exact(width).enumerate() {
                offset[marker] = f32::from(bins[[cell, marker]]) - mean[marker];
                add_scaled(&mut whitened, offset[marker], column);
            }
            let weight = share / (1.0 + aview1(&whitened).dot(&aview1(&whitened)));
            for (line, value) in run.chunks_exact_mut(width).zip(&offset) {
                add_scaled(line, weight * value, &offset);
            }
            total += f64::from(share);
        }
        for (sum, part) in sum.iter_mut().zip(&mut run) {
            *sum += f64::from(std::mem::take(part));
        }
    }
    (total, sum)
}

/// Adds `scale * terms` to `totals`, whose length is a multiple of [`LANES`].
#[inline(always)]
pub(super) fn add_scaled(totals: &mut [f32], scale: f32, terms: &[f32]) {
    let (totals, terms) = (
        totals.as_chunks_mut::<LANES>().0,
        terms.as_chunks::<LANES>().0,
    );
    for (totals, terms) in totals.iter_mut().zip(terms) {
        *totals = std::array::from_fn(|lane| totals[lane] + scale * terms[lane]);
    }
}
