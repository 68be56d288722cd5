//! The sort by keys across ranks, with headers and CSV, and its check.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use fastrand::Rng;
use rankwire::Local;
use rankwire_workloads::sort::key::{Fields, Options};
use rankwire_workloads::sort::{Input, Output, Sort};

use crate::keys::{gnu, options, random_case};

#[derive(Clone, Debug)]
struct Job {
    order: Options,
    header: bool,
    ranks: usize,
    threads: usize,
    memory: u64,
    /// Bit i makes input i a stream.
    streams: u8,
}

impl Job {
    fn new(order: Options, random: &mut Rng) -> Self {
        let ranks = random.choice([1, 2, 3, 4, 7]).unwrap();
        let threads = random.choice([1, 1, 3]).unwrap();
        Self { order, header: false, ranks, threads, memory: 64 << 20, streams: random.u8(..) }
    }

    fn settings(&self, folder: &Path) -> Sort {
        let sort = Sort::new().order(self.order.clone()).header(self.header);
        sort.threads(self.threads).memory(self.memory).temp_dir(folder)
    }

    fn input(&self, folder: &Path, number: usize, text: &[u8]) -> Input {
        match self.streams >> number & 1 {
            0 => Input::file(folder.join(number.to_string())),
            _ => Input::named_stream(number.to_string(), Cursor::new(text.to_vec())),
        }
    }

    /// The sorted text, and how many bytes were spilled.
    fn run(&self, texts: &[&[u8]]) -> Result<(Vec<u8>, u64), String> {
        let folder = folder_with(texts);
        let (folder, out) = (folder.path(), folder.path().join("out"));
        let job = Local::new(self.ranks).run(async |mut world| {
            let inputs = texts.iter().enumerate().map(|(at, text)| self.input(folder, at, text));
            let sorted =
                self.settings(folder).run(&mut world, inputs.collect(), Output::file(&out));
            Ok(sorted.await.map_err(|error| error.to_string()))
        });
        let stats = job.unwrap().remove(0)?.unwrap();
        Ok((fs::read(out).unwrap(), stats.iter().map(|rank| rank.bytes_spilled()).sum()))
    }

    fn sorted(&self, texts: &[&str]) -> Result<String, String> {
        let texts: Vec<_> = texts.iter().map(|text| text.as_bytes()).collect();
        self.run(&texts).map(|(text, _)| String::from_utf8(text).unwrap())
    }

    /// The number and the text of the first line that is out of order.
    fn check(&self, text: &[u8]) -> Option<(u64, Vec<u8>)> {
        let folder = folder_with(&[text]);
        let job = Local::new(self.ranks).run(async |mut world| {
            let input = self.input(folder.path(), 0, text);
            Ok(self.settings(folder.path()).check(&mut world, input).await?)
        });
        job.unwrap().remove(0).map(|disorder| (disorder.number, disorder.line))
    }
}

fn folder_with(texts: &[&[u8]]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (number, text) in texts.iter().enumerate() {
        fs::write(folder.path().join(number.to_string()), text).unwrap();
    }
    folder
}

fn terminator(order: &Options) -> u8 {
    if order.zero_terminated { 0 } else { b'\n' }
}

fn csv(keys: &[&str]) -> Options {
    Options { fields: Fields::Csv(b','), ..options(keys).unwrap() }
}

#[test]
fn random_keys_give_the_bytes_of_gnu_sort_on_any_ranks() {
    let (mut valid, mut spilled) = (0, 0);
    for seed in 0..50 {
        let random = &mut Rng::with_seed(seed);
        let is_large = seed % 10 == 0;
        let (args, text) = random_case(random, if is_large { 70_000 } else { 400 });
        let Some(expected) = gnu(&args, &text) else { continue };
        let mut job = Job::new(options(&args).unwrap(), random);
        if is_large {
            (job.memory, job.ranks) = (Sort::MIN_MEMORY, 2);
        } else if seed % 23 == 1 {
            (job.ranks, job.threads) = (17, 1);
        }
        let lines: Vec<_> = text.split_inclusive(|&byte| byte == terminator(&job.order)).collect();
        let inputs: Vec<_> = lines.chunks(lines.len() / 3 + 1).map(<[_]>::concat).collect();
        let (sorted, bytes) = job.run(&[&inputs[0], &inputs[1], &inputs[2]]).unwrap();
        assert!(sorted == expected, "seed {seed}: {args:?} {job:?}");
        (valid, spilled) = (valid + 1, spilled + usize::from(bytes > 0));
    }
    assert!(valid > 30 && spilled > 1, "{valid} were valid, and {spilled} spilled");
}

