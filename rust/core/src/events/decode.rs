//! Turning the rows of an FCS DATA segment into columns, scaled and compensated in one pass.
//!
//! Each thread reads small blocks into its own buffer. A memory map would count the file towards
//! the process's memory, and end the process if the file shrank or its network share went away.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use fearless_simd::{Simd, dispatch};
use rayon::prelude::*;

use super::mix::{ChannelTile, TILE, combine, widen};
use super::transpose::{singles, spare_bytes};
use super::{PIECE, by_piece};
use crate::{Control, Error, Result, require};

/// Bytes read at a time: they stay in the second-level cache.
const BLOCK_BYTES: usize = 1 << 18;
/// Any field can be loaded as a word of this many bytes.
const WORD: usize = 8;

/// How a value is stored.
#[derive(Debug, Clone, Copy)]
pub enum Storage {
    /// Unsigned, in 1 to 8 bytes, of which only the bits in `mask` count.
    Integer {
        bytes: usize,
        mask: u64,
    },
    Single,
    Double,
}

/// From a stored value `x` to the measured one.
#[derive(Debug, Clone, Copy)]
pub enum Amplification {
    /// `factor * x`
    Linear { factor: f64 },
    /// `factor * exp(rate * x)`
    Logarithmic { factor: f64, rate: f64 },
}

/// One channel within an event's bytes.
#[derive(Debug, Clone, Copy)]
pub struct Field {
    pub offset: usize,
    pub storage: Storage,
    pub amplification: Amplification,
}

