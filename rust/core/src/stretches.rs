//! The time check of a clean-up: events under each octile, and the stretches that stand out.

use fearless_simd::dispatch;
use ndarray::{Array2, Array3, ArrayView2, Zip};
use rayon::prelude::*;

use crate::{Columns, Control, Result, require};

const OCTILES: usize = 7;
/// The octiles are those of about this many events of each bin.
const FEW: usize = 10;

/// Counts the events up to each octile of each channel: bins by channels by octiles.
///
/// Each row of `bins` lists the events of one. A NaN lies above every number.
///
/// # Errors
/// [`crate::Error::Invalid`] if there is no event, or one is not among the `channels`.
pub fn under_octiles(
    channels: &Columns,
    bins: ArrayView2<usize>,
    control: &Control,
) -> Result<Array3<f32>> {
    require!(
        !bins.is_empty() && bins.iter().all(|&event| event < channels.cells()),
        "the bins and the events do not fit together"
    );
    let (events, size): (Vec<_>, _) = (bins.iter().copied().collect(), bins.ncols());
    let counted = |channel: usize| {
        let column = channels.column(channel);
        let values: Vec<_> = events.iter().map(|&event| column[event]).collect();
        let some = (values.chunks(size)).flat_map(|bin| bin.iter().step_by((size / FEW).max(1)));
        let mut some: Vec<_> = some
            .map(|&x| if x.is_nan() { x.abs() } else { x })
            .collect();
        some.sort_unstable_by(f32::total_cmp);
        let mut counts = Vec::with_capacity(bins.nrows() * OCTILES);
        dispatch!(control.level(), _ => for bin in values.chunks(size) {
            for octile in 1..=OCTILES {
                let limit = some[octile * some.len() / (OCTILES + 1)];
                counts.push(bin.iter().map(|&x| u32::from(x <= limit)).sum::<u32>());
            }
        });
        counts
    };
    let each = (0..channels.markers()).into_par_iter();
    let counts: Vec<_> = each.map(counted).collect();
    let shape = (bins.nrows(), channels.markers(), OCTILES);
    Ok(Array3::from_shape_fn(shape, |(bin, channel, octile)| {
        counts[channel][bin * OCTILES + octile] as f32
    }))
}

/// For each series (bins by series), marks the stretches with the greatest gain, less `cost` each.
pub fn best_stretches(gains: ArrayView2<f64>, cost: f64) -> Array2<bool> {
    // How much better it is to be in a stretch than not, given the bins before, or those after.
    let step = |lead: &mut f64, gain: f64| *lead = (*lead + gain).min(0.0).max(-cost);
    let (mut before, mut found) = (gains.to_owned(), Array2::default(gains.dim()));
    let mut leads = vec![-cost; gains.ncols()];
    for row in before.rows_mut() {
        Zip::from(row).and(&mut leads).for_each(|gain, lead| {
            let own = std::mem::replace(gain, *lead + *gain);
            step(lead, own);
        });
    }
    leads.fill(-cost);
    for bin in (0..gains.nrows()).rev() {
        let row = Zip::from(found.row_mut(bin)).and(before.row(bin));
        let row = row.and(gains.row(bin)).and(&mut leads);
        row.for_each(|found, before, &gain, lead| {
            *found = before + *lead + cost > 0.0;
            step(lead, gain);
        });
    }
    found
}

#[cfg(test)]
mod tests {
    use ndarray::{Array1, Axis, array};
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn events_are_counted_up_to_each_octile() {
        let values = Array1::from_iter((0..16).map(|x| if x == 0 { -f32::NAN } else { x as f32 }));
        let channels = Columns::new(vec![values.view()]).unwrap();
        let bins = Array2::from_shape_fn((2, 8), |(bin, at)| 15 - 8 * bin - at);
        let under = under_octiles(&channels, bins.view(), &Control::default()).unwrap();
        let wanted = array![[0, 0, 0, 2, 4, 6, 8], [3, 5, 7, 7, 7, 7, 7]];
        assert_eq!(under.index_axis(Axis(1), 0), wanted.mapv(|x| x as f32));
        assert!(under_octiles(&channels, (bins + 1).view(), &Control::default()).is_err());
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn no_other_stretches_gain_more(
            gains in prop::collection::vec(-3.0..3.0_f64, 1..11),
            cost in 0.1..4.0_f64,
        ) {
            let worth = |inside: &dyn Fn(usize) -> bool| -> f64 {
                let starts = |bin: usize| bin == 0 || !inside(bin - 1);
                let bins = (0..gains.len()).filter(|&bin| inside(bin));
                bins.map(|bin| gains[bin] - cost * f64::from(starts(bin))).sum()
            };
            let all = (0..1 << gains.len()).map(|set: u32| worth(&|bin| set >> bin & 1 == 1));
            let series = ArrayView2::from_shape((gains.len(), 1), &gains).unwrap();
            let found = best_stretches(series, cost);
            prop_assert!(worth(&|bin| found[[bin, 0]]) >= all.fold(0.0, f64::max) - 1e-9);
        }
    }
}
