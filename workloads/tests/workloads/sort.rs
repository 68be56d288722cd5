use std::fs;
use std::io::{self, Cursor, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use rankwire::{Local, Transport};
use rankwire_workloads::sort::{Error, Input, Output, Sort, Stats};
use tempfile::TempDir;

#[derive(Clone, Copy, Debug)]
enum Via {
    File,
    FilePerRank,
    Stream,
}

const EVERY_WAY: [Via; 3] = [Via::File, Via::FilePerRank, Via::Stream];

#[derive(Clone, Copy, Debug)]
struct Case {
    ranks: usize,
    input: Via,
    output: Via,
    reverse: bool,
    unique: bool,
    memory: u64,
    threads: usize,
    transport: Transport,
}

const PLAIN: Case = Case {
    ranks: 3,
    input: Via::File,
    output: Via::File,
    reverse: false,
    unique: false,
    memory: 64 << 20,
    threads: 1,
    transport: Transport::Auto,
};

#[derive(Clone, Default)]
struct Captured(Arc<Mutex<Vec<u8>>>);

impl Write for Captured {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn lines_of(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\n").unwrap_or(line))
}

fn reference(texts: &[&[u8]], case: Case) -> Vec<u8> {
    let mut lines: Vec<_> = texts.iter().flat_map(|text| lines_of(text)).collect();
    lines.sort_unstable();
    if case.unique {
        lines.dedup();
    }
    if case.reverse {
        lines.reverse();
    }
    lines.push(b"");
    lines.join(&b'\n')
}

fn place(folder: &TempDir, name: &str, text: &[u8]) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, text).unwrap();
    path
}

/// Sorts `texts` and checks the bytes, the balance and the figures. With a file per rank, the
/// last rank has all the input.
fn check(texts: &[&[u8]], case: Case) -> Vec<Stats> {
    let (folder, captured) = (tempfile::tempdir().unwrap(), Captured::default());
    let (one, own) = (folder.path().join("out"), folder.path().join("out.{rank}"));
    let stats = Local::new(case.ranks).transport(case.transport).run(async |mut world| {
        let (rank, last) = (world.rank(), world.size() - 1);
        let input = |(number, &text): (usize, &&[u8])| match case.input {
            Via::File if rank == 0 => Input::file(place(&folder, &format!("{number}"), text)),
            Via::File => Input::file(folder.path().join(format!("{number}"))),
            Via::FilePerRank => {
                place(&folder, &format!("{number}.{rank}"), if rank == last { text } else { b"" });
                Input::file(folder.path().join(format!("{number}.{{rank}}")))
            }
            Via::Stream => Input::stream(Cursor::new(text.to_vec())),
        };
        let output = match case.output {
            Via::File => Output::file(&one),
            Via::FilePerRank => Output::file(&own),
            Via::Stream => Output::stream(captured.clone()),
        };
        let sort = Sort::new().reverse(case.reverse).unique(case.unique).memory(case.memory);
        let sort = sort.threads(case.threads).temp_dir(folder.path());
        Ok(sort.run(&mut world, texts.iter().enumerate().map(input).collect(), output).await?)
    });
    let stats = stats.unwrap_or_else(|error| panic!("{case:?}: {error}")).remove(0).unwrap();
    let sorted = match case.output {
        Via::File => fs::read(one).unwrap(),
        Via::FilePerRank => {
            let files = (0..case.ranks).map(|rank| folder.path().join(format!("out.{rank}")));
            let files = files.map(|path| fs::read(path).unwrap());
            files.collect::<Vec<_>>().concat()
        }
        Via::Stream => captured.0.lock().unwrap().clone(),
    };
    assert!(sorted == reference(texts, case), "wrong output for {case:?}");

    let sizes: Vec<_> =
        texts.iter().flat_map(|text| lines_of(text)).map(|line| line.len() as u64 + 1).collect();
    let (bytes, longest) = (sizes.iter().sum::<u64>(), sizes.iter().max().unwrap_or(&0));
    let sum = |figure: fn(&Stats) -> u64| stats.iter().map(figure).sum::<u64>();
    assert_eq!([sum(Stats::bytes_read), sum(Stats::bytes)], [bytes; 2]);
    assert_eq!([sum(Stats::lines_read), sum(Stats::lines)], [sizes.len() as u64; 2]);
    let most = bytes * 102 / 100 / case.ranks as u64 + longest + 1;
    assert!(stats.iter().all(|rank| rank.bytes() <= most), "unbalanced for {case:?}: {stats:?}");
    stats
}

