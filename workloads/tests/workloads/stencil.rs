use std::io::Cursor;

use rankwire::{Local, Transport};
use rankwire_workloads::stencil::{self, Cells, Error, Overflow};
use rankwire_workloads::table::Input;

/// The result, or the step that overflowed.
type Outcome = Result<Vec<i64>, u64>;

fn serial(cells: &[i64], steps: u64, overflow: Overflow) -> Outcome {
    let (mut cells, len) = (cells.to_vec(), cells.len());
    for step in 1..=steps {
        let sum = |i: usize| {
            let at = |i: usize| i128::from(cells[i % len]);
            let sum = at(i + len - 1) + at(i) + at(i + 1);
            if overflow == Overflow::Wrap { Ok(sum as i64) } else { sum.try_into().or(Err(step)) }
        };
        cells = (0..len).map(sum).collect::<Outcome>()?;
    }
    Ok(cells)
}

fn distributed(job: Local, cells: &[i64], steps: u64, overflow: Overflow) -> Outcome {
    let outcomes = job.run(async |mut world| {
        let whole = (world.rank() == 0).then(|| Cells::copy_of(cells)).transpose()?;
        let mut part = stencil::scatter(&mut world, whole).await?;
        assert!(part.len().abs_diff(cells.len() / world.size()) <= 1);
        if let Err(error) = stencil::advance(&mut world, &mut part, steps, overflow).await {
            let Error::Overflow { step, .. } = error else { return Err(error.into()) };
            return Ok(Err(step));
        }
        Ok(Ok(stencil::gather(&mut world, part).await?.map_or(Vec::new(), |whole| whole.to_vec())))
    });
    let mut outcomes = outcomes.unwrap();
    assert!(outcomes.iter().all(|outcome| outcome.as_ref().err() == outcomes[0].as_ref().err()));
    outcomes.swap_remove(0)
}

fn noise(len: usize) -> Vec<i64> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| random.i64(..)).collect()
}

#[track_caller]
fn check(ranks: usize, cells: &[i64], steps: u64, overflow: Overflow) {
    let outcome = distributed(Local::new(ranks), cells, steps, overflow);
    let case = format!("{} cells, {steps} steps, {ranks} ranks", cells.len());
    assert!(outcome == serial(cells, steps, overflow), "{case}");
}

#[test]
fn one_step_of_five_cells() {
    for transport in [Transport::Auto, Transport::Quic] {
        let job = Local::new(2).transport(transport);
        let result = distributed(job, &[1, 2, 3, 4, 5], 1, Overflow::Fail);
        assert_eq!(result.unwrap(), [8, 6, 9, 12, 10]);
    }
}

#[test]
fn short_rings_match_the_serial_result_on_any_number_of_ranks() {
    for ranks in [1, 2, 3, 8] {
        for len in [0, 1, 2, 3, 7, 19] {
            check(ranks, &noise(len), 13, Overflow::Wrap);
        }
        check(ranks, &noise(5), 0, Overflow::Fail);
    }
}

#[test]
fn long_runs_cross_exchanges_tiles_and_slices() {
    check(2, &noise(701), 253, Overflow::Wrap);
    check(1, &noise(2 * 16_384 + 1), 11, Overflow::Wrap);
    check(1, &noise(16_384 + 5), 7, Overflow::Wrap);
    check(3, &noise(3 * 65_536 + 2), 2, Overflow::Wrap);
}

#[test]
fn an_overflow_names_its_first_step_on_every_rank() {
    assert_eq!(serial(&[1], 100, Overflow::Fail), Err(40));
    for ranks in [1, 2, 5] {
        check(ranks, &[1], 39, Overflow::Fail);
        check(ranks, &[1], 100, Overflow::Fail);
        let mut cells = vec![0; 20_000];
        (cells[3], cells[19_000]) = (1 << 50, -1 << 58);
        check(ranks, &cells, 20, Overflow::Fail);
    }
}

