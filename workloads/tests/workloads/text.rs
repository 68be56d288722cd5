use crate::matrix::{reduce_all, serial};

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
        ("1;2\n3;4,5\n", "line 2, column 2: `4,5` has a comma"),
        ("1,2\n\"3,000\",4\n", "line 2, column 1: `3,000` has a comma"),
        ("1;2\n1 000;4\n", "line 2, column 1: `1 000` is not a number; if it has thousands"),
        ("value\n1,5\n2,5\n", "line 2, column 2: the row has 2 numbers but line 1 names 1 column"),
        ("Sales\n\na,b\n1,2\n", "line 1, column 1: `Sales` is followed by more text on line 3"),
        ("Sales 2024\n1 2\n", "line 1, column 1: `Sales` is not a number"),
        (",a,b\n0,1,2\n", "line 1, column 1: the column has no name"),
        (
            ",0,1\n0,-5,-6\n",
            "line 1, column 1: the cell is empty; fill it in or, if this row is a header",
        ),
        ("id,2020\n1,5\n", "line 1, column 1: `id` is not a number; if the row names the columns"),
        ("2024-01-01,3\n", "line 1, column 1: `2024-01-01` is not a number; if the row names"),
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
