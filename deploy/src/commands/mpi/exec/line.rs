//! Reads mpiexec's command line. clap cannot, because long flags may have one dash, and colons
//! separate the programs.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::flags::{self, Action, Flag, Scope};
use super::policies::{self, Mapping};
use crate::job::{self, Bind, Env, HostSource, Place, parse_ranks};

/// What the command line asks for.
pub enum Request {
    Job(Box<Line>),
    Print(String),
}

#[derive(Default)]
pub struct Line {
    pub programs: Vec<Program>,
    /// The flags that `rankwire run` takes as they are.
    pub run_flags: Vec<OsString>,
    pub mapping: Mapping,
    pub numbering: Option<Place>,
    pub bind: Option<Bind>,
    pub forwards_environment: bool,
}

/// What stands between two colons.
#[derive(Default)]
pub struct Program {
    /// The program and its arguments.
    pub words: Vec<OsString>,
    pub ranks: Option<u32>,
    pub soft: Option<String>,
    pub hosts: Option<HostSource>,
    pub env: Env,
    pub workdir: Option<PathBuf>,
    pub path: Vec<PathBuf>,
}

struct Parser<'a> {
    words: VecDeque<OsString>,
    /// Says which flags `rankwire run` has, and which of them take a value.
    run: &'a clap::Command,
    line: Line,
    program: Program,
    /// The file of programs, which is read after the last flag.
    file: Option<OsString>,
    has_read_file: bool,
}

pub fn parse(words: Vec<OsString>, run: &clap::Command) -> Result<Request, String> {
    let (line, program) = (Line::default(), Program::default());
    let mut parser =
        Parser { words: words.into(), run, line, program, file: None, has_read_file: false };
    loop {
        if let Some(file) = parser.file.take_if(|_| parser.words.is_empty()) {
            parser.read_programs(&file)?;
        }
        let word = parser.words.pop_front().filter(|word| word != ":");
        let word = word.ok_or("a program is missing; see `mpiexec --help`")?;
        if word.as_bytes().starts_with(b"-") && word != "--" {
            if let Some(text) = parser.flag(&word)? {
                return Ok(Request::Print(text));
            }
            continue;
        }
        if parser.file.is_some() {
            return Err("the programs are in a file, so the command line cannot name one".into());
        }
        let end = parser.words.iter().position(|word| word == ":").unwrap_or(parser.words.len());
        let first = (word != "--").then_some(word);
        parser.program.words = first.into_iter().chain(parser.words.drain(..end)).collect();
        if parser.program.words.is_empty() {
            return Err("a program must follow --".into());
        }
        parser.line.programs.push(std::mem::take(&mut parser.program));
        if parser.words.pop_front().is_none() {
            return Ok(Request::Job(Box::new(parser.line)));
        }
    }
}

