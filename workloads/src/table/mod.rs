//! Tables of numbers, as `.npy` files or as text, for the [stencil](crate::stencil) and
//! [matrix](crate::matrix) workloads.
//!
//! The format is told from the contents. Text may be separated by commas, semicolons, tabs or
//! spaces, and may have titles, a header row, remarks, any line ends, a byte-order mark, quoted
//! numbers, decimal commas and blank lines. Anything else is refused with its line, column and
//! cause, and so is what can be read in two ways. Errors name the command's flags, for each of which
//! [`Input`] has a method of the same name.

mod error;
pub(crate) mod input;
pub(crate) mod npy;
mod number;
mod options;
mod selection;
pub(crate) mod text;

pub use error::Error;
pub(crate) use error::Reporter;
pub use input::Input;
pub(crate) use input::{Body, Format, Stream};
pub(crate) use number::Number;
pub(crate) use options::Options;
pub use options::Totals;
pub(crate) use selection::{Selection, column_called};