#[test]
fn a_check_finds_the_line_that_gnu_sort_finds() {
    let mut found = 0;
    for seed in 0..40 {
        let random = &mut Rng::with_seed(seed);
        let (mut args, text) = random_case(random, 12);
        let Some(text) = gnu(&args, &text) else { continue };
        let job = Job::new(options(&args).unwrap(), random);
        assert_eq!(job.check(&text), None, "seed {seed}");

        let mut lines: Vec<_> = text.split_inclusive(|&it| it == terminator(&job.order)).collect();
        lines.insert(random.usize(..=lines.len()), lines[random.usize(..lines.len())]);
        args.push("-C".into());
        let first =
            (2..=lines.len()).find(|&end| gnu(&args, &lines[end - 2..end].concat()).is_none());
        let line = |number: usize| lines[number - 1].split_last().unwrap().1.to_vec();
        let expected = first.map(|number| (number as u64, line(number)));
        assert_eq!(job.check(&lines.concat()), expected, "seed {seed}: {args:?}");
        found += usize::from(first.is_some());
    }
    assert!(found > 15, "{found}");
}

#[test]
fn rows_of_csv_stay_whole_wherever_a_cut_falls() {
    for seed in 0..24 {
        let random = &mut Rng::with_seed(seed);
        let parts = ["a", ",", "\"\"", "\n", "\r\n", "\n7,x\n", "\x0b", ",\"\""];
        let row = |random: &mut Rng| {
            let len = if random.u8(..20) == 0 { 3000 } else { random.usize(..6) };
            let quoted: String = (0..len).map(|_| random.choice(parts).unwrap()).collect();
            let (bare, key) = (random.choice(["", "5\" nail", "x"]).unwrap(), random.i8(-9..9));
            (key, format!("\"{quoted}\",{bare},{key}\r\n"))
        };
        let mut rows: Vec<_> = (0..1 << random.u32(..8)).map(|_| row(random)).collect();
        let text = |rows: &[(i8, String)]| {
            let rows: String = rows.iter().map(|row| &*row.1).collect();
            format!("\u{feff}\"long\nname\",size,Price\r\n{rows}")
        };
        let (first, second) = rows.split_at(rows.len() / 3);
        let (first, second) = (text(first), text(second));
        let order = Options { stable: true, ..csv(&["-kprice:n"]) };
        let job = Job { memory: Sort::MIN_MEMORY, ..Job::new(order, random) };
        let sorted = job.sorted(&["", &first, second.strip_suffix("\r\n").unwrap()]).unwrap();
        rows.sort_by_key(|row| row.0);
        assert!(sorted == text(&rows), "seed {seed}");
        assert_eq!(job.check(sorted.as_bytes()), None);
    }
}

#[test]
fn a_header_stays_on_top_once_and_must_be_that_of_every_input() {
    for seed in 0..4 {
        let job = Job { header: true, ..Job::new(Options::default(), &mut Rng::with_seed(seed)) };
        assert_eq!(job.sorted(&["", "z\nb\n", "z", "z\nz\na"]).unwrap(), "z\na\nb\nz\n");
        assert_eq!([job.sorted(&[""]).unwrap(), job.sorted(&["z"]).unwrap()], ["", "z\n"]);
        let error = job.sorted(&["z\nb\n", "y\na\n"]).unwrap_err();
        assert!(error.contains("1: it begins with `y`, but the header is `z`"), "{error}");
        assert_eq!(job.check(b"z\na\nc\nb\n"), Some((4, b"b".into())));
    }
}

