//! Histograms of cells on the grid, and the populations that their valleys set apart.

use ndarray::{Array2, Array3, ArrayView1, ArrayView2, ArrayView3, Axis};
use rayon::prelude::*;

use crate::{Control, Result, require};

/// A population's quantiles come from at most about this many of its cells.
const SOME: usize = 1000;
const QUANTILES: [f64; 3] = [0.16, 0.5, 0.84];
/// A valley within this many bins of no signal is at zero.
const NEAR_ZERO: f64 = 3.0;

/// Counts each group's cells in each bin: groups by markers by bins.
///
/// `places` is markers by cells. Without `groups`, there is one. The centre of bin `b` is at `b`.
///
/// # Errors
/// [`crate::Error::Invalid`] if a cell has no group among the first `count`, or there is no bin.
pub fn histograms(
    places: ArrayView2<f32>,
    groups: Option<&[usize]>,
    count: usize,
    bins: usize,
) -> Result<Array3<f64>> {
    let known = |own: &[usize]| own.len() == places.ncols() && own.iter().all(|&g| g < count);
    require!(
        count * bins > 0 && groups.is_none_or(known),
        "the cells and their groups do not fit together"
    );
    let mut counts = Array3::zeros((count, places.nrows(), bins));
    let markers: Vec<_> = counts.axis_iter_mut(Axis(1)).zip(places.rows()).collect();
    markers.into_par_iter().for_each(|(mut counts, places)| {
        let mut own = vec![0_u32; count * bins];
        for (cell, &place) in places.iter().enumerate() {
            own[groups.map_or(0, |groups| groups[cell]) * bins + bin(place, bins)] += 1;
        }
        for (count, own) in counts.iter_mut().zip(own) {
            *count = own.into();
        }
    });
    Ok(counts)
}

fn bin(place: f32, bins: usize) -> usize {
    ((place + 0.5) as u32 as usize).min(bins - 1)
}

/// Returns each bin's height as a share of the lower peak beside it, or 1 if it lies fewer than
/// `errors` standard errors under that.
pub fn valleys(heights: &[f64], errors: f64) -> Vec<f64> {
    let mut peaks = heights.to_vec();
    for bin in (1..peaks.len()).rev() {
        peaks[bin - 1] = peaks[bin - 1].max(peaks[bin]);
    }
    let mut rising = f64::NEG_INFINITY;
    let depth = |(&height, falling): (&f64, f64)| {
        rising = rising.max(height);
        let peak = rising.min(falling);
        let real = (peak - height).powi(2) > errors.powi(2) * 0.7 * (peak + height);
        if real {
            (height + 1.0) / (peak + 1.0)
        } else {
            1.0
        }
    };
    heights.iter().zip(peaks).map(depth).collect()
}

/// How cells are split into populations.
pub struct Splitting<'a> {
    /// Markers by bins by bins: what a cell in one bin adds to the height of each.
    pub smoothing: ArrayView3<'a, f64>,
    /// What each cell counts for.
    pub weight: f64,
    /// A valley is under this part of the peaks beside it, by so many standard `errors`.
    pub depth: f64,
    pub errors: f64,
    /// Each marker's place of no signal, if that is known. A valley there must be under `deep`.
    pub zero: Option<&'a [f64]>,
    pub deep: f64,
    /// No more populations than this are split again.
    pub most: usize,
}

/// Groups of cells with no valley in any marker.
pub struct Populations {
    pub of_cell: Vec<usize>,
    /// The 16%, 50% and 84% quantiles by populations by markers.
    pub quantiles: Array3<f64>,
}

struct Group {
    cells: Vec<u32>,
    /// Markers by bins.
    counts: Array2<f64>,
}

