//! gzip and zstd, against the `gzip` program and against ourselves.

use super::{Jobs, Start};

#[test]
fn a_gzip_file_is_sorted_onto_itself() {
    for jobs in Jobs::in_every_way() {
        jobs.succeed(
            "seq 400000 >plain
            { head -c 1000003 plain | gzip -1; tail -c +1000004 plain | gzip -1; } >x.gz
            job sort x.gz -o x.gz
            gzip -dc x.gz | cmp - <(LC_ALL=C sort plain)",
        );
    }
}

#[test]
fn compressed_inputs_are_known_by_their_bytes_wherever_they_come_from() {
    for jobs in Jobs::in_every_way() {
        let sorted = jobs.succeed(
            r"printf 'd\nb' | gzip >one; printf 'e' >plain.gz; : >empty
            printf 'c\na\n' | gzip | job sort -o two.zst
            test $(head -c4 two.zst | od -An -tx1 | tr -d ' ') = 28b52ffd
            mkfifo pipe; cat two.zst two.zst >pipe &
            job sort one empty pipe plain.gz - two.zst <one",
        );
        assert_eq!(sorted.out.replace('\n', ""), "aaabbcccdde");
    }
}

#[test]
fn each_ranks_part_is_a_whole_compressed_file_even_if_it_is_empty() {
    let jobs = Jobs::new(Start::Local);
    let parts = jobs.succeed(
        "echo a | job sort -o 'p{rank}.gz'; gzip -dc p0.gz p1.gz
        job sort 'p{rank}.gz' -o 'q{rank}.zst'; test -s q0.zst -a -s q1.zst; job sort 'q{rank}.zst'
        job sort /dev/null -o none.gz; gzip -dc none.gz",
    );
    assert_eq!(parts.out, "a\na\n");
}

#[test]
fn tables_are_read_and_written_compressed() {
    for jobs in Jobs::in_every_way() {
        let results = jobs.succeed(
            "echo 1 2 3 4 5 | gzip >v.gz
            job stencil v.gz -o r.csv.gz >time; gzip -dc r.csv.gz
            job stencil - --steps 0 -o r.npy.zst <r.csv.gz >time; job matrix row-max r.npy.zst
            job stencil r.npy.zst --steps 0 -o 'r{rank}.npy.gz' >time
            gzip -dc r1.npy.gz >r1; head -c6 r1 | tail -c5; echo
            cat r.csv.gz | job matrix col-min -",
        );
        assert_eq!(results.out, "8\n6\n9\n12\n10\n12\nNUMPY\n6\n");
    }
}

#[test]
fn a_cut_or_damaged_file_is_an_error_and_stays_as_it_is() {
    for jobs in Jobs::in_every_way() {
        jobs.succeed(
            r"seq 50000 | gzip >whole.gz; head -c -1 whole.gz >cut.gz; cp cut.gz copy
            { head -c -8 whole.gz; printf 'oops'; tail -c 4 whole.gz; } >bad.gz",
        );
        for command in ["sort cut.gz -o cut.gz", "stencil cut.gz -o cut.gz", "matrix both cut.gz"] {
            jobs.fail(&format!("job {command}"), &["cut.gz: its gzip data is cut short"]);
        }
        jobs.fail("job sort bad.gz", &["bad.gz: its gzip data is damaged"]);
        jobs.succeed("cmp cut.gz copy");
    }
}

#[test]
fn other_packed_formats_are_refused_by_name() {
    for jobs in Jobs::in_every_way() {
        jobs.scene.write("in", "2\n1\n");
        jobs.scene.write("packed", b"\xfd7zXZ\0\0\x04");
        jobs.fail("job sort packed -o packed", &["packed as xz", "`xz -dc FILE`"]);
        jobs.fail("tar -cz in | job matrix both -", &["packed as tar"]);
        jobs.fail("job stencil in -o r.npz", &["r.npz: its name asks for zip", ".gz or .zst"]);
        jobs.fail("job sort in -o 'r{rank}.bz2'", &["asks for bzip2"]);
        jobs.succeed("test ! -e r.npz -a ! -e r0.bz2 -a -s packed");
    }
}

#[test]
fn a_link_is_compressed_as_its_file_is_named_and_a_plain_name_gets_a_note() {
    for jobs in Jobs::with_a_launcher() {
        let linked =
            jobs.succeed("ln -s real.gz link; seq 2 | job sort -r -o link; gzip -dc real.gz");
        assert_eq!((&*linked.out, &*linked.err), ("2\n1\n", ""));
        let renamed = jobs.succeed("mv real.gz bare; job sort bare -o bare; cat bare");
        assert_eq!(renamed.says("bare holds gzip data").out, "1\n2\n");
    }
}
