//! Which bytes of the input each rank reads.

use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rankwire::{Comm, even_part};
use rustix::fs::Access;

use super::blocks;
use super::budget::Budget;
use super::encode::Origin;
use super::format::read_line;
use super::generate;
use super::input::{Input, Kind};
use super::key::{BYTE_ORDER_MARK, LineEnds, Position};
use super::ranges::{self, Span, Transitions};
use super::stats::{Meter, Phase};
use super::stream::Stream;
use crate::fault::{Fault, IoContext};
use crate::files::input::{InputFile, Version};
use crate::files::path::is_shareable;
use crate::files::per_rank::{is_per_rank, own_input};
use crate::files::reading;

/// A callback that consumes some whole lines.
pub type Take<'a> = dyn FnMut(&mut dyn Read, &Origin, &mut Meter) -> Result<(), Fault> + Send + 'a;

/// One rank's part of the inputs. Both lists are in the order of the inputs.
#[derive(Default)]
pub struct Sources {
    parts: Vec<(Origin, Part)>,
    /// The streams that rank 0 reads and deals out. The other ranks need only the origins.
    streams: Vec<(Origin, Stream)>,
}

enum Part {
    /// A byte range of an uncompressed file, whose ends will be moved to line boundaries.
    Range {
        path: PathBuf,
        range: Range<u64>,
        version: Version,
    },
    /// All of a file whose lines cannot be found without reading it from its start.
    Whole(Stream),
    Generated(Range<u64>),
}

impl Sources {
    /// Checks that the files can be read, and divides them.
    pub async fn find(
        comm: &mut Comm,
        inputs: Vec<Input>,
        meter: &mut Meter,
    ) -> Result<Self, Fault> {
        let (mut sources, mut shared, ranks) = (Self::default(), Vec::new(), comm.size());
        for (index, Input(kind)) in inputs.into_iter().enumerate() {
            // Each input has a number for every rank's own file.
            let origin = |name: String, rank: usize| Origin {
                name,
                position: Position { part: (index * ranks + rank) as u64, offset: 0 },
                is_continuation: rank > 0,
            };
            match kind {
                Kind::File(pattern) if is_per_rank(&pattern) => {
                    let path = meter.wait(Phase::Read, own_input(comm, &pattern)).await?;
                    let path = path.to(reading(&pattern))?;
                    let origin = origin(path.display().to_string(), comm.rank());
                    let part = match version_of(&path)?.filter(|it| it.is_plain) {
                        Some(version) => Part::Range { path, range: 0..version.len, version },
                        None => Part::Whole(Stream::Path(path)),
                    };
                    sources.parts.push((origin, part));
                }
                Kind::File(path) => shared.push((origin(path.display().to_string(), 0), path)),
                Kind::Stream { name, reader } => {
                    sources.streams.push((origin(name, 0), Stream::Stored(reader)));
                }
                Kind::Generated(lines) => {
                    let bytes = lines.checked_mul(generate::LINE_BYTES);
                    bytes.ok_or(io::ErrorKind::FileTooLarge.into()).to("generate so many lines")?;
                    let Range { start, end } = share(comm, lines);
                    let range = start * generate::LINE_BYTES..end * generate::LINE_BYTES;
                    sources
                        .parts
                        .push((origin("generated lines".into(), 0), Part::Generated(range)));
                }
            }
        }

        // All ranks use the versions that rank 0 sees, so that they cut a growing file at the same
        // places.
        let survey = || -> Result<_, Fault> {
            let versions = shared.iter().map(|(_, path)| version_of(path));
            Ok(comm.value(&versions.collect::<Result<Vec<_>, _>>()?)?)
        };
        let versions = (comm.rank() == 0).then(survey).transpose()?;
        let versions = meter.wait(Phase::Read, comm.bcast(0, versions)).await?.deserialize()?;
        sources.divide(comm, shared, versions);
        sources.parts.sort_by_key(|(origin, _)| origin.position);
        sources.streams.sort_by_key(|(origin, _)| origin.position);
        meter.reached(Phase::Read, 0, sources.bytes());
        // No rank starts on the input until all have found their files.
        meter.wait(Phase::Read, comm.barrier()).await?;
        Ok(sources)
    }

