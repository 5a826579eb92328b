//! How well a table explains some cells, for each place of each boundary's cut.

use fearless_simd::{dispatch, prelude::*};
use ndarray::{Array2, ArrayView1, ArrayView2};
use rayon::prelude::*;

use crate::simd::ln;
use crate::{Control, Result, require};

const PASSES: usize = 2;
/// What a box that holds no cells still counts for, in the next pass.
const EMPTY: f32 = 1e-3;

/// Each box spreads its cells evenly over the ranks that it covers, so the log likelihood of a
/// cell is high where the markers' signs go together as the table says.
pub struct Agreement<'a> {
    /// Boundaries by cells.
    pub places: ArrayView2<'a, f32>,
    /// Boxes by boundaries.
    pub signs: ArrayView2<'a, i8>,
    /// The places that each cut is tried at.
    pub tried: &'a [f32],
    /// The width of a cut's soft edge, and the chance that a cell beyond it breaks its sign.
    pub edge: f32,
    pub broken: f32,
}

impl Agreement<'_> {
    /// Returns the log likelihood per cell: boundaries by the places tried.
    ///
    /// The other cuts lie where `weight` times it, plus the log `prior`, is best.
    ///
    /// # Errors
    /// [`crate::Error::Stopped`], or [`crate::Error::Invalid`] if the sizes differ.
    pub fn profiles(
        &self,
        prior: ArrayView2<f64>,
        weight: f64,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let (boundaries, cells) = self.places.dim();
        require!(
            self.signs.ncols() == boundaries
                && prior.dim() == (boundaries, self.tried.len())
                && self.places.is_standard_layout()
                && cells * self.tried.len() > 0,
            "the cells, the table and the prior do not fit together"
        );
        let mut at: Vec<_> = prior.rows().into_iter().map(best).collect();
        // The last box is blank throughout.
        let mut fits = vec![vec![1.0; cells]; self.signs.nrows() + 1];
        let mut profiles = Array2::zeros(prior.dim());
        for (boundary, &at) in at.iter().enumerate() {
            self.apply(&mut fits, boundary, at, |fit, gain| fit * gain);
        }
        for _ in 0..PASSES {
            for (boundary, mut profile) in profiles.rows_mut().into_iter().enumerate() {
                control.check()?;
                self.apply(&mut fits, boundary, at[boundary], |fit, gain| fit / gain);
                let signs = self.signs.column(boundary);
                let sums = [-1, 0, 1].map(|sign| {
                    let own = fits.iter().zip(signs.iter().chain(&[0]));
                    added(own.filter(|row| *row.1 == sign).map(|row| row.0), cells)
                });
                let each = (0..self.tried.len()).into_par_iter().map(|at| {
                    dispatch!(control.level(), simd => self.mean_log(simd, boundary, at, &sums))
                });
                profile.assign(&ArrayView1::from(&each.collect::<Vec<_>>()));
                at[boundary] = best((&profile * weight + prior.row(boundary)).view());
                self.apply(&mut fits, boundary, at[boundary], |fit, gain| fit * gain);
            }
            let totals = added(fits.iter(), cells);
            for fits in &mut fits {
                let held = fits.iter().zip(&totals).map(|(fit, total)| fit / total);
                let worth = mean(&held.collect::<Vec<_>>()).sqrt() + EMPTY;
                fits.iter_mut().for_each(|fit| *fit *= worth);
            }
        }
        Ok(profiles)
    }

    /// Returns what a low sign, and a high one, multiplies each cell's likelihood by.
    #[inline(always)]
    fn gains(&self, boundary: usize, at: usize) -> [Vec<f32>; 2] {
        let places = self.places.row(boundary).to_slice().unwrap_or(&[]);
        let (cut, slope, most) = (self.tried[at], self.edge.recip(), 1.0 - self.broken);
        let mut high = places.to_vec();
        for above in &mut high {
            *above = ((*above - cut) * slope + 0.5).max(self.broken).min(most);
        }
        let (share, mut low) = (mean(&high), high.clone());
        let scales = [1.0 - share, share].map(f32::recip);
        for (low, high) in low.iter_mut().zip(&mut high) {
            (*low, *high) = ((1.0 - *high) * scales[0], *high * scales[1]);
        }
        [low, high]
    }

    fn apply(
        &self,
        fits: &mut [Vec<f32>],
        boundary: usize,
        at: usize,
        by: impl Fn(f32, f32) -> f32,
    ) {
        let gains = self.gains(boundary, at);
        let rows = fits.iter_mut().zip(self.signs.column(boundary));
        for (fits, &sign) in rows.filter(|row| *row.1 != 0) {
            for (fit, &gain) in fits.iter_mut().zip(&gains[usize::from(sign > 0)]) {
                *fit = by(*fit, gain);
            }
        }
    }

    /// `sums` are the likelihoods under the low, the blank and the high boxes, but for this cut.
    #[inline(always)]
    fn mean_log<S: Simd>(&self, simd: S, boundary: usize, at: usize, sums: &[Vec<f32>; 3]) -> f64 {
        let [mut fits, high] = self.gains(boundary, at);
        let cells = fits.len();
        let [below, blank, above] = sums.each_ref().map(|sums| &sums[..cells]);
        for (i, (fit, high)) in fits.iter_mut().zip(high).enumerate() {
            *fit = below[i] * *fit + blank[i] + above[i] * high;
        }
        fits.resize(cells.next_multiple_of(S::f32s::LEN), 1.0);
        for fits in fits.chunks_exact_mut(S::f32s::LEN) {
            ln(simd, S::f32s::from_slice(simd, fits)).store_slice(fits);
        }
        mean(&fits[..cells]).into()
    }
}

#[inline(always)]
fn mean(values: &[f32]) -> f32 {
    ArrayView1::from(values).sum() / values.len() as f32
}

fn added<'a>(rows: impl Iterator<Item = &'a Vec<f32>>, cells: usize) -> Vec<f32> {
    let mut sums = vec![0.0; cells];
    for row in rows {
        for (sum, value) in sums.iter_mut().zip(row) {
            *sum += value;
        }
    }
    sums
}

/// Returns the place of the first greatest value.
fn best(values: ArrayView1<f64>) -> usize {
    let places = 0..values.len();
    (places.min_by(|&a, &b| values[b].total_cmp(&values[a]))).unwrap_or(0)
}
