//! `mpicc` and `mpicxx`: the system's compiler, with the flags for this prefix's header and library.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, ensure};
use rankwire_runtime::settings::process_environment;

use crate::Usage;
use crate::commands::print;
use crate::mpi::elf;
use crate::protocol::Face;

/// With one of these flags, the compiler stops before it links.
const NO_LINKING: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];
/// Makefiles name these, and the linker would find another MPI's libraries for them.
const OTHER_LIBRARIES: [&str; 5] = ["-lmpi", "-lmpi_cxx", "-lmpich", "-lmpicxx", "-lmpichcxx"];

#[derive(Clone, Copy)]
pub enum Language {
    C,
    Cxx,
}

pub fn run(language: Language, words: Vec<OsString>) -> anyhow::Result<ExitCode> {
    // CC and CXX are not read, because a build sets them to these very commands.
    let (variables, flag, default) = match language {
        Language::C => (["OMPI_CC", "MPICH_CC"], "-cc=", "cc"),
        Language::Cxx => (["OMPI_CXX", "MPICH_CXX"], "-cxx=", "c++"),
    };
    let mut compiler =
        variables.into_iter().find_map(process_environment).unwrap_or(default.into());
    let (mut query, mut args) = (None, Vec::new());
    for word in words {
        let text = word.to_str().unwrap_or_default();
        if let Some(given) = text.strip_prefix(flag) {
            compiler = given.into();
        } else if let Some(asked) = query_in(text) {
            query = Some(asked);
        } else if !OTHER_LIBRARIES.contains(&text) {
            args.push(word);
        }
    }
    let words = shlex::split(&compiler).filter(|words| !words.is_empty());
    let words = words
        .ok_or_else(|| Usage(format!("the compiler `{compiler}` is empty or has an open quote")))?;
    let compiler = Vec::from_iter(words.into_iter().map(OsString::from));

    let prefix = prefix()?;
    let (include, lib) = (prefix.join("include"), prefix.join("lib"));
    let (compile, link) = (vec![attached("-I", &include)], link_flags(&lib));
    // `mpicc -v` has no input, and a library would make the compiler try to link.
    let has_input = args.iter().any(|arg| arg == "-" || !arg.as_bytes().starts_with(b"-"));
    let stops_early = args.iter().any(|arg| NO_LINKING.iter().any(|flag| arg == flag));
    // The header comes first, in case the arguments name the folder of another MPI's.
    let line =
        |links: bool| [&compiler[..], &compile, &args, if links { &link } else { &[] }].concat();

    let Some(query) = query else {
        let line = line(has_input && !stops_early);
        let mut command = Command::new(&line[0]);
        // A variable that names this very command must not start it for ever.
        let error =
            command.args(&line[1..]).env_remove(variables[0]).env_remove(variables[1]).exec();
        let (name, variable) = (line[0].display(), variables[0]);
        anyhow::bail!(
            "cannot run the compiler {name}: {error}. Install it, or name another in {variable}"
        );
    };
    let answer = match query.as_str() {
        "show" | "showme" => line(!stops_early),
        "compile-info" => line(false),
        "link-info" => line(true),
        "showme:command" => compiler,
        "showme:compile" => compile,
        "showme:link" => link,
        "showme:incdirs" => vec![include.into()],
        "showme:libdirs" => vec![lib.into()],
        "showme:libs" => vec!["mpi_abi".into()],
        "showme:version" => return print(concat!("Rankwire ", env!("CARGO_PKG_VERSION"), "\n")),
        _ => {
            let parts = "command, compile, link, incdirs, libdirs, libs or version";
            return Err(Usage(format!("-{query} is not known; -showme: takes {parts}")).into());
        }
    };
    let mut text = Vec::from_iter(answer.iter().map(|word| quote(word))).join(&b' ');
    text.push(b'\n');
    print(text)
}

/// The question that a flag asks, in one spelling.
fn query_in(word: &str) -> Option<String> {
    let name = word.strip_prefix("--").or(word.strip_prefix('-'))?.replace('_', "-");
    let is_query = ["show", "showme", "compile-info", "link-info"].contains(&&*name);
    (is_query || name.starts_with("showme:")).then_some(name)
}

/// The folder in which this executable is installed.
fn prefix() -> anyhow::Result<PathBuf> {
    let executable = std::env::current_exe().context("cannot find rankwire")?;
    let prefix = executable.ancestors().nth(2).unwrap_or(&executable);
    ensure!(
        elf::has_runtime(&prefix.join("lib").join(Face::Standard.soname())),
        "{} is not in an MPI prefix. Run `rankwire mpi install DIR`, and use DIR/bin/mpicc",
        executable.display()
    );
    Ok(prefix.to_owned())
}

/// The new tags make the path a RUNPATH, which `LD_LIBRARY_PATH` overrides.
fn link_flags(lib: &Path) -> Vec<OsString> {
    // -Wl splits its value at commas, but more build systems understand it than -Xlinker.
    let path = match lib.as_os_str().as_bytes().contains(&b',') {
        true => vec!["-Xlinker".into(), lib.into()],
        false => vec![attached("-Wl,", lib)],
    };
    let rest = ["-Wl,--enable-new-dtags", "-lmpi_abi"].map(OsString::from);
    [&[attached("-L", lib), "-Wl,-rpath".into()][..], &path, &rest].concat()
}

fn attached(flag: &str, path: &Path) -> OsString {
    [flag.as_ref(), path.as_os_str()].join(OsStr::new(""))
}

/// Quotes a word for a shell, in the only form that CMake reads too: `-I"a b"`.
fn quote(word: &OsStr) -> Vec<u8> {
    let word = word.as_bytes();
    let is_plain = |byte: &u8| {
        !byte.is_ascii() || byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte)
    };
    if !word.is_empty() && word.iter().all(is_plain) {
        return word.to_vec();
    }
    let flag = ["-I", "-L", "-Wl,"].into_iter().find(|flag| word.starts_with(flag.as_bytes()));
    let (flag, value) = word.split_at(flag.map_or(0, str::len));
    let mut quoted = [flag, b"\""].concat();
    for byte in value {
        quoted.extend(b"\"$\\`".contains(byte).then_some(b'\\'));
        quoted.push(*byte);
    }
    quoted.push(b'"');
    quoted
}