    /// Takes this rank's even share of all the plain files' bytes, and of all the compressed files.
    fn divide(
        &mut self,
        comm: &Comm,
        files: Vec<(Origin, PathBuf)>,
        versions: Vec<Option<Version>>,
    ) {
        let total = |is_plain| -> u64 {
            versions.iter().flatten().filter(|it| it.is_plain == is_plain).map(|it| it.len).sum()
        };
        let (plain, compressed) = (share(comm, total(true)), share(comm, total(false)));
        // A compressed file cannot be cut. One that is far more than a rank's part is dealt out.
        let largest_whole = total(false) / comm.size() as u64 * 3 / 2;
        let (mut plain_before, mut compressed_before) = (0, 0);
        for ((origin, path), version) in files.into_iter().zip(versions) {
            match version {
                Some(version @ Version { is_plain: true, len, .. }) => {
                    let within = |at: u64| at.saturating_sub(plain_before).min(len);
                    let range = within(plain.start)..within(plain.end);
                    if !range.is_empty() {
                        self.parts.push((origin, Part::Range { path, range, version }));
                    }
                    plain_before += len;
                }
                Some(Version { len, .. }) => {
                    if len > largest_whole {
                        self.streams.push((origin, Stream::Path(path)));
                    } else if compressed.contains(&(compressed_before + len / 2)) {
                        self.parts.push((origin, Part::Whole(Stream::Path(path))));
                    }
                    compressed_before += len;
                }
                None => self.streams.push((origin, Stream::Path(path))),
            }
        }
        if comm.rank() > 0 {
            self.streams.iter_mut().for_each(|it| it.1 = Stream::Text(Box::new(io::empty())));
        }
    }

    /// Has rank 0 read each stream itself, instead of dealing it out.
    pub fn keep_streams(&mut self) {
        self.parts.extend(self.streams.drain(..).map(|(origin, it)| (origin, Part::Whole(it))));
    }

    /// About how much this rank will read, unless some of it is of unknown length.
    pub fn bytes(&self) -> Option<u64> {
        let sizes = self.parts.iter().map(|(_, part)| match part {
            Part::Range { range, .. } | Part::Generated(range) => Some(range.end - range.start),
            Part::Whole(_) => None,
        });
        sizes.sum::<Option<u64>>().filter(|_| self.streams.is_empty())
    }

    /// Finds the first non-empty input whose start this rank reads. Returns its number, the action
    /// that names it in errors, and its first line.
    pub fn first_line(&mut self, ends: LineEnds) -> Result<Option<(u64, String, Vec<u8>)>, Fault> {
        let (mut parts, mut streams) =
            (self.parts.iter_mut().peekable(), self.streams.iter_mut().peekable());
        loop {
            let stream = streams
                .next_if(|stream| parts.peek().is_none_or(|it| stream.0.position < it.0.position));
            let (origin, line) = match stream {
                Some((origin, stream)) => (origin, stream.first_line(ends)),
                None => match parts.next() {
                    Some((origin, part)) => (origin, part.first_line(ends)),
                    None => return Ok(None),
                },
            };
            let line = line.to(origin.action())?;
            if !line.is_empty() && line != BYTE_ORDER_MARK {
                return Ok(Some((origin.position.part, origin.action(), line)));
            }
        }
    }