impl Parser<'_> {
    /// Reads a flag and its values. Returns the text that it asks for, if it does.
    fn flag(&mut self, word: &OsStr) -> Result<Option<String>, String> {
        let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let (typed, attached) = (parts.next().unwrap_or_default().to_string_lossy(), parts.next());
        let name = typed.strip_prefix("--").unwrap_or(&typed[1..]);
        let known = flags::find(name);
        let of_run = self.run.get_arguments().find(|arg| arg.get_long() == Some(name));
        let count = match (known, of_run) {
            (Some(Flag { action: Action::Refuse, help, .. }), _) => {
                return Err(format!("{typed} is not supported; {help}"));
            }
            (Some(flag), _) => flag.values.split_whitespace().count(),
            (None, Some(arg)) => arg.get_action().takes_values().into(),
            (None, None) => {
                return Err(format!("{typed} is not a flag of mpiexec; see `mpiexec --help`"));
            }
        };
        if attached.is_some() && count == 0 {
            return Err(format!("{typed} takes no value"));
        }
        let mut values = Vec::from_iter(attached.map(OsString::from));
        // MPICH also takes `-env NAME=VALUE`.
        let is_env = matches!(known, Some(Flag { action: Action::Env(_), .. }));
        while values.len() < count
            && !(is_env && values.iter().any(|it| it.as_bytes().contains(&b'=')))
        {
            let wanted = known.map_or("a value", |flag| flag.values);
            values.push(self.words.pop_front().ok_or_else(|| format!("{typed} needs {wanted}"))?);
        }
        match known.map(|flag| flag.action) {
            None => self.pass(name, values.first().map(|value| &**value)),
            Some(Action::Help) => return Ok(Some(flags::help())),
            Some(Action::Version) => {
                return Ok(Some(
                    concat!("mpiexec (Rankwire) ", env!("CARGO_PKG_VERSION"), "\n").into(),
                ));
            }
            Some(action) => self.apply(action, &values).map_err(|error| {
                format!(
                    "{typed} {}: {error}",
                    values.first().map_or("".as_ref(), |it| &**it).display()
                )
            })?,
        }
        Ok(None)
    }

    fn apply(&mut self, action: Action, values: &[OsString]) -> Result<(), String> {
        let value = values.first().map_or(OsStr::new(""), |value| value);
        let text = &*value.to_string_lossy();
        let is_first = self.line.programs.is_empty();
        match action {
            Action::Ranks => self.program.ranks = Some(parse_ranks(text)?),
            Action::Soft => self.program.soft = Some(text.into()),
            Action::PerHost => {
                let count = parse_ranks(text).map_err(|_| "expected a number of ranks")?;
                self.set_per_host(count)?;
            }
            Action::Hosts if is_first => self.pass("hosts", Some(value)),
            Action::Hostfile if is_first => self.pass("hostfile", Some(value)),
            Action::Host | Action::Hosts => match &mut self.program.hosts {
                Some(HostSource::List(list)) => list.extend([",", text]),
                hosts => *hosts = Some(HostSource::List(text.into())),
            },
            Action::Hostfile => self.program.hosts = Some(HostSource::File(value.into())),
            Action::Workdir => self.program.workdir = Some(value.into()),
            Action::Path => self.program.path.extend(std::env::split_paths(value)),
            Action::Sections if self.has_read_file || self.file.is_some() => {
                return Err("a job can have only one such file".into());
            }
            Action::Sections => self.file = Some(value.into()),
            // Open MPI only warns of a variable that is not set, and scripts list many in case.
            Action::Export
                if !text.is_empty() && !text.contains('=') && std::env::var_os(value).is_none() =>
            {
                crate::complain(&format!("-x: {text} is not set here"));
            }
            Action::Export => self.set(Scope::Section, value)?,
            Action::Env(scope) => self.set(scope, &values.join("=".as_ref()))?,
            Action::EnvList(scope) => {
                for name in text.split(',').filter(|name| std::env::var_os(name).is_some()) {
                    self.set(scope, name.as_ref())?;
                }
            }
            Action::AllEnv => self.line.forwards_environment = true,
            Action::MapBy => {
                let Mapping { place, per_host, is_wide } = policies::mapping(text)?;
                (self.line.mapping.place, self.line.mapping.is_wide) = (place, is_wide);
                per_host.map(|count| self.set_per_host(count)).transpose()?;
            }
            Action::RankBy => self.line.numbering = Some(policies::numbering(text)?),
            Action::BindTo => self.line.bind = Some(policies::binding(text)?),
            Action::Stdin if text == "none" => self.pass("no-stdin", None),
            Action::Stdin if text != "0" => {
                return Err("only rank 0 can read standard input".into());
            }
            Action::Launcher if !["ssh", "fork"].contains(&text) => {
                return Err("other hosts are reached by ssh; --ssh names another command".into());
            }
            Action::ErrorHandler if !text.eq_ignore_ascii_case("mpi_errors_are_fatal") => {
                return Err("call MPI_Comm_set_errhandler in the program instead".into());
            }
            Action::Mca => self.set_parameter(text, &values[1])?,
            Action::Means(words) => {
                let words = words.iter().map(OsString::from).chain(values.iter().cloned());
                words.rev().for_each(|word| self.words.push_front(word));
            }
            Action::Stdin | Action::Launcher | Action::ErrorHandler | Action::Ignore => {}
            Action::Refuse | Action::Help | Action::Version => {
                unreachable!("the caller answers these")
            }
        }
        Ok(())
    }

    /// Hands a flag on to `rankwire run`. The value is attached, since it may start with a dash.
    fn pass(&mut self, name: &str, value: Option<&OsStr>) {
        let mut word = OsString::from(format!("--{name}"));
        word.extend(value.into_iter().flat_map(|value| ["=".as_ref(), value]));
        self.line.run_flags.push(word);
    }

    fn set(&mut self, scope: Scope, setting: &OsStr) -> Result<(), String> {
        let variable = job::parse_variable(setting).map_err(|_| "expected a variable")?;
        match scope {
            Scope::Section => self.program.env.extend([variable]),
            Scope::Job => self.pass("env", Some(setting)),
        }
        Ok(())
    }

    fn set_per_host(&mut self, count: u32) -> Result<(), String> {
        match self.line.mapping.per_host.replace(count) {
            Some(other) if other != count => {
                Err(format!("the job already has {other} for each host"))
            }
            _ => Ok(()),
        }
    }

    /// Honours the parameters of Open MPI that say where a job runs, or what its ranks see.
    fn set_parameter(&mut self, name: &str, value: &OsStr) -> Result<(), String> {
        match name {
            "btl_tcp_if_include" => self.pass("network", Some(value)),
            "plm_rsh_agent" | "plm_ssh_agent" | "orte_rsh_agent" => self.pass("ssh", Some(value)),
            "plm_rsh_args" | "plm_ssh_args" => {
                self.pass("ssh", Some(&["ssh".as_ref(), value].join(OsStr::new(" "))));
            }
            "orte_default_hostfile" => self.pass("hostfile", Some(value)),
            "mca_base_env_list" => {
                for setting in
                    value.as_bytes().split(|&byte| byte == b';').filter(|it| !it.is_empty())
                {
                    self.set(Scope::Job, OsStr::from_bytes(setting))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Goes on with the lines of a file, as if they stood here with colons between them.
    fn read_programs(&mut self, file: &OsStr) -> Result<(), String> {
        self.has_read_file = true;
        let text = job::read_text(file.as_ref())?
            .replace("\r\n", "\n")
            .replace('\r', "\n")
            .replace("\\\n", " ");
        let lines = text
            .lines()
            .map(|line| shlex::split(line).ok_or(format!("`{line}` has an open quote")));
        let mut lines = lines.collect::<Result<Vec<_>, _>>()?;
        for line in &mut lines {
            line.pop_if(|word| word == ":");
        }
        lines.retain(|line| !line.is_empty());
        if lines.is_empty() {
            return Err(format!("{} names no program", file.display()));
        }
        self.words.extend(lines.join(&":".to_owned()).into_iter().map(OsString::from));
        // The command line's variables are for all the programs in the file.
        for (name, value) in std::mem::take(&mut self.program.env) {
            self.set(Scope::Job, &[name, value].join("=".as_ref()))?;
        }
        Ok(())
    }
}
