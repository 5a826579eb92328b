//! Exact medians of each marker in each group of cells, in bounded memory.
//!
//! Group sizes are known beforehand. A group's values are kept, while they fit a budget, until its
//! last cell has passed, so cells that come sample by sample need one pass. A group that does not
//! fit is counted into a histogram instead, and the next pass looks only at the median's bin.

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::key;
use crate::{Columns, Control, Error, Result, require};

/// Cells that are sorted by group together. Their places fit a `u16`, and their values the cache.
const CHUNK: usize = 1 << 15;

/// The search for every median. Give all cells to [`Self::add`], then ask [`Self::end_pass`].
pub struct Medians {
    markers: Vec<MarkerMedians>,
    sizes: Vec<u32>,
    /// Values that one marker may keep, and as many bins again.
    budget: usize,
}

struct MarkerMedians {
    searches: Vec<Search>,
    room: usize,
    bins: usize,
}

/// One median. The lower middle value has `rank` among the `inside` keys from `low` to `high`.
#[derive(Clone)]
struct Search {
    low: u32,
    high: u32,
    rank: u32,
    inside: u32,
    /// Cells of the group that are still to come in this pass.
    awaited: u32,
    /// The least key above `high`, which may be the upper middle value.
    above: u32,
    store: Store,
}

#[derive(Clone)]
enum Store {
    Unopened,
    Kept(Vec<u32>),
    Counted(Box<Histogram>),
    Found(f64),
}

#[derive(Clone)]
struct Histogram {
    counts: Vec<u32>,
    shift: u32,
    least: u32,
    most: u32,
}

/// The places of a chunk's cells in order of group, and each group's number of cells.
struct Sorted {
    places: Vec<u16>,
    runs: Vec<(usize, usize)>,
}

impl Medians {
    /// Starts a search that keeps about `budget` values, and as many bins, at one time.
    ///
    /// # Errors
    /// [`Error::Invalid`] if a group is empty or there is no marker.
    pub fn new(sizes: Vec<u32>, markers: usize, budget: usize) -> Result<Self> {
        require!(markers > 0 && !sizes.contains(&0), "a group is empty");
        let search = |&size: &u32| Search {
            low: 0,
            high: u32::MAX,
            rank: (size - 1) / 2,
            inside: size,
            awaited: 0,
            above: u32::MAX,
            store: Store::Unopened,
        };
        let marker = |_| MarkerMedians {
            searches: sizes.iter().map(search).collect(),
            room: 0,
            bins: 0,
        };
        let mut medians = Self {
            markers: (0..markers).map(marker).collect(),
            sizes,
            budget: budget / markers,
        };
        medians.end_pass()?;
        Ok(medians)
    }

    /// Takes the next cells of this pass, with the group of each.
    ///
    /// # Errors
    /// [`Error::NotFinite`], or [`Error::Invalid`] if the cells do not match the groups' sizes.
    pub fn add(&mut self, cells: &Columns<'_>, groups: &[u32], control: &Control) -> Result<()> {
        require!(
            cells.cells() == groups.len() && cells.markers() == self.markers.len(),
            "the cells and their groups do not fit together"
        );
        let sizes = &self.sizes;
        let chunks = groups
            .par_chunks(CHUNK)
            .map(|groups| Sorted::new(groups, sizes.len()))
            .collect::<Result<Vec<_>>>()?;
        let markers = self.markers.par_iter_mut().enumerate();
        markers.try_for_each(|(index, marker)| {
            let (mut values, mut keys) = (vec![0.0; CHUNK], vec![0; CHUNK]);
            let (values, keys) = (&mut values[..CHUNK], &mut keys[..CHUNK]);
            for (chunk, sorted) in chunks.iter().enumerate() {
                control.check()?;
                let count = sorted.places.len();
                dispatch!(control.level(), _ => {
                    cells.read(index, chunk * CHUNK, &mut values[..count])?;
                    // The remainder spares a check of bounds, and the loop after it vectorizes.
                    for (out, &at) in keys.iter_mut().zip(&sorted.places) {
                        *out = values[usize::from(at) % CHUNK].to_bits();
                    }
                    for out in &mut keys[..count] {
                        *out = key(f32::from_bits(*out));
                    }
                    Ok::<_, Error>(())
                })?;
                let mut rest = &keys[..count];
                for &(group, count) in &sorted.runs {
                    marker.add(control.level(), group, &rest[..count], sizes[group])?;
                    rest = &rest[count..];
                }
            }
            Ok(())
        })
    }

