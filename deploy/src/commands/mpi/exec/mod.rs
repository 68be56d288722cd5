//! `mpiexec` and `mpirun`: MPI's command line, translated into the job that `rankwire run` starts.

mod flags;
mod line;
mod policies;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use line::{Line, Program, Request};
use rankwire_runtime::settings::process_environment;

use crate::Usage;
use crate::commands::run::Options;
use crate::job::{self, Bind, Layout, Section};
use crate::launch::{App, locate};

/// The flags that mpiexec shares with `rankwire run`.
#[derive(Parser)]
#[command(name = "mpiexec", args_override_self = true, no_binary_name = true)]
struct Run {
    #[command(flatten)]
    options: Options,
}

pub fn run(words: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let line = match line::parse(words, &Run::command()).map_err(Usage)? {
        Request::Job(line) => *line,
        Request::Print(text) => return crate::commands::print(text),
    };
    let Line { mut programs, run_flags, mapping, numbering, bind, forwards_environment } = line;
    let timeout =
        process_environment("MPIEXEC_TIMEOUT").map(|time| format!("--timeout={time}").into());
    let mut options = Run::parse_from(timeout.into_iter().chain(run_flags)).options;
    options.mpi = !options.no_mpi;

    let job = &mut options.job;
    if let [only] = &mut programs[..] {
        // As the job's variables, the settings among them are checked and reach the launcher too.
        let variables = std::mem::take(&mut only.env).into_iter();
        job.env.extend(variables.map(|(name, value)| [name, value].join("=".as_ref())));
    }
    let sections = programs.iter().map(section).collect::<Result<Vec<_>, _>>()?;
    if mapping.is_wide && mapping.per_host.is_none() && sections.iter().any(|it| it.ranks.is_none())
    {
        return Err(Usage("--map-by with PE needs a number of ranks; give -n".into()).into());
    }
    job.place = mapping.place.or(job.place);
    // One core would be too few for a rank that has asked for several.
    job.bind = if mapping.is_wide { Some(Bind::None) } else { bind.or(job.bind) };
    let uses_allocation = job::in_allocation();
    job.layout = Layout { sections, per_host: mapping.per_host, numbering, uses_allocation };
    // Other MPIs start their ranks through srun there, which passes on the whole environment.
    job.forwards_environment = forwards_environment || uses_allocation;

    let apps = programs.into_iter().map(|program| app(program, &options));
    let apps = apps.collect::<anyhow::Result<_>>()?;
    options.launch(apps)
}

fn section(program: &Program) -> Result<Section, Usage> {
    let ranks = match (&program.soft, program.ranks) {
        (None, ranks) => ranks,
        (Some(_), None) => return Err(Usage("-soft needs -n".into())),
        (Some(list), Some(most)) => Some(
            policies::largest_count(list, most)
                .map_err(|error| Usage(format!("-soft: {error}")))?,
        ),
    };
    Ok(Section { ranks, hosts: program.hosts.clone() })
}

fn app(program: Program, options: &Options) -> anyhow::Result<App> {
    let Program { mut words, env, workdir, path, .. } = program;
    let name = words.remove(0);
    let workdir = workdir.as_deref().map(job::absolute_workdir).transpose()?;
    let folder = workdir.as_ref().or(options.job.workdir.as_ref());
    let (program, is_installed) = match find(&name, &path, folder) {
        // With --no-ship, a relative path is one on the hosts.
        Some(_) if options.no_ship && name.as_bytes().contains(&b'/') => (name, true),
        Some((file, is_installed)) => (file.into(), is_installed),
        None => (name, false),
    };
    Ok(App { program, args: words, env, workdir, no_ship: options.no_ship || is_installed })
}

/// Looks for a program where MPI's launchers do, and says whether it is installed software. That
/// runs from the same path on every host, because a copy would not find its other files.
fn find(name: &OsStr, path: &[PathBuf], workdir: Option<&PathBuf>) -> Option<(PathBuf, bool)> {
    let within = |folder: &PathBuf| locate(folder.join(".").join(name).as_os_str());
    let is_bare = !name.as_bytes().contains(&b'/');
    let file = match path.iter().find_map(within) {
        Some(file) => file,
        None if is_bare && locate(name).is_some() => {
            let file = std::path::absolute(locate(name)?).ok()?;
            // Each host finds the system's commands on its own PATH.
            let is_system = ["/bin", "/usr/bin"].iter().any(|bin| file.starts_with(bin));
            return Some((if is_system { name.into() } else { file }, true));
        }
        None => workdir.into_iter().chain([&PathBuf::new()]).find_map(within)?,
    };
    let is_in_virtual_environment = |prefix: &Path| prefix.join("pyvenv.cfg").exists();
    let is_installed = file.ancestors().nth(2).is_some_and(is_in_virtual_environment);
    Some((file, is_installed))
}
