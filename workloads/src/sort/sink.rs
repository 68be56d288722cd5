//! Writes the sorted shares to the output.
//!
//! A rank writes while it merges if it knows the offset of its share. The other ranks spool their
//! shares if only rank 0 can reach the output, or if compression or dropped duplicates make the
//! offsets unknown until the end. Each rank compresses its own share before spooling it.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use rankwire::Comm;
use rankwire::op::{Min, Sum};

use super::budget::Budget;
use super::funnel;
use super::output::{Kind, Output};
use super::spool::Spool;
use super::stats::{Meter, Phase};
use crate::Compression;
use crate::cores::Cores;
use crate::fault::{Fault, IoContext};
use crate::files::compression::{Checksum, Encoder, OutputFormat};
use crate::files::output::{OutputFile, confirm_writes};
use crate::files::part::Part;
use crate::files::per_rank::is_per_rank;
use crate::files::writing;

/// Room in a spool for what compression adds to a share that is too small to shrink.
const FRAMING: usize = 4 << 10;

pub struct Sink {
    route: Route,
    /// On rank 0, the one file for all ranks.
    common: Option<OutputFile>,
    encoder: Option<Encoder>,
    /// Whether a share's final size is known only at the end.
    is_size_unknown: bool,
    spool: Option<Spool>,
    note: Option<String>,
    /// The action that errors name: "write" and the name of the output.
    action: String,
    /// The number of bytes written, after compression.
    written: u64,
}

enum Route {
    /// This rank writes its own file.
    PerRank(Part),
    /// This rank writes at its offset in a file that all ranks have open, on one host.
    SharedFile(File),
    /// This rank's share goes through rank 0, the only rank with a writer.
    Funnel(Option<Box<dyn Write + Send>>),
}

impl Sink {
    pub async fn open(
        comm: &mut Comm,
        Output(kind): Output,
        unique: bool,
        budget: &Budget,
        meter: &mut Meter,
    ) -> Result<Self, Fault> {
        let is_root = comm.rank() == 0;
        let (route, common, compression, action) = match kind {
            Kind::Stream(writer, compression) => {
                let route = Route::Funnel(is_root.then_some(writer));
                (route, None, of_root(comm, compression, meter).await?, "write the output".into())
            }
            Kind::File(pattern) if is_per_rank(&pattern) => {
                let part = meter.wait(Phase::Write, Part::create(comm, &pattern)).await?;
                let (compression, action) = (part.format.compression, writing(&part.path));
                (Route::PerRank(part), None, compression, action)
            }
            Kind::File(path) => {
                let action = writing(&path);
                let (common, compression) = is_root.then(|| create(&path)).transpose()?.unzip();
                let compression = of_root(comm, compression.flatten(), meter).await?;
                let route = route_to(comm, common.as_ref(), &action, budget, meter).await?;
                (route, common, compression, action)
            }
        };
        let file =
            if let Route::PerRank(part) = &route { Some(&part.output) } else { common.as_ref() };
        let note = file.and_then(|file| file.note_on(compression));
        let (encoder, is_size_unknown) =
            (compression.map(Encoder::new), unique || compression.is_some());
        Ok(Self { route, common, encoder, is_size_unknown, note, spool: None, action, written: 0 })
    }

    /// What the user should know of the file that will be replaced.
    pub fn note(&self) -> Option<String> {
        self.note.clone()
    }

    /// Whether each rank's place depends on exactly how much the ranks before it will write.
    pub fn needs_sizes(&self) -> bool {
        matches!(self.route, Route::SharedFile(_)) && !self.is_size_unknown
    }

    /// Gets ready for up to `share` bytes, of which `spare` may be held in memory.
    pub async fn prepare(
        &mut self,
        comm: &mut Comm,
        share: u64,
        spare: usize,
        budget: &Budget,
        meter: &mut Meter,
    ) -> Result<(), Fault> {
        match self.route {
            _ if self.needs_sizes() => self.seek(comm, share, meter).await,
            Route::SharedFile(_) | Route::Funnel(_) if comm.rank() > 0 => {
                let memory = spare.min(share as usize + FRAMING);
                self.spool = Some(Spool::new(memory, budget.temp_dir.clone())?);
                Ok(())
            }
            // This rank's bytes begin a file.
            _ => self.store(self.encoder.as_ref().map_or(&[], Encoder::header)),
        }
    }

    /// Takes the next lines of this rank's share.
    pub fn write(&mut self, text: &[u8], cores: &Cores) -> Result<(), Fault> {
        let Some(encoder) = &mut self.encoder else { return self.store(text) };
        encoder.push(text, cores).to(&self.action)?.iter().try_for_each(|chunk| self.store(chunk))
    }

