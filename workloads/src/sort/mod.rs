//! Sorts lines of bytes across ranks, as `LC_ALL=C sort` does on one machine.
//!
//! Every rank reads a part of the input, encodes its [keys](key) if there are any, and sorts it, in
//! runs on disk if it exceeds the rank's memory.
//! The ranks then sample their runs to agree on splitters that give each an equal share of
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

/// The settings of a sort. All ranks must agree on the order and on `header`.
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
    /// The least that [`memory`](Self::memory) can be.
    pub const MIN_MEMORY: u64 = 1 << 20;

    /// An ascending sort that keeps every line.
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

    /// Keeps the first line on top, once. An input that begins with another line is an error,
    /// unless it is a later rank's file of a path with `{rank}`. A key that names a column implies it.
    pub fn header(self, header: bool) -> Self {
        Self { header, ..self }
    }

    /// Bounds this rank's memory for lines; what does not fit goes to disk. By default the ranks
    /// of a host share half of what the host, or their cgroup, has available.
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: Memory::Bytes(bytes), ..self }
    }

    /// Instead of [`memory`](Self::memory), lets the ranks of a host share this much of what it has
    /// available.
    pub fn memory_percent(self, percent: u8) -> Self {
        Self { memory: Memory::Percent(percent), ..self }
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
        let mut own = self.own_comm(comm).await?;
        let outcome = self.phases(&mut own, inputs, output).await;
        let mine = error::agree(comm, own, outcome).await?;
        let Some(all) = comm.gather(0, comm.value(&mine)?).await? else { return Ok(None) };
        let all = all.iter().map(|counters| counters.deserialize().map(Stats));
        Ok(Some(all.collect::<Result<_, _>>()?))
    }

    /// Checks that `input` is in order, like `sort -c`, in little memory. With `unique`, equal keys
    /// are out of order too. Rank 0 gets the first line that is, and the others always `None`.
    ///
    /// It is called and fails as [`run`](Self::run) does.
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
