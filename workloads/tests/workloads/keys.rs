//! Encoded keys, against the machine's GNU sort.

use std::process::Command;

use fastrand::Rng;
use rankwire_workloads::sort::key::{Encoder, Fields, Key, Options, Position};

/// Reads short options, each with its argument attached.
pub fn options(args: &[impl AsRef<str>]) -> Result<Options, String> {
    let (mut options, mut letters) = (Options::default(), String::new());
    for arg in args {
        match arg.as_ref().split_at(2) {
            ("-k", key) => {
                options.keys.push(key.parse::<Key>().map_err(|error| error.to_string())?)
            }
            ("-t", byte) => {
                options.fields =
                    Fields::Separated(Fields::parse_separator(byte.as_bytes()).unwrap());
            }
            ("-s", _) => options.stable = true,
            ("-u", _) => options.unique = true,
            ("-z", _) => options.zero_terminated = true,
            _ => letters += &arg.as_ref()[1..],
        }
    }
    Ok(Options { modifiers: letters.parse().unwrap(), ..options })
}

fn sorted(options: &Options, text: &[u8]) -> Result<Vec<u8>, String> {
    let mut encoder = Encoder::new(options).map_err(|error| error.to_string())?;
    let mut encoded = Vec::new();
    assert_eq!(encoder.encode_lines(text, Position::default(), &mut encoded), text.len());
    assert!(!encoder.is_identity() || encoded == text);
    let mut records: Vec<_> = encoded.split(|&byte| byte == b'\n').collect();
    records.pop();
    records.sort_unstable();
    if encoder.is_descending() {
        records.reverse();
    }
    if options.unique {
        records.dedup_by_key(|record| encoder.keys_of(record));
    }
    let mut lines = Vec::new();
    records.iter().for_each(|record| encoder.decode(record, &mut lines));
    Ok(lines)
}

/// `None` if it refuses the options.
pub fn gnu(args: &[impl AsRef<str>], text: &[u8]) -> Option<Vec<u8>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut sort = Command::new("sort");
    sort.env("LC_ALL", "C").args(args.iter().map(AsRef::as_ref)).arg(file.path());
    let output = sort.output().expect("GNU sort is installed");
    output.status.success().then_some(output.stdout)
}

/// Says whether the options were valid.
#[track_caller]
fn assert_as_gnu(args: &[impl AsRef<str>], text: &[u8]) -> bool {
    let (ours, theirs) =
        (options(args).and_then(|options| sorted(&options, text)), gnu(args, text));
    let args: Vec<_> = args.iter().map(AsRef::as_ref).collect();
    assert_eq!(ours.is_ok(), theirs.is_some(), "{args:?}: {:?}", ours.err());
    let (Ok(ours), Some(theirs)) = (ours, theirs) else { return false };
    let terminator = if args.contains(&"-z") { 0 } else { b'\n' };
    let [mut ours, mut theirs] =
        [&ours, &theirs].map(|text| text.split(|&byte| byte == terminator));
    while let pair @ ((Some(_), _) | (_, Some(_))) = (ours.next(), theirs.next()) {
        let [ours, theirs] =
            [pair.0, pair.1].map(|line| line.map(|it| it.escape_ascii().to_string()));
        assert_eq!(ours, theirs, "{args:?}");
    }
    true
}

/// Cells are strung together from these. GNU sort's order of NaNs, of the byte 0x80 in a number and
/// of the units R and Q depends on its machine or its release, so they cannot arise.
const PARTS: &[u8] = b"0|0|00|1|1|2|9|10|007|5|-|-|+|.|.|.5|,|e|E-|e3|0x|p|inf|K|k|M|m|G|Y|jan|FEB|Dec|\
    a|b|A|B|z|_|~|~|.tar|.gz| | |\t|:|\0|\x01|\x02|\x03|\n|\x0b|\x0c|\r|\x7f|\xc3\xa9|\xf4|\xf5|\xff|\
    18446744073709551616";

fn lines(random: &mut Rng, count: usize, separator: &[u8], terminator: u8) -> Vec<u8> {
    let all: Vec<&[u8]> =
        PARTS.split(|&byte| byte == b'|').filter(|it| *it != [terminator]).collect();
    // Few parts make many ties.
    let parts: Vec<_> = (0..random.usize(3..40)).map(|_| all[random.usize(..all.len())]).collect();
    let mut text = Vec::new();
    for _ in 0..count {
        for cell in 0..random.usize(..5) {
            text.extend(if cell > 0 { separator } else { b"" });
            (0..random.usize(..4)).for_each(|_| text.extend(parts[random.usize(..parts.len())]));
        }
        text.push(terminator);
    }
    text
}

