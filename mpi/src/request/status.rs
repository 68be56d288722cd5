//! How an operation has ended.

use rankwire::Envelope;

use crate::communicator::Comm;
use crate::constants::{ANY_SOURCE, ANY_TAG, PROC_NULL, SUCCESS, UNDEFINED};
use crate::datatype::Datatype;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub struct Status {
    pub(crate) source: i32,
    pub(crate) tag: i32,
    /// `None` leaves the program's field as it is. Only the calls that complete several requests set it.
    pub(crate) error: Option<i32>,
    pub(crate) bytes: usize,
    pub(crate) is_cancelled: bool,
}

/// An operation that fails, such as a truncated receive, still has a status.
pub(crate) struct Outcome {
    pub status: Status,
    pub error: Option<Error>,
}

impl Status {
    pub(crate) const EMPTY: Self =
        Self { source: ANY_SOURCE, tag: ANY_TAG, error: None, bytes: 0, is_cancelled: false };
    /// That of a request that is null or has not been started.
    pub(crate) const INACTIVE: Self = Self { error: Some(SUCCESS), ..Self::EMPTY };
    pub(super) const CANCELLED: Self = Self { is_cancelled: true, ..Self::EMPTY };
    pub(crate) const NO_PROCESS: Self = Self { source: PROC_NULL, ..Self::EMPTY };

    #[inline(always)]
    pub(crate) fn of(envelope: Envelope, comm: &Comm) -> Self {
        let Envelope { source, tag, bytes, .. } = envelope;
        Self { source: comm.rank_of_peer(source), tag: tag as i32, bytes, ..Self::EMPTY }
    }
}

impl Outcome {
    #[inline(always)]
    pub(crate) fn report(self, status: &mut Option<Status>) -> Result<()> {
        *status = Some(self.status);
        self.error.map_or(Ok(()), Err)
    }

    #[inline(always)]
    pub(super) fn has_no_peer(&self) -> bool {
        matches!(self.error.as_ref().and_then(Error::cause), Some(rankwire::Error::Finished { .. }))
    }
}

impl From<Status> for Outcome {
    #[inline(always)]
    fn from(status: Status) -> Self {
        Self { status, error: None }
    }
}

impl From<Result<()>> for Outcome {
    #[inline(always)]
    fn from(result: Result<()>) -> Self {
        Self { status: Status::EMPTY, error: result.err() }
    }
}

pub fn test_cancelled(status: Status) -> Result<bool> {
    Ok(status.is_cancelled)
}

pub fn get_count(status: Status, datatype: &Datatype) -> Result<i64> {
    Ok(match (status.bytes, datatype.size()) {
        (0, _) => 0,
        (bytes, size) if bytes.is_multiple_of(size) => (bytes / size) as i64,
        _ => UNDEFINED.into(),
    })
}

pub fn get_elements(status: Status, datatype: &Datatype) -> Result<i64> {
    Ok(datatype.elements_in(status.bytes).map_or(UNDEFINED.into(), |count| count as i64))
}

pub fn status_set_cancelled(status: &mut Status, is_cancelled: bool) -> Result<()> {
    status.is_cancelled = is_cancelled;
    Ok(())
}

pub fn status_set_elements(status: &mut Status, datatype: &Datatype, count: i64) -> Result<()> {
    status.bytes = datatype.bytes_of(crate::error::count(count)?);
    Ok(())
}

/// A status has the same bytes in C and in Fortran.
pub fn status_copy(status: Status, copy: &mut Option<Status>) -> Result<()> {
    *copy = Some(status);
    Ok(())
}
