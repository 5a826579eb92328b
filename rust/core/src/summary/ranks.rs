//! Rank tests whose p-values are exact, ties included, wherever that takes little work.
//!
//! Both tests sum the scores of some samples in each of several strata. With no difference every
//! choice of samples within a stratum is as likely, which gives the sum's distribution.

/// Roughly the additions spent on an exact distribution before the normal one stands in for it.
const WORK: usize = 5_000_000;
/// Values count as tied when they differ by less than this share of the largest one.
const ROUNDING: f64 = 1e-13;

/// The result of two one-sided tests.
#[derive(Debug, Clone, Copy)]
pub enum Tails {
    /// Nothing could be compared.
    Untested,
    /// The p-values that the second group is lower, and that it is higher.
    Exact(f64, f64),
    /// The sum's distance from its mean, in standard deviations, for the same two tests.
    /// Each p-value is the normal distribution function there.
    Normal(f64, f64),
}

struct Stratum {
    /// Twice the ranks, so that tied ones are whole, ascending from 0.
    scores: Vec<usize>,
    chosen: usize,
    observed: usize,
    weight: usize,
}

/// The Mann-Whitney test of the values marked `second` against the others, within `blocks`.
///
/// Blocks are weighted by 1 / (size + 1), as in van Elteren's test. NaN marks a missing value.
pub fn rank_sum(values: &[f64], second: &[bool], blocks: &[Vec<usize>]) -> Tails {
    let mut strata = Vec::new();
    for block in blocks {
        let present = block.iter().filter(|&&i| !values[i].is_nan());
        let ranked = ranked(present.map(|&i| (values[i], second[i])).collect(), 0.0);
        let chosen = ranked.iter().filter(|(_, second)| *second).count();
        if 0 < chosen && chosen < ranked.len() {
            let score = |(rank, _): &(usize, bool)| rank - ranked[0].0;
            strata.push(Stratum {
                scores: ranked.iter().map(score).collect(),
                chosen,
                observed: ranked.iter().filter(|(_, second)| *second).map(score).sum(),
                weight: 1,
            });
        }
    }
    let sizes = || strata.iter().map(|stratum| stratum.scores.len() + 1);
    let Some(largest) = sizes().max() else {
        return Tails::Untested;
    };
    // Whole weights keep the distribution exact. They are rounded, by 3% at most, if they must be.
    let multiple = |so_far, size| (so_far / gcd(so_far, size) * size).min(16 * largest);
    let scale = sizes().fold(1, multiple) as f64;
    for stratum in &mut strata {
        stratum.weight = (scale / (stratum.scores.len() + 1) as f64).round() as usize;
    }
    tails(&strata)
}

/// Wilcoxon's signed-rank test of `second - first`. Equal pairs and pairs with a NaN are left out.
pub fn signed_rank(first: &[f64], second: &[f64]) -> Tails {
    let pairs = || {
        first
            .iter()
            .zip(second)
            .filter(|(a, b)| !(*b - *a).is_nan())
    };
    let Some(largest) = pairs().map(|(a, b)| a.abs().max(b.abs())).reduce(f64::max) else {
        return Tails::Untested;
    };
    let tolerance = ROUNDING * largest;
    let changes = pairs().map(|(a, b)| ((b - a).abs(), b > a));
    let changes = changes.filter(|(size, _)| *size > tolerance).collect();
    let stratum = |(rank, rose)| Stratum {
        scores: vec![0, rank],
        chosen: 1,
        observed: if rose { rank } else { 0 },
        weight: 1,
    };
    let ranked = ranked(changes, tolerance).into_iter();
    tails(&ranked.map(stratum).collect::<Vec<_>>())
}

/// Sorts marked values and replaces each by twice its rank. Ties share their mean rank.
fn ranked(mut items: Vec<(f64, bool)>, tolerance: f64) -> Vec<(usize, bool)> {
    items.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let mut ranks = Vec::with_capacity(items.len());
    for tied in items.chunk_by(|a, b| b.0 - a.0 <= tolerance) {
        let rank = 2 * ranks.len() + tied.len() + 1;
        ranks.extend(tied.iter().map(|&(_, mark)| (rank, mark)));
    }
    ranks
}