    /// Ends a pass. Returns the medians, marker by marker, or `None` if another pass is needed.
    ///
    /// # Errors
    /// [`Error::Invalid`] if some cells did not come.
    pub fn end_pass(&mut self) -> Result<Option<Vec<f64>>> {
        for marker in &mut self.markers {
            let mut open = 0;
            for (search, &size) in marker.searches.iter_mut().zip(&self.sizes) {
                if std::mem::replace(&mut search.awaited, size) != 0 {
                    return Err(changed());
                }
                open += usize::from(search.median().is_none());
            }
            marker.room = self.budget;
            marker.bins = 1 << (self.budget / open.max(1)).clamp(16, 1 << 16).ilog2();
        }
        let searches = self.markers.iter().flat_map(|marker| &marker.searches);
        Ok(searches.map(Search::median).collect())
    }
}

impl MarkerMedians {
    fn add(&mut self, level: Level, group: usize, keys: &[u32], size: u32) -> Result<()> {
        let search = &mut self.searches[group];
        let awaited = search.awaited.checked_sub(keys.len() as u32);
        search.awaited = awaited.ok_or_else(changed)?;
        // Keeping no more values than a histogram has bins is charged to the histograms' budget.
        let inside = search.inside as usize;
        let charge = if inside > self.bins { inside } else { 0 };
        if matches!(search.store, Store::Unopened) {
            search.above = u32::MAX;
            search.store = if charge <= self.room {
                self.room -= charge;
                Store::Kept(Vec::with_capacity(inside))
            } else {
                Store::Counted(Box::new(Histogram::new(
                    search.high - search.low,
                    self.bins,
                )))
            };
        }
        search.take(keys);
        if search.awaited == 0 {
            if matches!(search.store, Store::Kept(_)) {
                self.room += charge;
            }
            search.close(level, size.is_multiple_of(2))?;
        }
        Ok(())
    }
}

impl Search {
    fn median(&self) -> Option<f64> {
        match self.store {
            Store::Found(median) => Some(median),
            _ => None,
        }
    }

    fn take(&mut self, keys: &[u32]) {
        let (low, high) = (self.low, self.high);
        let inside = keys
            .iter()
            .filter(|key| key.wrapping_sub(low) <= high - low);
        match &mut self.store {
            Store::Kept(kept) if high - low == u32::MAX => kept.extend_from_slice(keys),
            Store::Kept(kept) => kept.extend(inside),
            Store::Counted(histogram) => {
                let (mut least, mut most) = (histogram.least, histogram.most);
                for &key in inside {
                    histogram.counts[((key - low) >> histogram.shift) as usize] += 1;
                    (least, most) = (least.min(key), most.max(key));
                }
                (histogram.least, histogram.most) = (least, most);
            }
            Store::Unopened | Store::Found(_) => return,
        }
        if high < u32::MAX {
            let beyond = |&key: &u32| if key > high { key } else { u32::MAX };
            self.above = keys.iter().map(beyond).fold(self.above, u32::min);
        }
    }

    /// Finds the median, or narrows the search for the next pass.
    fn close(&mut self, level: Level, even: bool) -> Result<()> {
        let (lower, upper) = match std::mem::replace(&mut self.store, Store::Unopened) {
            Store::Kept(kept) if kept.len() != self.inside as usize => return Err(changed()),
            Store::Kept(mut kept) => {
                let rank = shortlist(level, &mut kept, self.rank as usize);
                let (_, &mut lower, higher) = kept.select_nth_unstable(rank);
                (lower, higher.iter().copied().fold(self.above, u32::min))
            }
            Store::Counted(histogram) => match self.narrow(&histogram)? {
                Some(middle) => middle,
                None => return Ok(()),
            },
            store => {
                self.store = store;
                return Ok(());
            }
        };
        self.store = Store::Found(value(lower).midpoint(value(if even { upper } else { lower })));
        Ok(())
    }