#[test]
fn only_the_whole_sum_has_to_fit() {
    for cells in [[i64::MAX, 1, -1], [i64::MIN, -1, 1], [i64::MAX, i64::MAX, i64::MIN]] {
        assert!(serial(&cells, 1, Overflow::Fail).is_ok());
        check(2, &cells, 1, Overflow::Fail);
        check(2, &cells, 2, Overflow::Fail);
    }
}

#[test]
fn parts_of_any_lengths_form_one_ring() {
    let (cells, cuts) = (noise(300), [0, 0, 290, 290, 293, 300]);
    let results = Local::new(5).run(async |mut world| {
        let mut part = Cells::copy_of(&cells[cuts[world.rank()]..cuts[world.rank() + 1]])?;
        stencil::advance(&mut world, &mut part, 10, Overflow::Wrap).await?;
        Ok(stencil::gather(&mut world, part).await?)
    });
    assert_eq!(results.unwrap()[0].as_deref(), serial(&cells, 10, Overflow::Wrap).as_deref().ok());
}

fn read(bytes: impl Into<Vec<u8>>) -> Result<Vec<i64>, String> {
    let bytes = bytes.into();
    let outcomes = Local::new(2).run(async |mut world| {
        let cells = Cells::read(&mut world, Input::stream("in", Cursor::new(bytes.clone()))).await;
        Ok(cells.map(|cells| cells.map(|cells| cells.to_vec())).map_err(|error| error.to_string()))
    });
    let [first, other] = outcomes.unwrap().try_into().unwrap();
    assert_eq!(other, first.clone().map(|_| None));
    first.map(Option::unwrap)
}

#[test]
fn a_row_or_a_column_is_read_in_any_format() {
    for text in ["1,-2,30", "1 -2 30\n", "my values\r\n1\r\n-2\r\n30", "1.0\n-2e0\n3.000000e+01\n"]
    {
        assert_eq!(read(text).unwrap(), [1, -2, 30], "{text}");
    }
    let doubles = [1.0_f64, -2.0, 30.0].map(f64::to_be_bytes).concat();
    assert_eq!(read(crate::npy::file(">f8", false, "3, 1", &doubles)).unwrap(), [1, -2, 30]);
    assert_eq!(read(crate::npy::file("|i1", false, "3,", &[1, 254, 30])).unwrap(), [1, -2, 30]);
}

#[test]
fn what_is_written_reads_back() {
    let cells = Cells::copy_of(&[&noise(40_000)[..], &[i64::MIN, i64::MAX]].concat()).unwrap();
    let (mut text, mut npy) = (Vec::new(), Vec::new());
    cells.write_text(&mut text).unwrap();
    cells.write_npy(&mut npy).unwrap();
    assert!(read(text).unwrap() == *cells && read(npy).unwrap() == *cells);
}

#[test]
fn what_is_not_a_vector_of_integers_is_refused() {
    let refused = |bytes: &[u8], cause| {
        let error = read(bytes).unwrap_err();
        assert!(error.contains(cause), "{error}");
    };
    refused(b"1,5\n2,5\n3,5\n", "3 rows and 2 columns");
    refused(b"1\n2.5\n", "line 2, column 1: `2.5` is not a whole number");
    refused(b"1 9223372036854775808", "line 1, column 2");
    refused(b"1,,3", "the cell is empty; give a whole number");
    refused(b"1\nn/a", "marks a missing value; give a whole number");
    refused(b"1,2\n,\n3,4", "for each cell give a whole number");
    refused(b"12\n\"1,200\"\n", "--decimal-point if it groups thousands");
    refused(b"12\n1.200\n", "thousands separator");
    refused(b"12\n1.000\n", "thousands separator");
    refused(&crate::npy::file("<u8", false, "1,", &[255; 8]), "element 0 is 18446744073709551615");
    refused(&crate::npy::file("<f4", false, "1,", &0.5_f32.to_le_bytes()), "element 0 is 0.5");
    refused(&crate::npy::file("<i8", false, "1000000000000,", &[0; 8]), "truncated");
    assert!(matches!(Cells::generated(usize::MAX / 16), Err(Error::TooLarge { .. })));
}