fn tails(strata: &[Stratum]) -> Tails {
    let observed: usize = strata.iter().map(|s| s.weight * s.observed).sum();
    if let Some(chances) = distribution(strata) {
        let total: f64 = chances.iter().sum();
        let tail = |chances: &[f64]| (chances.iter().sum::<f64>() / total).min(1.0);
        return Tails::Exact(tail(&chances[..=observed]), tail(&chances[observed..]));
    }
    let (mut excess, mut variance) = (observed as f64, 0.0);
    for stratum in strata {
        let (n, k) = (stratum.scores.len() as f64, stratum.chosen as f64);
        let scores = || stratum.scores.iter().map(|s| (s * stratum.weight) as f64);
        let mean = scores().sum::<f64>() / n;
        let squares: f64 = scores().map(|score| (score - mean).powi(2)).sum();
        excess -= k * mean;
        variance += k * (n - k) / (n * (n - 1.0)) * squares;
    }
    let half_rank = strata.iter().map(|s| s.weight).min().unwrap_or(1) as f64;
    let spread = variance.sqrt();
    Tails::Normal((half_rank + excess) / spread, (half_rank - excess) / spread)
}

/// The chance of each weighted sum, or `None` if that takes too much work.
fn distribution(strata: &[Stratum]) -> Option<Vec<f64>> {
    let mut work = WORK;
    let mut chances = vec![1.0];
    for stratum in strata {
        let sums = stratum.sums(&mut work)?;
        let length = chances.len() + sums.last()?.0;
        work = work.checked_sub(length + chances.len() * sums.len())?;
        let mut next = vec![0.0; length];
        for (sum, chance) in sums {
            add_scaled(&mut next[sum..], &chances, chance);
        }
        chances = next;
    }
    Some(chances)
}

impl Stratum {
    /// Each weighted sum that `chosen` of the scores can have, ascending, with its chance.
    fn sums(&self, work: &mut usize) -> Option<Vec<(usize, f64)>> {
        let unit = self.scores.iter().fold(0, |unit, &s| gcd(unit, s)).max(1);
        let scores: Vec<_> = self.scores.iter().map(|score| score / unit).collect();
        // Choosing some samples leaves the rest, and the fewer of the two are quicker to count.
        let chosen = self.chosen.min(scores.len() - self.chosen);
        // The largest tie, mostly the samples with no cell, is counted in closed form.
        let tie = scores.chunk_by(|a, b| a == b).max_by_key(|tie| tie.len())?;
        let others: Vec<_> = scores.iter().filter(|&&score| score != tie[0]).collect();
        let most = chosen.min(others.len());
        let top: usize = scores[scores.len() - chosen..].iter().sum();
        *work = work.checked_sub((others.len() * most / 2 + 1).saturating_mul(top))?;

        // `ways[j][s]` counts the choices of j of the others whose scores sum to s.
        let mut ways = vec![Vec::new(); most + 1];
        ways[0].push(1.0);
        for (seen, &&score) in others.iter().enumerate() {
            for j in (1..=most.min(seen + 1)).rev() {
                let [fewer, more] = ways.get_disjoint_mut([j - 1, j]).ok()?;
                more.resize(fewer.len() + score, 0.0);
                add_scaled(&mut more[score..], fewer, 1.0);
            }
        }
        let mut counts = vec![0.0; top + 1];
        let mut from_tie = 1.0;
        for j in (chosen.saturating_sub(tie.len())..=most).rev() {
            let tied = chosen - j;
            add_scaled(&mut counts[tied * tie[0]..], &ways[j], from_tie);
            from_tie *= (tie.len() - tied) as f64 / (tied + 1) as f64;
        }

        let total: f64 = counts.iter().sum();
        if chosen < self.chosen {
            counts.resize(scores.iter().sum::<usize>() + 1, 0.0);
            counts.reverse();
        }
        let possible = counts.into_iter().enumerate().filter(|(_, n)| *n > 0.0);
        let weighted = possible.map(|(sum, count)| (sum * unit * self.weight, count / total));
        total.is_finite().then(|| weighted.collect())
    }
}

fn add_scaled(to: &mut [f64], from: &[f64], factor: f64) {
    for (to, from) in to.iter_mut().zip(from) {
        *to += factor * from;
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
