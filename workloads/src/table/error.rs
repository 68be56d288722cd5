//! What is wrong with a table, and how all ranks come to hear of it.

use std::{fmt, io};

use rankwire::Comm;

use crate::agree::first_failure;
use crate::notes::Notes;

/// A table that cannot be read. It names the file, the place in it and the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    rank: usize,
    message: String,
}

impl Error {
    /// The lowest rank that met it. With `{rank}` in the path, that is whose file it is in.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// Gives all ranks the error of the lowest rank that has one.
    pub(crate) async fn first<T>(
        comm: &mut Comm,
        mine: Result<T, Self>,
    ) -> rankwire::Result<Result<T, Self>> {
        let first = first_failure(comm, mine.as_ref().err().map(Self::to_string)).await?;
        Ok(first.map_or(mine, |(rank, message)| Err(Self { rank, message })))
    }
}

/// The place and cause of an [`Error`].
#[derive(Debug)]
pub(crate) struct Fault(pub(super) String);

impl Fault {
    /// Lines and columns count from 1, and a column is a cell, not a character.
    pub fn at(line: u64, column: u64, cause: impl fmt::Display) -> Self {
        Self(format!("line {line}, column {column}: {cause}"))
    }

    pub fn no_numbers() -> Self {
        "it holds no numbers".into()
    }

    pub fn of(self, name: impl fmt::Display) -> Error {
        Error { rank: 0, message: format!("{name}: {}", self.0) }
    }
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self(cause)
    }
}

impl From<&str> for Fault {
    fn from(cause: &str) -> Self {
        Self(cause.into())
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}

/// Says things about one table, under its name.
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

    /// Lets all ranks go on, or fails them all with the fault of the lowest rank that has one.
    pub async fn together<T>(
        &self,
        comm: &mut Comm,
        mine: Result<T, Fault>,
    ) -> rankwire::Result<Result<T, Error>> {
        Error::first(comm, mine.map_err(|fault| fault.of(&self.name))).await
    }
}
