//! One exact median, from passes over values of which only some can be kept.
//!
//! This is Floyd and Rivest's selection. A draw of the values gives a narrow *window* that should
//! hold the middle ones. A pass counts the values on either side of the window, and keeps those
//! within. If they are too many it keeps a draw of them, which gives the next window.

use std::cmp::Ordering;

use fearless_simd::prelude::*;

use crate::simd::WIDE;

/// So few values are selected from directly.
const FEW: usize = 200;
/// A draw this large gives a window of 3% of the values. Of millions it takes one in `SPARSE`,
/// since 3% of those would not fit in the next pass.
const DRAW: usize = 1 << 14;
const SPARSE: usize = 32;

/// The values strictly between two ends.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Window {
    ends: [f32; 2],
    /// Their number, or a generous guess at it.
    size: usize,
}

#[derive(Debug, Clone)]
pub struct Median {
    total: usize,
    /// The ranks of the two middle values, and those values once they are found.
    middle: [(usize, Option<f32>); 2],
    /// Holds those that are still sought, and has `before` values under it.
    bounds: Window,
    before: usize,
    window: Window,
    /// In this pass: the values under the window's low end, up to it, within, and up to its high end.
    counts: [usize; 4],
    /// One in `every` of those within, of which it has `room` for so many.
    kept: Vec<f32>,
    every: usize,
    room: usize,
}

impl Median {
    /// Needs at least one value.
    pub fn new(total: usize) -> Self {
        let all = Window {
            ends: [f32::NEG_INFINITY, f32::INFINITY],
            size: total,
        };
        Self {
            total,
            middle: [((total - 1) / 2, None), (total / 2, None)],
            bounds: all,
            before: 0,
            window: all,
            counts: [0; 4],
            kept: Vec::new(),
            every: 1,
            room: 0,
        }
    }

    pub fn found(&self) -> Option<f64> {
        Some(f64::from(self.middle[0].1?).midpoint(self.middle[1].1?.into()))
    }

    /// The room with which the next pass should be the last.
    pub fn wants(&self) -> usize {
        self.window.size
    }

    /// Starts a pass with `room` for so many values, at least 16.
    pub fn open(&mut self, room: usize) {
        self.room = if room < self.wants() {
            room.min(DRAW.max(self.wants() / SPARSE))
        } else {
            room
        };
        self.every = self.wants().div_ceil(self.room);
        self.kept = Vec::with_capacity(self.room);
        self.counts = [0; 4];
    }

    /// Whether this pass needs only a draw of all values, and so can take them by [`Self::draw`].
    pub fn skims(&self) -> bool {
        self.is_first() && self.every > 1
    }

    fn is_first(&self) -> bool {
        self.window.ends == [f32::NEG_INFINITY, f32::INFINITY]
    }

    /// Takes the next `count` values within the window, of which it asks only for those it keeps.
    #[inline(always)]
    pub fn draw(&mut self, count: usize, value: impl Fn(usize) -> f32) {
        let seen = self.counts[2];
        self.counts[2] += count;
        while self.counts[2].div_ceil(self.every) > self.room {
            self.kept = self.kept.iter().step_by(2).copied().collect();
            self.every *= 2;
        }
        let (first, every) = (seen.next_multiple_of(self.every) - seen, self.every);
        let drawn = 0..count.saturating_sub(first).div_ceil(every);
        self.kept.extend(drawn.map(|i| value(first + i * every)));
    }

    /// Takes the next `values`, which are finite. `within` is scratch.
    #[inline(always)]
    pub fn sift<S: Simd>(&mut self, simd: S, values: &[f32], within: &mut Vec<f32>) {
        if self.is_first() {
            return self.keep(values);
        }
        let (lanes, [low, high]) = (S::f32s::LEN, self.window.ends);
        within.resize(within.len().max(values.len() + WIDE), 0.0);
        let vectors = values.chunks_exact(lanes);
        let mut last = [f32::NAN; WIDE];
        last[..vectors.remainder().len()].copy_from_slice(vectors.remainder());
        let (mut counts, mut count) = ([S::i32s::splat(simd, 0); 3], 0);
        for vector in vectors.chain([&last[..lanes]]) {
            let x = S::f32s::from_slice(simd, vector);
            counts[0] -= x.simd_lt(low).to_vector();
            counts[1] -= x.simd_le(low).to_vector();
            counts[2] -= x.simd_le(high).to_vector();
            let kept = x.simd_gt(low) & x.simd_lt(high);
            x.compress(kept).store_slice(&mut within[count..][..lanes]);
            count += kept.to_bitmask().count_ones() as usize;
        }
        for (at, counts) in [0, 1, 3].into_iter().zip(counts) {
            self.counts[at] += counts.reduce_sum() as usize;
        }
        self.keep(&within[..count]);
    }

    #[inline(always)]
    fn keep(&mut self, within: &[f32]) {
        if self.every == 1 && self.kept.len() + within.len() <= self.room {
            self.counts[2] += within.len();
            self.kept.extend_from_slice(within);
        } else {
            self.draw(within.len(), |i| within[i]);
        }
    }

