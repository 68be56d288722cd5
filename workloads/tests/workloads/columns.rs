//! Choosing columns, naming results, and skipping missing cells.

use std::io::Cursor;

use rankwire::Local;
use rankwire_workloads::matrix::{self, Wanted};
use rankwire_workloads::stencil::Cells;
use rankwire_workloads::table::{Input, Totals};

use crate::matrix::{assert_read, assert_refused, reduce_all, serial};

const WEATHER: &str = "date,city,low,high\n2024-01-05,Oslo,-3.5,1\n2024-01-06,Rome,4,13.5\n";

/// The names of the rows and of the columns, which must be the same shared and dealt out.
fn names(ranks: usize, text: &str, options: fn(Input) -> Input) -> [Option<Vec<String>>; 2] {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let results = Local::new(ranks).run(async |mut world| {
        let mut results = Vec::new();
        for input in [Input::file(file.path()), Input::stream("m", Cursor::new(text.to_owned()))] {
            results.extend(matrix::of_table(&mut world, options(input), Wanted::Both).await?);
        }
        Ok(results)
    });
    let results = results.unwrap().swap_remove(0);
    assert!(results[0] == results[1]);
    [results[0].row_names(), results[0].col_names()].map(|names| names.map(<[_]>::to_vec))
}

#[test]
fn columns_are_chosen_by_name_or_number_in_any_dialect() {
    let texts = [
        WEATHER,
        "Date;City;Low;High\r\n5.1.2024;Oslo, N;-3,5;1\r\n6.1.2024;;4;13,5\r\n",
        "date\tcity\tlow\thigh\n5 Jan 2024\tOslo; N\t-3.5\t1\n6 Jan 2024\t5\" Rome\t4\t13.5",
        "date city low high\n2024-01-05 \"New York\" -3.5 1 # cold\n2024-01-06 Apt#4 4 13.5\n",
        "Report,,,\n,,,\ndate, city, low, high,\nx, \"a,\n\"\"b\"\"\", -3.5, 1,\n\nx,y,4,13.5,\n,,,\n",
        "Rows,2\nMade,today\n\ndate,city,low,high\nx,y,\"-3.5\",1\n# x,y,9,9\nx,y,4,13.5",
    ];
    let all = |expected| texts.map(|text| (text, expected));
    assert_read(&all("1 13.5 / 1 -3.5"), |input| input.columns(["high", "low"]));
    assert_read(&all("1 13.5 / -3.5 1"), |input| input.columns(["3-"]));
    assert_read(&all("-3.5 4 / -3.5"), |input| input.columns(["3"]).labels("city"));
    let bare = [("Oslo,-3.5,1\nRome,4,13.5\n", "1 13.5 / -3.5 1")];
    assert_read(&bare, |input| input.labels("1"));
    assert_read(&[("# x y\n1 2\n3 4\n", "2 4 / 2")], |input| input.columns(["y"]));
}

#[test]
fn a_wrong_choice_is_refused_with_what_there_is() {
    let advice = "line 2, column 1: `2024-01-05` is not a number; to read only the columns of numbers, \
                  pass --columns 3-4, and --labels 1 to name the rows";
    assert_refused(&[(WEATHER, advice)], |input| input);
    let unknown = [
        (WEATHER, "it has no column `mean`; columns 1 to 4 are `date`, `city`, `low`, `high`"),
        ("1,2\n", "it has no column `mean`; its columns have no names, and count from 1 to 2"),
        ("mean,mean,x\n1,2,3\n", "columns 1 and 2 are both called `mean`"),
    ];
    assert_refused(&unknown, |input| input.columns(["mean"]));
    assert_refused(&[(WEATHER, "no column `0`")], |input| input.columns(["0"]));
    assert_refused(&[(WEATHER, "no column `3-5`")], |input| input.columns(["3-5"]));
    let by_names = [(WEATHER, "a range goes by the columns' numbers")];
    assert_refused(&by_names, |input| input.columns(["low-high"]));
    let broken = [
        ("a,b\nx,1\n\"y\nz\",2\nw\n", "line 5, column 2: the row is ragged"),
        ("a,b\n\"x\",1,5\n", "line 2, column 3: the row has 3 cells but line 1 names 2 columns"),
        ("a,b\nx,1\ny,z,2\n", "line 3, column 2: `z` is not a number"),
        ("a,b\nx,1\ny,2,3\n", "line 3, column 3: the row is ragged"),
        ("a,b\nx,1\n\"y,2\nz,3\n", "line 3, column 1: the cell's opening quote is never closed"),
    ];
    assert_refused(&broken, |input| input.columns(["b"]));
}

