//! The one place where a kernel's error becomes a Python exception.

use cytarium_core::Error;
use pyo3::exceptions::{PyKeyboardInterrupt, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(
    cytarium._core,
    NotFinite,
    PyValueError,
    "A kernel met NaN or an infinity."
);

pub fn to_python(error: Error) -> PyErr {
    match error {
        Error::Invalid(message) => PyValueError::new_err(message),
        Error::NotFinite => NotFinite::new_err(error.to_string()),
        Error::Stopped => PyKeyboardInterrupt::new_err(()),
    }
}
