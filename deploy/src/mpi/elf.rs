//! Reads programs and shared libraries. A file that is not 64-bit ELF has no sections and needs
//! no libraries.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use object::elf::{DT_NEEDED, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable};
use object::{Endianness, ReadCache};
use rankwire_runtime::control;

/// The starts of the names of libraries that cannot lead to an MPI.
const C_RUNTIME: [&str; 8] = [
    "ld-linux",
    "libc.so",
    "libdl.so",
    "libgcc_s.so",
    "libm.so",
    "libpthread.so",
    "librt.so",
    "libstdc++.so",
];

type Data<'a> = &'a ReadCache<File>;
type Sections<'a> = SectionTable<'a, FileHeader64<Endianness>, Data<'a>>;

fn read<T>(
    path: &Path,
    reader: impl for<'a> FnOnce(Sections<'a>, Endianness, Data<'a>) -> Option<T>,
) -> Option<T> {
    let data = &ReadCache::new(File::open(path).ok()?);
    let header = FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    reader(header.sections(endian, data).ok()?, endian, data)
}

/// The contents of a section.
pub fn section(path: &Path, name: &str) -> Option<Vec<u8>> {
    read(path, |sections, endian, data| {
        let (_, section) = sections.section_by_name(endian, name.as_bytes())?;
        Some(section.data(endian, data).ok()?.to_vec())
    })
}

/// Whether Rankwire's runtime is compiled into a file. Every release names the variable through
/// which it finds the launcher, and stripping the file keeps that name.
pub fn has_runtime(path: &Path) -> bool {
    section(path, ".rodata")
        .is_some_and(|data| memchr::memmem::find(&data, control::DESCRIPTOR.as_bytes()).is_some())
}

/// The file names of the libraries that a program needs, itself or through other libraries.
pub fn dependencies(program: &Path, library_path: Option<&str>) -> BTreeSet<String> {
    let mut names = needed(program).unwrap_or_default();
    // This spares most jobs the time that ldd takes.
    if names.iter().all(|name| C_RUNTIME.iter().any(|start| name.starts_with(start))) {
        return names;
    }
    // Only the system's loader knows all the rules of its search. Where ldd fails, as for a program
    // of another architecture, the direct dependencies are all that can be known.
    let mut ldd = Command::new("ldd");
    ldd.arg(program)
        .env("LD_LIBRARY_PATH", library_path.unwrap_or_default())
        .env_remove("LD_PRELOAD");
    let listing = ldd.stdin(Stdio::null()).output().map(|output| output.stdout).unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let listed = listing.lines().filter_map(|line| line.split_once(" => "));
    names.extend(listed.map(|(name, _)| name.trim().to_owned()));
    names
}

fn needed(program: &Path) -> Option<BTreeSet<String>> {
    read(program, |sections, endian, data| {
        let table = sections.dynamic_table(endian, data).ok()?;
        let entries = table.iter().filter(|entry| entry.tag == DT_NEEDED);
        entries
            .map(|entry| Some(String::from_utf8_lossy(table.string(entry).ok()?).into()))
            .collect()
    })
}
