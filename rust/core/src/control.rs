//! Stopping a running kernel, and following its progress, from another thread.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::{Error, Result};

/// Shared between a kernel and whoever waits for it.
#[derive(Debug, Default)]
pub struct Control {
    stop: AtomicBool,
    done: AtomicU64,
}

impl Control {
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