/// Lines of few, awkward bytes after a few prefixes, so that keys tie at every depth.
fn tangled(rng: &mut Rng, lines: usize) -> Vec<u8> {
    let alphabet = &[0, 0xFF, b'\t', b'\r', 1, b'a', b'b', 0x0B, 0x80, b'0'][..rng.usize(1..=10)];
    let word = |rng: &mut Rng, most| -> Vec<u8> {
        (0..rng.usize(..=most)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
    };
    let prefixes: Vec<_> = (0..rng.usize(1..6)).map(|_| word(rng, 40)).collect();
    let tail = rng.usize(1..20);
    let mut text = Vec::new();
    for _ in 0..lines {
        text.extend(&prefixes[rng.usize(..prefixes.len())]);
        text.extend(word(rng, tail));
        text.push(b'\n');
    }
    text
}

fn numbered(numbers: impl Iterator<Item = usize>) -> Vec<u8> {
    numbers.map(|number| format!("{number:07}\n")).collect::<String>().into()
}

#[test]
fn any_lines_sort_with_any_settings() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let case = Case {
            ranks: rng.usize(1..=9),
            input: EVERY_WAY[rng.usize(..3)],
            output: EVERY_WAY[rng.usize(..3)],
            reverse: rng.bool(),
            unique: rng.bool(),
            transport: if seed % 6 == 0 { Transport::Quic } else { Transport::Auto },
            ..PLAIN
        };
        let lines = 1 << rng.u32(..13);
        let mut first = tangled(rng, lines);
        first.truncate(first.len() - rng.usize(..2));
        check(&[&first, &tangled(rng, lines / 3)], case);
    }
}

#[test]
fn few_lines_on_many_ranks() {
    let texts: [&[&[u8]]; 6] =
        [&[], &[b""], &[b"\n"], &[b"c\nb\na"], &[b"b", b"", b"a"], &[b"\n\n\r\n\0\n\xff\n\n"]];
    for texts in texts {
        for via in EVERY_WAY {
            check(texts, Case { ranks: 8, input: via, output: via, ..PLAIN });
        }
    }
}

#[test]
fn small_inputs_are_relayed_among_many_ranks() {
    let text = tangled(&mut Rng::with_seed(9), 3000);
    let long = [&text[..], &[b'a'; 40_000]].concat();
    let many = Case { ranks: 17, ..PLAIN };
    check(&[], many);
    check(&[b"b\na"], Case { output: Via::Stream, ..many });
    check(&[&long], Case { ranks: 21, reverse: true, ..many });
    check(&[&text], Case { input: Via::FilePerRank, output: Via::FilePerRank, ..many });
    check(&[&numbered((0..2000).map(|n| n % 5))], Case { ranks: 18, unique: true, ..many });
    let spilled = check(
        &[&b"b\na\n".repeat(30_000)],
        Case { input: Via::FilePerRank, memory: Sort::MIN_MEMORY, ..many },
    );
    assert!(spilled[16].bytes_spilled() > 0);
}

#[test]
fn newlines_at_and_beside_the_edges_of_ranks() {
    let text = numbered((0..1024).rev());
    for skipped in [0, 1, 2, 7] {
        check(&[&text[skipped..]], Case { ranks: 4, ..PLAIN });
    }
}

#[test]
fn equal_sorted_and_reversed_lines_are_balanced() {
    let texts = [numbered([7; 9000].into_iter()), numbered(0..9000), numbered((0..9000).rev())];
    for text in texts {
        for unique in [false, true] {
            check(&[&text], Case { ranks: 8, output: Via::FilePerRank, unique, ..PLAIN });
        }
    }
}

