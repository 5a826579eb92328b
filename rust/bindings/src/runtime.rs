//! The thread pool, the instruction set, the GIL and Ctrl-C.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cytarium_core::{Control, simd};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::errors::to_python;

/// How often a waiting caller looks for signals and reports progress.
const POLL: Duration = Duration::from_millis(50);

struct Threads {
    cap: Option<usize>,
    /// The pool and the process that started it. A forked child has none of its threads.
    pool: Option<(u32, Arc<ThreadPool>)>,
}

static THREADS: Mutex<Threads> = Mutex::new(Threads {
    cap: None,
    pool: None,
});

/// Only a holder of the GIL takes this lock, so a fork never finds it taken.
fn lock(_: Python<'_>) -> MutexGuard<'static, Threads> {
    let mut threads = THREADS.lock().unwrap_or_else(PoisonError::into_inner);
    // Dropping a parent's pool would signal threads that do not exist here.
    std::mem::forget(threads.pool.take_if(|(id, _)| *id != std::process::id()));
    threads
}

fn pool(py: Python<'_>) -> PyResult<Arc<ThreadPool>> {
    let mut threads = lock(py);
    if let Some((_, pool)) = &threads.pool {
        return Ok(Arc::clone(pool));
    }
    let shared_cap = || std::env::var("POLARS_MAX_THREADS").ok()?.parse().ok();
    let pool = ThreadPoolBuilder::new()
        .num_threads(threads.cap.or_else(shared_cap).unwrap_or(0))
        .thread_name(|index| format!("cytarium-{index}"))
        .build()
        .map(Arc::new)
        .map_err(|error| PyRuntimeError::new_err(format!("cannot start threads: {error}")))?;
    threads.pool = Some((std::process::id(), Arc::clone(&pool)));
    Ok(pool)
}

/// Sets the number of kernel threads; `None` restores the default.
#[pyfunction]
pub fn set_threads(py: Python<'_>, count: Option<usize>) {
    *lock(py) = Threads {
        cap: count,
        pool: None,
    };
}

/// The number of kernel threads.
#[pyfunction]
pub fn threads(py: Python<'_>) -> PyResult<usize> {
    Ok(pool(py)?.current_num_threads())
}

/// The instruction sets that this machine runs, the best first.
#[pyfunction]
pub fn simd_levels() -> Vec<&'static str> {
    simd::levels().into_iter().map(|(name, _)| name).collect()
}

/// The instruction set that kernels use: the one that `CYTARIUM_SIMD` names, or else the best.
///
/// Python changes the environment under the GIL, so it is read under the GIL.
#[pyfunction]
pub fn simd_level(_py: Python<'_>) -> String {
    let chosen = std::env::var("CYTARIUM_SIMD")
        .ok()
        .filter(|name| !name.is_empty());
    chosen.unwrap_or_else(|| simd_levels()[0].into())
}

/// A control for one kernel, on [`simd_level`].
pub fn control(py: Python<'_>) -> PyResult<Control> {
    simd::named(&simd_level(py))
        .map(Control::new)
        .map_err(to_python)
}

/// Runs `kernel` on the pool without the GIL. Ctrl-C stops it through its [`Control`].
pub fn run<T: Send>(
    py: Python<'_>,
    kernel: impl FnOnce(&Control) -> cytarium_core::Result<T> + Send,
) -> PyResult<T> {
    run_reporting(py, None, kernel)
}

/// As [`run`], and calls `advance(units)` with the work that the kernel finishes.
pub fn run_reporting<T: Send>(
    py: Python<'_>,
    advance: Option<&Py<PyAny>>,
    kernel: impl FnOnce(&Control) -> cytarium_core::Result<T> + Send,
) -> PyResult<T> {
    let pool = pool(py)?;
    let control = &control(py)?;
    let poll = |py: Python<'_>| {
        if let Some(advance) = advance {
            advance.call1(py, (control.take_progress(),))?;
        }
        py.check_signals()
    };
    py.detach(|| {
        pool.in_place_scope(|scope| {
            let (sender, receiver) = channel();
            scope.spawn(move |_| drop(sender.send(kernel(control))));
            loop {
                match receiver.recv_timeout(POLL) {
                    Ok(result) => return result.map_err(to_python),
                    Err(RecvTimeoutError::Timeout) => {
                        Python::attach(poll).inspect_err(|_| control.stop())?;
                    }
                    // The kernel panicked, and the scope is about to resume that panic.
                    Err(RecvTimeoutError::Disconnected) => {
                        return Err(PyRuntimeError::new_err("a kernel failed"));
                    }
                }
            }
        })
    })
}
