//! Inputs that change, and compressed files, with the timing and the routes that only a program can
//! choose.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;

use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use rankwire::Local;
use rankwire_workloads::matrix::{self, Wanted};
use rankwire_workloads::sort::{Input, Output, Sort};
use rankwire_workloads::{Compression, table};

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// Sorts the file `in` into `output` on three ranks. `change` runs after rank 0 has seen the input,
/// and before any rank reads it.
fn sort_into(output: &str, change: fn(&Path)) -> (Result<(), String>, String) {
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["in", output].map(|name| folder.path().join(name));
    fs::write(&input, "c\nb\na\n").unwrap();
    let job = Local::new(3).run(async |mut world| {
        let (changed, is_first, once) = (input.clone(), world.rank() == 0, Once::new());
        // The first progress comes at just that moment.
        let sort = Sort::new().on_progress(move |_| {
            if is_first {
                once.call_once(|| change(&changed));
            }
        });
        let sorted = sort.run(&mut world, vec![Input::file(&input)], Output::file(&output)).await;
        Ok(sorted.map(drop).map_err(|error| error.to_string()))
    });
    (job.unwrap().remove(0), fs::read_to_string(output).unwrap_or_default())
}

fn sort_after(change: fn(&Path)) -> Result<String, String> {
    let (outcome, sorted) = sort_into("out", change);
    outcome.map(|()| sorted)
}

fn append(path: &Path) {
    File::options().append(true).open(path).unwrap().write_all(b"0\n").unwrap();
}

#[test]
fn lines_added_as_soon_as_the_sort_has_measured_its_own_output_are_not_lost() {
    let (outcome, left) = sort_into("in", append);
    assert!(outcome.unwrap_err().contains("in: it has grown during the job"));
    assert_eq!(left, "c\nb\na\n0\n");
}

#[test]
fn the_sort_reads_one_version_of_a_file_or_fails() {
    let replaced = sort_after(|path| {
        fs::write(path.with_extension("new"), "z\ny\nx\n").unwrap();
        fs::rename(path.with_extension("new"), path).unwrap();
    });
    assert!(replaced.unwrap_err().contains("in: it was replaced as the job began"));
    let shrunk = sort_after(|path| fs::write(path, "c\n").unwrap());
    assert!(shrunk.unwrap_err().contains("in: it changed while it was being read"));
    let grown = sort_after(append);
    assert_eq!(grown.unwrap(), "a\nb\nc\n");
}

#[test]
fn the_matrix_reads_one_version_of_a_file_or_fails() {
    let folder = tempfile::tempdir().unwrap();
    let versions = [("old", "v\n1\n2\n"), ("new", "v\n3\n4\n")].map(|(name, text)| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    });
    let error_of = |input: &(dyn Fn(usize) -> table::Input + Sync)| {
        let job = Local::new(2).run(async |mut world| {
            let input = input(world.rank());
            Ok(matrix::of_table(&mut world, input, Wanted::Both).await.unwrap_err().to_string())
        });
        job.unwrap().remove(0)
    };
    let mixed = error_of(&|rank| table::Input::file(&versions[rank]));
    assert!(mixed.contains("it was replaced as the job began"), "{mixed}");
    // The note on the header comes before the result.
    let shrunk = error_of(&|_| {
        let path = versions[0].clone();
        table::Input::file(&path).on_note(move |_| fs::write(&path, "v\n1\n").unwrap())
    });
    assert!(shrunk.contains("it changed while it was being read"), "{shrunk}");
}

#[test]
fn ranks_and_threads_make_one_gzip_member_of_about_the_usual_size() {
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["in", "out.gz"].map(|name| folder.path().join(name));
    let line =
        |n: u64| format!("{:07} GET /items/{} 200\n", n * n % 1_000_003, n * n % 1_000_003 % 97);
    let mut lines: Vec<_> = (0..200_000).map(line).collect();
    fs::write(&input, lines.concat()).unwrap();
    lines.sort();
    let (sorted, usual) = (lines.concat(), gzip(&lines.concat()).len());
    for (ranks, threads, streams) in [(1, 2, false), (3, 1, false), (3, 1, true)] {
        let job = Local::new(ranks).run(async |mut world| {
            let output = match (streams, world.rank()) {
                (false, _) => Output::file(&output),
                (true, 0) => Output::compressed_stream(File::create(&output)?, Compression::Gzip),
                (true, _) => Output::compressed_stream(io::sink(), Compression::Gzip),
            };
            let sort = Sort::new().threads(threads).memory(4 << 20).temp_dir(folder.path());
            Ok(sort.run(&mut world, vec![Input::file(&input)], output).await?)
        });
        job.unwrap();
        let (file, mut first_member) = (fs::read(&output).unwrap(), String::new());
        GzDecoder::new(&file[..]).read_to_string(&mut first_member).unwrap();
        assert!(first_member == sorted, "{ranks} ranks");
        assert!(file.len() < usual * 105 / 100, "{} bytes against {usual}", file.len());
    }
}

#[test]
fn many_compressed_files_are_shared_among_the_ranks() {
    let folder = tempfile::tempdir().unwrap();
    let write = |number: u32| -> PathBuf {
        let path = folder.path().join(number.to_string());
        fs::write(&path, gzip(&format!("{number}b\n{number}a"))).unwrap();
        path
    };
    let (paths, output) = (Vec::from_iter((0..6).map(write)), folder.path().join("out.zst"));
    let job = Local::new(3).run(async |mut world| {
        let inputs = paths.iter().map(Input::file).collect();
        Ok(Sort::new().run(&mut world, inputs, Output::file(&output)).await?)
    });
    let stats = job.unwrap().remove(0).unwrap();
    assert_eq!(Vec::from_iter(stats.iter().map(|rank| rank.lines_read())), [4; 3]);
    let sorted: String = (0..6).map(|number| format!("{number}a\n{number}b\n")).collect();
    assert_eq!(zstd::decode_all(File::open(output).unwrap()).unwrap(), sorted.as_bytes());
}
