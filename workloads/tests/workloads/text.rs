use rankwire_workloads::table::Input;

use crate::matrix::{assert_read, assert_refused, reduce_all, serial};

pub fn join(cells: &[impl ToString], width: usize, separator: &str, line_end: &str) -> String {
    let line = |row: &[_]| row.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator);
    cells.chunks(width).map(line).collect::<Vec<_>>().join(line_end)
}

const CLEAN: &str = "2.5 4000 / -7 2.5 -3";

#[test]
fn text_as_people_save_it_reads_as_the_clean_file() {
    let texts = [
        "1,2.5,-3\n-7,4000,6\n",
        "1,2.5,-3\n-7,4000,6",
        "\u{feff}a,b,c\r\n1,2.5,-3\r\n-7,4000,6\r\n",
        "\u{feff}1;2.5;-3\r-7;4000;6\r",
        "x, m\ty, m\tz, m\n1\t2.5\t-3\n-7\t4000\t6\n",
        "   1   2.5  -3  \n\t-7 \t4000   6\n",
        "first \"second one\" third\n1 2.5 -3\n-7 4000 6\n",
        "\"a;\n1\",\"b\",\"c\"\n\"1\",\"2.5\", \"-3\"\n\" -7\",\"4000\",\"6\"\n",
        "a,b,c,\n1,2.5,-3,\n-7,4000,6,",
        "\n,,\n1, 2.5 ,\t-3\n\n  \n-7,4000,6\n,,\n\n",
        "# made by\n# savetxt\n+1 25e-1 \u{2212}3\n-007 4000 6\n",
        "sep=;\n2nd;Größe;c\n1;2.5;-3\n-7;4000;6\n",
    ];
    let mut files: Vec<Vec<u8>> = texts.map(Vec::from).into();
    files.push(b"Gr\xf6\xdfe,b,c\n1,2.5,-3\n-7,4000,6\n".into());
    files.push(texts[2].encode_utf16().flat_map(u16::to_le_bytes).collect());
    files.push(texts[3].encode_utf16().flat_map(u16::to_be_bytes).collect());
    for (outcome, file) in reduce_all(&[1, 2, 5], &files, |input| input).iter().zip(&files) {
        assert_eq!(outcome.as_deref(), Ok(CLEAN), "{}", file.escape_ascii());
    }
}

#[test]
fn titles_above_the_table_are_skipped() {
    let texts = [
        "Sales\na,b,c\n1,2.5,-3\n-7,4000,6\n",
        "Sales; 2024\n\na,b,c\n1,2.5,-3\n-7,4000,6\n",
        "Sales, by region;;\r\n;;\r\na;b;c\r\n1;2,5;-3\r\n-7;4000;6\r\n",
        "Sales in 2024\na b c\n1 2.5 -3\n-7 4000 6\n",
        "Monthly sales report\na b c\n1 2.5 -3\n-7 4000 6\n",
        "Made,2024-01-05\nRows,2\na,b,c\n1,2.5,-3\n-7,4000,6\n",
        "Sales\n1,2.5,-3\n-7,4000,6\n",
    ];
    assert_read(&texts.map(|text| (text, CLEAN)), |input| input);
    assert_read(&texts.map(|text| (text, CLEAN))[..6], |input| input.header(true));
    assert_read(&[("Sales in 2024\nvalue\n1\n2\n", "1 2 / 1")], |input| input);
}

#[test]
fn remarks_and_mixed_spacing_read_as_in_numpy() {
    let texts = [
        "#remark\n1,2.5,-3\n-7,4000,6\n",
        "1,2.5,-3\n#9,9,9\n  # it's \"odd\n-7,4000,6\n#the end?",
        "1,2.5,-3#a, b\r\n-7,4000,\"6\" # 9\r\n",
        "########\n1 2.5 -3 #a b\n-7 4000 6\t# 9\n",
        "a\tb\tc\n1\t2.5\t-3\t# x\n-7\t4000\t6\n",
        "1\t2.5\t-3\n-7 4000 6\n",
        "1 2.5\t-3\n-7\t4000 6\n",
    ];
    assert_read(&texts.map(|text| (text, CLEAN)), |input| input);
    assert_read(&[("1e-400,-1e-400\n", "0.0 / 0.0 -0.0")], |input| input);
    let late = "7\t8\n".repeat(2000) + "3 4\n";
    assert!(reduce_all(&[2], &[late], |input| input)[0].as_ref().unwrap().ends_with("4 / 3 4"));
    let long = format!("1,2 #{0}\n#{0}\n3,4\n", "9,".repeat(200_000));
    assert_read(&[(&long, "2 4 / 1 2")], |input| input);
}

