//! Where the sorted shares go.
//!
//! A rank writes as it merges if it knows where its bytes belong. If only rank 0 can reach the
//! output, or dropped repeats leave the offsets open, the other ranks spool their shares meanwhile.

use std::collections::VecDeque;
use std::fmt;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::iter::repeat_n;
use std::path::{Path, PathBuf};

use rankwire::op::{Min, Sum};
use rankwire::{Buffer, Comm};

use super::budget::Budget;
use super::error::{Attempt, Fault};
use super::spool::Spool;
use super::stats::{Meter, Phase};
use crate::notes::Notes;
use crate::output::{OutputFile, confirm_writes};
use crate::per_rank::{for_rank, is_per_rank, stale_output};

const CREDIT: u32 = 0;
const BLOCK: u32 = 1;
/// How many blocks may be on their way to rank 0.
const WINDOW: usize = 8;

/// Where the sorted lines go.
pub struct Output(Kind);

enum Kind {
    File(PathBuf),
    Stream(Box<dyn Write + Send>),
}

impl Output {
    /// A file on rank 0's host, replaced whole once all is written. It may be one of the inputs.
    ///
    /// If `path` holds `{rank}`, each rank writes its share to its own file instead, and the files
    /// in the order of the ranks are the sorted whole.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Kind::File(path.into()))
    }

    /// Rank 0's `writer`. Other ranks' are not written.
    pub fn stream(writer: impl Write + Send + 'static) -> Self {
        Self(Kind::Stream(Box::new(writer)))
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::File(path) => write!(f, "Output::file({path:?})"),
            Kind::Stream(_) => write!(f, "Output::stream(..)"),
        }
    }
}

pub struct Sink {
    route: Route,
    /// The file that this rank must commit.
    draft: Option<OutputFile>,
    /// Whether repeats are dropped, so that a share's final size is known only at the end.
    unique: bool,
    spool: Option<Spool>,
    /// For errors: "write" and the name of the output.
    action: String,
    written: u64,
}

enum Route {
    /// To this rank's own file.
    Apart(File),
    /// To this rank's place in a file that all have open, on one host.
    Together(File),
    /// Through rank 0, the only one with a writer.
    Funnel(Option<Box<dyn Write + Send>>),
}

