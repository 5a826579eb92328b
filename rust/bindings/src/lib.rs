//! `cytarium._core`: arrays in, arrays out. Each topic is a submodule with its own file.

mod arrays;
mod errors;
mod events;
mod gpu;
mod mondrian;
mod nodes;
mod runtime;
mod som;
mod summary;

use pyo3::prelude::*;

#[pymodule]
mod _core {
    #[pymodule_export]
    use crate::errors::NotFinite;
    #[pymodule_export]
    use crate::events::events;
    #[pymodule_export]
    use crate::gpu::gpu;
    #[pymodule_export]
    use crate::mondrian::mondrian;
    #[pymodule_export]
    use crate::nodes::nodes;
    #[pymodule_export]
    use crate::runtime::{set_threads, threads};
    #[pymodule_export]
    use crate::som::som;
    #[pymodule_export]
    use crate::summary::summary;

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const version: &str = env!("CARGO_PKG_VERSION");
}