#[test]
fn what_programs_write_for_a_bad_number_is_no_remark() {
    let cases = [
        ("1,2\n#N/A,3\n", "line 2, column 1: `#N/A` marks a missing value"),
        ("#DIV/0!\n1\n", "line 1, column 1: `#DIV/0!` marks a missing value"),
        ("1;2\n#WERT!;3\n", "line 2, column 1: `#WERT!` marks a missing value"),
        ("1,2\n####,3\n", "line 2, column 1: `####` is not a number"),
        ("1,2\n3,1.#INF\n", "line 2, column 2: `1.#INF` is not a number"),
    ];
    assert_refused(&cases, |input| input);
}

#[test]
fn options_settle_what_is_ambiguous() {
    let commas =
        ["a;b;c\n1;2,5;-3\n-7;4000;6", "1 2,5 -3\n-7 4000 6", "1;\"2,5\";-3\n-7;4000;6,0e0"];
    let outcomes = reduce_all(&[2], &commas, |input| input.decimal_comma(true));
    assert_eq!(outcomes, vec![Ok(CLEAN.into()); 3]);
    let grouped = reduce_all(&[2], &["1,5;1.234"], |input| input.decimal_comma(true));
    assert!(grouped[0].as_ref().unwrap_err().starts_with("line 1, column 2: `1.234` has a point"));
    let years =
        reduce_all(&[2], &["2019,2020,2021\n1,2.5,-3\n-7,4000,6"], |input| input.header(true));
    assert_eq!(years, [Ok(CLEAN.into())]);
}

#[test]
fn integers_stay_exact_among_floats() {
    let text = "9007199254740993,9007199254740992.0\n18446744073709551615,-9223372036854775807\n";
    let expected = "9007199254740993 18446744073709551615 / 9007199254740993 -9223372036854775807";
    assert_eq!(reduce_all(&[1, 2], &[text], |input| input), [Ok(expected.into())]);
}

#[test]
fn what_is_broken_is_refused_with_line_column_and_cause() {
    let cases = [
        ("1,2,3\r\n\r\n4,5,6\r\n7,8", "line 4, column 3: the row is ragged"),
        ("1,2\n3,4,5\n6,x\n", "line 2, column 3: the row is ragged"),
        ("1,2,3\n4,,6\n", "line 2, column 2: the cell is empty"),
        ("1,2,3\n,,\n4,5,6", "line 2, column 1: the row's cells are all empty"),
        ("1\t2\r\n\r\n\t\r\n\t\r\n\r\n\r\n3\t4\r\n", "line 3, column 1: the row's cells are all"),
        ("1;2\n;\n\n\n\n\n\n\n\n\nx;4\n", "line 2, column 1: the row's cells are all empty"),
        ("a,b,c\n1,2,\n", "line 2, column 3: the cell is empty"),
        (",2,3\n4,5,6\n", "line 1, column 1: the cell is empty"),
        ("1\n\"\"\n3\n", "line 2, column 1: the cell is empty"),
        ("1,2\n\"3,000\",4\n", "line 2, column 1: `3,000` has a comma"),
        ("1;2\n1 000;4\n", "line 2, column 1: `1 000` is not a number; if spaces group"),
        ("a,b\n1,5,2,5\n", "line 2, column 3: the row has 4 cells but line 1 names 2 columns"),
        ("a,b\nm,kg\n1,2\n", "line 2, column 1: `m` is not a number, and line 1 already names"),
        ("1\t2\n1 000\t3\n", "line 2, column 1: `1 000` is not a number"),
        ("1\t\t3\n4\t\t6\n", "line 1, column 2: the cell is empty"),
        ("Sales 2024\n1 2\n", "line 1, column 1: `Sales` is not a number"),
        (",a,b\n0,1,2\n", "line 1, column 1: the column has no name"),
        (
            ",0,1\n0,-5,-6\n",
            "line 1, column 1: the cell is empty; pass --header if the row names the columns",
        ),
        (
            "id,2020\n1,5\n",
            "line 1, column 1: `id` is not a number; pass --header if the row names",
        ),
        ("2024-01-01,3\n", "line 1, column 1: `2024-01-01` is not a number; to read only"),
        ("n/a\n2\n", "line 1, column 1: `n/a` marks a missing value"),
        ("missing,missing\n1,2\n", "line 1, column 1: `missing` marks a missing value"),
        ("1O\n2\n", "line 1, column 1: `1O` is not a number"),
        ("1,2\n\"3\"4,5\n", "line 2, column 1: `\"3\"4` is not a number"),
        ("1,2\na,b\n3,4\n", "line 2, column 1: `a` is not a number"),
        ("1,\u{1b}[0m\n", "line 1, column 2: `\u{fffd}[0m` is not a number"),
        ("1,1e999\n", "line 1, column 2: `1e999` is beyond the range"),
        ("18446744073709551616\n", "line 1, column 1: `18446744073709551616` is an integer that"),
        ("a,b\n", "it holds no numbers"),
        ("", "it holds no numbers"),
        ("PK\u{3}\u{4}\0", "it is packed as zip"),
    ];
    let outcomes = reduce_all(&[1, 2, 5], &cases.map(|case| case.0), |input| input);
    for (outcome, (text, cause)) in outcomes.iter().zip(cases) {
        assert!(
            outcome.as_ref().is_err_and(|error| error.starts_with(cause)),
            "{text:?}: {outcome:?}"
        );
    }
}

