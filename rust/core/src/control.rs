//! A caller's hold on a kernel: its instruction set, stopping it, and following its progress.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use fearless_simd::Level;

use crate::{Error, Result};

/// Shared between a kernel and whoever waits for it.
#[derive(Debug)]
pub struct Control {
    level: Level,
    stop: AtomicBool,
    done: AtomicU64,
}

impl Default for Control {
    /// Runs kernels on the best instruction set present.
    fn default() -> Self {
        Self::new(Level::new())
    }
}

impl Control {
    /// Runs kernels on one of [`crate::simd::levels`].
    pub fn new(level: Level) -> Self {
        Self {
            level,
            stop: AtomicBool::new(false),
            done: AtomicU64::new(0),
        }
    }

    /// What a kernel gives to `dispatch!`.
    pub fn level(&self) -> Level {
        self.level
    }

    /// Makes every later [`Self::check`] fail.
    pub fn stop(&self) {
        self.stop.store(true, Relaxed);
    }

    /// Kernels call this at least every 100 ms.
    ///
    /// # Errors
    /// [`Error::Stopped`] once [`Self::stop`] was called.
    pub fn check(&self) -> Result<()> {
        if self.stop.load(Relaxed) {
            return Err(Error::Stopped);
        }
        Ok(())
    }

    /// Records finished work, in a unit that the kernel documents.
    pub fn advance(&self, units: u64) {
        self.done.fetch_add(units, Relaxed);
    }

    /// Returns the work finished since the last call.
    pub fn take_progress(&self) -> u64 {
        self.done.swap(0, Relaxed)
    }
}
