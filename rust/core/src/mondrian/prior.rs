//! The prior that a marker table puts on trees and on their cuts.

use std::ops::RangeInclusive;

use ndarray::ArrayView2;
use rand::RngExt;
use rand_distr::Exp1;

use super::{Forest, Node};
use crate::{Result, Stream, require, stream};

/// Blank entries send a row down both sides, which can double a tree at each level.
/// Past this many nodes, a branch ends as if its lifetime had.
const MOST_NODES: usize = 4096;
const MOST_DEPTH: usize = 512;
/// More blanks than this weigh a column down no further, so that it still outranks one sign.
const MOST_BLANKS: usize = 3;

/// The bins from `.0` up to, but not including, `.1` that a branch still spans on one marker.
pub(super) type Span = (u8, u8);

/// The Beta laws of a cut's place within its branch's span, on the edges between bins.
#[derive(Debug, Clone)]
pub struct CutPrior {
    bins: u8,
    /// The lowest and highest cut that each marker allows.
    bounds: Vec<(u8, u8)>,
    /// Log probabilities, by lean, then width of the span, then offset of the cut.
    tables: [Vec<Vec<f64>>; 3],
}

impl CutPrior {
    /// `phi` is the paper's (phi_0, phi_1).
    ///
    /// # Errors
    /// [`crate::Error::Invalid`] if a bound leaves no edge between two bins.
    pub fn new(bins: u8, phi: (f64, f64), bounds: Vec<(u8, u8)>) -> Result<Self> {
        let inside = |&(low, high): &(u8, u8)| 0 < low && low <= high && high < bins;
        require!(bounds.iter().all(inside), "a marker allows no cut");
        let table = |(alpha, beta): (f64, f64)| {
            let law = |width: u8| {
                let density = |offset: u8| {
                    let r = f64::from(offset) / f64::from(width);
                    (alpha - 1.0) * r.ln() + (beta - 1.0) * (1.0 - r).ln()
                };
                let logs: Vec<f64> = (1..width).map(density).collect();
                let top = logs.iter().copied().fold(f64::MIN, f64::max);
                let total = top + logs.iter().map(|x| (x - top).exp()).sum::<f64>().ln();
                logs.iter().map(|x| x - total).collect()
            };
            (0..=bins).map(law).collect()
        };
        let tables = [(phi.1, phi.0), (phi.0, phi.0), (phi.0, phi.1)].map(table);
        Ok(Self {
            bins,
            bounds,
            tables,
        })
    }

    pub fn bins(&self) -> u8 {
        self.bins
    }

    pub fn markers(&self) -> usize {
        self.bounds.len()
    }

    pub(super) fn allowed(&self, marker: usize, span: Span) -> RangeInclusive<u8> {
        let (low, high) = self.bounds[marker];
        low.max(span.0 + 1)..=high.min(span.1.saturating_sub(1))
    }

    pub(super) fn log_probability(&self, lean: i8, span: Span, cut: u8) -> f64 {
        if cut <= span.0 || cut >= span.1 {
            return f64::NEG_INFINITY;
        }
        let law = &self.tables[(lean + 1) as usize][usize::from(span.1 - span.0)];
        law[usize::from(cut - span.0 - 1)]
    }
}

/// Draws an index with probability in proportion to the exponential of its entry.
pub(super) fn draw_index(logs: &[f64], rng: &mut Stream) -> usize {
    let top = logs.iter().copied().fold(f64::MIN, f64::max);
    let weights: Vec<f64> = logs.iter().map(|x| (x - top).exp()).collect();
    let mut left = rng.random::<f64>() * weights.iter().sum::<f64>();
    let mut last = 0;
    for (index, &weight) in weights.iter().enumerate().filter(|(_, w)| **w > 0.0) {
        last = index;
        left -= weight;
        if left < 0.0 {
            break;
        }
    }
    last
}

/// The paper's Algorithm 1.
#[derive(Debug, Clone)]
pub struct TreePrior<'a> {
    /// A row per type and a column per marker: 1, -1, or 0 for no information.
    pub signs: ArrayView2<'a, i8>,
    /// The length of each marker's whole range.
    pub lengths: &'a [f64],
    pub lifetime: f64,
    /// The weights of a column with both signs, with 1 and blanks, and with -1 and blanks.
    pub gamma: [f64; 3],
    /// What each blank in a column with both signs multiplies its weight by.
    pub per_blank: f64,
    /// Without these, a blank row goes down both sides of a cut, as in the paper. With them, it
    /// goes to the side (1, -1, or 0 for both) that they give, or opposite a column's only sign,
    /// and each marker is cut once on a path.
    pub sides: Option<ArrayView2<'a, i8>>,
    /// How many ancestors lie above the type that brought each sign. Older signs are cut first.
    pub generations: Option<ArrayView2<'a, u8>>,
    pub cuts: &'a CutPrior,
}

