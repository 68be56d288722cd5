//! The table agrees with the libraries, the manual and other implementations' headers.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use rankwire_mpi_table::{Constant, Face, constants, functions, handles, prototype};
use tempfile::TempDir;

use crate::prefix::{Compiler, PREFIX, succeeds};

fn exports(library: &str) -> BTreeSet<String> {
    let symbols = succeeds(Command::new("nm").args(["-D", "--defined-only"]).arg(library));
    symbols.lines().filter_map(|line| line.split(' ').nth(2)).map(str::to_owned).collect()
}

#[test]
fn each_face_exports_every_function_under_both_its_names() {
    for (face, library) in [(Face::Standard, "libmpi_abi.so.1"), (Face::OpenMpi, "libmpi.so.40")] {
        let exports = exports(PREFIX.join("lib").join(library).to_str().unwrap());
        for function in functions() {
            for name in [function.name.clone(), format!("P{}", function.name)] {
                assert_eq!(exports.contains(&name), function.is_in(face), "{name} in {library}");
            }
        }
    }
}

#[test]
fn the_header_is_clean_in_old_and_new_c() {
    for language in [["-xc", "-std=c89"], ["-xc", "-std=c11"]] {
        let mut compiler = Compiler::Ours.command();
        succeeds(
            compiler
                .args(language)
                .args(["-pedantic", "-fsyntax-only"])
                .arg(PREFIX.join("include/mpi.h")),
        );
    }
}

#[test]
fn the_manual_lists_the_missing_functions() {
    let all = functions();
    let has_base = |name: &str| {
        all.iter().any(|it| it.is_missing() && name.strip_suffix("_c") == Some(&it.name))
    };
    let missing = Vec::from_iter(all.iter().filter(|it| it.is_missing() && !has_base(&it.name)));
    let row = |chapter: &[&rankwire_mpi_table::Function]| {
        let names = chapter.iter().map(|function| format!("`{}`", &function.name["MPI_".len()..]));
        format!(
            "| {} | {} |\n",
            chapter[0].chapter.replace('_', " "),
            Vec::from_iter(names).join(", ")
        )
    };
    let table =
        String::from_iter(missing.chunk_by(|one, next| one.chapter == next.chapter).map(row));
    let manual = include_str!("../../../docs/mpi.md");
    assert!(
        manual.contains(&format!("| --- | --- |\n{table}\n")),
        "docs/mpi.md must have these rows:\n{table}"
    );
}

/// Compiles and runs declarations and statements against another header.
fn agrees(mut compiler: Command, header: &str, declarations: String, checks: Vec<String>) {
    let folder = TempDir::new().unwrap();
    let checks =
        String::from_iter(checks.iter().map(|check| format!("if (!({check})) puts({check:?});\n")));
    let source = format!(
        "#include <{header}>\n#include <stdio.h>\n{declarations}\nint main(void) {{\n{checks}}}\n"
    );
    fs::write(folder.path().join("check.c"), source).unwrap();
    succeeds(compiler.current_dir(&folder).args(["check.c", "-o", "check"]));
    assert_eq!(succeeds(&mut Command::new(folder.path().join("check"))), "", "these do not hold");
}

#[test]
#[ignore = "needs the folder of another implementation's mpi_abi.h in MPI_ABI_INCLUDE"]
fn the_standard_face_agrees_with_another_header() {
    let folder = std::env::var("MPI_ABI_INCLUDE").expect("MPI_ABI_INCLUDE is set");
    let theirs = fs::read_to_string(format!("{folder}/mpi_abi.h")).unwrap();
    let declared = theirs.lines().filter(|line| line.starts_with(['i', 'd', 'M']));
    let declared = declared
        .filter_map(|line| line.split([' ', '(']).nth(1).filter(|name| name.starts_with("MPI_")));
    let ours = Vec::from_iter(functions().into_iter().filter(|function| function.is_standard));
    assert_eq!(
        BTreeSet::from_iter(declared),
        ours.iter().map(|function| &*function.name).collect()
    );

    let values = constants().into_iter().chain(handles()).filter(|constant| constant.is_standard);
    let mut checks =
        Vec::from_iter(values.map(|it| format!("(long)MPI_{} == {}", it.name, it.value)));
    checks.push("sizeof(MPI_Status) == 32".into());
    let mut compiler = Command::new("cc");
    compiler.arg("-I").arg(folder);
    // The compiler refuses a second declaration that differs.
    agrees(
        compiler,
        "mpi_abi.h",
        ours.iter().map(|function| prototype(function, "") + "\n").collect(),
        checks,
    );
}

#[test]
#[ignore = "needs Open MPI 4"]
fn open_mpis_face_agrees_with_its_header_and_its_library() {
    let in_version_4 = |it: &Constant| it.in_open_mpi.is_some() && !it.needs_open_mpi_5;
    let theirs = |it: &Constant| it.in_open_mpi.unwrap();
    let objects = Vec::from_iter(handles().into_iter().filter(in_version_4));
    let values = constants().into_iter().filter(in_version_4);
    let mut checks =
        Vec::from_iter(values.map(|it| format!("(long)MPI_{} == {}", it.name, theirs(&it))));
    let named = objects.iter().filter(|it| !["LB", "UB"].contains(&it.name));
    checks.extend(named.map(|it| format!("(void *)MPI_{} == (void *)&{}", it.name, theirs(it))));
    checks.push("sizeof(MPI_Status) == 24".into());
    agrees(Command::new("mpicc.openmpi"), "mpi.h", String::new(), checks);

    let library = succeeds(Command::new("mpicc.openmpi").arg("-print-file-name=libmpi.so.40"));
    let sizes = succeeds(Command::new("nm").args(["-DS", "-td"]).arg(library.trim()));
    for object in &objects {
        let line =
            sizes.lines().find(|line| line.ends_with(&format!(" {}", theirs(object)))).unwrap();
        assert_eq!(
            line.split(' ').nth(1).unwrap().trim_start_matches('0'),
            object.detail,
            "{line}"
        );
    }
    let ours = exports(PREFIX.join("lib/libmpi.so.40").to_str().unwrap());
    let is_function =
        |name: &&String| name.starts_with("MPI_") && name.contains(char::is_lowercase);
    let theirs = exports(library.trim());
    assert_eq!(Vec::from_iter(theirs.difference(&ours).filter(is_function)), [""; 0]);
}
