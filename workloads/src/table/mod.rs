//! This module reads tables of numbers, from `.npy` files or text, for the
//! [stencil](crate::stencil) and [matrix](crate::matrix) workloads.
//!
//! The format is detected from the contents. In text, cells may be separated by commas, semicolons,
//! tabs or spaces. Text may also have titles, a header row, remarks (comments that start with `#`),
//! any line endings, a byte-order mark, quoted numbers, decimal commas and blank lines.
//!
//! Any other text, and text that can be read in two ways, gives an error with its line, column and
//! cause. Errors name the flags of the `rankwire` command. [`Input`] has a method of the same name
//! for each flag.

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