impl Sink {
    pub async fn open(
        comm: &mut Comm,
        Output(kind): Output,
        unique: bool,
        notes: &Notes,
        budget: &Budget,
        meter: &mut Meter,
    ) -> Result<Self, Fault> {
        let is_root = comm.rank() == 0;
        let (route, draft, action) = match kind {
            Kind::Stream(writer) => {
                (Route::Funnel(is_root.then_some(writer)), None, "write the output".into())
            }
            Kind::File(path) if is_per_rank(&path) => {
                notes.give(stale_output(comm, &path).await?);
                let path = for_rank(&path, comm.rank());
                let (draft, file) = create(&path)?;
                (Route::Apart(file), Some(draft), writing(&path))
            }
            Kind::File(path) => {
                let (draft, file) = is_root.then(|| create(&path)).transpose()?.unzip();
                // Hosts cache a network file in pages, and would overwrite each other's bytes.
                let common = match budget.one_host {
                    true => open_on_all(comm, draft.as_ref(), &path, meter).await?,
                    false => None,
                };
                let funnel = || Route::Funnel(file.map(|file| Box::new(file) as _));
                let route = common.map_or_else(funnel, Route::Together);
                (route, draft, writing(&path))
            }
        };
        // No rank starts on the input until all have found their files.
        meter.wait(Phase::Write, comm.barrier()).await?;
        Ok(Self { route, draft, unique, spool: None, action, written: 0 })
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
            Route::Apart(_) => {}
            Route::Together(_) if !self.unique => self.seek(comm, share, meter).await?,
            _ if comm.rank() == 0 => {}
            _ => self.spool = Some(Spool::new(spare.min(share as usize), budget.temp_dir.clone())?),
        }
        Ok(())
    }

    pub fn write(&mut self, text: &[u8]) -> Result<(), Fault> {
        self.written += text.len() as u64;
        match (&mut self.spool, &mut self.route) {
            (Some(spool), _) => spool.append(text),
            (None, Route::Apart(file) | Route::Together(file)) => {
                file.write_all(text).to(&self.action)
            }
            (None, Route::Funnel(Some(writer))) => writer.write_all(text).to(&self.action),
            (None, Route::Funnel(None)) => unreachable!("a rank without a writer spools"),
        }
    }

    /// Delivers what is spooled and, once every rank has written all, commits.
    pub async fn finish(
        mut self,
        comm: &mut Comm,
        budget: &Budget,
        meter: &mut Meter,
    ) -> Result<(), Fault> {
        let (spool, bytes) = (self.spool.take(), self.written);
        meter.figures.bytes_spilled += spool.as_ref().map_or(0, Spool::bytes_on_disk);
        match self.route {
            Route::Together(_) if self.unique => {
                self.seek(comm, bytes, meter).await?;
                for block in spool.iter().flat_map(|spool| spool.blocks(comm, budget.block())) {
                    self.write(&block?)?;
                    meter.reached(Phase::Write, self.written - bytes, Some(bytes));
                }
            }
            Route::Funnel(_) => {
                let sizes = meter.wait(Phase::Write, comm.gather(0, vec![bytes])).await?;
                if let Some(sizes) = sizes {
                    self.collect(comm, sizes.iter().map(|size| size[0]).collect(), budget, meter)
                        .await?;
                } else if let Some(spool) = spool {
                    hand_in(comm, &spool, budget, meter).await?;
                }
            }
            Route::Apart(_) | Route::Together(_) => {}
        }
        if let Route::Apart(file) | Route::Together(file) = &self.route {
            confirm_writes(file).to(&self.action)?;
        }
        meter.wait(Phase::Write, comm.barrier()).await?;
        if let (Route::Apart(_), Some(draft)) = (&self.route, &mut self.draft) {
            // The old files may be the inputs, so none goes until every share is safe.
            draft.stage().to(&self.action)?;
            meter.wait(Phase::Write, comm.barrier()).await?;
        }
        self.draft.map(OutputFile::commit).transpose().to(&self.action)?;
        meter.worked(Phase::Write);
        Ok(())
    }

    /// Moves to this rank's place in the common file, given how much each rank writes.
    async fn seek(&mut self, comm: &mut Comm, bytes: u64, meter: &mut Meter) -> Result<(), Fault> {
        let before = meter.wait(Phase::Write, comm.exscan([bytes], Sum)).await?;
        if let (Some(before), Route::Together(file)) = (before, &mut self.route) {
            file.seek(SeekFrom::Start(before[0])).to(&self.action)?;
        }
        Ok(())
    }

    /// Rank 0's side of the funnel: asks for the other ranks' blocks in order, a few ahead.
    async fn collect(
        &mut self,
        comm: &Comm,
        sizes: Vec<u64>,
        budget: &Budget,
        meter: &mut Meter,
    ) -> Result<(), Fault> {
        let total = sizes.iter().sum();
        let mut turns = (sizes.into_iter().enumerate().skip(1))
            .flat_map(|(rank, size)| repeat_n(rank, (size as usize).div_ceil(budget.block())));
        let mut coming = VecDeque::new();
        loop {
            for rank in turns.by_ref().take(WINDOW - coming.len()) {
                coming.push_back(comm.recv::<Buffer<u8>>(rank, BLOCK));
                meter.wait(Phase::Write, comm.send(rank, CREDIT, [0_u8; 0])).await?;
            }
            let Some(block) = coming.pop_front() else { break };
            self.write(&meter.wait(Phase::Write, block).await?.data)?;
            meter.reached(Phase::Write, self.written, Some(total));
        }
        match &mut self.route {
            Route::Funnel(Some(writer)) => writer.flush().to(&self.action),
            _ => Ok(()),
        }
    }
}

/// The other ranks' side of the funnel.
async fn hand_in(
    comm: &Comm,
    spool: &Spool,
    budget: &Budget,
    meter: &mut Meter,
) -> Result<(), Fault> {
    for block in spool.blocks(comm, budget.block()) {
        meter.wait(Phase::Write, comm.recv::<Buffer<u8>>(0, CREDIT)).await?;
        meter.wait(Phase::Write, comm.send(0, BLOCK, block?)).await?;
    }
    Ok(())
}

/// Opens rank 0's `draft` on every rank, or on none if some rank cannot reach it.
async fn open_on_all(
    comm: &mut Comm,
    draft: Option<&OutputFile>,
    path: &Path,
    meter: &mut Meter,
) -> Result<Option<File>, Fault> {
    let ticket = draft.map(OutputFile::ticket).transpose().to(writing(path))?;
    let ticket = ticket.map(|ticket| comm.value(&ticket)).transpose()?;
    let ticket = meter.wait(Phase::Write, comm.bcast(0, ticket)).await?.deserialize()?;
    let opened = ticket.and_then(|ticket| ticket.open());
    let by_all = comm.allreduce_one(u8::from(opened.is_some()), Min);
    let by_all = meter.wait(Phase::Write, by_all).await? == 1;
    Ok(opened.filter(|_| by_all))
}

fn create(path: &Path) -> Result<(OutputFile, File), Fault> {
    let draft = OutputFile::create(path).to(writing(path))?;
    let file = draft.file().try_clone().to(writing(path))?;
    Ok((draft, file))
}

fn writing(path: &Path) -> String {
    format!("write {}", path.display())
}
