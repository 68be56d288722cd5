//! The errors and notes about a table, and how they reach all ranks.

use std::fmt;

use rankwire::Comm;

use crate::agree::{self, Failure};
use crate::fault::Fault;
use crate::notes::Notes;

/// The error for a table that cannot be read. Its message names the file, the place in it and the
/// cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    rank: usize,
    message: String,
}

impl Error {
    /// Returns the lowest rank that found the error. If the path contains `{rank}`, the error is in
    /// that rank's file.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// An error that was found before the job started, and so counts as rank 0's.
    pub(super) fn before_job(fault: Fault) -> Self {
        Self { rank: 0, message: fault.to_string() }
    }
}

impl From<Failure> for Error {
    fn from(Failure { rank, message }: Failure) -> Self {
        Self { rank, message }
    }
}

/// The faults that several readers of tables share.
impl Fault {
    /// A fault in one cell. Lines and columns count from 1, and a column is a cell, not a character.
    pub(crate) fn at(line: u64, column: u64, cause: impl fmt::Display) -> Self {
        format!("line {line}, column {column}: {cause}").into()
    }

    pub(crate) fn no_numbers() -> Self {
        "it holds no numbers".into()
    }
}

/// Reports the notes and faults of one table, each with the table's name in front.
#[derive(Clone)]
pub(crate) struct Reporter {
    pub name: String,
    pub notes: Notes,
}

impl Reporter {
    pub fn new(name: String) -> Self {
        Self { name, notes: Notes::default() }
    }

    pub fn note(&self, notes: Vec<String>) {
        self.notes.give(notes.into_iter().map(|note| format!("{}: {note}", self.name)));
    }

    /// Returns `mine` if no rank has a fault. Otherwise all ranks get the fault of the lowest rank
    /// that has one.
    pub async fn agree<T>(
        &self,
        comm: &mut Comm,
        mine: Result<T, Fault>,
    ) -> rankwire::Result<Result<T, Error>> {
        let mine = mine.map_err(|fault| fault.context(&self.name));
        Ok(agree::outcome(comm, mine).await?.map_err(Error::from))
    }
}