    pub async fn read(
        self,
        comm: &mut Comm,
        ends: LineEnds,
        take: &mut Take<'_>,
        budget: &Budget,
        meter: &mut Meter,
    ) -> Result<(), Fault> {
        let cores = &budget.cores;
        let mut cut_ranges: Vec<Option<(u64, Transitions)>> = Vec::new();
        if ends.has_quotes() {
            let all = comm.allgather(comm.value(&self.cut_range(ends)?)?);
            let all = meter.wait(Phase::Read, all).await?;
            cut_ranges = all.iter().map(|it| it.deserialize()).collect::<Result<_, _>>()?;
        }
        for (mut origin, part) in self.parts {
            let action = origin.action();
            match part {
                Part::Range { path, range, version } => {
                    let input = InputFile::reopen(&path, version).to(&action)?;
                    let edges = [comm.rank(), comm.rank() + 1].map(|ranks| {
                        let before = cut_ranges.iter().take(ranks).flatten();
                        let before = before.filter(|it| it.0 == origin.position.part);
                        let mut ends = ends;
                        ends.state = ranges::state_after(before.map(|it| it.1));
                        ends
                    });
                    let fill = |text: &mut [u8], at| input.file().read_exact_at(text, at);
                    let lines = ranges::lines_of(input.file(), range, version.len, edges);
                    let taken = lines.to(&action).and_then(|range| {
                        origin.position.offset = range.start;
                        take(&mut Span { range, fill, cores }, &origin, meter)
                    });
                    // If the file has changed, report that instead of the read error that the
                    // change caused.
                    input.check_unchanged().to(&action).and(taken)?;
                }
                Part::Whole(mut stream) => take(&mut stream.open().to(&action)?, &origin, meter)?,
                Part::Generated(range) => {
                    origin.position.offset = range.start;
                    let fill = |text: &mut [u8], at| {
                        generate::fill(text, at);
                        Ok(())
                    };
                    take(&mut Span { range, fill, cores }, &origin, meter)?;
                }
            }
        }
        if !self.streams.is_empty() {
            blocks::deal(comm, self.streams, ends, take, budget, meter).await?;
        }
        Ok(())
    }

    /// Finds this rank's one range that ends inside a file. Returns the file's number, and how the
    /// range changes the quoting state.
    fn cut_range(&self, ends: LineEnds) -> Result<Option<(u64, Transitions)>, Fault> {
        for (origin, part) in &self.parts {
            if let Part::Range { path, range, version } = part
                && range.end < version.len
            {
                let input = InputFile::reopen(path, *version).to(origin.action())?;
                let found = ranges::transitions(input.file(), range.clone(), ends);
                let found = input.check_unchanged().and(found).to(origin.action())?;
                return Ok(Some((origin.position.part, found)));
            }
        }
        Ok(None)
    }
}

impl Part {
    /// Returns the first line with its terminator. It is empty unless this part begins an input.
    fn first_line(&mut self, ends: LineEnds) -> io::Result<Vec<u8>> {
        match self {
            Self::Range { path, range: Range { start: 0, .. }, version } => {
                let mut input = InputFile::reopen(path, *version)?.take(version.len);
                read_line(&mut input, ends).map(|(head, len, _)| head[..len].to_vec())
            }
            Self::Whole(stream) => stream.first_line(ends),
            Self::Generated(Range { start: 0, end: 1.. }) => {
                let mut line = vec![0; generate::LINE_BYTES as usize];
                generate::fill(&mut line, 0);
                Ok(line)
            }
            Self::Range { .. } | Self::Generated(_) => Ok(Vec::new()),
        }
    }
}

/// This rank's even part of `total` things.
fn share(comm: &Comm, total: u64) -> Range<u64> {
    let part = even_part(total as usize, comm.rank(), comm.size());
    part.start as u64..part.end as u64
}

/// Returns `None` for an input such as a pipe, which one rank must open in its turn and read to its
/// end.
fn version_of(path: &Path) -> Result<Option<Version>, Fault> {
    let version = match is_shareable(path) {
        true => InputFile::open(path).map(|input| input.version()),
        false => rustix::fs::access(path, Access::READ_OK).map(|()| None).map_err(Into::into),
    };
    version.to(reading(path))
}
