//! This module finds the maximum of each row and the minimum of each column of a matrix, in one
//! pass.
//!
//! Each rank reads its share in pieces that fit in the cache, so it needs little memory beyond the
//! results. The results match NumPy's: a NaN makes the maximum of its row and the minimum of its
//! column NaN, unless [missing cells are skipped](Input::skip_missing). Integers stay exact, even
//! in a table that also has floats.
//!
//! ```
//! use rankwire::Local;
//! use rankwire_workloads::matrix::{self, Wanted};
//! use rankwire_workloads::table::Input;
//!
//! let results = Local::new(3).run(async |mut world| {
//!     let input = Input::stream("example", &b"a,b,c\n1,5,3\n4,2,6\n"[..]);
//!     Ok(matrix::of_table(&mut world, input, Wanted::Both).await?)
//! })?;
//! let extremes = results[0].as_ref().expect("rank 0 has the result");
//! assert_eq!(format!("{:?}", extremes.row_max()), "Some([5, 6])");
//! assert_eq!(format!("{:?}", extremes.col_min()), "Some([1, 2, 3])");
//! assert_eq!(extremes.col_names().expect("the table has a header"), ["a", "b", "c"]);
//! # Ok::<(), rankwire::Error>(())
//! ```

mod array;
mod bands;
mod blocks;
mod extremes;
mod keys;
mod text;

use std::fs::File;
use std::path::Path;

use rankwire::Comm;
use tracing::info_span;

use self::extremes::RawExtremes;
pub use self::extremes::{Extreme, Extremes};
use crate::agree;
use crate::fault::Fault;
use crate::files::input::InputFile;
use crate::table::{self, Body, Format, Input, Stream};

/// Selects the results to compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wanted {
    /// Compute the maximum of each row.
    RowMax,
    /// Compute the minimum of each column.
    ColMin,
    /// Compute both the row maxima and the column minima.
    Both,
}

impl Wanted {
    fn rows(self) -> bool {
        self != Self::ColMin
    }

    fn columns(self) -> bool {
        self != Self::RowMax
    }
}

/// The error of a failed matrix reduction.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input cannot be read. All ranks get the same error, which is the first one in the file.
    #[error(transparent)]
    Input(#[from] table::Error),
    /// Communication failed.
    #[error("{0}")]
    Comm(#[from] rankwire::Error),
}

/// Computes the `wanted` extremes of a table. Rank 0 gets the result, and the other ranks get
/// `None`.
///
/// Each rank reads its own share of an [`Input::file`]. If the path contains `{rank}`, each rank's
/// file holds consecutive rows, and the files in rank order form the matrix. Rank 0 reads an
/// [`Input::stream`] and distributes it to the other ranks.
pub async fn of_table(
    comm: &mut Comm,
    mut input: Input,
    wanted: Wanted,
) -> Result<Option<Extremes>, Error> {
    let comm = agree::on(comm, (wanted as u8, &input.options));
    let found = match input.choose_own(comm).await?? {
        true => bands::reduce(comm, input, wanted).await?,
        false => reduce(comm, input, wanted).await?,
    };
    Ok(found.map(RawExtremes::publish))
}

/// Computes the `wanted` extremes of a generated matrix of 64-bit integers, in which
/// `A[i][j] = (i * columns + j) * 2654435761 mod 2^32`. Each rank generates its own block. Rank 0
/// gets the result, and the other ranks get `None`.
pub async fn of_generated(
    comm: &mut Comm,
    rows: u64,
    columns: u64,
    wanted: Wanted,
) -> Result<Option<Extremes>, Error> {
    let comm = agree::on(comm, (rows, columns, wanted as u8));
    Ok(array::reduce_generated(comm, rows, columns, wanted).await?.map(RawExtremes::publish))
}

async fn reduce(
    comm: &mut Comm,
    input: Input,
    wanted: Wanted,
) -> Result<Option<RawExtremes>, Error> {
    let (reporter, path) = (&input.reporter.clone(), input.path().map(Path::to_owned));
    let opened = info_span!("open").in_scope(|| (comm.rank() == 0).then(|| input.open()));
    let (format, stream) = reporter.agree(comm, opened.transpose()).await??.unzip();
    let format = format.map(|format| comm.value(&format)).transpose()?;
    let Format { body, version } = comm.bcast(0, format).await?.deserialize()?;
    let reduce = async |comm: &mut Comm, bytes| match &body {
        Body::Npy(array) => array::reduce(comm, reporter, array, bytes, wanted).await,
        Body::Text(layout) => text::reduce(comm, reporter, layout, bytes, wanted).await,
    };
    let Some((path, version)) = path.zip(version) else {
        return reduce(comm, Bytes::Dealt(stream)).await;
    };

    let opened = InputFile::reopen(&path, version).and_then(|it| Ok((it.file().try_clone()?, it)));
    let (file, input) = reporter.agree(comm, opened.map_err(Fault::from)).await??;
    let found = reduce(comm, Bytes::Shared(file, version.len)).await;
    if !matches!(found, Err(Error::Comm(_))) {
        // If the file has changed, report that instead of the errors that the change caused.
        reporter.agree(comm, input.check_unchanged().map_err(Fault::from)).await??;
    }
    found
}

/// How a rank gets its share of a file.
enum Bytes {
    /// The rank reads the file, which has this length.
    Shared(File, u64),
    /// Rank 0, which has the stream, sends it.
    Dealt(Option<Stream>),
}
