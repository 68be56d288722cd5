use std::io::{self, Cursor, Read};

use rankwire::{Local, Transport};
use rankwire_workloads::matrix::{self, Error, Extremes, Wanted};
use rankwire_workloads::table::Input;

/// The row maxima and column minima as `1 2 / 3 4`, or the error's text.
pub type Outcome = Result<String, String>;

fn outcome(result: Result<Option<Extremes>, Error>) -> Outcome {
    let Some(extremes) = result.map_err(|error| error.to_string())? else {
        return Ok(String::new());
    };
    Ok(show(extremes.row_max().unwrap_or_default(), extremes.col_min().unwrap_or_default()))
}

fn show(row_max: &[impl ToString], col_min: &[impl ToString]) -> String {
    let words = row_max.iter().map(ToString::to_string).chain(["/".into()]);
    words.chain(col_min.iter().map(ToString::to_string)).collect::<Vec<_>>().join(" ")
}

pub fn serial<T: Copy + Ord + ToString>(cells: &[T], width: usize) -> String {
    let row_max: Vec<T> = cells.chunks(width).map(|row| *row.iter().max().unwrap()).collect();
    let column = |at| *cells[at..].iter().step_by(width).min().unwrap();
    show(&row_max, &(0..width).map(column).collect::<Vec<_>>())
}

/// Reduces each file on each number of ranks, both shared and dealt out, and requires one outcome.
pub fn reduce_all(
    ranks: &[usize],
    files: &[impl AsRef<[u8]> + Sync],
    options: fn(Input) -> Input,
) -> Vec<Outcome> {
    let folder = tempfile::tempdir().unwrap();
    let path = |at: usize| folder.path().join(at.to_string());
    for (at, bytes) in files.iter().enumerate() {
        std::fs::write(path(at), bytes).unwrap();
    }
    let mut agreed: Vec<Outcome> = Vec::new();
    for &size in ranks {
        let results = Local::new(size).run(async |mut world| {
            let mut outcomes = Vec::new();
            for (at, bytes) in files.iter().enumerate() {
                let name = path(at).display().to_string();
                let stream = Input::stream(&name, Cursor::new(bytes.as_ref().to_vec()));
                for input in [Input::file(&name), stream] {
                    let result = matrix::of_table(&mut world, options(input), Wanted::Both).await;
                    outcomes.push(outcome(result).map_err(|error| error[name.len() + 2..].into()));
                }
            }
            Ok(outcomes)
        });
        let results = results.unwrap();
        for (turn, outcome) in results[0].iter().enumerate() {
            if agreed.len() == turn / 2 {
                agreed.push(outcome.clone());
            }
            let (ours, first) = (outcome.as_ref().err(), agreed[turn / 2].as_ref().err());
            let start = files[turn / 2].as_ref().iter().take(200).copied().collect::<Vec<_>>();
            let start = start.escape_ascii();
            assert!(*outcome == agreed[turn / 2], "{start}, {size} ranks: {ours:?}, {first:?}");
            assert!(results.iter().all(|rank| rank[turn].as_ref().err() == ours));
        }
    }
    agreed
}

/// Requires each text to give its result.
#[track_caller]
pub fn assert_read(cases: &[(&str, &str)], options: fn(Input) -> Input) {
    let texts: Vec<_> = cases.iter().map(|case| case.0).collect();
    for (outcome, (text, result)) in reduce_all(&[1, 3], &texts, options).iter().zip(cases) {
        assert_eq!(outcome.as_deref(), Ok(*result), "{text:?}");
    }
}

/// Requires each text to give an error that holds its cause.
#[track_caller]
pub fn assert_refused(cases: &[(&str, &str)], options: fn(Input) -> Input) {
    let texts: Vec<_> = cases.iter().map(|case| case.0).collect();
    for (outcome, (text, cause)) in reduce_all(&[1, 3], &texts, options).iter().zip(cases) {
        let start: String = text.chars().take(200).collect();
        assert!(
            outcome.as_ref().is_err_and(|error| error.contains(cause)),
            "{start:?}: {outcome:?}"
        );
    }
}

