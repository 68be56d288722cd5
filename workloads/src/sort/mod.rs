//! Sorts lines of bytes across ranks, as `LC_ALL=C sort` does on one machine.
//!
//! Every rank reads a part of the input and sorts it, in runs on disk if it exceeds the rank's
//! memory. The ranks then sample their runs to agree on splitters that give each an equal share of
//! the bytes, and exchange the shares in rounds of `alltoallv`, merging and writing as they come.
//!
//! ```
//! use rankwire_workloads::sort::{Input, Output, Sort};
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("fruit");
//! std::fs::write(&path, "pear\nfig\napple\nfig\n")?;
//!
//! rankwire::Local::new(3).run(async |mut world| {
//!     let (input, output) = (Input::file(&path), Output::file(&path));
//!     Ok(Sort::new().unique(true).run(&mut world, vec![input], output).await?)
//! })?;
//! assert_eq!(std::fs::read_to_string(&path)?, "apple\nfig\npear\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod arena;
mod budget;
mod deal;
mod error;
mod exchange;
mod funnel;
mod generate;
mod input;
pub mod key;
mod line;
mod merge;
mod output;
mod prefetch;
mod radix;
mod relay;
mod runs;
mod sink;
mod spill;
mod splitters;
mod spool;
mod stats;
mod temp_dir;
mod tournament;

use std::fmt;
use std::path::PathBuf;

use rankwire::Comm;
use tracing::{Instrument, info_span};

use self::budget::Budget;
pub use self::error::Error;
pub use self::input::Input;
use self::input::Sources;
use self::line::Order;
pub use self::output::Output;
use self::runs::Collector;
use self::sink::Sink;
use self::stats::{Figures, Meter, Observer};
pub use self::stats::{Phase, Progress, Stats};
use crate::agree;
use crate::fault::Fault;
use crate::notes::Notes;

/// The settings of a sort. All ranks must agree on `reverse` and `unique`.
#[derive(Default)]
#[must_use]
pub struct Sort {
    order: Order,
    unique: bool,
    memory: Option<u64>,
    threads: Option<usize>,
    temp_dir: Option<PathBuf>,
    observer: Option<Observer>,
    notes: Notes,
}

impl Sort {
    /// The least that [`memory`](Self::memory) can be.
    pub const MIN_MEMORY: u64 = 1 << 20;

    /// An ascending sort that keeps every line.
    pub fn new() -> Self {
        Self::default()
    }

    /// Puts the greatest line first, like `sort -r`.
    pub fn reverse(self, reverse: bool) -> Self {
        Self { order: if reverse { Order::Descending } else { Order::Ascending }, ..self }
    }

    /// Writes only one of equal lines, like `sort -u`.
    pub fn unique(self, unique: bool) -> Self {
        Self { unique, ..self }
    }

    /// Bounds this rank's memory for lines; what does not fit goes to disk. By default the ranks
    /// of a host share half of what the host, or their cgroup, has available.
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// How many threads this rank uses. By default the ranks of a host share its cores.
    pub fn threads(self, count: usize) -> Self {
        Self { threads: Some(count), ..self }
    }

    /// Where this rank keeps what does not fit in memory: by default `$TMPDIR`, or `/var/tmp`.
    /// Its files there have no names, so they vanish however the process ends.
    pub fn temp_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { temp_dir: Some(folder.into()), ..self }
    }

    /// Calls `observer` as this rank advances, up to some thousand times a second.
    pub fn on_progress(self, observer: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { observer: Some(Box::new(observer)), ..self }
    }

    /// Calls `observer` with this rank's [notes](crate): that a compressed file is replaced by
    /// plain text, because its name asks for no compression.
    pub fn on_note(self, observer: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { notes: Notes::new(observer), ..self }
    }

    /// Sorts the lines of all `inputs` into `output`. Every rank calls this, with the same kinds of
    /// input and output. Rank 0 gets every rank's figures, and the others `None`.
    ///
    /// If one rank cannot read or write, all return the same error, an output file stays as it
    /// was, and `comm` can be used on.
    pub async fn run(
        self,
        comm: &mut Comm,
        inputs: Vec<Input>,
        output: Output,
    ) -> Result<Option<Vec<Stats>>, Error> {
        // A rank that fails frees the others by revoking a communicator that only the sort uses.
        let mut own = agree::on(comm, (self.order == Order::Descending, self.unique)).dup().await?;
        let outcome = self.phases(&mut own, inputs, output).await;
        if outcome.is_err() {
            own.revoke();
        }
        let mine = error::agree(comm, outcome).await?;
        let Some(all) = comm.gather(0, comm.value(&mine)?).await? else { return Ok(None) };
        let all = all.iter().map(|figures| figures.deserialize().map(Stats));
        Ok(Some(all.collect::<Result<_, _>>()?))
    }

    async fn phases(
        mut self,
        comm: &mut Comm,
        inputs: Vec<Input>,
        output: Output,
    ) -> Result<Figures, Fault> {
        let meter = &mut Meter::new(self.observer.take());
        let budget = &Budget::settle(comm, &self, meter).await?;
        // The output comes first: if it is an input too, it must be watched for changes from before
        // that input's length is fixed.
        let mut sink = Sink::open(comm, output, self.unique, budget, meter).await?;
        let sources = Sources::find(comm, inputs, meter).await?;
        self.notes.give(sink.note());
        // No rank starts on the input until all have found their files.
        meter.wait(Phase::Write, comm.barrier()).await?;

        let mut collector = Collector::new(self.order, budget, sources.bytes())?;
        sources.read(comm, &mut collector, budget, meter).instrument(info_span!("read")).await?;
        let runs = collector.finish(comm, meter)?;

        let shares =
            splitters::split(comm, &runs, budget, meter).instrument(info_span!("split")).await?;
        exchange::exchange(comm, &runs, shares, self.unique, &mut sink, budget, meter)
            .instrument(info_span!("exchange"))
            .await?;
        drop(runs);
        sink.finish(comm, budget, meter).instrument(info_span!("write")).await?;
        Ok(meter.figures.clone())
    }
}

impl fmt::Debug for Sort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sort")
            .field("reverse", &(self.order == Order::Descending))
            .field("unique", &self.unique)
            .field("memory", &self.memory)
            .field("threads", &self.threads)
            .field("temp_dir", &self.temp_dir)
            .finish_non_exhaustive()
    }
}