#[test]
fn a_table_that_would_be_misread_is_refused_with_what_to_type() {
    for (key, text, cause) in [
        ("-kcost", "a,b\n", "no column `cost`; columns 1 to 2 are `a`, `b`"),
        ("-kb", "a;b\n1;2\n", "give -t ';'"),
        ("-k2,2", "a\tb\n", r"has no column 2. For another separator, give -t '\t'"),
        ("-ka", "a,a\n", "columns 1 and 2 are both called `a`"),
        ("-ka", "a\n1\n\"2\n3\n", "a quote is never closed in the row `\"2"),
        ("-ka:n", "a\n1\n\"1,5\"\n", "`1,5` in column 1 is not a number"),
        ("-ka:g", "a\n1e3\n$4\n", "`$4` in column 1 is not a number"),
        ("-ka:n", "a\n\"1,200\"\n", "No order reads decimal commas or marks between thousands"),
        ("-ka:n", "a\n1e3\n", "sort by g"),
        ("-ka:n", "a\n2024-01-05\n", "sort as text"),
        ("-ka:n", "a\n900\n1.5K\n", "For sizes, sort by h"),
        ("-ka:h", "a\n900MB\n1.5 GB\n", "`1.5 GB` in column 1 is not a number"),
        ("-ka", "a,b\n1,\"12 inch\n2,x\n3,\"yz\"\n", "never closed in the row `1,\"12 inch`"),
        ("-r", "a,b\n1,\"12 inch\n2,x\n3,\"yz\"\n", "never closed in the row `1,\"12 inch`"),
        ("-kc", "a, b, c\n1, \"x, y\", 2\n", "a quote follows a blank in the row `1, \"x"),
        ("-ka:n", "a\n3.5-\n", "Write the minus before the digits"),
        ("-ka,b", "a,b\n", "Give each column a -k of its own"),
        ("-ka:desc", "a,b\n", "r to reverse"),
        ("-k2024n", "a,2024\n", "Write -k name:2024"),
        ("-k1,1", "sep=;\na;b\n", "Excel's sep=;"),
        ("-k1,1", "b\ra\r", "its lines end with CR"),
    ] {
        let error = Job::new(csv(&[key]), &mut Rng::with_seed(1)).sorted(&[text]).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    let job = Job::new(csv(&["-kname:2024:nr", "-ka:x"]), &mut Rng::with_seed(1));
    assert_eq!(job.sorted(&["a:x,2024\nc,9\nb,10\na,9\n"]).unwrap(), "a:x,2024\nb,10\na,9\nc,9\n");
}

#[test]
fn semicolons_and_tabs_are_found_unless_the_first_row_leaves_a_doubt() {
    let sorted = |args: &[&str], text: &str| {
        let order = Options { finds_separator: true, ..csv(args) };
        Job::new(order, &mut Rng::with_seed(1)).sorted(&[text]).unwrap_or_else(|error| error)
    };
    for separator in [";", "\t"] {
        let with = |text: &str| text.replace(';', separator);
        let table = with("n;text\n10;\"z\na\"\n9;y, x\n");
        assert_eq!(sorted(&["-kn:n"], &table), with("n;text\n9;y, x\n10;\"z\na\"\n"));
        assert_eq!(sorted(&["-k2,2"], &table), with("n;text\n9;y, x\n10;\"z\na\"\n"));
        assert_eq!(sorted(&[], &table), with("10;\"z\na\"\n9;y, x\nn;text\n"));
    }
    assert!(sorted(&["-u", "-k1,1"], "a;c\na;b\n").contains("-t ';' for several, or -t , for one"));
    assert_eq!(sorted(&["-u", "-ka;c"], "a;c\na;e\na;b\n"), "a;c\na;b\na;e\n");
    assert!(sorted(&["-kb"], "a;b\tc\n").contains("give -t"));
}

#[test]
fn rows_that_only_look_faulty_are_sorted() {
    let sorted = |key, text| Job::new(csv(&[key]), &mut Rng::with_seed(1)).sorted(&[text]).unwrap();
    assert_eq!(sorted("-ka:n", "a\n12 kg\n5%\nNA\nK\n"), "a\nK\nNA\n5%\n12 kg\n");
    assert_eq!(sorted("-ka:h", "a\n1.5GB\n900M\n"), "a\n900M\n1.5GB\n");
    assert_eq!(sorted("-kb", "a,b\n\"x\ny\" ,2\n\"z\"!,1\n"), "a,b\n\"z\"!,1\n\"x\ny\" ,2\n");
    assert_eq!(sorted("-ka", "a\r\nc\r\nb\r"), "a\r\nb\r\nc\r\n");
}

#[test]
fn a_key_never_takes_another_column_than_the_one_of_its_name() {
    let sorted = |args: &[&str], text| {
        let job = Job::new(options(args).unwrap(), &mut Rng::with_seed(1));
        Job { header: true, ..job }.sorted(&[text]).unwrap_or_else(|error| error)
    };
    let changes = "coin,7d,1h\na,1,2\nb,2,1\n";
    assert!(sorted(&["-t,", "-k1h"], changes).contains("Write -k name:1h"));
    assert!(sorted(&["-t,", "-k7d"], changes).contains("Write -k name:7d"));
    assert_eq!(sorted(&["-t,", "-kname:1h:n"], changes), "coin,7d,1h\nb,2,1\na,1,2\n");
    assert_eq!(sorted(&["-t,", "-k1,1h"], changes), changes);
    assert_eq!(sorted(&["-t,", "-k2n"], "1,2\na,9\nb,8\n"), "1,2\nb,8\na,9\n");
    assert!(sorted(&["-kcoin"], changes).ends_with("give --csv"));

    assert!(sorted(&["-kn:n"], "city\tn\nNew York\t30\n").contains(r"Give -t '\t'"));
    let aligned = "id  user\n1   bob\n200 amy\n30  cid\n";
    assert_eq!(sorted(&["-kuser"], aligned), "id  user\n200 amy\n1   bob\n30  cid\n");
    assert_eq!(sorted(&["-r", "-kuser"], aligned), "id  user\n30  cid\n1   bob\n200 amy\n");
}
