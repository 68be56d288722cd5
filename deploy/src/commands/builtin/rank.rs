//! One rank of a built-in command, whether the launcher or a scheduler has started it.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use indicatif::ProgressDrawTarget;
use rankwire::{BoxError, Buffer, Comm, Job};
use rankwire_workloads::internal::InputFile;

use super::channels::{self, Channels};
use super::{Builtin, JobLayout, Prepared, Reader, Request, Setup, progress};
use crate::job::{self, Env, Flags};
use crate::launch::{self, PendingOutput, Receipt, ResultWriter};

/// What one rank works with. On ranks other than 0, the input is empty and the output is discarded.
pub struct Rank<R> {
    pub routes: R,
    pub layout: JobLayout,
    pub input: Reader,
    /// Takes the result. It is not buffered.
    pub output: Box<dyn Write + Send>,
    /// Rank 0's summary is printed on standard output once the result is in place.
    pub summary: Arc<OnceLock<String>>,
    /// It is hidden unless this is rank 0 and the user's standard error is a terminal.
    pub progress: ProgressDrawTarget,
}

/// Runs this process as a rank that the launcher has started for the command `C`.
pub fn run_launched<C: Builtin>() -> anyhow::Result<ExitCode> {
    let Request::<C, C::Routes> { command, prepared } =
        serde_json::from_slice(&channels::read_request()?)
            .context("cannot read the launcher's request")?;
    let (mut ends, mut receipts) = (None, None);
    if let Some(Channels { input, result, receipt }) = Channels::adopt()? {
        let input = InputFile::new(input).context("cannot read standard input")?;
        (ends, receipts) = (Some((Box::new(input) as _, ResultWriter::new(result))), Some(receipt));
    }
    Ok(rankwire::run(async move |world| {
        if let Some((receipt, mut channel)) =
            work(&command, world, prepared, ends).await?.zip(receipts)
        {
            channel.write_all(&serde_json::to_vec(&receipt)?)?;
        }
        Ok(())
    }))
}

/// Runs this process as a rank that a scheduler has started. Each rank keeps its own options, since
/// a script may give each one its own memory limit or temporary folder.
pub(super) fn run_without_launcher<'a, C: Builtin>(
    command: &C,
    job: &Flags,
    files: impl IntoIterator<Item = &'a PathBuf>,
    prepare: impl FnOnce(&JobLayout) -> anyhow::Result<Setup<C::Routes>>,
) -> anyhow::Result<ExitCode> {
    let (mut env, tracing, shares_files) = job.for_rank()?;
    env.extend(crate::trace::without_launcher(&tracing)?);
    export_other_variables(&env)?;
    Ok(Job::run_in(&|name| job::lookup(&env, name), async move |mut world| {
        let files = Buffer::from(format!("{:?}", Vec::from_iter(files)).into_bytes());
        let of_first = world.bcast(0, (world.rank() == 0).then(|| files.clone())).await?;
        if *files != *of_first {
            let advice = "it was given other files than rank 0, and the ranks form one job. For a file \
                          on each rank, put {rank} in the path";
            return Err(advice.into());
        }
        let (layout, in_full) = (JobLayout { shares_files }, |error| format!("{error:#}"));
        let (mut prepared, mut ends, mut pending) = (None, None, None);
        if world.rank() == 0 {
            let Setup { routes, input, output, .. } = prepare(&layout).map_err(in_full)?;
            prepared = Some(Buffer::from(serde_json::to_vec(&Prepared::new(routes, layout))?));
            let output = pending.insert(output.map_or_else(PendingOutput::standard, Ok)?);
            ends = Some((input.map_or_else(launch::standard_input, Ok)?, output.writer()?));
        }
        let prepared = serde_json::from_slice(&world.bcast(0, prepared).await?)?;
        if let Some((receipt, output)) = work(command, world, prepared, ends).await?.zip(pending) {
            output.commit(&receipt).map_err(in_full)?;
        }
        Ok(())
    }))
}

/// Executes this program again if `-x` or `--otlp` sets a variable that is not a Rankwire setting.
/// Other code reads those from the environment, and the loader and the allocator do so before `main`.
fn export_other_variables(env: &Env) -> anyhow::Result<()> {
    let mut others =
        env.iter().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"RANKWIRE_"));
    if others.all(|(name, value)| std::env::var_os(name).as_ref() == Some(value)) {
        return Ok(());
    }
    let program = std::env::current_exe()
        .context("these flags need /proc when there is no launcher; set their variables instead")?;
    Err(Command::new(program).args(std::env::args_os().skip(1)).envs(env).exec().into())
}

/// Does this rank's work. Rank 0, which has the `ends` of the job's input and output, gets a receipt
/// once every rank has succeeded.
async fn work<C: Builtin>(
    command: &C,
    mut world: Comm,
    Prepared { routes, layout, columns }: Prepared<C::Routes>,
    ends: Option<(Reader, ResultWriter)>,
) -> Result<Option<Receipt>, BoxError> {
    let (summary, (input, output)) = (Arc::new(OnceLock::new()), ends.unzip());
    let rank = Rank {
        routes,
        layout,
        input: input.unwrap_or(Box::new(io::empty())),
        output: output.clone().map_or(Box::new(io::sink()), |output| Box::new(output)),
        summary: summary.clone(),
        progress: progress::target(columns.filter(|_| world.rank() == 0)),
    };
    let mut everyone = world.dup().await?;
    command.work(world, rank).await?;
    everyone.barrier().await?;
    let receipt = output.map(|output| output.receipt(summary.get().cloned().unwrap_or_default()));
    Ok(receipt.transpose().map_err(|error| format!("cannot write the output: {error}"))?)
}