#[test]
fn a_name_that_is_also_a_number_has_to_say_which() {
    let text = "0,1,2\n7,8,9\n";
    let doubt = [(text, "write name:1 or number:1")];
    assert_refused(&doubt, |input| input.header(true).columns(["1"]));
    assert_read(&[(text, "8 / 8 7")], |input| input.header(true).columns(["name:1", "number:1"]));
    assert_read(&[("id,2019,2020\n1,8,9\n", "9 / 9")], |it| it.header(true).columns(["2020"]));
}

#[test]
fn results_have_the_names_of_their_rows_and_columns() {
    let list = |names: &[&str]| Some(names.iter().map(|&name| name.to_owned()).collect());
    assert_eq!(
        names(3, WEATHER, |input| input.columns(["high", "3"]).labels("city")),
        [list(&["Oslo", "Rome"]), list(&["high", "low"])]
    );
    let years = "land,2019,2020\n\"a \"\"b\"\"\",1,2\n";
    assert_eq!(
        names(2, years, |input| input.labels("land")),
        [list(&["a \"b\""]), list(&["2019", "2020"])]
    );
    assert_eq!(names(2, "# x,y\n1,2\n", |input| input), [None, list(&["x", "y"])]);
    assert_eq!(names(2, "g,,h\nx,y,z\n1,2,3\n", |input| input), [None, list(&["x", "y", "z"])]);
    assert_eq!(names(2, "# made today\n1 2\n", |input| input), [None, None]);
}

#[test]
fn quoted_line_ends_survive_any_cut() {
    let mut random = fastrand::Rng::with_seed(11);
    // What follows a line end in a label looks like a row of its own.
    let label = |row: usize| format!("r{row}\nx,1,2\r\n\"y\",3,4{}", "\nz,5,6".repeat(row % 40));
    let cells: Vec<i32> = (0..2 * 3000).map(|_| random.i32(..)).collect();
    let row = |(row, cells): (usize, &[i32])| {
        format!("\"{}\",{},{}\n", label(row).replace('"', "\"\""), cells[0], cells[1])
    };
    let text = "name,a,b\n".to_owned() + &cells.chunks(2).enumerate().map(row).collect::<String>();
    assert!(reduce_all(&[1, 4], &[&text], |it| it.labels("name")) == [Ok(serial(&cells, 2))]);
    assert!(names(3, &text, |it| it.labels("name"))[0] == Some((0..3000).map(label).collect()));
}

#[test]
fn missing_cells_are_refused_unless_they_are_to_be_skipped() {
    let cases = [
        ("a,b,c\n1,,3\n,5,\n", "3 5 / 1 5 3"),
        ("1,NA,3\n#DIV/0!,5,nan\n", "3 5 / 1 5 3"),
        ("1 - 3\nn/a 5 \"\"\n", "3 5 / 1 5 3"),
        ("a;b\n1;\n;\n2;\n;\n;\n", "1 NaN 2 / 1 NaN"),
        ("1,2,\n3,4,5\n", "2 5 / 1 2 5"),
        ("v\n1\n\"\"\n3\n", "1 NaN 3 / 1"),
    ];
    assert_read(&cases, |input| input.skip_missing(true));
    assert_refused(&[0, 1, 2, 3, 5].map(|at| (cases[at].0, "--skip-missing")), |input| input);
    assert_refused(&[(cases[0].0, "line 2, column 2: the cell is empty")], |it| it.columns(["b"]));
    let wrong = [("1,2\n3,x\n", "`x` is not a number"), ("1,2\n3\n", "the row is ragged")];
    assert_refused(&wrong, |input| input.skip_missing(true));
}

