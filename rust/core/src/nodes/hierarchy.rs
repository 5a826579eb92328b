//! Merging nodes into ever larger groups, the cheapest pair first.
//!
//! A group has a share `n` of the cells and, per marker, a mean and a variance. Joining two costs
//!
//! ```text
//! distance^0.75 * gap^0.25 * balance^0.2 * (n_a + n_b)^0.05 / contact^0.06
//! ```
//!
//! - `distance` is between the means. Like `gap`, it is in units of the spread within a node.
//! - `gap` is the 8-norm of the differences of means, so it follows the marker that parts the two
//!   best, as a gate does. Each difference is divided by that marker's spread within the two,
//!   relative to their mean spread, which discounts noisy markers. Alone, it would let a wide
//!   group swallow its neighbours.
//! - `balance` is `n_a n_b / (n_a + n_b)^2`: a fringe joins its population early.
//! - `contact` is the share of their cells that lie between the two, which is small in a valley.

use std::collections::BTreeMap;

use ndarray::ArrayView2;

use super::Edge;
use crate::{Control, Result, require};

/// From this many groups down, any two may join, neighbours or not.
const OPEN_GROUPS: usize = 48;
/// A group with more ties than this prices them all anew only once it has grown by `REGROWTH`.
const MANY_TIES: usize = 512;
const REGROWTH: f64 = 1.02;
/// Added to each pair's variance of a marker, as a share of the mean variance within a node.
const FLOOR: f64 = 0.25;
/// Groups with less contact than this count as having none.
const LEAST_CONTACT: f64 = 0.005;

struct Group {
    /// The number that the list of merges knows it by.
    id: usize,
    share: f64,
    /// Its share when all its ties were last priced.
    priced_share: f64,
    means: Vec<f64>,
    variances: Vec<f64>,
    /// The weight of all its links, those within it included.
    volume: f64,
}

#[derive(Debug, Clone, Copy, Default)]
struct Tie {
    link: f64,
    cost: f64,
}

struct Forest {
    groups: Vec<Group>,
    ties: Vec<BTreeMap<usize, Tie>>,
    /// Each group's cheapest tie; infinite if it has none.
    best: Vec<(f64, usize)>,
    /// Added to each variance, so that a constant marker does not make every gap infinite.
    floor: f64,
}

/// Returns the `nodes - 1` merges in order, each as two groups and the cost.
///
/// Merge `i` makes group `nodes + i`, as in SciPy's linkage. `edges` are the pairs that may join
/// early, each with the share of cells that link it.
///
/// # Errors
/// [`crate::Error::Invalid`] for mismatched sizes, or a share or variance that is not positive.
pub fn hierarchy(
    means: ArrayView2<f64>,
    variances: ArrayView2<f64>,
    shares: &[f64],
    edges: &[Edge],
    control: &Control,
) -> Result<Vec<Edge>> {
    let nodes = shares.len();
    require!(
        means.nrows() == nodes
            && means.dim() == variances.dim()
            && edges.iter().all(|&(a, b, _)| a.max(b) < nodes),
        "the nodes' statistics differ in size"
    );
    let groups: Vec<Group> = (0..nodes)
        .map(|id| Group {
            id,
            share: shares[id],
            priced_share: 0.0,
            means: means.row(id).to_vec(),
            variances: variances.row(id).to_vec(),
            volume: 1e-5,
        })
        .collect();
    let within = |group: &Group| group.share * group.variances.iter().sum::<f64>();
    let floor = FLOOR * groups.iter().map(within).sum::<f64>() / means.ncols() as f64;
    require!(
        floor > 0.0 && shares.iter().all(|&share| share > 0.0),
        "shares and variances must be positive"
    );
    let mut forest = Forest {
        groups,
        ties: vec![BTreeMap::new(); nodes],
        best: vec![(f64::INFINITY, 0); nodes],
        floor,
    };
    let mut alive: Vec<usize> = (0..nodes).collect();
    forest.connect(edges.iter().copied(), &alive);

    let mut merges = Vec::with_capacity(nodes);
    while alive.len() > 1 {
        control.check()?;
        if alive.len() == OPEN_GROUPS.min(nodes) || alive.iter().all(|&a| forest.ties[a].is_empty())
        {
            let pairs = |&a: &usize| alive.iter().map(move |&b| (a, b, 0.0));
            forest.connect(alive.iter().flat_map(pairs), &alive);
        }
        let offers = alive.iter().map(|&a| (forest.best[a], a));
        let ((cost, b), a) = offers
            .min_by(|x, y| x.0.0.total_cmp(&y.0.0))
            .unwrap_or_default();
        require!(cost.is_finite(), "the nodes' statistics must be finite");
        merges.push((forest.groups[a].id, forest.groups[b].id, cost));
        forest.join(a, b, nodes + merges.len() - 1);
        alive.retain(|&group| group != b);
    }
    Ok(merges)
}

