//! The launcher's side of MPI, with stand-ins for the libraries. mpi/judges tries the real ones.

mod install;
mod libraries;
mod mpiexec;

use std::fs;

use crate::scene::{Ended, Launch, RANKWIRE, Scene};

/// Each library says which it is. The launcher knows its own by the name of a variable.
const LIBRARY: &str = r#"
const char *which_mpi(void) { return NAME; }
#ifdef OURS
const char variable[] = "RANKWIRE_CONTROL";
#define HEADER "/* Rankwire */ const char *which_mpi(void);\n"
__attribute__((section(".rankwire.header"))) const char header[sizeof HEADER - 1] = HEADER;
#endif
"#;

const PROGRAM: &str = r#"
#include <stdio.h>
const char *which_mpi(void);
int main(void) { puts(which_mpi()); }
"#;

/// Makes the folder `build` as cargo would, and the source `program.c`.
pub fn build(scene: &Scene) {
    scene.write("library.c", LIBRARY);
    scene.write("program.c", PROGRAM);
    fs::create_dir(scene.path("build")).unwrap();
    fs::hard_link(RANKWIRE, scene.path("build/rankwire")).unwrap();
    library(scene, "build/libmpi_abi.so", "libmpi_abi.so.1", "standard", "-DOURS");
    library(scene, "build/libmpi_openmpi.so", "libmpi.so.40", "openmpi", "-DOURS");
}

fn library(scene: &Scene, file: &str, soname: &str, name: &str, flags: &str) {
    let flags = format!(r#"{flags} -DNAME='"{name}"' -Wl,-soname,{soname}"#);
    sh(scene, &format!("cc -shared -fPIC {flags} library.c -o {file}")).expect(0);
}

/// A scene with a build, and with a script in the place of ssh.
fn built() -> Scene {
    let scene = crate::remote::hosts();
    build(&scene);
    scene
}

/// Runs a script in which `rankwire` and `mpiexec` are those of the scene's build.
fn sh(scene: &Scene, script: &str) -> Ended {
    let prelude = r#"set -e; PATH=$PWD/build:$PATH; unset LD_LIBRARY_PATH "${!SLURM_@}"
        mpiexec() { rankwire mpi exec "$@"; }"#;
    scene.bash(&format!("{prelude}\n{script}")).finish()
}
