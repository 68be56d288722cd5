//! Tables of numbers, as `.npy` files or as text, for the [stencil](crate::stencil) and
//! [matrix](crate::matrix) workloads.
//!
//! The format is told from the contents. Text may be separated by commas, semicolons, tabs or
//! spaces, and may have a header row, any line ends, a byte-order mark, quoted numbers and blank
//! lines. Anything else is refused with its line, column and cause. A row that is skipped although
//! it might have been data gets a [note](Input::on_note).

mod error;
pub(crate) mod input;
pub(crate) mod npy;
mod number;
pub(crate) mod text;

pub use error::Error;
pub(crate) use error::{Fault, Reporter};
pub use input::Input;
pub(crate) use input::{Body, Format, Stream};
pub(crate) use number::Number;
