//! Which bytes of the input each rank reads.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rankwire::{Buffer, Comm, even_part};

use super::arena::check_line_length;
use super::budget::Budget;
use super::cores::Cores;
use super::deal::{Stream, deal};
use super::error::{Attempt, Fault};
use super::generate;
use super::runs::Collector;
use super::stats::{Meter, Phase};
use crate::notes::Notes;
use crate::per_rank::{for_rank, is_per_rank, unread_input};

/// Lines to sort. A line is any bytes up to a newline, or up to the end of its input.
pub struct Input(Kind);

enum Kind {
    File(PathBuf),
    Stream(Box<dyn Read + Send>),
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
        Self(Kind::Stream(Box::new(reader)))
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
pub struct Sources {
    parts: Vec<Part>,
    /// What rank 0 reads for all. The other ranks use only their number.
    streams: Vec<Stream>,
}

enum Part {
    /// The lines that start in a range of a file of a known size.
    Range {
        path: PathBuf,
        range: Range<u64>,
        size: u64,
    },
    /// All of a file of unknown size.
    Whole(PathBuf),
    Generated(Range<u64>),
}

impl Sources {
    /// Checks that the files can be read, and divides them.
    pub async fn find(
        comm: &mut Comm,
        inputs: Vec<Input>,
        notes: &Notes,
        meter: &mut Meter,
    ) -> Result<Self, Fault> {
        let (rank, ranks) = (comm.rank(), comm.size());
        let share = |total: u64| {
            let part = even_part(total as usize, rank, ranks);
            part.start as u64..part.end as u64
        };
        let (mut parts, mut streams, mut shared) = (Vec::new(), Vec::new(), Vec::new());
        for Input(kind) in inputs {
            match kind {
                Kind::File(path) if is_per_rank(&path) => {
                    notes.give(unread_input(comm, &path).await?);
                    let path = for_rank(&path, rank);
                    parts.push(match size_of_file(&path)? {
                        Some(size) => Part::Range { path, range: 0..size, size },
                        None => Part::Whole(path),
                    });
                }
                Kind::File(path) => shared.push(path),
                Kind::Stream(reader) => streams.push(Stream::Open(reader)),
                Kind::Generated(lines) => {
                    let bytes = lines.checked_mul(generate::LINE_BYTES);
                    bytes.ok_or(io::ErrorKind::FileTooLarge.into()).to("generate so many lines")?;
                    let Range { start, end } = share(lines);
                    parts.push(Part::Generated(
                        start * generate::LINE_BYTES..end * generate::LINE_BYTES,
                    ));
                }
            }
        }

        // Rank 0's sizes hold for all, so that a growing file is still cut in one way.
        let measure = |path: &PathBuf| Ok(size_of_file(path)?.unwrap_or(0));
        let sizes =
            (rank == 0).then(|| shared.iter().map(measure).collect::<Result<Vec<_>, Fault>>());
        let sizes = comm.bcast(0, sizes.transpose()?.map(Buffer::from));
        let sizes = meter.wait(Phase::Read, sizes).await?;
        let (mine, mut before) = (share(sizes.iter().sum()), 0);
        for (path, &size) in shared.into_iter().zip(sizes.iter()) {
            let within = |at: u64| at.saturating_sub(before).min(size);
            let range = within(mine.start)..within(mine.end);
            if size == 0 {
                streams.push(Stream::Path(path));
            } else if !range.is_empty() {
                parts.push(Part::Range { path, range, size });
            }
            before += size;
        }
        Ok(Self { parts, streams })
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
                Part::Range { path, range, size } => {
                    let reading = reading(&path);
                    let file = File::open(&path).to(&reading)?;
                    let range = lines_starting_in(&file, range, size).to(&reading)?;
                    let fill = |text: &mut [u8], at| read_known(&file, text, at);
                    collector.take(&mut Span { range, fill, cores }, &reading, meter)?;
                }
                Part::Whole(path) => {
                    let reading = reading(&path);
                    collector.take(&mut File::open(&path).to(&reading)?, &reading, meter)?;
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
        for stream in self.streams {
            deal(comm, stream, collector, budget, meter).await?;
        }
        Ok(())
    }
}

pub fn reading(path: &Path) -> String {
    format!("read {}", path.display())
}

/// `None` if the file must be read to its end to tell: pipes, devices, and files of up to a page,
/// which is what those in /proc and /sys claim to be.
fn size_of_file(path: &Path) -> Result<Option<u64>, Fault> {
    let measure = || {
        let file = fs::metadata(path)?;
        if file.is_dir() {
            return Err(rustix::io::Errno::ISDIR.into());
        }
        rustix::fs::access(path, rustix::fs::Access::READ_OK)?;
        Ok((file.is_file() && file.len() > rustix::param::page_size() as u64).then_some(file.len()))
    };
    measure().to(reading(path))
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
        read_known(file, &mut window[..len], at)?;
        if let Some(newline) = memchr::memchr(b'\n', &window[..len]) {
            return Ok(at + newline as u64 + 1);
        }
    }
    Ok(range.end)
}

fn read_known(file: &File, text: &mut [u8], at: u64) -> io::Result<()> {
    file.read_exact_at(text, at).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it is shorter than when the sort began"),
        _ => error,
    })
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