    /// Delivers what is spooled and, once every rank has written all, commits.
    pub async fn finish(
        mut self,
        comm: &mut Comm,
        budget: &Budget,
        meter: &mut Meter,
    ) -> Result<(), Fault> {
        self.finish_compressing(comm, &budget.cores, meter).await?;
        let (spool, bytes) = (self.spool.take(), self.written);
        meter.counters.bytes_spilled += spool.as_ref().map_or(0, Spool::bytes_on_disk);
        match self.route {
            Route::SharedFile(_) if self.is_size_unknown => {
                self.seek(comm, bytes, meter).await?;
                for block in spool.iter().flat_map(|spool| spool.blocks(comm, budget.block())) {
                    self.store(&block?)?;
                    meter.reached(Phase::Write, self.written - bytes, Some(bytes));
                }
            }
            Route::Funnel(_) => {
                let sizes = meter.wait(Phase::Write, comm.gather(0, vec![bytes])).await?;
                if let Some(sizes) = sizes {
                    let sizes = sizes.iter().map(|size| size[0]).collect();
                    funnel::receive(comm, sizes, |block| self.store(block), budget, meter).await?;
                } else if let Some(spool) = spool {
                    funnel::send(comm, &spool, budget, meter).await?;
                }
            }
            Route::PerRank(_) | Route::SharedFile(_) => {}
        }
        match self.route {
            Route::PerRank(part) => part.commit(comm).await?,
            Route::SharedFile(file) => confirm_writes(&file).to(&self.action)?,
            Route::Funnel(writer) => writer.map_or(Ok(()), |mut it| it.flush()).to(&self.action)?,
        }
        meter.wait(Phase::Write, comm.barrier()).await?;
        self.common.map(OutputFile::commit).transpose().to(&self.action)?;
        meter.worked(Phase::Write);
        Ok(())
    }

    /// Stores the last chunks and, where this rank's bytes end a file, the trailer.
    async fn finish_compressing(
        &mut self,
        comm: &mut Comm,
        cores: &Cores,
        meter: &mut Meter,
    ) -> Result<(), Fault> {
        let Some(mut encoder) = self.encoder.take() else { return Ok(()) };
        encoder.flush(cores).to(&self.action)?.iter().try_for_each(|chunk| self.store(chunk))?;
        let whole = match self.route {
            Route::PerRank(_) => Some(encoder.checksum()),
            Route::SharedFile(_) | Route::Funnel(_) => {
                let shares = comm.gather(comm.size() - 1, [encoder.checksum()]);
                let shares = meter.wait(Phase::Write, shares).await?;
                shares.and_then(|shares| shares.iter().map(|share| share[0]).reduce(Checksum::then))
            }
        };
        let Some(whole) = whole else { return Ok(()) };
        self.store(&encoder.trailer(whole).to(&self.action)?)
    }

    fn store(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.written += bytes.len() as u64;
        let written = match (&mut self.spool, &mut self.route) {
            (Some(spool), _) => return spool.append(bytes),
            (None, Route::PerRank(part)) => part.output.write_all(bytes),
            (None, Route::SharedFile(file)) => file.write_all(bytes),
            (None, Route::Funnel(Some(writer))) => writer.write_all(bytes),
            (None, Route::Funnel(None)) => unreachable!("a rank without a writer spools"),
        };
        written.to(&self.action)
    }

    /// Moves to this rank's place in the common file, given how much each rank writes.
    async fn seek(&mut self, comm: &mut Comm, bytes: u64, meter: &mut Meter) -> Result<(), Fault> {
        let before = meter.wait(Phase::Write, comm.exscan([bytes], Sum)).await?;
        if let (Some(before), Route::SharedFile(file)) = (before, &mut self.route) {
            file.seek(SeekFrom::Start(before[0])).to(&self.action)?;
        }
        Ok(())
    }
}

fn create(path: &Path) -> Result<(OutputFile, Option<Compression>), Fault> {
    let format = OutputFormat::of(path).to(writing(path))?;
    Ok((OutputFile::create(path).to(writing(path))?, format.compression))
}

/// Broadcasts rank 0's choice of compression, since only rank 0 can follow the output's links.
async fn of_root(
    comm: &mut Comm,
    mine: Option<Compression>,
    meter: &mut Meter,
) -> Result<Option<Compression>, Fault> {
    let mine = (comm.rank() == 0).then(|| comm.value(&mine)).transpose()?;
    Ok(meter.wait(Phase::Write, comm.bcast(0, mine)).await?.deserialize()?)
}

/// Opens rank 0's `common` file on every rank, or chooses the funnel if some rank cannot reach it.
async fn route_to(
    comm: &mut Comm,
    common: Option<&OutputFile>,
    action: &str,
    budget: &Budget,
    meter: &mut Meter,
) -> Result<Route, Fault> {
    // Hosts cache a network file in pages, and would overwrite each other's bytes.
    if budget.one_host {
        let handle = common.map(OutputFile::shared_handle).transpose().to(action)?;
        let handle = handle.map(|handle| comm.value(&handle)).transpose()?;
        let handle = meter.wait(Phase::Write, comm.bcast(0, handle)).await?.deserialize()?;
        let opened = handle.and_then(|handle| handle.open());
        let by_all = comm.allreduce_one(u8::from(opened.is_some()), Min);
        if let (1, Some(file)) = (meter.wait(Phase::Write, by_all).await?, opened) {
            return Ok(Route::SharedFile(file));
        }
    }
    let file = common.map(|common| common.file().try_clone()).transpose().to(action)?;
    Ok(Route::Funnel(file.map(|file| Box::new(file) as _)))
}
