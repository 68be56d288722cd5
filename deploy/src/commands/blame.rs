//! Attributes an error that all ranks of a workload share to the rank that caused it.

use rankwire::{BoxError, Comm};
use rankwire_runtime::error;

/// Returns what this rank fails with, when all ranks have the same `cause` from rank `culprit`.
///
/// The other ranks' errors are marked as following from the culprit's end, so the launcher's report
/// names the culprit and its host, whichever rank exits first.
pub fn blame(world: &Comm, culprit: usize, cause: impl Into<BoxError>) -> BoxError {
    let cause = cause.into();
    if culprit == world.rank() {
        return cause;
    }
    error::finished(culprit, format!("on rank {culprit}: {cause}")).into()
}
