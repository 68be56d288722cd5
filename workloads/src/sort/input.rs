//! Which bytes of the input each rank reads.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rankwire::{Comm, even_part};
use rustix::fs::Access;

use super::arena::check_line_length;
use super::budget::Budget;
use super::deal::{Stream, deal};
use super::generate;
use super::runs::Collector;
use super::stats::{Meter, Phase};
use crate::cores::Cores;
use crate::fault::{Attempt, Fault};
use crate::files::input::{InputFile, Version};
use crate::files::path::is_shareable;
use crate::files::per_rank::{is_per_rank, own_input};
use crate::files::reading;

/// Lines to sort. A line is any bytes up to a newline, or up to the end of its input. An input that
/// starts as gzip or zstd does is decompressed.
pub struct Input(Kind);

enum Kind {
    File(PathBuf),
    Stream(Stream),
    Generated(u64),
}

impl Input {
    /// A file that all ranks can open, of which each reads a part. If `path` holds `{rank}`, each
    /// rank reads the whole of its own file instead.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Kind::File(path.into()))
    }

    /// Whatever rank 0's `reader` gives, dealt out as it is read. Other ranks' are not read.
    pub fn stream(reader: impl Read + Send + 'static) -> Self {
        Self::named_stream("the input", reader)
    }

    /// A [`stream`](Self::stream) that errors call `name`. Streams are read one after another.
    pub fn named_stream(name: impl Into<String>, reader: impl Read + Send + 'static) -> Self {
        Self(Kind::Stream(Stream::Open { name: name.into(), reader: Box::new(reader) }))
    }

    /// Random printable lines of 100 bytes, the same on every run and for any number of ranks.
    pub fn generated(lines: u64) -> Self {
        Self(Kind::Generated(lines))
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::File(path) => write!(f, "Input::file({path:?})"),
            Kind::Stream(_) => write!(f, "Input::stream(..)"),
            Kind::Generated(lines) => write!(f, "Input::generated({lines})"),
        }
    }
}

/// One rank's part of the inputs.
#[derive(Default)]
pub struct Sources {
    parts: Vec<Part>,
    /// What rank 0 reads for all. The other ranks only need to know whether there is any.
    streams: Vec<Stream>,
}

enum Part {
    /// The lines that start in a range of an uncompressed file.
    Range {
        path: PathBuf,
        range: Range<u64>,
        version: Version,
    },
    /// All of a file whose lines cannot be found without reading it from its start.
    Whole(PathBuf),
    Generated(Range<u64>),
}

impl Sources {
    /// Checks that the files can be read, and divides them.
    pub async fn find(
        comm: &mut Comm,
        inputs: Vec<Input>,
        meter: &mut Meter,
    ) -> Result<Self, Fault> {
        let (mut sources, mut shared) = (Self::default(), Vec::new());
        for Input(kind) in inputs {
            match kind {
                Kind::File(pattern) if is_per_rank(&pattern) => {
                    let path = meter.wait(Phase::Read, own_input(comm, &pattern)).await?;
                    let path = path.to(reading(&pattern))?;
                    sources.parts.push(match version_of(&path)?.filter(|it| it.is_plain) {
                        Some(version) => Part::Range { path, range: 0..version.len, version },
                        None => Part::Whole(path),
                    });
                }
                Kind::File(path) => shared.push(path),
                Kind::Stream(stream) => sources.streams.push(stream),
                Kind::Generated(lines) => {
                    let bytes = lines.checked_mul(generate::LINE_BYTES);
                    bytes.ok_or(io::ErrorKind::FileTooLarge.into()).to("generate so many lines")?;
                    let Range { start, end } = share(comm, lines);
                    sources.parts.push(Part::Generated(
                        start * generate::LINE_BYTES..end * generate::LINE_BYTES,
                    ));
                }
            }
        }

        // Rank 0's versions hold for all, so that a growing file is still cut in one way.
        let survey = || -> Result<_, Fault> {
            let versions = shared.iter().map(|path| version_of(path));
            Ok(comm.value(&versions.collect::<Result<Vec<_>, _>>()?)?)
        };
        let versions = (comm.rank() == 0).then(survey).transpose()?;
        let versions = meter.wait(Phase::Read, comm.bcast(0, versions)).await?.deserialize()?;
        sources.divide(comm, shared, versions);
        Ok(sources)
    }

