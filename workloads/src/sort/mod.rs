//! This module sorts lines of bytes across ranks, as `LC_ALL=C sort` does on one machine.
//!
//! Every rank reads a part of the input, encodes its [keys](key) if there are any, and sorts it. A
//! part that exceeds the rank's memory is sorted in runs on disk. The ranks then sample their runs
//! to choose splitters that give each rank an equal share of the bytes. They exchange the shares in
//! rounds of `alltoallv`, and merge and write the lines as they arrive.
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
mod blocks;
mod budget;
mod check;
mod decode;
mod encode;
mod error;
mod exchange;
mod format;
mod funnel;
mod generate;
mod input;
pub mod key;
mod line;
mod merge;
mod output;
mod prefetch;
mod radix;
mod ranges;
mod relay;
mod runs;
mod sink;
mod sources;
mod spill;
mod splitters;
mod spool;
mod stats;
mod stream;
mod temp_dir;
mod tournament;

use std::fmt;
use std::io::Read;
use std::path::PathBuf;

use rankwire::Comm;
use tracing::{Instrument, info_span};

use self::budget::{Budget, Memory};
pub use self::check::Disorder;
use self::encode::{Origin, RecordReader};
pub use self::error::Error;
use self::format::Format;
pub use self::input::Input;
pub use self::output::Output;
use self::runs::Collector;
use self::sink::Sink;
use self::sources::Sources;
use self::stats::{Counters, Meter, Observer};
pub use self::stats::{Phase, Progress, Stats};
use crate::agree;
use crate::fault::Fault;
use crate::notes::Notes;

/// The settings of a sort. All ranks must use the same order and the same `header` setting.
#[derive(Default)]
#[must_use]
pub struct Sort {
    order: key::Options,
    header: bool,
    memory: Memory,
    threads: Option<usize>,
    temp_dir: Option<PathBuf>,
    observer: Option<Observer>,
    notes: Notes,
}

impl Sort {
    /// The smallest value that [`memory`](Self::memory) accepts, in bytes.
    pub const MIN_MEMORY: u64 = 1 << 20;

    /// Creates the settings for an ascending sort that keeps every line.
    pub fn new() -> Self {
        Self::default()
    }

