//! `rankwire mpi install`, and the compiler commands that it installs.

use super::{built, library, sh};

#[test]
fn a_prefix_can_be_moved_and_installed_again_from_itself() {
    let scene = built();
    scene.write(
        "uses.c",
        "#include <mpi.h>\n#include <stdio.h>\nint main(void) { puts(which_mpi()); }",
    );
    let script = r#"rankwire mpi install first >/dev/null; rm -r build; mv first 'my $mpi, 2'
        PATH=$PWD/'my $mpi, 2/bin':$PATH
        rankwire mpi install 'my $mpi, 2' >/dev/null
        mpicc -Werror -c uses.c; mpicc uses.o -lmpi -o one; ./one
        eval "$(mpicc -show uses.c -o two)"; mpirun -np 2 two
        cd 'my $mpi, 2'; find . ! -type d | LC_ALL=C sort | xargs"#;
    let ended = sh(&scene, script).expect(0);
    let files = "./bin/mpic++ ./bin/mpicc ./bin/mpicxx ./bin/mpiexec ./bin/mpirun ./bin/rankwire \
        ./include/mpi-ext.h ./include/mpi.h ./lib/libmpi.so.40 ./lib/libmpi_abi.so ./lib/libmpi_abi.so.0 \
        ./lib/libmpi_abi.so.1 ./lib/libmpi_cxx.so.40 ./lib/pkgconfig/mpi-c.pc \
        ./lib/pkgconfig/mpi-cxx.pc ./lib/pkgconfig/mpi.pc";
    assert_eq!(ended.out, format!("standard\nstandard\nstandard\n{files}\n"));
    assert_eq!(ended.err, "");

    library(&scene, "libmpi_abi.so.1", "libmpi_abi.so.1", "another", "");
    assert_eq!(sh(&scene, "LD_LIBRARY_PATH=. ./one").expect(0).out, "another\n");
}

#[test]
fn another_mpis_files_are_left_alone() {
    let scene = built();
    scene.write("usr/include/mpi.h", "theirs");
    sh(&scene, "mkdir usr/bin usr/lib; ln -s orterun usr/bin/mpirun").expect(0);
    library(&scene, "usr/lib/libmpi.so.40", "libmpi.so.40", "vendor", "");
    sh(&scene, "rankwire mpi install usr")
        .expect(1)
        .says("lib/libmpi.so.40, include/mpi.h, bin/mpirun.");
    assert_eq!(scene.read("usr/include/mpi.h"), "theirs");
    assert!(!scene.path("usr/lib/libmpi_abi.so.1").exists());
}

#[test]
fn the_libraries_of_a_test_build_are_found_and_missing_ones_explained() {
    let scene = built();
    sh(&scene, "mkdir build/deps; mv build/*.so build/deps; mpiexec -n 1 true").expect(0);
    sh(&scene, "rm build/deps/libmpi_openmpi.so; rankwire mpi install prefix")
        .expect(1)
        .says("libmpi.so.40 is not installed")
        .says("cargo build --release --workspace");
    assert!(!scene.path("prefix").exists());
    sh(&scene, "rankwire mpi cc program.c").expect(1).says("is not in an MPI prefix");
}

#[test]
fn the_compiler_gets_link_flags_only_when_it_links() {
    let scene = built();
    sh(&scene, "rankwire mpi install p").expect(0);
    let prefix = scene.path("p").canonicalize().unwrap().display().to_string();
    let link = "-LP/lib -Wl,-rpath -Wl,P/lib -Wl,--enable-new-dtags -lmpi_abi";
    for (command, expected) in [
        ("OMPI_CC='echo gcc' p/bin/mpicc a.c", format!("gcc -IP/include a.c {link}")),
        ("MPICH_CC=echo p/bin/mpicc -c a.c", "-IP/include -c a.c".into()),
        ("MPICH_CXX=echo p/bin/mpic++ -v", "-IP/include -v".into()),
        ("p/bin/mpicc -cc=echo -MM a.c", "-IP/include -MM a.c".into()),
        ("CC=p/bin/mpicc p/bin/mpicc -show", format!("cc -IP/include {link}")),
        ("p/bin/mpicxx --showme -c a.cc", "c++ -IP/include -c a.cc".into()),
        ("p/bin/mpicc -showme:compile", "-IP/include".into()),
        ("p/bin/mpicc --showme:link", link.into()),
        ("p/bin/mpicc -compile-info", "cc -IP/include".into()),
        ("p/bin/rankwire mpi cc -link_info", format!("cc -IP/include {link}")),
    ] {
        let out = sh(&scene, command).expect(0).out.replace(&prefix, "P").replace('"', "");
        assert_eq!(out.trim_end(), expected, "{command}");
    }
    sh(&scene, "OMPI_CC=p/bin/mpicc p/bin/mpicc program.c").expect(0);
    sh(&scene, "OMPI_CC=absent p/bin/mpicc a.c").expect(1).says("cannot run the compiler absent");
    sh(&scene, "p/bin/mpicc -showme:all").expect(2).says("-showme:all is not known");
}
