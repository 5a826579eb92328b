//! The one error type of the kernels.

/// Why a kernel gave no result.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// An argument or input is unusable; the text names it and says how to mend it.
    #[error("{0}")]
    Invalid(String),
    /// A cell holds NaN or an infinity. The caller knows the column names, so it finds which.
    #[error("the data holds values that are not finite")]
    NotFinite,
    /// The caller asked to stop through [`crate::Control`].
    #[error("stopped")]
    Stopped,
}

/// The result of a kernel.
pub type Result<T> = std::result::Result<T, Error>;

/// Returns [`Error::Invalid`] with a formatted message unless a condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