/// Where the events of a DATA segment are.
#[derive(Debug, Clone, Copy)]
pub enum Segment<'a> {
    File { path: &'a Path, offset: u64 },
    Memory(&'a [u8]),
}

/// A column to fill.
#[derive(Debug)]
pub enum Destination<'a> {
    Single(&'a mut [f32]),
    Double(&'a mut [f64]),
}

/// What to take from each event. The outputs are those of `plain`, then those of `weights`.
#[derive(Debug)]
pub struct Decoder {
    /// Bytes from one event to the next.
    pub stride: usize,
    pub big_endian: bool,
    pub plain: Vec<Field>,
    /// The inputs of compensation.
    pub mixed: Vec<Field>,
    /// For each compensated output, a weight for each of `mixed`.
    pub weights: Vec<Vec<f64>>,
}

impl Decoder {
    /// Fills equally long `outputs` from the first events of `segment`.
    ///
    /// # Errors
    /// [`Error::Invalid`] if the parts do not fit together, or the segment cannot be read.
    pub fn decode(
        &self,
        segment: Segment<'_>,
        outputs: Vec<Destination<'_>>,
        control: &Control,
    ) -> Result<()> {
        let fits = |field: &Field| {
            (1..=WORD).contains(&field.bytes())
                && field.offset.saturating_add(field.bytes()) <= self.stride
        };
        require!(
            self.stride > 0
                && self.plain.iter().chain(&self.mixed).all(fits)
                && outputs.len() == self.plain.len() + self.weights.len()
                && outputs.iter().all(|out| out.len() == outputs[0].len())
                && self.weights.iter().all(|row| row.len() == self.mixed.len()),
            "the fields do not fit the events"
        );
        let level = control.level();
        let block = (BLOCK_BYTES / self.stride).next_multiple_of(TILE).max(TILE);
        by_piece(outputs.into_iter().map(Destination::pieces))
            .into_par_iter()
            .enumerate()
            .try_for_each_init(Vec::new, |buffer, (piece, mut outputs)| {
                let events = outputs[0].len();
                buffer.resize(
                    block.min(events) * self.stride + spare_bytes(self.stride),
                    0,
                );
                let mut reader = segment.open(piece * PIECE * self.stride).map_err(unread)?;
                for start in (0..events).step_by(block) {
                    control.check()?;
                    let count = block.min(events - start);
                    let bytes = &mut buffer[..count * self.stride];
                    reader.read_exact(bytes).map_err(unread)?;
                    dispatch!(level, simd => self.block(simd, buffer, start, count, &mut outputs));
                }
                control.advance(events as u64);
                Ok(())
            })
    }

    #[inline(always)]
    fn block<S: Simd>(
        &self,
        simd: S,
        bytes: &[u8],
        first: usize,
        events: usize,
        outputs: &mut [Destination<'_>],
    ) {
        let (plain, compensated) = outputs.split_at_mut(self.plain.len());
        let mut row = ChannelTile::ZERO;
        let mut floats = vec![0.0; self.mixed.len() * events];
        let mut direct = Vec::new();
        for (field, out) in self.plain.iter().zip(plain) {
            match (field.storage, field.amplification, out) {
                (
                    Storage::Single,
                    Amplification::Linear { factor: 1.0 },
                    Destination::Single(out),
                ) => {
                    direct.push((field.offset, &mut out[first..first + events]));
                }
                (_, _, out) => {
                    for start in (0..events).step_by(TILE) {
                        let values = &mut row.0[..TILE.min(events - start)];
                        self.stored(field, &bytes[start * self.stride..], values);
                        field.amplification.apply(values);
                        out.store(first + start, values);
                    }
                }
            }
        }
        for (field, out) in self.mixed.iter().zip(floats.chunks_mut(events)) {
            if let Storage::Single = field.storage {
                direct.push((field.offset, out));
            }
        }
        singles(simd, bytes, self.stride, self.big_endian, direct);

        let mut rows = vec![ChannelTile::ZERO; self.mixed.len()];
        for start in (0..events).step_by(TILE) {
            let count = TILE.min(events - start);
            for ((field, row), floats) in
                self.mixed.iter().zip(&mut rows).zip(floats.chunks(events))
            {
                match field.storage {
                    Storage::Single => widen(&floats[start..start + count], row),
                    _ => self.stored(field, &bytes[start * self.stride..], &mut row.0[..count]),
                }
                field.amplification.apply(&mut row.0[..count]);
            }
            for (weights, out) in self.weights.iter().zip(&mut *compensated) {
                combine(simd, &rows, weights, &mut row);
                out.store(first + start, &row.0[..count]);
            }
        }
    }

    /// Writes the stored values of one field for the first events of `tile`.
    #[inline(always)]
    fn stored(&self, field: &Field, tile: &[u8], out: &mut [f64]) {
        // Copied side by side, the words convert as vectors.
        let mut words = [[0; WORD]; TILE];
        for (event, word) in words[..out.len()].iter_mut().enumerate() {
            word.copy_from_slice(&tile[field.offset + event * self.stride..][..WORD]);
        }
        let spare = 8 * (WORD - field.bytes());
        for (out, word) in out.iter_mut().zip(words) {
            let bits = if self.big_endian {
                u64::from_be_bytes(word) >> spare
            } else {
                u64::from_le_bytes(word) & (u64::MAX >> spare)
            };
            *out = match field.storage {
                Storage::Integer { mask, .. } => (bits & mask) as f64,
                Storage::Single => f64::from(f32::from_bits(bits as u32)),
                Storage::Double => f64::from_bits(bits),
            };
        }
    }
}

impl Amplification {
    #[inline(always)]
    fn apply(self, values: &mut [f64]) {
        match self {
            Self::Linear { factor: 1.0 } => {}
            Self::Linear { factor } => values.iter_mut().for_each(|x| *x *= factor),
            Self::Logarithmic { factor, rate } => {
                values
                    .iter_mut()
                    .for_each(|x| *x = factor * (rate * *x).exp());
            }
        }
    }
}

impl Field {
    #[inline(always)]
    fn bytes(&self) -> usize {
        match self.storage {
            Storage::Integer { bytes, .. } => bytes,
            Storage::Single => 4,
            Storage::Double => 8,
        }
    }
}

impl<'a> Segment<'a> {
    fn open(self, skip: usize) -> std::io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::File { path, offset } => {
                let mut file = File::open(path)?;
                file.seek(SeekFrom::Start(offset.saturating_add(skip as u64)))?;
                Box::new(file)
            }
            Self::Memory(bytes) => Box::new(bytes.get(skip..).unwrap_or_default()),
        })
    }
}

impl Destination<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Single(out) => out.len(),
            Self::Double(out) => out.len(),
        }
    }

    fn pieces(self) -> std::vec::IntoIter<Self> {
        let pieces: Vec<Self> = match self {
            Self::Single(out) => out.chunks_mut(PIECE).map(Self::Single).collect(),
            Self::Double(out) => out.chunks_mut(PIECE).map(Self::Double).collect(),
        };
        pieces.into_iter()
    }

    #[inline(always)]
    fn store(&mut self, start: usize, values: &[f64]) {
        match self {
            Self::Single(out) => {
                for (out, &value) in out[start..].iter_mut().zip(values) {
                    *out = value as f32;
                }
            }
            Self::Double(out) => out[start..start + values.len()].copy_from_slice(values),
        }
    }
}

fn unread(error: std::io::Error) -> Error {
    Error::Invalid(match error.kind() {
        std::io::ErrorKind::UnexpectedEof => "it was cut short while it was being read".into(),
        _ => error.to_string(),
    })
}