    /// Ends a pass. Returns false if its values cannot have been those of the earlier passes.
    #[inline(always)]
    pub fn close<S: Simd>(&mut self, simd: S, scratch: &mut Vec<f32>) -> bool {
        let mut kept = std::mem::take(&mut self.kept);
        self.settle(simd, &mut kept, scratch);
        self.narrow(&mut kept)
    }

    /// Returns the median of `values`, of which there is at least one, and may reorder them.
    #[inline(always)]
    pub fn of<S: Simd>(simd: S, values: &mut [f32], scratch: &mut Vec<f32>) -> f64 {
        let mut median = Self::new(values.len());
        median.counts[2] = values.len();
        median.settle(simd, values, scratch);
        median.found().unwrap_or(f64::NAN)
    }

    /// Finds the middle values that this pass shows.
    #[inline(always)]
    fn settle<S: Simd>(&mut self, simd: S, kept: &mut [f32], scratch: &mut Vec<f32>) {
        let first = self.counts[1];
        // A narrow window of the kept values costs far less than selecting among them all.
        if self.every == 1
            && kept.len() > FEW
            && self
                .sought()
                .is_some_and(|rank| (first..first + kept.len()).contains(&rank))
        {
            let mut narrow = self.clone();
            let mut drawn: Vec<f32> = kept
                .iter()
                .step_by(2 * (kept.len() as f64).cbrt() as usize)
                .copied()
                .collect();
            narrow.window = self.guess(&mut drawn, first, kept.len(), self.window.ends, 2.5);
            (narrow.counts, narrow.room) = ([first, first, 0, first], kept.len());
            narrow.sift(simd, kept, scratch);
            let mut few = std::mem::take(&mut narrow.kept);
            narrow.pick(&mut few);
            self.middle = narrow.middle;
        }
        self.pick(kept);
    }

    /// The lower rank that is still sought.
    fn sought(&self) -> Option<usize> {
        let open = self.middle.iter().find(|(_, value)| value.is_none());
        open.map(|&(rank, _)| rank)
    }

    /// Notes each middle value that is an end of the window, or among the whole of those `kept`.
    fn pick(&mut self, kept: &mut [f32]) {
        let ([under, first, within, upto], [low, high]) = (self.counts, self.window.ends);
        let mut parted = false;
        for (rank, value) in self.middle.iter_mut().filter(|(_, value)| value.is_none()) {
            if (under..first).contains(rank) {
                *value = Some(low);
            } else if (first + within..upto).contains(rank) {
                *value = Some(high);
            } else if (first..first + within).contains(rank) && self.every == 1 {
                // Selecting the lower one leaves all greater values after it.
                let at = *rank - first;
                *value = Some(if parted {
                    kept[at..].iter().copied().fold(high, f32::min)
                } else {
                    select(kept, at)
                });
                parted = true;
            }
        }
    }

    /// Moves the bounds and the window to where the rest is, by the counts and the values `drawn`.
    fn narrow(&mut self, drawn: &mut [f32]) -> bool {
        let Some(rank) = self.sought() else {
            return true;
        };
        let ([under, first, within, upto], [low, high]) = (self.counts, self.window.ends);
        let ([least, most], end) = (self.bounds.ends, self.before + self.bounds.size);
        let (ends, ranks) = if rank < under {
            ([least, low], self.before..under)
        } else if rank < first + within {
            ([low, high], first..first + within)
        } else {
            ([high, most], upto..end)
        };
        if !ranks.contains(&rank)
            || ranks.start < self.before
            || ranks.end > end
            || ends[0] >= ends[1]
        {
            return false;
        }
        (self.bounds, self.before) = (
            Window {
                ends,
                size: ranks.len(),
            },
            ranks.start,
        );
        self.window = if ends == [low, high] {
            self.guess(drawn, first, within, ends, 4.0)
        } else {
            self.bounds
        };
        true
    }

    /// Returns a window that reaches so many standard `errors` beyond the middle values.
    ///
    /// `drawn` is of the `size` values between `ends`, which have `first` values under them.
    fn guess(
        &self,
        drawn: &mut [f32],
        first: usize,
        size: usize,
        ends: [f32; 2],
        errors: f64,
    ) -> Window {
        let count = drawn.len();
        let place = ((self.total / 2 - first) as f64 / size as f64 * count as f64) as usize;
        // A small draw must narrow the window too, though it will often miss.
        let margin = ((errors / 2.0 * (count as f64).sqrt()) as usize).min(count / 6) + 1;
        let high = (place + margin < count).then(|| select(drawn, place + margin));
        let low = place
            .checked_sub(margin)
            .map(|rank| select(&mut drawn[..count.min(place + margin)], rank));
        // Where the draw is too small to give either end, any of its values narrows the window.
        let low = low.or_else(|| high.is_none().then(|| drawn[0]));
        Window {
            ends: [low.unwrap_or(ends[0]), high.unwrap_or(ends[1])],
            size: (size * (5 * margin / 2 + 2)).div_ceil(count).min(size),
        }
    }
}

fn select(values: &mut [f32], rank: usize) -> f32 {
    *values
        .select_nth_unstable_by(rank, |a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal))
        .1
}