#[test]
fn any_text_has_one_outcome_however_it_is_shared() {
    let mut random = fastrand::Rng::with_seed(9);
    let plain = ["0", "1", "2", "-7", "30", "2.5"];
    let odd = [
        "", " ", "1,5", "1,250", "\"1,5\"", "\"\"", "\"a\nb\"", "\"", "x", "NA", "#", "#x", "\t",
        "é",
    ];
    let mut text = || {
        let (separator, width) =
            (random.choice([",", ";", "\t", " "]).unwrap(), random.usize(1..4));
        let mut cell = |_| match random.u8(..6) {
            0 => random.choice(odd).unwrap(),
            _ => random.choice(plain).unwrap(),
        };
        let cells: Vec<_> = (0..4 * width).map(&mut cell).collect();
        join(&cells, width, separator, random.choice(["\n", "\r\n", "\r"]).unwrap())
    };
    let texts: Vec<_> = (0..150).map(|_| text()).collect();
    let options: [fn(Input) -> Input; 3] =
        [|it| it, |it| it.labels("1").skip_missing(true), |it| it.header(true).columns(["1"])];
    for options in options {
        let read = reduce_all(&[1, 3], &texts, options).iter().flatten().count();
        assert!((20..140).contains(&read), "{read} of the texts were read");
    }
}

#[test]
fn a_nul_far_into_the_file_is_no_decimal_mark() {
    let text = "10,20\n".repeat(30_000) + "1\u{0}5,2\n3,4\n5,6\n";
    assert_refused(&[(&text, "line 30001, column 1: `1\u{fffd}5` is not a number")], |input| input);
}

#[test]
fn rows_longer_than_a_share_are_cut_and_joined() {
    let mut random = fastrand::Rng::with_seed(5);
    let cells: Vec<i64> = (0..30_000).map(|_| random.i64(..)).collect();
    let forms = [(30_000, ","), (15_000, "   "), (10_000, " ; ")];
    let mut files = forms.map(|(width, separator)| join(&cells, width, separator, "\r\n")).to_vec();
    let mut expected = forms.map(|(width, _)| Ok(serial(&cells, width))).to_vec();
    files.push(files[0].clone() + ",x");
    expected.push(Err("line 1, column 30001: `x` is not a number".into()));
    assert!(reduce_all(&[1, 4], &files, |input| input) == expected);
}

#[test]
fn the_first_fault_is_found_among_many_pieces() {
    let mut lines = vec!["123456789012,12"; 40_000];
    (lines[35_000], lines[39_000]) = ("1", "x,y");
    let outcomes = reduce_all(&[1, 3], &[lines.join("\r\n")], |input| input);
    assert!(
        outcomes[0].as_ref().unwrap_err().starts_with("line 35001, column 2: the row is ragged")
    );
}
