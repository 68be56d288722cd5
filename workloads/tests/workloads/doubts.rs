//! Text that can be read in two ways is read in the way that it shows, or refused with both flags.

use rankwire_workloads::table::Input;

use crate::matrix::{assert_read, assert_refused};

fn plain(input: Input) -> Input {
    input
}

#[test]
fn a_first_row_of_column_numbers_or_years_needs_a_flag() {
    let texts = [
        "0,1,2\n-1,-2,-3\n",
        "0,1,2\n1,2,3\n4,5,6\n",
        "0,1,2\n3,9,4\n",
        "\"0\";\"1\";\"2\"\r\n7;7;7\r\n",
        "0\t1\t2\n7\t7\t7\n",
        "0,1\n0.5,0.25\n",
        "2019,2020\n7,7\n",
        "2021,2020,2019\n7,7,7\n",
        "1990,2000,2010\n7,7,7\n",
        "# remark\n0,1,2\n7,7,7\n",
        "Sales\n2019,2020\n7,7\n",
        "land,2019,2020\nPeru,7,7\n",
    ];
    let both = "pass --header if it names the columns, or --no-header if it is data";
    assert_refused(&texts.map(|text| (text, both)), plain);
    assert_refused(&[(texts[11], both)], |input| input.labels("1"));
    assert_read(&[(texts[0], "-1 / -1 -2 -3"), (texts[10], "7 / 7 7")], |input| input.header(true));
    let as_data = [(texts[0], "2 -1 / -1 -2 -3"), (texts[10], "2020 7 / 7 7")];
    assert_read(&as_data, |input| input.no_header(true));
}

#[test]
fn a_header_of_column_numbers_is_seen_however_wide() {
    let numbers = (0..40_000).map(|column| column.to_string()).collect::<Vec<_>>().join(",");
    let text = format!("{numbers}\n{}\n", vec!["7"; 40_000].join(","));
    assert_refused(&[(&text, "line 1, column 1: `0,1,2,3,")], plain);
}

#[test]
fn ordinary_data_that_counts_needs_no_flag() {
    let cases = [
        ("0,1,2\n3,4,5\n", "2 5 / 0 1 2"),
        ("2019,2020\n2021,2022\n", "2020 2022 / 2019 2020"),
        ("0,1\n0,2\n1,2\n", "1 2 2 / 0 1"),
        ("0 1 2\n7 7 7\n", "2 7 / 0 1 2"),
        ("2019 2020\n7 7\n", "2020 7 / 7 7"),
        ("0,1,2\n", "2 / 0 1 2"),
        ("1,2,3\n7,7,7\n", "3 7 / 1 2 3"),
        ("0.0,1.0,2.0\n7,7,7\n", "2.0 7 / 0.0 1.0 2.0"),
    ];
    assert_read(&cases, plain);
}

#[test]
fn an_index_column_is_read_only_if_it_is_listed() {
    let texts = [
        ",a,b\n0,-5,-6\n1,-7,-2\n",
        ",0,1\n0,-5,-6\n1,-7,-2\n",
        "Unnamed: 0,a,b\n0,-5,-6\n1,-7,-2\n",
        "\"\",\"a\",\"b\"\n\"0\",-5,-6\n\"1\",-7,-2\n",
        "\"a\" \"b\"\n\"0\" -5 -6\n\"1\" -7 -2\n",
    ];
    let both = "pass --columns 2- to leave it out, or --columns 1- to read it as data";
    assert_refused(&texts.map(|text| (text, both)), |input| input.header(true));
    assert_refused(&[(texts[0], both), (texts[1], "pass --header")], |it| it.skip_missing(true));
    assert_refused(&[(texts[1], "pass --header")], |input| input.columns(["2-"]));
    let without = texts.map(|text| (text, "-5 -2 / -7 -6"));
    assert_read(&without, |input| input.header(true).columns(["2-"]));
    let with = texts.map(|text| (text, "0 1 / 0 -7 -6"));
    assert_read(&with, |input| input.header(true).columns(["1-"]));
}