struct Growth {
    nodes: Vec<Node>,
    cuts: Vec<u8>,
    spans: Vec<Span>,
    rng: Stream,
}

impl TreePrior<'_> {
    /// Draws `trees` trees and their cuts.
    ///
    /// # Errors
    /// [`crate::Error::Invalid`] if the table, the lengths and the bounds differ in their markers.
    pub fn draw(&self, trees: usize, seed: u64) -> Result<(Forest, Vec<u8>)> {
        let (rows, markers) = self.signs.dim();
        require!(
            rows > 0
                && [self.lengths.len(), self.cuts.markers()] == [markers; 2]
                && self
                    .sides
                    .is_none_or(|sides| sides.dim() == (rows, markers))
                && self
                    .generations
                    .is_none_or(|ages| ages.dim() == (rows, markers)),
            "the table does not match the markers"
        );
        let (mut forest, mut cuts) = (Forest::default(), Vec::new());
        for tree in 0..trees {
            let mut growth = Growth {
                nodes: Vec::new(),
                cuts: Vec::new(),
                spans: vec![(0, self.cuts.bins); markers],
                rng: stream(seed, tree as u64),
            };
            let all: Vec<usize> = (0..rows).collect();
            self.grow(&mut growth, &all, self.lifetime, 0);
            forest.push(&growth.nodes);
            cuts.append(&mut growth.cuts);
        }
        Ok((forest, cuts))
    }

    /// Returns the rate at which a marker is cut among `rows`, and the lean of such a cut.
    fn rate(&self, rows: &[usize], marker: usize, span: Span) -> (f64, i8) {
        let has = |sign| rows.iter().any(|&row| self.signs[[row, marker]] == sign);
        let blanks = rows
            .iter()
            .filter(|&&row| self.signs[[row, marker]] == 0)
            .count();
        let (gamma, lean) = match (has(-1), blanks > 0, has(1)) {
            (true, _, true) => (
                self.gamma[0] * self.per_blank.powi(blanks.min(MOST_BLANKS) as i32),
                0,
            ),
            (true, true, false) => (self.gamma[2], -1),
            (false, true, true) => (self.gamma[1], 1),
            _ => return (0.0, 0),
        };
        let share = f64::from(span.1 - span.0) / f64::from(self.cuts.bins);
        if self.cuts.allowed(marker, span).is_empty() || (self.sides.is_some() && share < 1.0) {
            return (0.0, 0);
        }
        (gamma * share * self.lengths[marker], lean)
    }

    fn grow(&self, growth: &mut Growth, rows: &[usize], lifetime: f64, depth: usize) {
        let spans = growth.spans.iter().enumerate();
        let mut rates: Vec<_> = spans.map(|(m, &span)| self.rate(rows, m, span)).collect();
        if let Some(generations) = self.generations {
            let age = |m: usize| rows.iter().map(|&row| generations[[row, m]]).max();
            let open = (0..rates.len()).filter(|&m| rates[m].0 > 0.0);
            let oldest = open.filter_map(age).min();
            for (m, rate) in rates.iter_mut().enumerate() {
                rate.0 = if age(m) == oldest { rate.0 } else { 0.0 };
            }
        }
        let total: f64 = rates.iter().map(|rate| rate.0).sum();
        let lifetime = lifetime - growth.rng.sample::<f64, _>(Exp1) / total;
        let at = growth.nodes.len();
        if !(total > 0.0 && lifetime >= 0.0) || at >= MOST_NODES || depth >= MOST_DEPTH {
            let row = rows[growth.rng.random_range(0..rows.len())];
            growth.nodes.push(Node::Leaf { row });
            growth.cuts.push(0);
            return;
        }

        let logs: Vec<f64> = rates.iter().map(|rate| rate.0.ln()).collect();
        let marker = draw_index(&logs, &mut growth.rng);
        let (lean, span) = (rates[marker].1, growth.spans[marker]);
        let allowed = self.cuts.allowed(marker, span);
        let law = |cut| self.cuts.log_probability(lean, span, cut);
        let logs: Vec<f64> = allowed.clone().map(law).collect();
        let cut = allowed.start() + draw_index(&logs, &mut growth.rng) as u8;
        growth.nodes.push(Node::Leaf { row: 0 });
        growth.cuts.push(cut);

        for (side, part) in [(-1, (span.0, cut)), (1, (cut, span.1))] {
            let high = growth.nodes.len();
            growth.nodes[at] = Node::Cut { marker, high, lean };
            let follows = |&row: &usize| match (self.signs[[row, marker]], self.sides) {
                (0, None) => true,
                (0, Some(sides)) if lean == 0 => sides[[row, marker]] != -side,
                (0, Some(_)) => side != lean,
                (sign, _) => sign == side,
            };
            let kept: Vec<usize> = rows.iter().copied().filter(follows).collect();
            growth.spans[marker] = part;
            self.grow(growth, &kept, lifetime, depth + 1);
        }
        growth.spans[marker] = span;
    }
}
