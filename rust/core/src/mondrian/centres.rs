//! Exact k-means on a line, for the levels of a marker.

use crate::{Result, require};

/// Returns the centres of the split of weighted points into `count` runs with the least variance.
///
/// Points with no weight are left out. If fewer than `count` remain, the centres span them evenly.
///
/// # Errors
/// [`crate::Error::Invalid`] unless each point has a weight, some are positive, and `count` is.
pub fn centres(points: &[f64], weights: &[f64], count: usize) -> Result<Vec<f64>> {
    let mut kept: Vec<_> = points.iter().zip(weights).filter(|p| *p.1 > 0.0).collect();
    require!(
        points.len() == weights.len() && !kept.is_empty() && count > 0,
        "there are no weighted points to split"
    );
    kept.sort_by(|a, b| a.0.total_cmp(b.0));
    let last = kept.len();
    if last < count {
        let step = (kept[last - 1].0 - kept[0].0) / (count - 1) as f64;
        return Ok((0..count).map(|at| kept[0].0 + at as f64 * step).collect());
    }
    let mut totals = vec![(0.0, 0.0)];
    for (at, (&point, &weight)) in kept.into_iter().enumerate() {
        totals.push((totals[at].0 + weight, totals[at].1 + weight * point));
    }
    let run =
        |from: usize, to: usize| (totals[to].0 - totals[from].0, totals[to].1 - totals[from].1);
    // For each end: the greatest sum of mass * centre^2 over the runs before it, and their starts.
    let mut best = vec![(0.0, Vec::new())];
    for runs in 1..=count {
        let ended = |to: usize| {
            let mut found = (f64::NEG_INFINITY, 0);
            for (from, (before, _)) in best.iter().enumerate().take(to) {
                let (mass, sum) = run(from, to);
                if mass > 0.0 && before + sum * sum / mass > found.0 {
                    found = (before + sum * sum / mass, from);
                }
            }
            (found.0, [&best[found.1].1[..], &[found.1]].concat())
        };
        let first = if runs == count { last } else { 0 };
        best = (first..=last).map(ended).collect();
    }
    let edges = [&best[0].1[..], &[last]].concat();
    let runs = edges.windows(2).map(|ends| run(ends[0], ends[1]));
    Ok(runs.map(|(mass, sum)| sum / mass).collect())
}