#[test]
fn one_column_that_shows_decimal_commas_needs_a_flag() {
    let cases = [
        ("7,05\n9,5\n", "7.05 9.5 / 7.05", "7 9 / 7 5"),
        ("3,5\r\n-0,5\r\n", "3.5 -0.5 / -0.5", "5 5 / 0 5"),
        ("7,05\n9,50\n", "7.05 9.5 / 7.05", "7 50 / 7 5"),
        ("1,25E-01\n", "0.125 / 0.125", "2.5 / 1 2.5"),
        ("value\n1,5\n2,5\n", "1.5 2.5 / 1.5", "5 5 / 1 5"),
        ("1.234,56\n987,10\n", "1234.56 987.1 / 987.1", "56 987 / 1.234 10"),
        ("1.234,05\n2.345,5\n", "1234.05 2345.5 / 1234.05", "5 5 / 1.234 5"),
    ];
    let both = "pass --decimal-comma if commas mark decimals, or --decimal-point if they separate";
    assert_refused(&cases.map(|case| (case.0, both)), plain);
    assert_refused(&[(cases[1].0, "line 2, column 1: `-0,5` may be one number or two")], plain);
    assert_refused(&[("7\n9,5\n8\n", "pass --decimal-comma")], plain);
    assert_read(&cases.map(|case| (case.0, case.1)), |input| input.decimal_comma(true));
    assert_read(&cases.map(|case| (case.0, case.2)), |input| input.decimal_point(true));
}

#[test]
fn one_column_that_shows_commas_between_thousands_is_refused() {
    let texts = ["1,034.5\n2,345.75\n", "price\n1,234.5\n2,345.75\n"];
    assert_refused(&texts.map(|text| (text, "remove the commas if they group thousands")), plain);
    assert_read(&[(texts[0], "34.5 345.75 / 1 34.5")], |input| input.decimal_point(true));
    assert_read(
        &[("1,234.5\n2,0.5\n", "234.5 2 / 1 0.5"), ("1.234,5\n2.345,7\n", "5 7 / 1.234 5")],
        plain,
    );
}

#[test]
fn padded_dates_and_codes_stay_two_columns() {
    let cases = [
        ("2024,01\n2024,12\n", "2024 2024 / 2024 1"),
        ("07,05\n12,30\n", "7 30 / 7 5"),
        ("a,b\n7,05\n9,5\n", "7 9 / 7 5"),
        ("7,05\n9,-5\n", "7 9 / 7 -5"),
    ];
    assert_read(&cases, plain);
}

#[test]
fn decimal_commas_need_no_flag_where_a_cell_shows_them() {
    let cases = [
        ("1,1;2,2", "2.2 / 1.1 2.2"),
        ("\"1,5\",\"2,25\"\n3,4\n", "2.25 4 / 1.5 2.25"),
        ("a,b\n3,\"2,25\"\n", "3 / 3 2.25"),
        ("\"1,5\"\n\"2,25\"\n", "1.5 2.25 / 1.5"),
        ("1,5\t2\n", "2 / 1.5 2"),
        ("1,5 2,25\n", "2.25 / 1.5 2.25"),
        ("1,250;2,500\n3,125;4,750\n0,125;9\n", "2.5 4.75 9 / 0.125 2.5"),
        ("1.200,5;2.500\n", "2500 / 1200.5 2500"),
        ("1\u{a0}200,5;2\u{202f}500\n", "2500 / 1200.5 2500"),
    ];
    assert_read(&cases, plain);
    assert_read(&cases, |input| input.decimal_comma(true));
    assert_read(&[("\"1,200.5\",\"2,500\"\n", "2500 / 1200.5 2500")], plain);
}