impl Splitting<'_> {
    /// Splits the cells (markers by cells) at their deepest valley, then each side, and so on.
    ///
    /// # Errors
    /// [`crate::Error::Stopped`], or [`crate::Error::Invalid`] if there is no cell or sizes differ.
    pub fn split(&self, places: ArrayView2<f32>, control: &Control) -> Result<Populations> {
        let ((markers, cells), bins) = (places.dim(), self.smoothing.len_of(Axis(1)));
        require!(
            self.smoothing.dim() == (markers, bins, bins)
                && self.smoothing.is_standard_layout()
                && self.zero.is_none_or(|zero| zero.len() == markers)
                && markers * bins > 0
                && (1..u32::MAX as usize).contains(&cells),
            "the cells and the grid do not fit together"
        );
        let mut waiting = vec![Group {
            cells: (0..cells as u32).collect(),
            counts: histograms(places, None, 1, bins)?.remove_axis(Axis(0)),
        }];
        let (mut found, mut groups) = (Vec::new(), 1);
        while !waiting.is_empty() {
            control.check()?;
            let halves = |group: &Group| self.halves(places, group);
            let halves: Vec<_> = waiting.par_iter().map(halves).collect();
            for (group, halves) in std::mem::take(&mut waiting).into_iter().zip(halves) {
                match halves.filter(|_| groups <= self.most) {
                    Some(halves) => {
                        waiting.extend(halves);
                        groups += 1;
                    }
                    None => found.push(group.cells),
                }
            }
        }

        let mut of_cell = vec![0; cells];
        for (population, cells) in found.iter().enumerate() {
            for &cell in cells {
                of_cell[cell as usize] = population;
            }
        }
        let each = (0..found.len() * markers).into_par_iter();
        let each = each.map(|at| quantiles(places.row(at % markers), &found[at / markers]));
        let each: Vec<_> = each.collect();
        let quantile = |(which, population, marker): (usize, usize, usize)| {
            each[population * markers + marker][which]
        };
        Ok(Populations {
            of_cell,
            quantiles: Array3::from_shape_fn((QUANTILES.len(), found.len(), markers), quantile),
        })
    }

    /// Returns the smaller and the larger side of the group's deepest valley, if it has one.
    fn halves(&self, places: ArrayView2<f32>, group: &Group) -> Option<[Group; 2]> {
        let each = (0..places.nrows()).map(|marker| (marker, self.deepest(marker, group)));
        let (marker, (place, depth)) = each.min_by(|a, b| a.1.1.total_cmp(&b.1.1))?;
        if depth >= self.depth {
            return None;
        }
        let own = places.row(marker);
        let below = |cell: &&u32| own[**cell as usize] < place as f32;
        let mut sides: [Vec<u32>; 2] = group.cells.iter().partition(below).into();
        sides.sort_by_key(Vec::len);
        let [small, large] = sides;
        let mut counts = Array2::zeros(group.counts.dim());
        let markers: Vec<_> = counts.rows_mut().into_iter().zip(places.rows()).collect();
        markers.into_par_iter().for_each(|(mut counts, places)| {
            let bins = counts.len();
            for &cell in &small {
                counts[bin(places[cell as usize], bins)] += 1.0;
            }
        });
        let rest = &group.counts - &counts;
        let halves = [(small, counts), (large, rest)];
        (!halves[0].0.is_empty()).then(|| halves.map(|(cells, counts)| Group { cells, counts }))
    }

    /// Returns the place and the depth of the group's deepest valley in one marker.
    fn deepest(&self, marker: usize, group: &Group) -> (usize, f64) {
        let mut heights = vec![0.0; group.counts.ncols()];
        let smoothing = self.smoothing.index_axis(Axis(0), marker);
        let bins = group.counts.row(marker).into_iter().zip(smoothing.rows());
        for (count, shape) in bins.filter(|(count, _)| **count > 0.0) {
            for (height, share) in heights.iter_mut().zip(shape.to_slice().unwrap_or(&[])) {
                *height += count * share;
            }
        }
        heights.iter_mut().for_each(|height| *height *= self.weight);
        let depths = valleys(&heights, self.errors).into_iter().enumerate();
        let (place, depth) = depths
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .unwrap_or((0, 1.0));
        // A transform that is too steep splits the noise around zero into two peaks.
        match self.zero {
            Some(zero) if (place as f64 - zero[marker]).abs() <= NEAR_ZERO && depth > self.deep => {
                (0, 1.0)
            }
            _ => (place, depth),
        }
    }
}

fn quantiles(places: ArrayView1<f32>, cells: &[u32]) -> [f64; 3] {
    let some = cells.iter().step_by(cells.len() / SOME + 1);
    let mut some: Vec<_> = some.map(|&cell| places[cell as usize]).collect();
    let (count, mut from) = (some.len() as f64, 0);
    QUANTILES.map(|quantile| {
        let rank = (quantile * count) as usize;
        let (_, value, _) = some[from..].select_nth_unstable_by(rank - from, f32::total_cmp);
        from = rank;
        f64::from(*value)
    })
}