    /// Lays the plain files end to end, and the compressed ones, and takes this rank's part of both.
    fn divide(&mut self, comm: &Comm, paths: Vec<PathBuf>, versions: Vec<Option<Version>>) {
        let total = |is_plain| -> u64 {
            versions.iter().flatten().filter(|it| it.is_plain == is_plain).map(|it| it.len).sum()
        };
        let (plain, compressed) = (share(comm, total(true)), share(comm, total(false)));
        // A compressed file cannot be cut. One that is far more than a rank's part is dealt out.
        let largest_whole = total(false) / comm.size() as u64 * 3 / 2;
        let (mut plain_before, mut compressed_before) = (0, 0);
        for (path, version) in paths.into_iter().zip(versions) {
            match version {
                Some(version @ Version { is_plain: true, len, .. }) => {
                    let within = |at: u64| at.saturating_sub(plain_before).min(len);
                    let range = within(plain.start)..within(plain.end);
                    if !range.is_empty() {
                        self.parts.push(Part::Range { path, range, version });
                    }
                    plain_before += len;
                }
                Some(Version { len, .. }) => {
                    if len > largest_whole {
                        self.streams.push(Stream::Path(path));
                    } else if compressed.contains(&(compressed_before + len / 2)) {
                        self.parts.push(Part::Whole(path));
                    }
                    compressed_before += len;
                }
                None => self.streams.push(Stream::Path(path)),
            }
        }
    }

    /// About how much this rank will read, unless some of it is of unknown length.
    pub fn bytes(&self) -> Option<u64> {
        let sizes = self.parts.iter().map(|part| match part {
            Part::Range { range, .. } | Part::Generated(range) => Some(range.end - range.start),
            Part::Whole(_) => None,
        });
        sizes.sum::<Option<u64>>().filter(|_| self.streams.is_empty())
    }

    pub async fn read(
        self,
        comm: &mut Comm,
        collector: &mut Collector<'_>,
        budget: &Budget,
        meter: &mut Meter,
    ) -> Result<(), Fault> {
        let cores = &budget.cores;
        for part in self.parts {
            match part {
                Part::Range { path, range, version } => {
                    let reading = reading(&path);
                    let input = InputFile::reopen(&path, version).to(&reading)?;
                    let fill = |text: &mut [u8], at| input.file().read_exact_at(text, at);
                    let taken = (lines_starting_in(input.file(), range, version.len).to(&reading))
                        .and_then(|range| {
                            collector.take(&mut Span { range, fill, cores }, &reading, meter)
                        });
                    // A file that has changed explains a read that failed.
                    input.check_unchanged().to(&reading).and(taken)?;
                }
                Part::Whole(path) => {
                    let (reading, mut text) = Stream::Path(path).open()?;
                    collector.take(&mut text, &reading, meter)?;
                }
                Part::Generated(range) => {
                    let fill = |text: &mut [u8], at| {
                        generate::fill(text, at);
                        Ok(())
                    };
                    collector.take(&mut Span { range, fill, cores }, "generate lines", meter)?;
                }
            }
        }
        if !self.streams.is_empty() {
            deal(comm, self.streams, collector, budget, meter).await?;
        }
        Ok(())
    }
}

/// This rank's even part of `total` things.
fn share(comm: &Comm, total: u64) -> Range<u64> {
    let part = even_part(total as usize, comm.rank(), comm.size());
    part.start as u64..part.end as u64
}

/// `None` for what one rank must open in its turn and read to its end, such as a pipe.
fn version_of(path: &Path) -> Result<Option<Version>, Fault> {
    let version = match is_shareable(path) {
        true => InputFile::open(path).map(|input| input.version()),
        false => rustix::fs::access(path, Access::READ_OK).map(|()| None).map_err(Into::into),
    };
    version.to(reading(path))
}

fn lines_starting_in(file: &File, range: Range<u64>, size: u64) -> io::Result<Range<u64>> {
    let start = first_line_start(file, range.clone())?;
    let end = if start < range.end { first_line_start(file, range.end..size)? } else { start };
    Ok(start..end)
}

/// The first start of a line within `range`, or its end.
fn first_line_start(file: &File, range: Range<u64>) -> io::Result<u64> {
    let Some(from) = range.start.checked_sub(1) else { return Ok(0) };
    let mut window = [0; 16 << 10];
    for at in (from..range.end).step_by(window.len()) {
        check_line_length((at - from) as usize)?;
        let len = (range.end - at).min(window.len() as u64) as usize;
        file.read_exact_at(&mut window[..len], at)?;
        if let Some(newline) = memchr::memchr(b'\n', &window[..len]) {
            return Ok(at + newline as u64 + 1);
        }
    }
    Ok(range.end)
}

/// Reads a range of something that can be read at any offset, on all cores.
struct Span<'a, F> {
    range: Range<u64>,
    fill: F,
    cores: &'a Cores,
}

impl<F: Fn(&mut [u8], u64) -> io::Result<()> + Sync> Read for Span<'_, F> {
    fn read(&mut self, text: &mut [u8]) -> io::Result<usize> {
        let len = (self.range.end - self.range.start).min(text.len() as u64) as usize;
        let stride = len.div_ceil(self.cores.count()).max(1);
        let jobs = text[..len].chunks_mut(stride).zip((self.range.start..).step_by(stride));
        let results = self.cores.map(jobs, |(text, at)| (self.fill)(text, at));
        self.range.start += len as u64;
        results.into_iter().collect::<io::Result<()>>().map(|()| len)
    }
}