fn modifiers(random: &mut Rng) -> String {
    (0..random.usize(..3)).map(|_| char::from(*random.choice(b"bbdfghiMnnrrV").unwrap())).collect()
}

fn bound(random: &mut Rng, least_character: usize) -> String {
    let character = format!(".{}", random.usize(least_character..5));
    let character = if random.u8(..3) == 0 { &character } else { "" };
    let modifiers = if random.bool() { modifiers(random) } else { String::new() };
    format!("{}{character}{modifiers}", random.usize(1..5))
}

/// Options, which may exclude each other, and `count` lines for them.
pub fn random_case(random: &mut Rng, count: usize) -> (Vec<String>, Vec<u8>) {
    let mut args: Vec<_> = modifiers(random).chars().map(|letter| format!("-{letter}")).collect();
    args.extend(["-s", "-u", "-z"].into_iter().filter(|_| random.u8(..4) == 0).map(String::from));
    let separator = random.choice(["", "", ":", "\t", " ", "."]).unwrap();
    args.extend((!separator.is_empty()).then(|| format!("-t{separator}")));
    for _ in 0..random.usize(..4) {
        let end = if random.u8(..4) > 0 { format!(",{}", bound(random, 0)) } else { String::new() };
        args.push(format!("-k{}{end}", bound(random, 1)));
    }
    let terminator = if args.contains(&"-z".into()) { 0 } else { b'\n' };
    let separator = if separator.is_empty() { " " } else { separator };
    (args, lines(random, count, separator.as_bytes(), terminator))
}

#[test]
fn random_keys_give_the_order_of_gnu_sort() {
    let mut valid = 0;
    for seed in 0..400 {
        let (args, text) = random_case(&mut Rng::with_seed(seed), 120);
        valid += usize::from(assert_as_gnu(&args, &text));
    }
    assert!(valid > 250, "only {valid} sets of options were valid");
}

#[test]
fn each_order_agrees_on_which_awkward_cells_are_equal() {
    for seed in 0..12 {
        let text = lines(&mut Rng::with_seed(seed), 500, b"", b'\n');
        for order in ["-n", "-g", "-h", "-hf", "-M", "-V", "-Vf", "-d", "-i"] {
            assert!(assert_as_gnu(&["-s", order], &text));
        }
    }
}

#[test]
fn long_numbers_are_exact_or_rounded_as_gnu_sort_has_them() {
    let mut random = Rng::with_seed(2);
    let mut numbers: Vec<String> = "nan x inf -inf 1e4932 1.2e4932 1e99999999999999999999 -1e5000 0 \
        1e-4951 2e-4951 4e-4951 0x1p-16445 0x1p-16446 0x1.8p-16446 0x1p16384 0x.ffffffffffffffffp16384 \
        0x.ffffffffffffffff8p16384 18446744073709551617 18446744073709551618 0x10000000000000001 \
        0x10000000000000001.000000000000000000001 0.1 0x.1999999999999999ap0 1e27 1e28 10e27"
        .split(' ')
        .map(String::from)
        .collect();
    numbers.push(format!("18446744073709551617.{}1", "0".repeat(13_000)));
    numbers.push(format!("0.{}1e300", "0".repeat(300)));
    for _ in 0..150 {
        let stem: String =
            (0..random.choice([16, 17, 18, 19, 120]).unwrap()).map(|_| random.digit(10)).collect();
        let (point, sign) = (random.usize(..stem.len()), random.choice(["", "-"]).unwrap());
        let exponent = random.choice([0, 0, 9, -12, 300, -4945, 4920]).unwrap();
        for _ in 0..12 {
            let tail: String = (0..random.usize(..4)).map(|_| random.digit(10)).collect();
            numbers.push(format!("{sign}{}.{}{tail}e{exponent}", &stem[..point], &stem[point..]));
        }
    }
    random.shuffle(&mut numbers);
    let text = numbers.join("\n") + "\n";
    // Elsewhere GNU sort's `long double` has another precision.
    let orders: &[_] =
        if cfg!(target_arch = "x86_64") { &["-n", "-V", "-g"] } else { &["-n", "-V"] };
    for order in orders {
        assert!(assert_as_gnu(&["-s", order], text.as_bytes()));
    }
    let nans = sorted(&options(&["-g", "-u"]).unwrap(), b"-inf\n-nan\nNaN\nnan(7)\nx\n");
    assert_eq!(nans.unwrap(), b"x\nNaN\n-nan\n-inf\n");
}

