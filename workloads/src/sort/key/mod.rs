//! This module encodes sort keys, as GNU sort defines them, so that they can be compared as plain
//! bytes.
//!
//! An [`Encoder`] turns each line into a *record*, once. A record is itself a line, with no newline
//! inside it. Records compare byte by byte as their lines compare under `LC_ALL=C sort` with the
//! same [`Options`]. Code that sorts, spills or merges lines therefore works on records unchanged.
//!
//! ```
//! use rankwire_workloads::sort::key::{Encoder, Fields, Options, Position};
//!
//! // sort -t , -k 2,2nr
//! let keys = vec!["2,2nr".parse()?];
//! let options = Options { keys, fields: Fields::Separated(b','), ..Options::default() };
//! let mut encoder = Encoder::new(&options)?;
//!
//! let mut records = Vec::new();
//! encoder.encode_lines(b"pear,9\nfig,10\nplum,-2.5\n", Position::default(), &mut records);
//! let mut records: Vec<&[u8]> = records.split_inclusive(|&byte| byte == b'\n').collect();
//! records.sort_by_key(|record| record.strip_suffix(b"\n"));
//!
//! let mut sorted = Vec::new();
//! encoder.decode_lines(&records.concat(), &mut sorted);
//! assert_eq!(sorted, b"fig,10\npear,9\nplum,-2.5\n");
//! # Ok::<(), rankwire_workloads::sort::key::Error>(())
//! ```
//!
//! The order is that of GNU sort 9.1 on x86-64, except in two cases where GNU sort's order depends
//! on the machine. Under `-g`, all NaNs of the same sign are equal. Under `-n` and `-h`, the byte
//! 0x80 ends a number like any other byte that is not a digit.

mod code;
mod decimal;
mod encoder;
mod ends;
mod fields;
mod float;
mod misread;
mod options;
mod quotes;
mod search;
mod table;
mod version;

pub use encoder::{Encoder, Position};
pub(super) use ends::{BYTE_ORDER_MARK, LineEnds, State};
pub use fields::Fields;
pub use options::{Error, Key, Modifiers, Options};
pub(super) use quotes::unclosed_quote;