    /// Moves to the bin that holds the median. Returns the two middle keys if that settles them.
    fn narrow(&mut self, histogram: &Histogram) -> Result<Option<(u32, u32)>> {
        let Histogram { counts, shift, .. } = histogram;
        if counts.iter().sum::<u32>() != self.inside {
            return Err(changed());
        }
        let mut bin = 0;
        while self.rank >= counts[bin] {
            self.rank -= counts[bin];
            bin += 1;
        }
        let start = self.low + ((bin as u32) << shift);
        self.inside = counts[bin];
        self.low = start.max(histogram.least);
        self.high = start.saturating_add((1 << shift) - 1).min(histogram.most);
        if self.low < self.high {
            return Ok(None);
        }
        let upper = match counts[bin + 1..].iter().position(|&count| count > 0) {
            _ if self.rank + 1 < self.inside => self.low,
            None => self.above,
            Some(gap) if *shift == 0 => self.low + 1 + gap as u32,
            Some(_) => return Ok(None),
        };
        Ok(Some((self.low, upper)))
    }
}

impl Histogram {
    /// Covers the keys 0 to `span` with at most `bins` bins, which is a power of two.
    fn new(span: u32, bins: usize) -> Self {
        let shift = (u32::BITS - span.leading_zeros()).saturating_sub(bins.ilog2());
        Self {
            counts: vec![0; (span >> shift) as usize + 1],
            shift,
            least: u32::MAX,
            most: 0,
        }
    }
}

impl Sorted {
    fn new(groups: &[u32], known: usize) -> Result<Self> {
        let bounds = |(first, last): (u32, u32), &group: &u32| (first.min(group), last.max(group));
        let (first, last) = groups.iter().fold((u32::MAX, 0), bounds);
        if last as usize >= known {
            return Err(changed());
        }
        let mut next = vec![0; (last - first) as usize + 1];
        for &group in groups {
            next[(group - first) as usize] += 1;
        }
        let (mut runs, mut start) = (Vec::new(), 0);
        for (offset, next) in next.iter_mut().enumerate().filter(|(_, n)| **n > 0) {
            runs.push((first as usize + offset, *next));
            start += std::mem::replace(next, start);
        }
        let mut places = vec![0; groups.len()];
        for (place, &group) in groups.iter().enumerate() {
            let next = &mut next[(group - first) as usize];
            places[*next] = place as u16;
            *next += 1;
        }
        Ok(Self { places, runs })
    }
}

/// Drops the keys that are plainly below `rank` or above the next, and returns the new `rank`.
///
/// This is Floyd and Rivest's method: a subset gives two bounds, and a count checks them.
fn shortlist(level: Level, keys: &mut Vec<u32>, rank: usize) -> usize {
    if keys.len() < 256 {
        return rank;
    }
    let every = (keys.len() as f64).cbrt() as usize * 2;
    let mut subset: Vec<u32> = keys.iter().step_by(every).copied().collect();
    let margin = subset.len().isqrt() * 5 / 4;
    let last = (rank / every + margin).min(subset.len() - 1);
    let high = *subset.select_nth_unstable(last).1;
    let first = (rank / every).saturating_sub(margin);
    let low = *subset[..=last].select_nth_unstable(first).1;
    let count = |(below, upto): (u32, u32), &key: &u32| {
        (below + u32::from(key < low), upto + u32::from(key <= high))
    };
    let (below, upto) = dispatch!(level, _ => keys.iter().fold((0, 0), count));
    if rank < below as usize || rank + 1 >= upto as usize {
        return rank;
    }
    let (all, mut kept) = (&mut keys[..], 0);
    for at in 0..all.len() {
        let key = all[at];
        all[kept] = key;
        kept += usize::from(key.wrapping_sub(low) <= high - low);
    }
    keys.truncate(kept);
    rank - below as usize
}

/// Undoes [`key`].
fn value(key: u32) -> f64 {
    f32::from_bits(if key >> 31 == 1 { key ^ 1 << 31 } else { !key }).into()
}

fn changed() -> Error {
    Error::Invalid(
        "The cells changed between two readings of the lazy frame. Collect it first, or give its \
         random steps a seed."
            .into(),
    )
}