#[test]
fn every_shape_gives_the_serial_result_in_every_format() {
    let mut random = fastrand::Rng::with_seed(7);
    let (mut files, mut expected) = (Vec::new(), Vec::new());
    for (rows, width) in [(1, 1), (1, 23), (23, 1), (2, 2), (3, 50), (50, 3), (9, 10), (130, 131)] {
        // All are negative, so that a maximum which starts from 0 shows.
        let cells: Vec<i64> = (0..rows * width).map(|_| random.i64(..0)).collect();
        let by_column = (0..rows * width).map(|at| cells[at % rows * width + at / rows]);
        let shape = format!("{rows}, {width}");
        files.push(crate::npy::file("<i8", false, &shape, bytemuck::cast_slice(&cells)));
        files.push(crate::npy::file(
            ">i8",
            true,
            &shape,
            &by_column.flat_map(i64::to_be_bytes).collect::<Vec<_>>(),
        ));
        files.push(crate::text::join(&cells, width, ",", "\n").into_bytes());
        expected.extend(vec![Ok(serial(&cells, width)); 3]);
    }
    assert!(reduce_all(&[1, 2, 4, 6, 7], &files, |input| input) == expected);
}

#[test]
fn a_nan_anywhere_spreads_to_its_row_and_column() {
    let (mut files, mut expected) = (Vec::new(), Vec::new());
    for at in 0..6 {
        let mut cells = [1.5, f64::NEG_INFINITY, 3.0, f64::INFINITY, -5.0, 6.0];
        cells[at] = if at % 2 == 0 { f64::NAN } else { -f64::NAN };
        let (mut row_max, mut col_min) = (["3.0", "inf"], ["1.5", "-inf", "3.0"]);
        (row_max[at / 3], col_min[at % 3]) = ("NaN", "NaN");
        files.push(crate::npy::file("<f8", false, "2, 3", bytemuck::cast_slice(&cells)));
        files.push(
            crate::text::join(&cells.map(|cell| format!("{cell:?}")), 3, " ", "\n").into_bytes(),
        );
        expected.extend(vec![Ok(show(&row_max, &col_min)); 2]);
    }
    assert_eq!(reduce_all(&[1, 3, 6], &files, |input| input), expected);
}

#[test]
fn only_what_is_wanted_is_given() {
    let cells: Vec<u32> = (0..12_u32).map(|at| at.wrapping_mul(2_654_435_761)).collect();
    let (text, both) = (crate::text::join(&cells, 4, ",", "\n"), serial(&cells, 4));
    let slash = both.find('/').unwrap();
    for (wanted, expected) in [(Wanted::RowMax, &both[..=slash]), (Wanted::ColMin, &both[slash..])]
    {
        let results = Local::new(4).transport(Transport::Quic).run(async |mut world| {
            let input = Input::stream("text", Cursor::new(text.clone()));
            let read = outcome(matrix::of_table(&mut world, input, wanted).await)?;
            Ok([read, outcome(matrix::of_generated(&mut world, 3, 4, wanted).await)?])
        });
        assert_eq!(results.unwrap()[0], [expected; 2]);
    }
}

#[test]
fn a_file_per_rank_is_a_band_of_rows() {
    let folder = tempfile::tempdir().unwrap();
    let name = folder.path().join("band").display().to_string();
    let bands = |texts: [&str; 2]| {
        let outcomes = Local::new(2).run(async |mut world| {
            std::fs::write(format!("{name}{}", world.rank()), texts[world.rank()])?;
            let input = Input::file(format!("{name}{{rank}}"));
            let result = matrix::of_table(&mut world, input, Wanted::Both).await;
            if let Err(Error::Input(error)) = &result {
                assert_eq!(error.rank(), 1);
            }
            Ok(outcome(result).map_err(|error| error.replace(&name, "band")))
        });
        outcomes.unwrap().swap_remove(0)
    };
    assert_eq!(bands(["1,9\n5,6", "a;b\n3;2.5"]).unwrap(), "9 6 3 / 1 2.5");
    assert_eq!(
        bands(["1,9", "3"]).unwrap_err(),
        "band1: its rows are 1 wide, and those of rank 0's file 2"
    );
    let error = bands(["1,9", "3,4\n5,x"]).unwrap_err();
    assert_eq!(error, "band1: line 2, column 2: `x` is not a number");
}

#[test]
fn a_stream_that_fails_in_any_round_gives_every_rank_the_error() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the disk is gone"))
        }
    }
    // With pieces of 256 KiB, three ranks meet the error in the first round and in the second.
    for rows in [50_000, 200_000] {
        let errors = Local::new(3).run(async |mut world| {
            let input = Input::stream("in", Cursor::new("1,2,3\n".repeat(rows)).chain(Broken));
            Ok(outcome(matrix::of_table(&mut world, input, Wanted::Both).await))
        });
        assert_eq!(errors.unwrap(), vec![Err("in: the disk is gone".to_owned()); 3]);
    }
}