    /// Orders lines by keys, as GNU sort's options do. This replaces what earlier calls of
    /// [`reverse`](Self::reverse) and [`unique`](Self::unique) have set.
    ///
    /// ```
    /// use rankwire_workloads::sort::key::{Fields, Options};
    /// use rankwire_workloads::sort::{Input, Output, Sort};
    ///
    /// let folder = tempfile::tempdir()?;
    /// let path = folder.path().join("fruit.csv");
    /// std::fs::write(&path, "name,price\npear,9\n\"fig, dried\",10\n")?;
    ///
    /// rankwire::Local::new(3).run(async |mut world| {
    ///     let keys = vec!["price:nr".parse()?];
    ///     let sort = Sort::new().order(Options { keys, fields: Fields::Csv(b','), ..Options::default() });
    ///     Ok(sort.run(&mut world, vec![Input::file(&path)], Output::file(&path)).await?)
    /// })?;
    /// assert_eq!(std::fs::read_to_string(&path)?, "name,price\n\"fig, dried\",10\npear,9\n");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn order(self, order: key::Options) -> Self {
        Self { order, ..self }
    }

    /// Puts the greatest line first, like `sort -r`.
    pub fn reverse(mut self, reverse: bool) -> Self {
        self.order.modifiers.reverse = reverse;
        self
    }

    /// Writes only the first of the lines with equal keys, like `sort -u`.
    pub fn unique(mut self, unique: bool) -> Self {
        self.order.unique = unique;
        self
    }

    /// Treats the first line as a header, which is written once at the top of the output. Every
    /// input must begin with that line, or the sort fails. For a path with `{rank}`, the files of
    /// the later ranks may omit it. A key that names a column implies this setting.
    pub fn header(self, header: bool) -> Self {
        Self { header, ..self }
    }

    /// Limits the memory that this rank uses for lines. Lines that do not fit are written to disk.
    /// By default, the ranks of a host share half of the memory that is available to the host, or
    /// to their cgroup.
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: Memory::Bytes(bytes), ..self }
    }

    /// Lets the ranks of a host share this percentage of its available memory. This replaces the
    /// limit set by [`memory`](Self::memory).
    pub fn memory_percent(self, percent: u8) -> Self {
        Self { memory: Memory::Percent(percent), ..self }
    }

    /// Sets the number of threads that this rank uses. By default, the ranks of a host share its
    /// cores.
    pub fn threads(self, count: usize) -> Self {
        Self { threads: Some(count), ..self }
    }

    /// Sets the folder for the data that does not fit in this rank's memory. The default is
    /// `$TMPDIR`, or else `/var/tmp`. The temporary files have no names, so they are removed
    /// however the process ends.
    pub fn temp_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { temp_dir: Some(folder.into()), ..self }
    }

    /// Calls `observer` with this rank's progress, up to a few thousand times a second.
    pub fn on_progress(self, observer: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { observer: Some(Box::new(observer)), ..self }
    }

    /// Calls `observer` with each of this rank's [notes](crate#notes). The sort gives a note when
    /// it replaces a compressed file with plain text, because the file's name does not ask for
    /// compression.
    pub fn on_note(self, observer: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { notes: Notes::new(observer), ..self }
    }

    /// Sorts the lines of all `inputs` into `output`. Every rank must call this with the same kinds
    /// of input and output. Rank 0 gets the statistics of all ranks, and the other ranks get
    /// `None`.
    ///
    /// # Errors
    ///
    /// If one rank cannot read or write, all ranks return the same error. An output file then keeps
    /// its old contents, and `comm` remains usable.
    pub async fn run(
        self,
        comm: &mut Comm,
        inputs: Vec<Input>,
        output: Output,
    ) -> Result<Option<Vec<Stats>>, Error> {
        let mut own = self.own_comm(comm).await?;
        let outcome = self.phases(&mut own, inputs, output).await;
        let mine = error::agree(comm, own, outcome).await?;
        let Some(all) = comm.gather(0, comm.value(&mine)?).await? else { return Ok(None) };
        let all = all.iter().map(|counters| counters.deserialize().map(Stats));
        Ok(Some(all.collect::<Result<_, _>>()?))
    }

    /// Checks that `input` is sorted, like `sort -c`, using little memory. With `unique`, equal
    /// keys also count as out of order. Rank 0 gets the first line that is out of order, if there
    /// is one. The other ranks always get `None`.
    ///
    /// Every rank must call this, and errors are reported as in [`run`](Self::run).
    pub async fn check(mut self, comm: &mut Comm, input: Input) -> Result<Option<Disorder>, Error> {
        let mut own = self.own_comm(comm).await?;
        let outcome = async {
            let (comm, meter) = (&mut own, &mut Meter::new(self.observer.take()));
            let budget = &Budget::negotiate(comm, &self, meter).await?;
            let mut sources = Sources::find(comm, vec![input], meter).await?;
            let format =
                &Format::negotiate(comm, self.order, self.header, &mut sources, meter).await?;
            check::check(comm, sources, format, budget, meter).instrument(info_span!("read")).await
        };
        let outcome = outcome.await;
        error::agree(comm, own, outcome).await
    }

    /// A communicator that only the sort uses, so that a rank that fails may revoke it.
    async fn own_comm(&self, comm: &mut Comm) -> rankwire::Result<Comm> {
        agree::on(comm, (&self.order, self.header)).dup().await
    }

    async fn phases(
        mut self,
        comm: &mut Comm,
        inputs: Vec<Input>,
        output: Output,
    ) -> Result<Counters, Fault> {
        let meter = &mut Meter::new(self.observer.take());
        let budget = &Budget::negotiate(comm, &self, meter).await?;
        // The output comes first: if it is an input too, it must be watched for changes from before
        // that input's length is fixed.
        let mut sink = Sink::open(comm, output, self.order.unique, budget, meter).await?;
        let mut sources = Sources::find(comm, inputs, meter).await?;
        self.notes.give(sink.note());
        let format = &Format::negotiate(comm, self.order, self.header, &mut sources, meter).await?;

        let mut collector = Collector::new(format, budget, sources.bytes())?;
        let mut reader = RecordReader::new(format, &budget.cores);
        let mut take = |source: &mut dyn Read, origin: &Origin, meter: &mut Meter| {
            collector.take(&mut reader.open(source, origin), &origin.action(), meter)
        };
        sources
            .read(comm, format.ends, &mut take, budget, meter)
            .instrument(info_span!("read"))
            .await?;
        drop(reader);
        let runs = collector.finish(comm, meter)?;

        let shares =
            splitters::split(comm, &runs, budget, meter).instrument(info_span!("split")).await?;
        exchange::exchange(comm, &runs, shares, format, &mut sink, budget, meter)
            .instrument(info_span!("exchange"))
            .await?;
        drop(runs);
        sink.finish(comm, budget, meter).instrument(info_span!("write")).await?;
        Ok(meter.counters.clone())
    }
}

impl fmt::Debug for Sort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sort")
            .field("order", &self.order)
            .field("header", &self.header)
            .field("memory", &self.memory)
            .field("threads", &self.threads)
            .field("temp_dir", &self.temp_dir)
            .finish_non_exhaustive()
    }
}