#[test]
fn a_row_of_totals_or_one_that_may_be_a_remark_needs_a_flag() {
    let totals = "city,a\nOslo,-1\nRome,-2\nTotal,-3\n";
    assert_refused(&[(totals, "line 4, column 1: `Total` may be a row of totals")], |it| {
        it.labels("1")
    });
    assert_read(&[(totals, "-1 -2 / -2")], |input| input.labels("1").totals(Totals::Skip));
    assert_read(&[(totals, "-1 -2 -3 / -3")], |input| input.labels("1").totals(Totals::Keep));

    let colours = ["colour,a\n#ff0000,1\nblue,2\n", "#ff0000,1\nblue,2\n"];
    assert_refused(&colours.map(|text| (text, "pass --no-remarks")), |input| input.labels("1"));
    assert_read(&colours.map(|text| (text, "1 2 / 1")), |it| it.labels("1").no_remarks(true));
    assert_refused(&[("id,n\n#1001,5\n#1002,6\n", "pass --no-remarks")], |it| it.columns(["n"]));
}

#[test]
fn a_name_may_begin_with_a_hash() {
    let texts =
        ["name,# of items,x\na,1,5\nb,2,6\n", "name\tx\t# of items\na\t1\t5\nb\t2\t6 # hm\n"];
    let cases = texts.map(|text| (text, "5 6 / 1 5"));
    assert_read(&cases, |input| input.header(true).columns(["2-3"]));
    assert_read(&cases, |input| input.labels("name"));
    assert_read(&[(texts[0], "1 2 / 1")], |input| input.columns(["# of items"]));
}

#[test]
fn a_name_that_is_not_utf8_is_said_to_be_so() {
    let outcomes = reduce_all(&[1], &[b"Ort;Gr\xf6\xdfe\nUlm;5\n"], |it| it.columns(["Größe"]));
    assert!(outcomes[0].as_ref().unwrap_err().contains("not UTF-8"), "{outcomes:?}");
}

#[test]
fn columns_of_an_array_are_chosen_by_number() {
    let mut random = fastrand::Rng::with_seed(13);
    let (mut files, mut expected) = (Vec::new(), Vec::new());
    for (rows, width) in [(1, 40), (3, 20_000), (900, 41)] {
        let cells: Vec<i64> = (0..rows * width).map(|_| random.i64(..0)).collect();
        let by_column: Vec<_> =
            (0..rows * width).map(|at| cells[at % rows * width + at / rows]).collect();
        let shape = format!("{rows}, {width}");
        files.push(crate::npy::file("=i8", false, &shape, bytemuck::cast_slice(&cells)));
        files.push(crate::npy::file("=i8", true, &shape, bytemuck::cast_slice(&by_column)));
        let chosen = cells.chunks(width).flat_map(|row| [&row[38..], &row[1..2]].concat());
        expected.extend(vec![Ok(serial(&chosen.collect::<Vec<_>>(), width - 37)); 2]);
    }
    assert!(reduce_all(&[1, 4, 6], &files, |input| input.columns(["39-", "2"])) == expected);
}

