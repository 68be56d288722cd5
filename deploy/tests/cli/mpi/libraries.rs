//! Which MPI library a program gets, here and on other hosts.

use super::{built, library, sh};
use crate::scene::Scene;

/// Links `program` to another vendor's libraries. It finds them by a RUNPATH, unless `flags` say otherwise.
fn link(scene: &Scene, sonames: &[&str], flags: &str) {
    sh(scene, "rm -rf vendor; mkdir vendor").expect(0);
    for soname in sonames {
        library(scene, &format!("vendor/{soname}"), soname, &format!("vendor {soname}"), "");
    }
    let search = r#"-Wl,--no-as-needed,--enable-new-dtags,-rpath,"$PWD/vendor""#;
    sh(scene, &format!("cc program.c -o program {search} {flags} vendor/*")).expect(0);
}

const RPATH: &str = "-Wl,--disable-new-dtags";

#[track_caller]
fn prints(scene: &Scene, script: &str, expected: &str) {
    let ended = sh(scene, script).expect(0);
    assert_eq!((ended.out.trim_end(), &*ended.err), (expected, ""), "{script}");
}

#[test]
fn a_program_gets_the_face_that_it_is_linked_to_whatever_its_rpath() {
    let scene = built();
    for (soname, face) in [("libmpi_abi.so.1", "standard"), ("libmpi.so.40", "openmpi")] {
        link(&scene, &[soname], RPATH);
        prints(&scene, "rankwire run -n 1 ./program", face);
        prints(&scene, "mpiexec -n 1 program", face);
    }
    let theirs = "vendor libmpi.so.40";
    prints(&scene, "rankwire run -n 1 --no-mpi ./program", theirs);
    prints(&scene, "mpiexec -n 1 --no-mpi ./program", theirs);
    scene.write("job.toml", "hosts = ['localhost']\nmpi = false");
    prints(&scene, "rankwire run --config job.toml ./program", theirs);
    prints(&scene, "rankwire run --config job.toml --mpi ./program", "openmpi");
}

#[test]
fn a_link_through_another_library_counts() {
    let scene = built();
    link(&scene, &["libmpi.so.40"], "");
    let script = r#"cc -shared -fPIC -Dmain=solve program.c -o libsolver.so vendor/* -Wl,-rpath,"$PWD/vendor"
        echo 'int solve(void); int main(void) { solve(); }' | cc -x c - -o solver -L. -lsolver
        rankwire run -n 1 -x LD_LIBRARY_PATH=. ./solver"#;
    prints(&scene, script, "openmpi");
}

#[test]
fn a_faces_other_names_lead_to_it() {
    let scene = built();
    for (sonames, face) in
        [(&["libmpi.so.40", "libmpi_cxx.so.40"][..], "openmpi"), (&["libmpi_abi.so.0"], "standard")]
    {
        link(&scene, sonames, "");
        prints(&scene, "rm -r vendor; rankwire run -n 1 ./program", face);
    }
}

#[test]
fn a_script_or_a_wrapper_passes_the_library_on() {
    let scene = built();
    link(&scene, &["libmpi.so.40"], "");
    scene.script(
        "script",
        r#"./program; echo "[$LD_PRELOAD]"; basename "$(realpath "${MPI4PY_LIBMPI:-none}")""#,
    );
    let offered = "openmpi\n[]\nlibmpi_openmpi.so";
    prints(&scene, "rankwire run -n 1 ./script", "vendor libmpi.so.40\n[]\nnone");
    prints(&scene, "rankwire run -n 1 --mpi ./script", offered);
    prints(&scene, "mkdir tmp; cd tmp; TMPDIR=. mpiexec -n 1 -wdir .. ./script; ls", offered);
    prints(&scene, "rankwire run -n 1 --wrapper 'env -u LD_PRELOAD' ./program", "openmpi");
    prints(
        &scene,
        "mpiexec -n 1 -x LD_LIBRARY_PATH=/mine sh -c 'echo ${LD_LIBRARY_PATH##*:}'",
        "/mine",
    );
    let links = sh(&scene, "mpiexec -n 1 sh -c 'dirname $MPI4PY_LIBMPI'").expect(0).out;
    assert!(!std::path::Path::new(links.trim_end()).exists(), "{links}");
}

#[test]
fn a_program_that_joins_by_itself_keeps_its_own_mpi() {
    let scene = built();
    scene.write("runtime.c", r#"const char variable[] = "RANKWIRE_CONTROL";"#);
    for soname in ["libmpi.so.40", "libmpich.so.12"] {
        link(&scene, &[soname], "runtime.c");
        prints(&scene, "rankwire run -n 1 ./program", &format!("vendor {soname}"));
        prints(&scene, "mpiexec -n 1 ./program", &format!("vendor {soname}"));
    }
}

#[test]
fn an_unsupported_interface_never_runs_in_silence() {
    let scene = built();
    for sonames in
        [&["libmpi.so.12"][..], &["libmpich.so.12"], &["libmpi_mpifh.so.40", "libmpi.so.40"]]
    {
        link(&scene, sonames, "");
        let linked = format!("is linked to {}, and Rankwire does not have", sonames[0]);
        assert_eq!(sh(&scene, "mpiexec -n 2 ./program").expect(1).says(&linked).out, "");
        sh(&scene, "rankwire run -n 2 ./program")
            .expect(0)
            .says(&linked)
            .says("an MPI job of its own");
        sh(&scene, "mpiexec -n 1 sh -c ./program").expect(127).says("not-supported-by-rankwire");
    }
    link(&scene, &["libmpi.so.40", "libmpi_abi.so.1"], "");
    sh(&scene, "rankwire run ./program").expect(1).says("both libmpi_abi.so.1 and libmpi.so.40");
}

#[test]
fn a_scripts_other_mpi_is_given_settings_with_which_it_cannot_start() {
    let hidden = "rpath-hides-rankwire";
    let script = "mpiexec -n 1 sh -c 'echo $OMPI_MCA_pml $PMI_PORT'";
    prints(&built(), script, &format!("{hidden} {hidden}"));
}

#[test]
fn another_mpi_in_the_prefix_is_not_taken_for_a_face() {
    let scene = built();
    link(&scene, &["libmpi.so.40"], "");
    sh(&scene, "rm build/*.so; cp -r vendor lib; rankwire run ./program")
        .expect(1)
        .says("libmpi.so.40 is not installed")
        .says("--no-mpi");
}

#[test]
fn each_host_is_sent_only_the_face_that_it_needs() {
    let scene = built();
    link(&scene, &["libmpi.so.40"], "");
    let flags = crate::remote::installed(&scene, "['unused']");
    let script = format!(
        "cc program.c build/libmpi_abi.so -o other; rm -r vendor
        mpiexec {flags} -host a ./program : -host b:2 ./other | sort | xargs
        find a b -name 'libmpi*' | sed 's|/.*/|:|' | xargs"
    );
    prints(&scene, &script, "openmpi standard standard\na:libmpi_openmpi.so b:libmpi_abi.so");
}