#[test]
fn lines_longer_than_a_share_and_than_the_memory() {
    let long = [vec![b'5'; 1_200_000], b"\n".into()].concat();
    let text =
        [&numbered(0..500), &long[1..], &long, &numbered(9_000_000..9_000_500), &long].concat();
    for (via, unique) in [(Via::File, true), (Via::Stream, false)] {
        let case = Case { ranks: 4, input: via, output: via, unique, ..PLAIN };
        check(&[&text], Case { memory: Sort::MIN_MEMORY, ..case });
    }
}

#[test]
fn cuts_fall_among_long_lines_that_start_alike() {
    for seed in 0..8 {
        let rng = &mut Rng::with_seed(seed);
        let mut text = tangled(rng, 200);
        for _ in 0..60 {
            text.push(rng.u8(b'a'..=b'b'));
            text.extend(vec![b'x'; rng.choice([4094, 4095, 4096, 9000, 20_000]).unwrap()]);
            text.extend(&b"12\n"[rng.usize(..3)..]);
        }
        let (ranks, unique, reverse) = (rng.usize(2..9), seed % 2 == 0, seed % 4 < 2);
        check(&[&text], Case { ranks, unique, reverse, ..PLAIN });
    }
}

#[test]
fn input_beyond_the_memory_spills() {
    let text = tangled(&mut Rng::with_seed(3), 120_000);
    let tight = Case { memory: Sort::MIN_MEMORY, ..PLAIN };
    for case in [
        Case { input: Via::Stream, output: Via::Stream, ..tight },
        Case { unique: true, reverse: true, transport: Transport::Quic, ..tight },
        // One rank has more runs than it can read for nine ranks at once.
        Case { ranks: 9, input: Via::FilePerRank, ..tight },
    ] {
        let stats = check(&[&text], case);
        assert!(stats[case.ranks - 1].bytes_spilled() > 0, "{case:?}");
    }
}

#[test]
fn runs_that_are_merged_on_disk_give_their_room_back() {
    const LINES: u64 = 140_000;
    let folder = tempfile::tempdir().unwrap();
    let most = Arc::new(AtomicU64::new(0));
    let job = Local::new(1).run(async |mut world| {
        let (most, path) = (most.clone(), folder.path().canonicalize()?);
        let measure = move |_| {
            let open = fs::read_dir("/proc/self/fd").unwrap().flatten().map(|fd| fd.path());
            let spills = open.filter(|fd| fs::read_link(fd).is_ok_and(|to| to.starts_with(&path)));
            let room = spills.map(|fd| fs::metadata(fd).unwrap().blocks() * 512).sum();
            most.fetch_max(room, Ordering::Relaxed);
        };
        let sort = Sort::new().memory(Sort::MIN_MEMORY).threads(1).temp_dir(folder.path());
        let (input, output) = (Input::generated(LINES), Output::stream(io::sink()));
        Ok(sort.on_progress(measure).run(&mut world, vec![input], output).await?)
    });
    let (bytes, most) = (100 * LINES, most.load(Ordering::Relaxed));
    assert!(job.unwrap()[0].as_ref().unwrap()[0].bytes_spilled() > bytes * 5 / 4);
    assert!((bytes * 9 / 10..bytes * 11 / 10).contains(&most), "{most}");
}

#[test]
fn threads_change_nothing() {
    let text =
        [tangled(&mut Rng::with_seed(5), 50_000), numbered((0..50_000).map(|n| n * n % 20_011))];
    for (ranks, unique) in [(1, false), (2, false), (2, true)] {
        check(&[&text[0], &text[1]], Case { ranks, unique, reverse: unique, threads: 3, ..PLAIN });
    }
}

