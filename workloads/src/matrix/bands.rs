//! Reduces a matrix of which each rank has some consecutive rows, a band, in its own file.

use rankwire::{Comm, op};
use tracing::{Instrument, info_span};

use super::{Error, RawExtremes, Wanted};
use crate::agree;
use crate::fault::Fault;
use crate::table::text::excerpt;
use crate::table::{self, Input, Number};

pub(super) async fn reduce(
    comm: &mut Comm,
    own: Input,
    wanted: Wanted,
) -> Result<Option<RawExtremes>, Error> {
    let reporter = own.reporter.clone();
    let mut alone = comm.split(comm.rank(), 0).await?;
    let band = match super::reduce(&mut alone, own, wanted).await {
        Err(Error::Input(error)) => Err(error.to_string().into()),
        other => Ok(other?.expect("a lone rank is rank 0")),
    };
    let band = agree::outcome(comm, band).await?.map_err(table::Error::from)?;

    // When one file was split into these, the header is either in the first file or in all of them.
    let model = agree::lowest_rank(comm, band.col_names.is_some()).await?.unwrap_or(0);
    let columns =
        (comm.rank() == model).then(|| comm.value(&(band.columns, band.col_names.clone())));
    let (columns, col_names) = comm.bcast(model, columns.transpose()?).await?.deserialize()?;
    reporter.agree(comm, fits(&band, model, columns, &col_names)).await??;

    let row_names = comm.value(&band.row_names)?;
    let (row_max, row_names) = (comm.gather(0, band.row_max), comm.gather(0, row_names));
    let col_min = comm.reduce(0, band.col_min, op::from_fn(Number::min));
    let combined =
        async { Ok::<_, Error>(row_max.await?.zip(row_names.await?).zip(col_min.await?)) };
    let Some(((bands, row_names), col_min)) = combined.instrument(info_span!("combine")).await?
    else {
        return Ok(None);
    };
    let row_names = row_names.iter().map(|names| names.deserialize());
    let row_names: Option<Vec<Vec<String>>> = row_names.collect::<Result<_, _>>()?;
    Ok(Some(RawExtremes {
        row_max: bands.iter().flat_map(|band| band.iter().copied()).collect(),
        col_min: col_min.to_vec(),
        columns,
        row_names: row_names.map(|names| names.into_iter().flatten().collect()),
        col_names,
    }))
}

/// Refuses a band whose columns are not those of the file of rank `model`.
fn fits(
    band: &RawExtremes,
    model: usize,
    columns: u64,
    names: &Option<Vec<String>>,
) -> Result<(), Fault> {
    if band.columns != columns {
        let cause = format!(
            "its rows are {} wide, and those of rank {model}'s file {columns}",
            band.columns
        );
        return Err(cause.into());
    }
    let mut pairs = band.col_names.iter().flatten().zip(names.iter().flatten());
    let Some((ours, theirs)) =
        pairs.find(|(ours, theirs)| ours.to_lowercase() != theirs.to_lowercase())
    else {
        return Ok(());
    };
    Err(format!(
        "it has the column {} where rank {model}'s file has {}; give all files one header, or list the \
         names in --columns if only their order differs",
        excerpt(ours),
        excerpt(theirs),
    )
    .into())
}
