//! The flags of the standard's mpiexec, of Open MPI's and of MPICH's, and what each means here.

/// What a flag does with its values.
#[derive(Clone, Copy)]
pub enum Action {
    Ranks,
    Soft,
    PerHost,
    Host,
    Hosts,
    Hostfile,
    Workdir,
    Path,
    Sections,
    Export,
    Env(Scope),
    EnvList(Scope),
    MapBy,
    RankBy,
    BindTo,
    Stdin,
    Launcher,
    ErrorHandler,
    Mca,
    AllEnv,
    /// The flag is short for these words.
    Means(&'static [&'static str]),
    /// The flag only tunes another MPI, or asks for what always holds here.
    Ignore,
    /// The flag cannot be honoured. Its help says what to do instead.
    Refuse,
    Version,
    Help,
}

/// Which programs a variable is for.
#[derive(Clone, Copy)]
pub enum Scope {
    Section,
    Job,
}

pub struct Flag {
    /// Its spellings, without dashes and with spaces between them.
    pub names: &'static str,
    /// A word for each value that follows it.
    pub values: &'static str,
    pub action: Action,
    pub help: &'static str,
}

const fn flag(
    names: &'static str,
    values: &'static str,
    action: Action,
    help: &'static str,
) -> Flag {
    Flag { names, values, action, help }
}

use Action::*;

#[rustfmt::skip]
pub const FLAGS: &[Flag] = &[
    flag("n np c ranks", "RANKS", Ranks, "Start this many ranks of the program [default: one for each slot]"),
    flag("soft", "LIST", Soft, "Start the largest number in a list such as 1,2:16:2 that is at most -n"),
    flag("host H", "LIST", Host, "Run the program on these hosts, such as node[1-8]:2,big:16"),
    flag("hosts hostlist", "LIST", Hosts, "Run the job on these hosts"),
    flag("hostfile machinefile f default-hostfile", "FILE", Hostfile, "Read the job's hosts from this file"),
    flag("ppn npernode N perhost", "RANKS", PerHost, "Give every host this many slots"),
    flag("pernode", "", Means(&["-ppn", "1"]), "Give every host one slot"),
    flag("map-by", "POLICY", MapBy, "Fill each host (slot), take the hosts in turn (node), or use ppr:RANKS:node"),
    flag("bynode rr", "", Means(&["-map-by", "node"]), "Take the hosts in turn"),
    flag("rank-by", "POLICY", RankBy, "Number the ranks host by host (slot), or across the hosts (node)"),
    flag("bind-to", "WHAT", BindTo, "Pin each rank to a core, to a NUMA node (numa, socket), or to none"),
    flag("bind-to-core", "", Means(&["-bind-to", "core"]), "Pin each rank to a core"),
    flag("wdir wd", "DIR", Workdir, "Run the program in this folder"),
    flag("path", "DIRS", Path, "Look for the program in these folders first"),
    flag("configfile app", "FILE", Sections, "Read the programs and their flags from this file, one on each line"),
    flag("x", "NAME[=VALUE]", Export, "Set a variable for the program"),
    flag("env", "NAME VALUE", Env(Scope::Section), "Set a variable for the program"),
    flag("genv", "NAME VALUE", Env(Scope::Job), "Set a variable for every program"),
    flag("envlist", "NAMES", EnvList(Scope::Section), "Pass these variables on to the program"),
    flag("genvlist", "NAMES", EnvList(Scope::Job), "Pass these variables on to every program"),
    flag("genvall envall", "", AllEnv, "Pass the whole environment on to other hosts"),
    flag("l prepend-rank", "", Means(&["--tag-output"]), "Start each line of output with its rank"),
    flag("stdin", "0|none", Stdin, "Give standard input to rank 0, or to no rank"),
    flag("iface", "NAME", Means(&["--network"]), "Use only this network interface"),
    flag("launcher bootstrap", "ssh|fork", Launcher, "Other hosts are always reached by ssh"),
    flag("launcher-exec bootstrap-exec", "CMD", Means(&["--ssh"]), "Log in with this command"),
    flag("disable-auto-cleanup enable-recovery", "", Means(&["--keep-going"]), "Let the other ranks continue when one is lost"),
    flag("initial-errhandler", "NAME", ErrorHandler, "Only mpi_errors_are_fatal is possible"),
    flag("mca gmca omca prtemca pmixmca", "NAME VALUE", Mca, "Most parameters only tune Open MPI, and have no effect"),
    flag("oversubscribe allow-run-as-root use-hwthread-cpus byslot bycore bind-to-none", "", Ignore, "No effect"),
    flag("q quiet v verbose report-bindings display-map display-allocation noprefix", "", Ignore, "No effect"),
    flag("prefix tune am", "VALUE", Ignore, "No effect"),
    flag("version V info", "", Version, "Print the version"),
    flag("help h", "", Help, "Print this help"),
    flag("arch", "", Refuse, "name the hosts of that architecture with -host"),
    flag("file", "", Refuse, "--config reads Rankwire's settings from a file"),
    flag("rankfile rf cpu-set cpu-list", "", Refuse, "use -host and --bind-to, or --wrapper with taskset"),
    flag("npersocket", "", Refuse, "give the ranks for each host with -ppn"),
    flag("nolocal", "", Refuse, "leave this machine out of the list of hosts"),
    flag("nooversubscribe", "", Refuse, "set max_slots in the hostfile"),
    flag("envnone genvnone", "", Refuse, "a rank inherits its host's environment"),
    flag("output-filename outfile-pattern errfile-pattern", "", Refuse, "--output-dir writes a log for each rank"),
    flag("merge-stderr-to-stdout", "", Refuse, "add 2>&1 to the command"),
    flag("timestamp-output xml prepend-pattern", "", Refuse, "--tag-output starts each line with its rank"),
    flag("preload-files preload-binary", "", Refuse, "the program is always shipped, and --ship sends other files"),
];

pub fn find(name: &str) -> Option<&'static Flag> {
    FLAGS.iter().find(|flag| flag.names.split(' ').any(|known| known == name))
}

pub fn help() -> String {
    let mut text = String::from(
        "Run MPI programs as the ranks of one job\n\n\
         Usage: mpiexec [FLAGS] PROGRAM [ARGS] [: [FLAGS] PROGRAM [ARGS]]...\n\n\
         A flag may have one dash or two. The flags in `rankwire run --help` work too.\n\n",
    );
    for Flag { names, values, help, .. } in FLAGS.iter().filter(|it| !matches!(it.action, Refuse)) {
        let usage = format!("-{} {values}", names.replace(' ', ", -"));
        text += &format!("  {}\n          {help}\n", usage.trim_end());
    }
    text
}