impl Forest {
    /// Adds `edges`, and prices all ties of the groups `alive`.
    fn connect(&mut self, edges: impl Iterator<Item = Edge>, alive: &[usize]) {
        for (a, b, link) in edges.filter(|(a, b, _)| a != b) {
            for (from, to) in [(a, b), (b, a)] {
                self.ties[from].entry(to).or_default().link += link;
                self.groups[from].volume += link;
            }
        }
        alive.iter().for_each(|&group| self.price(group));
    }

    fn price(&mut self, a: usize) {
        self.groups[a].priced_share = self.groups[a].share;
        let mut ties = std::mem::take(&mut self.ties[a]);
        for (&b, tie) in &mut ties {
            tie.cost = cost(&self.groups[a], &self.groups[b], tie.link, self.floor);
        }
        self.best[a] = cheapest(&ties);
        self.ties[a] = ties;
    }

    /// Moves group `b` into `a`, and calls the result `id`.
    fn join(&mut self, a: usize, b: usize, id: usize) {
        let [kept, gone] = (self.groups.get_disjoint_mut([a, b])).expect("no tie is a loop");
        let part = gone.share / (kept.share + gone.share);
        for marker in 0..kept.means.len() {
            let step = gone.means[marker] - kept.means[marker];
            kept.means[marker] += part * step;
            kept.variances[marker] = (1.0 - part) * (kept.variances[marker] + part * step * step)
                + part * gone.variances[marker];
        }
        kept.id = id;
        kept.share += gone.share;
        kept.volume += gone.volume;

        let mut changed = Vec::new();
        for (other, tie) in std::mem::take(&mut self.ties[b]) {
            self.ties[other].remove(&b);
            if other != a {
                self.ties[a].entry(other).or_default().link += tie.link;
                changed.push(other);
            }
        }
        let group = &mut self.groups[a];
        if self.ties[a].len() <= MANY_TIES || group.share > REGROWTH * group.priced_share {
            group.priced_share = group.share;
            changed = self.ties[a].keys().copied().collect();
        }
        for other in changed {
            let tie = self.ties[a].entry(other).or_default();
            tie.cost = cost(&self.groups[a], &self.groups[other], tie.link, self.floor);
            let tie = *tie;
            self.ties[other].insert(a, tie);
            if tie.cost < self.best[other].0 {
                self.best[other] = (tie.cost, a);
            } else if [a, b].contains(&self.best[other].1) {
                self.best[other] = cheapest(&self.ties[other]);
            }
        }
        self.best[a] = cheapest(&self.ties[a]);
    }
}

fn cheapest(ties: &BTreeMap<usize, Tie>) -> (f64, usize) {
    let offers = ties.iter().map(|(&other, tie)| (tie.cost, other));
    offers
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .unwrap_or((f64::INFINITY, 0))
}

fn cost(a: &Group, b: &Group, link: f64, floor: f64) -> f64 {
    let (mut squares, mut powers, mut spread) = (0.0, 0.0, 0.0);
    for marker in 0..a.means.len() {
        let square = (a.means[marker] - b.means[marker]).powi(2);
        let variance = a.variances[marker] + b.variances[marker] + floor;
        squares += square;
        powers += (square / variance).powi(4);
        spread += variance;
    }
    // Both are squared, and in units of the mean variance within a node.
    let distance = squares * FLOOR / floor;
    let gap = powers.sqrt().sqrt() * spread / a.means.len() as f64 * FLOOR / floor;
    let share = a.share + b.share;
    let balance = a.share * b.share / (share * share);
    let contact = link / a.volume + link / b.volume + LEAST_CONTACT;
    let apart = (distance.powi(3) * gap).sqrt().sqrt().sqrt();
    apart * balance.powf(0.2) * share.powf(0.05) / contact.powf(0.06)
}