#[test]
fn the_nans_of_an_array_can_be_skipped() {
    let cells = [f64::NAN, -1.0, -f64::NAN, f64::NAN, f64::NAN, f64::NAN, 2.0, -f64::NAN, f64::NAN];
    let files = [
        crate::npy::file("=f8", false, "3, 3", bytemuck::cast_slice(&cells)),
        crate::npy::file("=f4", false, "3, 3", bytemuck::cast_slice(&cells.map(|it| it as f32))),
    ];
    let expected = vec![Ok("-1.0 NaN 2.0 / 2.0 -1.0 NaN".to_owned()); 2];
    assert_eq!(reduce_all(&[1, 4], &files, |input| input.skip_missing(true)), expected);
}

#[test]
fn bands_must_name_their_columns_alike() {
    let folder = tempfile::tempdir().unwrap();
    let name = folder.path().join("band").display().to_string();
    let bands = |texts: [&str; 2], options: fn(Input) -> Input| {
        (0..2).for_each(|rank| std::fs::write(format!("{name}{rank}"), texts[rank]).unwrap());
        let outcomes = Local::new(2).run(async |mut world| {
            let input = options(Input::file(format!("{name}{{rank}}")));
            Ok(matrix::of_table(&mut world, input, Wanted::Both).await.map_err(|it| it.to_string()))
        });
        outcomes.unwrap().swap_remove(0).map(Option::unwrap)
    };
    let swapped = ["id,a,b\nx,1,\n", "b,id,a\n3,y,4\n"];
    let error = bands(swapped, |input| input.labels("id").skip_missing(true)).unwrap_err();
    assert!(error.contains("band1: it has the column `b` where rank 0's file has `a`"), "{error}");
    let found =
        bands(swapped, |it| it.labels("id").columns(["a", "b"]).skip_missing(true)).unwrap();
    assert_eq!(
        format!("{:?}", (found.col_min(), found.row_names())),
        r#"(Some([1, 3]), Some(["x", "y"]))"#
    );
    let error = bands(["a,b\n1,2\n", "3,4\n5,6\n"], |input| input.header(true)).unwrap_err();
    assert!(error.contains("it has the column `3`"), "{error}");
}

#[test]
fn the_stencil_takes_a_column_of_a_table_or_cells_of_a_row() {
    let read = |bytes: &[u8], options: fn(Input) -> Input| {
        let outcomes = Local::new(1).run(async |mut world| {
            let input = options(Input::stream("in", Cursor::new(bytes.to_vec())));
            Ok(Cells::read(&mut world, input).await.map_err(|error| error.to_string()))
        });
        outcomes.unwrap().swap_remove(0).map(|cells| cells.unwrap().to_vec())
    };
    let table = b"day,n,m\nMon,1,2\nTue,,4\nWed,5,6\n";
    assert_eq!(read(table, |input| input.columns(["m"])).unwrap(), [2, 4, 6]);
    assert_eq!(read(table, |input| input.columns(["n"]).skip_missing(true)).unwrap(), [1, 5]);
    assert!(read(table, |input| input.columns(["n"])).unwrap_err().contains("the cell is empty"));
    let two = read(table, |input| input.columns(["2-3"]).skip_missing(true)).unwrap_err();
    assert!(two.contains("3 rows and 2 columns"), "{two}");
    assert!(read(table, |input| input).unwrap_err().ends_with("pass --columns 2"));
    assert_eq!(read(b"x,7,8,9", |input| input.columns(["4", "2"])).unwrap(), [9, 7]);
    assert_eq!(read(b"0,1,2,3", |input| input).unwrap(), [0, 1, 2, 3]);
    assert!(read(b"7,05", |input| input).unwrap_err().contains("one number or two"));

    let cells = [1.0, 2.0, 3.0, f64::NAN, 5.0, 6.0];
    let array = |fortran| crate::npy::file("=f8", fortran, "3, 2", bytemuck::cast_slice(&cells));
    assert_eq!(read(&array(false), |it| it.columns(["2"]).skip_missing(true)).unwrap(), [2, 6]);
    assert_eq!(read(&array(true), |input| input.columns(["1"])).unwrap(), [1, 2, 3]);
}