#[test]
fn generated_lines_do_not_depend_on_the_ranks() {
    let sorted = [1, 5].map(|ranks| {
        let captured = Captured::default();
        let job = Local::new(ranks).run(async |mut world| {
            let output = Output::stream(captured.clone());
            Ok(Sort::new()
                .unique(true)
                .run(&mut world, vec![Input::generated(3001)], output)
                .await?)
        });
        job.unwrap();
        captured.0.lock().unwrap().clone()
    });
    assert_eq!(sorted[0].len(), 300_100);
    assert!(sorted[0] == sorted[1] && sorted[0] == reference(&[&sorted[0]], PLAIN));
}

/// Returns the error that every rank gave, having checked that they can still talk.
fn failure(ends: impl Fn() -> (Vec<Input>, Output) + Send + Sync) -> (usize, String) {
    let errors = Local::new(3).run(async |mut world| {
        let (inputs, output) = ends();
        let error = Sort::new().run(&mut world, inputs, output).await.unwrap_err();
        world.barrier().await?;
        let Error::Io { rank, message, .. } = error else { panic!("{error}") };
        Ok((rank, message))
    });
    let mut errors = errors.unwrap();
    errors.dedup();
    assert_eq!(errors.len(), 1, "{errors:?}");
    errors.remove(0)
}

#[test]
fn a_file_missing_on_one_rank_fails_all_and_keeps_the_old_output() {
    let folder = tempfile::tempdir().unwrap();
    let [out, ..] = ["out", "in.0", "in.2"].map(|name| place(&folder, name, b"old\n"));
    let input = folder.path().join("in.{rank}");
    let (rank, message) = failure(|| (vec![Input::file(&input)], Output::file(&out)));
    assert_eq!(rank, 1);
    assert!(message.starts_with("cannot read") && message.contains("in.1: No such"), "{message}");
    assert_eq!(fs::read(out).unwrap(), b"old\n");
}

#[test]
fn a_read_that_fails_midway_keeps_the_old_output() {
    let folder = tempfile::tempdir().unwrap();
    let out = place(&folder, "out", b"old\n");
    let broken = || Cursor::new(numbered(0..200_000)).chain(fs::File::open(&folder).unwrap());
    let (_, message) = failure(|| (vec![Input::stream(broken())], Output::file(&out)));
    assert!(message.starts_with("cannot read the input: Is a directory"), "{message}");
    assert_eq!(fs::read(out).unwrap(), b"old\n");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_full_disk_fails_all_ranks() {
    let (_, message) = failure(|| (vec![Input::generated(1000)], Output::file("/dev/full")));
    assert!(message.starts_with("cannot write /dev/full: No space left"), "{message}");
}

#[test]
fn a_temporary_folder_that_fails_is_the_only_path_named() {
    let folder = tempfile::tempdir().unwrap();
    for temp_dir in [folder.path().join("missing"), "/proc".into()] {
        let errors = Local::new(1).run(async |mut world| {
            let sort = Sort::new().temp_dir(&temp_dir);
            Ok(sort.run(&mut world, Vec::new(), Output::stream(io::sink())).await.unwrap_err())
        });
        let error = errors.unwrap()[0].to_string();
        let cause = error.split_once(&format!("in {}: ", temp_dir.display())).unwrap().1;
        assert!(!cause.contains('/'), "{error}");
    }
}

#[test]
fn a_line_past_the_limit_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    // One line of zeros, which takes no room on the disk.
    file.as_file().set_len(1 << 30).unwrap();
    let errors = Local::new(2).run(async |mut world| {
        let (input, output) = (Input::file(file.path()), Output::stream(io::sink()));
        Ok(Sort::new().run(&mut world, vec![input], output).await.unwrap_err().to_string())
    });
    assert!(errors.unwrap()[0].ends_with("a line is longer than the limit of 256 MiB"));
}

#[test]
fn a_sort_can_run_on_any_thread() {
    fn assert_send(_: impl Send) {}
    let job = Local::new(1).run(async |mut world| {
        assert_send(Sort::new().run(&mut world, Vec::new(), Output::stream(io::sink())));
        Ok(())
    });
    job.unwrap();
}