#[test]
fn commas_that_could_all_group_thousands_need_a_flag() {
    let texts = ["1,250;3\n4;2,500\n", "\"1,250\",3\n4,\"2,500\"\n"];
    let both = "line 1, column 1: `1,250` has a comma: pass --decimal-comma if it marks decimals, or \
                --decimal-point if it groups thousands";
    assert_refused(&texts.map(|text| (text, both)), plain);
    assert_read(&texts.map(|text| (text, "3 4 / 1.25 2.5")), |input| input.decimal_comma(true));
    assert_read(&texts.map(|text| (text, "1250 2500 / 4 3")), |input| input.decimal_point(true));
}

#[test]
fn the_decimal_mark_is_settled_by_the_whole_file() {
    let around =
        |first: &str, last: &str| format!("{first}\n{}{last}\n", "9000;9000\n".repeat(30_000));
    let outcomes = crate::matrix::reduce_all(&[1, 3], &[around("1,250;9", "9;2,5")], plain);
    assert!(outcomes[0].as_ref().unwrap().ends_with("/ 1.25 2.5"));
    let mixed = [
        (&*around("1.250;9", "9;2,5"), "line 30002, column 2: `2,5` has a decimal comma although"),
        (&*around("1,5;9", "9;2.500"), "line 30002, column 2: `2.500` has a point although"),
        (&*around("1,250;9", "9;2.5"), "line 1, column 1: `1,250` has a comma"),
    ];
    assert_refused(&mixed, plain);
}

#[test]
fn the_header_flag_drops_no_row_of_data() {
    let doubtful = ["# a b\n5 2\n3 4\n", "# a,b\n5,2\n3,4\n", "Sales\n5;2\n3;4\n"];
    assert_refused(&doubtful.map(|text| (text, "--header may mean")), |input| input.header(true));
    assert_read(&doubtful.map(|text| (text, "5 4 / 3 2")), plain);
    let clear = [("#a,b\n5,2\n3,4\n", "5 4 / 3 2"), ("# made today by me\n5 2\n3 4\n", "4 / 3 4")];
    assert_read(&clear, |input| input.header(true));
}

#[test]
fn a_row_without_values_is_not_skipped_as_a_heading() {
    let cases = [
        ("lost,lost\n1,2\n", "line 1, column 1: `lost,lost` repeats one word"),
        ("a,b\n,\n1,2\n", "line 2, column 1: the row's cells are all empty"),
        ("a,b\nlost,broken\n1,2\n", "line 2, column 1: `lost` is not a number, and line 1"),
        ("1,x\na,b\n3,4\n", "line 1, column 2: `x` is not a number"),
    ];
    assert_refused(&cases, plain);
}

#[test]
fn a_blank_line_in_a_single_column_is_a_missing_value() {
    let texts = ["v\n1\n\n3\n", "v\r\n\r\n1\r\n3", "1\n# remark\n \n3\n\n"];
    let causes = ["line 3, column 1: the line is blank", "line 2, column 1", "line 3, column 1"];
    assert_refused(&[0, 1, 2].map(|at| (texts[at], causes[at])), plain);
    assert_read(&texts.map(|text| (text, "1 3 / 1")), |input| input.skip_missing(true));
    let complete = ["\n1\n# remark\n3\n\n\n", "v\r\r\n1\r\r\n3\r\r\n"];
    assert_read(&complete.map(|text| (text, "1 3 / 1")), plain);
}

#[test]
fn years_at_any_steps_need_a_flag_unless_more_years_follow() {
    let texts = ["land,1990,2000,2015\nPeru,7,8,9\n", "land,2020\nPeru,7\nChad,8\n"];
    assert_refused(&texts.map(|text| (text, "or years")), |input| input.columns(["2"]));
    assert_refused(&[("1990,2000,2015\n7,8,9\n", "or years")], plain);
    assert_read(&[(texts[1], "7 8 / 7")], |input| input.header(true).labels("1"));
    let data = [
        ("Ada,1815\nBob,0\nAlan,1912\n", "1815 0 1912 / 0"),
        ("a,2000,1900,2100\nb,7,8,9\n", "2100 9 / 7 8 9"),
    ];
    assert_read(&data, |input| input.labels("1"));
}