#[test]
fn a_bad_key_is_refused_with_its_cause() {
    let cases = [
        ("-k0", "fields count from 1"),
        ("-k1,0", "fields count from 1"),
        ("-k1.0", "characters count from 1"),
        ("-k1.", "a character's number is missing"),
        ("-k,2", "a field's number is missing"),
        ("-k1x", "'x' is not one of the modifiers"),
        ("-k2:n", "write 2,2n for the field"),
        ("-k1,2,3", "',' is not one of the modifiers"),
        ("-k1n,1M", "the orders M and n cannot apply to one key"),
        ("-nd", "the orders n and d cannot apply to one key"),
    ];
    for (arg, cause) in cases {
        let error = options(&[arg]).and_then(|options| sorted(&options, b"a\n")).unwrap_err();
        assert!(error.contains(cause) && gnu(&[arg], b"a\n").is_none(), "{arg}: {error}");
    }
    for arg in [
        "-k+2",
        "-k2,2.0",
        "-k99999999999999999999999",
        "-k1.2,99999999999999999999.99999999999999999999",
    ] {
        assert!(options(&[arg]).and_then(|options| sorted(&options, b"a b\n")).is_ok(), "{arg}");
    }
    assert!(Fields::parse_separator(b"ab").is_err() && Fields::parse_separator(b"").is_err());
    assert_eq!([br"\0", br"\t"].map(|text| Fields::parse_separator(text).unwrap()), [0, b'\t']);
}

#[test]
fn cells_of_csv_are_ordered_by_what_they_hold() {
    let mut random = Rng::with_seed(4);
    let parts = ["a", "B", "1", "20", "-", ",", "\"", "\n", "\r\n", " ", "\x0b"];
    let (mut rows, mut plain) = (Vec::new(), String::new());
    for number in 0..300 {
        let mut cell = || (0..random.usize(..3)).map(|_| random.choice(parts).unwrap()).collect();
        let cells: [String; 3] = [cell(), cell(), cell()];
        plain += &format!("{}|{number}\0", cells.join("|"));
        let written = cells.map(|cell| {
            let needs_quotes = cell.starts_with('"') || cell.contains([',', '\n']);
            if needs_quotes || random.bool() {
                format!("\"{}\"", cell.replace('"', "\"\""))
            } else {
                cell
            }
        });
        rows.push(written.join(",") + random.choice(["\n", "\r\n"]).unwrap());
    }
    for keys in [["-k1,1", "-k3,3r"], ["-k2,2n", "-k1,1f"], ["-k3,3bV", "-k2,2"]] {
        let order = gnu(&["-zs", "-t|", keys[0], keys[1]], plain.as_bytes()).unwrap();
        let order = String::from_utf8(order).unwrap();
        let row = |line: &str| &*rows[line.rsplit('|').next().unwrap().parse::<usize>().unwrap()];
        let expected: String = order.split_terminator('\0').map(row).collect();
        let options =
            Options { fields: Fields::Csv(b','), stable: true, ..options(&keys).unwrap() };
        assert!(
            sorted(&options, rows.concat().as_bytes()).unwrap() == expected.as_bytes(),
            "{keys:?}"
        );
    }
}

#[test]
fn text_can_be_encoded_in_blocks_that_end_anywhere() {
    let text = b"\"a\"\"\n\",2\n5\" b,\"1\"\n\n\"\",\"\n\"\n";
    let options = Options { fields: Fields::Csv(b','), ..options(&["-k2,2n", "-s"]).unwrap() };
    let (mut encoder, mut whole) = (Encoder::new(&options).unwrap(), Vec::new());
    encoder.encode_lines(text, Position::default(), &mut whole);
    assert_eq!(whole.iter().filter(|&&byte| byte == b'\n').count(), 4);
    for cut in 0..text.len() {
        let mut records = Vec::new();
        let taken = encoder.encode_lines(&text[..cut], Position::default(), &mut records);
        encoder.encode_lines(
            &text[taken..],
            Position { part: 0, offset: taken as u64 },
            &mut records,
        );
        assert_eq!(records, whole, "cut at {cut}");
    }
}
