//! Merging nodes into ever larger clusters, the cheapest pair first.
//!
//! A cluster has a mean and a share `n` of the cells. With `h = n_a n_b / (n_a + n_b)`, joining
//! two costs
//!
//! ```text
//! distance between the means * sqrt(h / (h + small)) / contact^valley
//! ```
//!
//! - Below the share `small`, this is Ward's criterion: a few cells join their neighbour cheaply.
//!   Above it size stops counting, so a large population is not split for being large.
//! - `contact` is the share of each one's links that lead to the other, summed. It is small across
//!   a valley of density.

use std::collections::BTreeMap;

use ndarray::ArrayView2;

use super::Edge;
use crate::{Control, Result, require};

/// From this many clusters down, any two may join, neighbours or not.
const OPEN_CLUSTERS: usize = 48;
/// A cluster with more links than this updates all their costs only once it has grown by `REGROWTH`.
const MANY_LINKS: usize = 512;
const REGROWTH: f64 = 1.02;
/// Clusters with less contact than this count as having none.
const LEAST_CONTACT: f64 = 0.005;

/// The two settings of the cost.
#[derive(Debug, Clone, Copy)]
pub struct Criterion {
    pub small: f64,
    pub valley: f64,
}

/// Two clusters that became one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Merge {
    pub clusters: [usize; 2],
    pub cost: f64,
}

struct Cluster {
    /// The number that the list of merges knows it by.
    id: usize,
    share: f64,
    /// Its share when the costs of all its links were last updated.
    updated_share: f64,
    means: Vec<f64>,
    /// The weight of all its links, those within it included.
    volume: f64,
}

#[derive(Debug, Clone, Copy, Default)]
struct Link {
    weight: f64,
    cost: f64,
}

struct Agglomeration {
    clusters: Vec<Cluster>,
    links: Vec<BTreeMap<usize, Link>>,
    /// Each cluster's cheapest link; infinite if it has none.
    best: Vec<(f64, usize)>,
    criterion: Criterion,
}

/// Returns the `nodes - 1` merges in order.
///
/// Merge `i` makes cluster `nodes + i`, as in SciPy's linkage. `edges` are the pairs that may join
/// early, each with the share of cells that link it.
///
/// # Errors
/// [`crate::Error::Invalid`] for mismatched sizes, or a share that is not positive.
pub fn hierarchy(
    means: ArrayView2<f64>,
    shares: &[f64],
    edges: &[Edge],
    criterion: Criterion,
    control: &Control,
) -> Result<Vec<Merge>> {
    let nodes = shares.len();
    require!(
        means.nrows() == nodes && edges.iter().all(|&(a, b, _)| a.max(b) < nodes),
        "the nodes' statistics differ in size"
    );
    let clusters: Vec<Cluster> = (0..nodes)
        .map(|id| Cluster {
            id,
            share: shares[id],
            updated_share: 0.0,
            means: means.row(id).to_vec(),
            volume: 1e-5,
        })
        .collect();
    require!(
        shares.iter().all(|&share| share > 0.0),
        "shares must be positive"
    );
    let mut state = Agglomeration {
        clusters,
        links: vec![BTreeMap::new(); nodes],
        best: vec![(f64::INFINITY, 0); nodes],
        criterion,
    };
    let mut remaining: Vec<usize> = (0..nodes).collect();
    state.connect(edges.iter().copied(), &remaining);

    let mut merges = Vec::with_capacity(nodes);
    while remaining.len() > 1 {
        control.check()?;
        if remaining.len() == OPEN_CLUSTERS.min(nodes)
            || remaining.iter().all(|&a| state.links[a].is_empty())
        {
            let pairs = |&a: &usize| remaining.iter().map(move |&b| (a, b, 0.0));
            state.connect(remaining.iter().flat_map(pairs), &remaining);
        }
        let candidates = remaining.iter().map(|&a| (state.best[a], a));
        let ((cost, b), a) = candidates
            .min_by(|x, y| x.0.0.total_cmp(&y.0.0))
            .unwrap_or_default();
        require!(cost.is_finite(), "the nodes' statistics must be finite");
        let clusters = [state.clusters[a].id, state.clusters[b].id];
        merges.push(Merge { clusters, cost });
        state.join(a, b, nodes + merges.len() - 1);
        remaining.retain(|&cluster| cluster != b);
    }
    Ok(merges)
}

impl Agglomeration {
    /// Adds `edges`, and updates the costs of all links of the `remaining` clusters.
    fn connect(&mut self, edges: impl Iterator<Item = Edge>, remaining: &[usize]) {
        for (a, b, weight) in edges.filter(|(a, b, _)| a != b) {
            for (from, to) in [(a, b), (b, a)] {
                self.links[from].entry(to).or_default().weight += weight;
                self.clusters[from].volume += weight;
            }
        }
        remaining
            .iter()
            .for_each(|&cluster| self.update_costs(cluster));
    }

    fn update_costs(&mut self, a: usize) {
        self.clusters[a].updated_share = self.clusters[a].share;
        let mut links = std::mem::take(&mut self.links[a]);
        for (&b, link) in &mut links {
            link.cost = cost(
                &self.clusters[a],
                &self.clusters[b],
                link.weight,
                self.criterion,
            );
        }
        self.best[a] = cheapest(&links);
        self.links[a] = links;
    }

    /// Moves cluster `b` into `a`, and calls the result `id`.
    fn join(&mut self, a: usize, b: usize, id: usize) {
        let [kept, gone] = (self.clusters.get_disjoint_mut([a, b])).expect("no link is a loop");
        let part = gone.share / (kept.share + gone.share);
        for (mean, other) in kept.means.iter_mut().zip(&gone.means) {
            *mean += part * (other - *mean);
        }
        kept.id = id;
        kept.share += gone.share;
        kept.volume += gone.volume;

        let mut changed = Vec::new();
        for (other, link) in std::mem::take(&mut self.links[b]) {
            self.links[other].remove(&b);
            if other != a {
                self.links[a].entry(other).or_default().weight += link.weight;
                changed.push(other);
            }
        }
        let cluster = &mut self.clusters[a];
        if self.links[a].len() <= MANY_LINKS || cluster.share > REGROWTH * cluster.updated_share {
            cluster.updated_share = cluster.share;
            changed = self.links[a].keys().copied().collect();
        }
        for other in changed {
            let link = self.links[a].entry(other).or_default();
            link.cost = cost(
                &self.clusters[a],
                &self.clusters[other],
                link.weight,
                self.criterion,
            );
            let link = *link;
            self.links[other].insert(a, link);
            if link.cost < self.best[other].0 {
                self.best[other] = (link.cost, a);
            } else if [a, b].contains(&self.best[other].1) {
                self.best[other] = cheapest(&self.links[other]);
            }
        }
        self.best[a] = cheapest(&self.links[a]);
    }
}

fn cheapest(links: &BTreeMap<usize, Link>) -> (f64, usize) {
    let candidates = links.iter().map(|(&other, link)| (link.cost, other));
    candidates
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .unwrap_or((f64::INFINITY, 0))
}

fn cost(a: &Cluster, b: &Cluster, weight: f64, criterion: Criterion) -> f64 {
    let square: f64 = a
        .means
        .iter()
        .zip(&b.means)
        .map(|(x, y)| (x - y).powi(2))
        .sum();
    let size = a.share * b.share / (a.share + b.share);
    let contact = weight / a.volume + weight / b.volume + LEAST_CONTACT;
    (square * size / (size + criterion.small)).sqrt() / contact.powf(criterion.valley)
}
