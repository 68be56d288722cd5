use std::fs;

use rankwire::Local;
use rankwire_workloads::internal::open_table;
use rankwire_workloads::matrix::{self, Wanted};
use rankwire_workloads::table::Input;

use crate::matrix::{reduce_all, serial};

pub fn file(descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

/// The low `size` bytes of each cell as a file, in both byte orders.
fn both_orders(kind: char, size: usize, shape: &str, cells: &[i128]) -> [Vec<u8>; 2] {
    let little = cells.iter().flat_map(|cell| cell.to_le_bytes()[..size].to_vec());
    let big = cells.iter().flat_map(|cell| cell.to_be_bytes()[16 - size..].to_vec());
    [('<', little.collect::<Vec<_>>()), ('>', big.collect())]
        .map(|(order, data)| file(&format!("{order}{kind}{size}"), false, shape, &data))
}

#[test]
fn integers_of_every_width_are_exact() {
    let mut random = fastrand::Rng::with_seed(3);
    let (mut files, mut expected) = (Vec::new(), Vec::new());
    for size in [1, 2, 4, 8] {
        for (kind, least) in [('u', 0), ('i', -1_i128 << (8 * size - 1))] {
            let most = least + (1 << (8 * size)) - 1;
            let mut cells: Vec<i128> = (0..3 * 70).map(|_| random.i128(least..=most)).collect();
            (cells[5], cells[100]) = (least, most);
            files.extend(both_orders(kind, size, "3, 70", &cells));
            expected.extend(vec![Ok(serial(&cells, 70)); 2]);
        }
    }
    files.push(file("|b1", false, "2, 2", &[0, 0, 0, 1]));
    expected.push(Ok("0 1 / 0 0".into()));
    assert_eq!(reduce_all(&[1, 4], &files, |input| input), expected);
}

#[test]
fn floats_of_every_width_keep_their_values() {
    let tiny = 1.0 / f64::from(1 << 24);
    let doubles = [-2.0, -0.5, 65504.0, f64::NEG_INFINITY, tiny, f64::NAN];
    let files = [
        both_orders('f', 2, "2, 3", &[0xc000, 0xb800, 0x7bff, 0xfc00, 0x0001, 0x7e00]),
        both_orders('f', 4, "2, 3", &doubles.map(|double| (double as f32).to_bits().into())),
        both_orders('f', 8, "2, 3", &doubles.map(|double| double.to_bits().into())),
    ];
    let expected = vec![Ok("65504.0 NaN / -inf -0.5 NaN".into()); 6];
    assert_eq!(reduce_all(&[1, 2], &files.concat(), |input| input), expected);
}

#[test]
fn a_header_is_read_in_any_spelling_that_numpy_reads() {
    let doubles = [1.5_f64, -2.0].map(f64::to_ne_bytes).concat();
    let mut files = ["=f8", "f8", "|f8", "d", "float64"]
        .map(|descr| file(descr, false, "2,", &doubles))
        .to_vec();
    files.extend(["2L,", "1L, 2L"].map(|shape| file("=f8", false, shape, &doubles)));
    let header = "{\"shape\":(1,2),\n \"fortran_order\":True,\"descr\":\"f8\"}  \n";
    let len = (header.len() as u32).to_le_bytes();
    files.push([b"\x93NUMPY\x03\x00", &len[..], header.as_bytes(), &doubles].concat());
    assert_eq!(reduce_all(&[2], &files, |input| input), vec![Ok("1.5 / 1.5 -2.0".into()); 8]);
}

#[test]
fn any_byte_but_zero_is_true() {
    let files = ["|b1", "?"].map(|descr| file(descr, false, "2, 3", &[255, 0, 2, 128, 0, 1]));
    assert_eq!(reduce_all(&[1, 4], &files, |input| input), vec![Ok("1 1 / 1 0 1".into()); 2]);
}

#[test]
fn a_broken_or_foreign_header_is_refused() {
    let cases = [
        (file("<f8", false, "0, 3", &[]), "no numbers"),
        (file("<f8", false, "1, 1, 1", &[0; 8]), "3 dimensions"),
        (file("<c8", false, "1, 1", &[0; 8]), "`<c8`"),
        (file("<f8", false, "4294967296, 4294967296", &[]), "more data than a file can hold"),
        (file("<f8", false, "1, 1", &[0; 8])[..30].to_vec(), "ends inside its .npy header"),
        (file("|O", false, "1,", b"\x80\x04pickle."), "it holds pickled Python objects"),
        (file("<M8[ns]", false, "1,", &[0; 8]), "its elements are `<M8[ns]`"),
        (file("<f8", false, &"(".repeat(30_000), &[]), "header is broken"),
        (file("<f8", false, "-1,", &[]), "header is broken"),
        (file("<f8", false, "1 1", &[0; 8]), "header is broken"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(), "longer than 64 KiB"),
    ];
    let (files, causes): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    for (outcome, cause) in reduce_all(&[2], &files, |input| input).into_iter().zip(causes) {
        assert!(outcome.as_ref().is_err_and(|error| error.contains(cause)), "{outcome:?}");
    }
}

#[test]
fn a_length_that_is_not_the_headers_is_refused() {
    let cases = [
        ("2, 2", 31, "truncated"),
        ("1000000000, 1000000", 8, "truncated"),
        ("1,", 9, "several arrays"),
    ];
    for (shape, len, cause) in cases {
        let saved = tempfile::NamedTempFile::new().unwrap();
        fs::write(&saved, file("<f8", false, shape, &vec![0; len])).unwrap();
        assert!(open_table(saved.path()).is_err_and(|error| error.to_string().contains(cause)));
        let results = Local::new(4).run(async |mut world| {
            for input in [Input::file(saved.path()), Input::stream("pipe", saved.reopen()?)] {
                let error = matrix::of_table(&mut world, input, Wanted::Both).await.unwrap_err();
                assert!(error.to_string().contains(cause), "{error}");
            }
            Ok(())
        });
        results.unwrap();
    }
}
